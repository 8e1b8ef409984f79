import numpy as np
import pytest

import tctl
from tests.oracles.naive_arrays import random_batch


def numpy_lspi(features, actions, rewards, next_features, done, gamma):
    """LSPI by per-action blocks, from the same first policy as tctl. Fixed terms are summed once."""
    n_actions, k = actions.max() + 1, features.shape[1]
    order = np.argsort(actions, kind="stable")
    groups = np.split(order, np.bincount(actions).cumsum()[:-1])
    blocks = [features[rows].astype(float, copy=False) for rows in groups]
    grams = np.stack([block.T @ block for block in blocks])
    target = np.stack([rewards[rows] @ block for rows, block in zip(groups, blocks, strict=True)])
    live = order[~done[order]]
    features, next_features = (x[live].astype(float, copy=False) for x in (features, next_features))
    first_keys = actions[live] * n_actions

    weights = np.linalg.solve(grams, target[..., None])[..., 0]
    policy = None
    for _ in range(30):
        previous, policy = policy, (next_features @ weights.T).argmax(axis=1)
        if np.array_equal(policy, previous):
            return weights
        keys = (first_keys + policy).astype(np.min_scalar_type(n_actions**2))
        order = np.argsort(keys, kind="stable")
        counts = np.bincount(keys)
        stops = counts.cumsum()
        left, right = features.take(order, axis=0), next_features.take(order, axis=0)
        system = np.zeros((n_actions, k, n_actions, k))
        for key in np.flatnonzero(counts).tolist():
            rows = slice(stops[key] - counts[key], stops[key])
            system[key // n_actions, :, key % n_actions] = left[rows].T @ right[rows]
        system *= -gamma
        system[np.arange(n_actions), :, np.arange(n_actions)] += grams
        weights = np.linalg.solve(system.reshape(target.size, -1), target.ravel()).reshape(target.shape)
    raise AssertionError("the peer did not converge")


CASES = {
    # Samples, features, actions, type, target, rounds.
    "200k_samples_20_features_11_actions": (200_000, 20, 11, np.float64, 3, 9),
    "200k_samples_float32": (200_000, 20, 11, np.float32, None, 5),
    "1k_samples_8_features_4_actions": (1000, 8, 4, np.float64, 2, 50),
    "50k_samples_200_features_4_actions": (50_000, 200, 4, np.float64, 3, 3),
    "100k_samples_5_features_500_actions": (100_000, 5, 500, np.float64, None, 2),
}


@pytest.mark.parametrize("case", CASES)
def test_lspi(race, size, case):
    n_samples, n_features, n_actions, dtype, target, rounds = CASES[case]
    shape = size((n_samples, n_features, n_actions), (1000, 4, 3))
    features, actions, rewards, next_features, done = random_batch(0, *shape)
    # With hundreds of actions the greedy step feeds on noise, and LSPI settles only under a short horizon.
    gamma = 0.95 if n_actions < 100 else 0.2
    batch = features.astype(dtype), actions, rewards, next_features.astype(dtype), done, gamma

    def agree(ours, theirs):
        assert ours.converged
        np.testing.assert_allclose(ours.weights, theirs, atol=1e-8)

    race(
        lambda: tctl.lspi(*batch),
        lambda: numpy_lspi(*batch),
        agree,
        peer_name="NumPy with per-action blocks",
        target=target,
        rounds=rounds,
    )
