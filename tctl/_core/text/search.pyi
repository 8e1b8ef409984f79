from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tctl._util.types import Flags, Offsets

def with_any_word(
    texts: NDArray[np.uint8], offsets: Offsets, chosen: Offsets, words: Iterable[bytes]
) -> Flags: ...
def with_any_stem(
    texts: NDArray[np.uint8], offsets: Offsets, chosen: Offsets, stems: bytes, reach: int
) -> Flags: ...
