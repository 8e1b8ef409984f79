import numba
import numpy as np
import pytest

import tctl


@numba.njit
def numba_returns(rewards, offsets, gamma, out):
    """`out` comes from NumPy, whose huge pages make large arrays much quicker to fill than Numba's."""
    for episode in range(len(offsets) - 1):
        total = 0.0
        # Unsigned indices spare Numba its check for negative ones.
        for t in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            total = rewards[np.uint64(t)] + gamma * total
            out[np.uint64(t)] = total
    return out


CASES = {
    # Steps, shortest and longest episode, type, target.
    "10M_steps": (10_000_000, 1, 30, np.float64, 2),
    "10M_steps_float32": (10_000_000, 1, 30, np.float32, None),
    "10M_steps_in_long_episodes": (10_000_000, 500, 1500, np.float64, None),
    "10M_steps_in_one_episode": (10_000_000, 10_000_000, 10_000_000, np.float64, None),
    "10M_one_step_episodes": (10_000_000, 1, 1, np.float64, None),
    "100k_steps": (100_000, 1, 30, np.float64, None),
    "1k_steps": (1000, 1, 30, np.float64, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_discounted_returns(race, size, case):
    n_steps, shortest, longest, dtype, target = CASES[case]
    n_steps = size(n_steps, 1000)
    rng = np.random.default_rng(0)
    ends = rng.integers(shortest, longest + 1, n_steps // shortest).cumsum()
    offsets = np.r_[0, ends[ends < n_steps], n_steps]
    rewards = rng.normal(size=n_steps).astype(dtype)

    def agree(ours, theirs):
        assert np.abs(ours - theirs).max() < 1e-10

    race(
        lambda: tctl.discounted_returns(rewards, offsets, 0.99),
        lambda: numba_returns(rewards, offsets, 0.99, np.empty(n_steps)),
        agree,
        peer_name="a Numba loop",
        target=target,
        calls=max(1, 1_000_000 // n_steps),
    )
