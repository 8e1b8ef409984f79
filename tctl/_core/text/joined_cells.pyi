from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

def joined_cells(
    texts: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    picks: NDArray[np.int32],
    allocate: Callable[[int], Any],
) -> memoryview: ...
