from typing import Any

from tctl._util.types import Codes, Floats, Offsets

DENSE_LANES: int

class ArrayMdp:
    def __init__(
        self,
        indptr: Offsets | None,
        indices: Codes | None,
        data: Floats,
        rewards: Floats,
        gamma: float,
        by_action: bool = False,
        n_threads: int = 1,
    ) -> None: ...
    def check(self, slop: float) -> tuple[float, float, float, int] | None: ...
    def dismiss(self) -> None: ...

def compress(parts: Floats, room: int) -> tuple[Offsets, Codes, Floats] | None: ...
def interleave(parts: list[Any]) -> tuple[Offsets, Codes, Floats]: ...
def row_dots(indptr: Offsets, left: Floats, right: Floats) -> Floats: ...
