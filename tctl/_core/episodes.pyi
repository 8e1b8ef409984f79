import numpy as np
from numpy.typing import NDArray

from tctl._types import Codes, Floats, Offsets

EPISODES_PER_STREAM: int

def alias_cells(first: Offsets, probability: Floats, outcome: NDArray[np.uint32]) -> NDArray[np.uint32]: ...
def walk(
    first: Offsets,
    turn_cells: NDArray[np.uint32],
    observed: Codes,
    policy_cells: NDArray[np.uint32],
    n_inner: int,
    max_turns: int,
    seed: int,
    first_block: int,
    ends: Offsets,
    endings: Codes,
    steps: NDArray[np.uint16],
) -> int: ...
def expected_payoff(
    first: Offsets, successor: Codes, probability: Floats, observed: Codes, policy: Floats, payoff: Floats
) -> float: ...
