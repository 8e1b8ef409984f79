from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Cells: TypeAlias = list[tuple[NDArray[np.uint8], NDArray[np.int32] | int]]

class Columns:
    def __init__(self, cells: _Cells, n: int) -> None: ...

class RowCoder:
    @property
    def n_codes(self) -> int: ...
    def code(self, cells: _Cells, n: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...

def run_starts(cells: _Cells, n: int) -> NDArray[np.int32]: ...
def agree(agreed: NDArray[Any], owners: NDArray[np.int32], values: NDArray[Any], absent: float) -> int: ...
def destinations(
    next_free: NDArray[np.int64], owners: NDArray[np.int32], lengths: NDArray[np.int32]
) -> NDArray[np.int64]: ...
