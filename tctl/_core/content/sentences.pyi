from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tctl._core.content.words import TextColumn
from tctl._util.types import Offsets

class Mark(IntEnum):
    WORD = 0
    PAUSE = 1
    STOP = 2

def read_sentences(
    texts: TextColumn, start: int, stop: int, marks: NDArray[np.uint8]
) -> tuple[NDArray[np.uint32], Offsets, Offsets, NDArray[np.uint32]]: ...
def word_spans(texts: TextColumn, row: int, marks: NDArray[np.uint8]) -> list[tuple[int, int]]: ...
def recurring_phrases(
    words: NDArray[np.uint32], starts: Offsets, sizes: Offsets, owners: Offsets, n_words: int, fewest: int
) -> tuple[NDArray[np.uint64], Offsets, NDArray[np.int32]]: ...
