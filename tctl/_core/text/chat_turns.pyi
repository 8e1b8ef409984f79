from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tctl._core.text.chat_shapes import ShapeScanner
from tctl._util.types import Codes

class Do(IntEnum):
    DECLINE = 0
    HEAR = 1
    DECIDE = 2
    CALL = 3
    ANSWER = 4
    ADD_LINE = 5
    STREAM = 6

class Continues(IntEnum):
    NEVER = 0
    ALWAYS = 1
    IN_STREAM = 2

class Fails(IntEnum):
    NO = 0
    YES = 1
    BY_WORDING = 2

class Finding(IntEnum):
    NOTHING = 0
    WORDED_AS_FAILURE = 1
    MORE_THAN_WORDS = 2

class TurnBuilder:
    records: Codes
    decisions: Codes
    calls: Codes
    n_texts: int
    def __init__(self, scanner: ShapeScanner, n_texts: int, findings: NDArray[np.uint8]) -> None: ...
    def build(self, lengths: Codes, messages: Codes, starts: Codes, steps: Codes) -> None: ...
