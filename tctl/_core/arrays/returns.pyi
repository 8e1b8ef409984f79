from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._util.types import Floats, Offsets

EXACT_LENGTH: int

def fill_returns(
    rewards: NDArray[np.floating[Any]],
    ends: Offsets,
    start: int,
    stop: int,
    gamma: float,
    carry: float,
    out: Floats,
) -> bool: ...
def all_returns(rewards: object, offsets: object, gamma: object, most_steps: int) -> Floats | None: ...
def discounted_sum(rewards: NDArray[np.floating[Any]], gamma: float) -> float: ...
