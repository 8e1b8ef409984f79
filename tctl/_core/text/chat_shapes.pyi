from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util.types import Codes, Offsets

UNUSUAL: int

class Treatment(IntEnum):
    FREE = 0
    KEPT = 1
    NAME = 2
    DATA = 3
    OUTPUT = 4

class Trait(IntEnum):
    WRAPS = 8
    TAG = 16
    ENDING = 32

class Mark(IntEnum):
    TEXT = 1
    JSON_TEXT = 2
    OBJECT = 3
    LIST = 4
    SAME = 5
    NUMBER = 6
    UNREADABLE = 7

class KeyTable:
    def __init__(self, treatments: dict[str, int]) -> None: ...

class ShapeScanner:
    records: Codes
    messages: Codes
    offsets: Offsets
    firsts: NDArray[np.uint8]
    texts: NDArray[np.uint8]
    others: NDArray[np.uint8]
    n_slots: int
    n_lines: list[int]
    def __init__(self, whole: memoryview, keys: KeyTable, allocate: Callable[[int], Any]) -> None: ...
    def scan(self, field: bytes, by_line: bool, ends: list[int]) -> bool: ...
    def distinct_shapes(self) -> list[bytes]: ...
