from collections.abc import Sequence

from tctl._util.types import Codes, Floats, Integers

def number(
    columns: Sequence[Integers], sizes: Sequence[int], n: int, visits: Floats | None
) -> tuple[Codes, Integers] | None: ...
