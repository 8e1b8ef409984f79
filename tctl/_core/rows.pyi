import numpy as np
from numpy.typing import NDArray

class RowCoder:
    def code(
        self, cells: list[tuple[NDArray[np.uint8], NDArray[np.int32] | int]], n: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...
