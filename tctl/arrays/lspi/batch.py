"""The arguments that `lstdq` and `lspi` share, checked and made ready for the solver."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tctl._util.array_checks import finite_floats, flags, integers, real_array, require
from tctl._util.limits import check_size
from tctl._util.parallel import thread_count
from tctl._util.types import Codes, Flags, Offsets
from tctl.arrays.lspi.features import feature_matrix, finite_dense, finite_sparse, is_mostly_zero
from tctl.arrays.lspi.fixed_point import FixedPoint
from tctl.arrays.lspi.linear_q import LinearQ
from tctl.arrays.lspi.samples import DenseSamples, SparseSamples
from tctl.errors import InputError, finite_number, whole_number


def action_indices(name: str, values: NDArray[Any], n_actions: int | None) -> Offsets:
    indices = integers(name, values)
    require(name, indices, indices >= 0, "Number the actions from 0.")
    if n_actions is not None:
        require(name, indices, indices < n_actions, f"Number the actions below n_actions={n_actions}.")
    return indices


class Batch:
    """Checked samples. Only the sampled actions get a block, and `blocks` maps the others to −1."""

    def __init__(
        self,
        features: Any,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_features: Any,
        done: ArrayLike,
        gamma: float,
        n_actions: int | None,
        sample_weight: ArrayLike | None,
        n_threads: int | None,
    ) -> None:
        self.gamma = finite_number("gamma", gamma, least=0, most=1)
        self.n_threads = thread_count(n_threads)
        n_actions = None if n_actions is None else whole_number("n_actions", n_actions, least=1)
        self.features = feature_matrix("features", features, ("samples", "features"))
        n_samples, self.n_features = self.features.shape
        if n_samples == 0 or self.n_features == 0:
            raise InputError(
                f"features has shape {self.features.shape}. Pass at least one sample and feature."
            )
        self.next_features = feature_matrix("next_features", next_features, self.features.shape)
        self.rewards = finite_floats("rewards", rewards, (n_samples,))
        self.done = flags("done", done, (n_samples,))
        actions = action_indices("actions", real_array("actions", actions, (n_samples,)), n_actions)
        if sample_weight is None:
            self.sample_weight, self.unused = np.ones(n_samples), np.zeros(n_samples, bool)
        else:
            self.sample_weight = finite_floats("sample_weight", sample_weight, (n_samples,))
            require(
                "sample_weight", self.sample_weight, self.sample_weight >= 0, "Pass weights of 0 or more."
            )
            if not self.sample_weight.any():
                raise InputError("sample_weight is 0 everywhere. Give at least one sample a positive weight.")
            self.unused = self.sample_weight == 0
        self.ended = self.done | self.unused

        self.blocks: Codes = np.empty(0, np.int32)
        self.widen(n_actions or int(actions.max()) + 1)
        self.sampled = np.bincount(actions, self.sample_weight).nonzero()[0]
        self.blocks[self.sampled] = np.arange(len(self.sampled))
        self.actions = self.blocks.take(actions)
        self.actions[self.unused] = -1

    def widen(self, n_actions: int) -> None:
        """Make room for at least this many actions."""
        check_size(n_actions * self.n_features, f"Weights for actions numbered up to {n_actions - 1:,}")
        known, self.blocks = self.blocks, np.full(max(n_actions, len(self.blocks)), -1, np.int32)
        self.blocks[: len(known)] = known

    def typical_reward(self) -> float:
        """A scale for ties that one huge penalty does not inflate."""
        paid = self.rewards[(self.rewards != 0) & ~self.unused]
        probe = np.abs(paid[:: len(paid) // 256 + 1])
        probe.sort()
        return float(probe[len(probe) // 4]) if len(probe) else 0.0

    def solver(self, ended: Flags) -> FixedPoint:
        sparse = is_mostly_zero(self.features)
        finite, kind = (finite_sparse, SparseSamples) if sparse else (finite_dense, DenseSamples)
        features = finite("features", self.features, self.unused, self.n_threads)
        next_features = finite("next_features", self.next_features, ended, self.n_threads)
        shape = len(self.sampled), self.n_features
        samples = kind(features, self.actions, next_features, self.sample_weight, shape, self.n_threads)
        return FixedPoint(samples, self.rewards, self.gamma)

    def result(self, solver: FixedPoint, iterations: int, *, converged: bool) -> LinearQ:
        weights = np.zeros((len(self.blocks), self.n_features))
        weights[self.sampled] = solver.weights()
        if not solver.exists:
            raise InputError(
                f"The policy has no finite value at gamma={self.gamma}: under these features it collects "
                "reward or cost for ever. Lower gamma, or check that `done` marks the end of each episode."
            )
        active = np.zeros(weights.shape, bool)
        active[self.sampled] = solver.basis.active()
        return LinearQ(weights, active, iterations, converged)
