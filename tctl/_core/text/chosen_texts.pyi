from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util.types import Codes, Flags, Offsets

def gather(
    texts: NDArray[np.uint8], offsets: Offsets, chosen: Codes, allocate: Callable[[int], Any]
) -> tuple[Offsets, Any]: ...
def with_any_word(
    texts: NDArray[np.uint8], offsets: Offsets, chosen: Offsets, words: Iterable[bytes]
) -> Flags: ...
def with_any_stem(
    texts: NDArray[np.uint8], offsets: Offsets, chosen: Offsets, stems: bytes, reach: int
) -> Flags: ...
