from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._types import Codes, Floats, Offsets

class SystemAct(IntEnum):
    GREET = 0
    ASK = 1
    CONFIRM = 2
    IMPLICIT = 3
    CLOSE = 4

class Belief(IntEnum):
    EMPTY = 0
    FILLED_RIGHT = 1
    FILLED_WRONG = 2
    CONFIRMED_RIGHT = 3
    CONFIRMED_WRONG = 4

def tabulate(user: dict[str, Any], actions: Codes) -> tuple[NDArray[np.uint8], Offsets, Codes, Floats]: ...
