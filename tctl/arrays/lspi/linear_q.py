"""A linear Q function, and the actions that its greedy policy may choose from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import sparray, spmatrix

from tctl._util.array_checks import flags
from tctl._util.blas import serial_blas
from tctl._util.table import Result, Table
from tctl._util.types import Flags, Floats
from tctl._util.words import plural
from tctl.arrays.lspi.features import Features, feature_matrix, finite_dense, finite_sparse
from tctl.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class LinearQ(Result):
    """What `lstdq` and `lspi` return: Q(s, a) = weights[a] @ features(s).

    NumPy and indexing see it as its `weights`.

    Attributes:
        weights: A row per action, and a column per feature.
        active: Flags in the same shape, False where no sample bears on a weight. Such a weight is 0.
        iterations: The number of policies evaluated.
        converged: False if LSPI stopped on a cycle of policies or at `max_iter`.

    Example:
        >>> import tctl
        >>> states = [[1, 0], [1, 0], [0, 1], [0, 1]]
        >>> fit = tctl.lspi(states, [0, 1, 0, 1], [1, 2, 4, 3], states, done=[True] * 4, gamma=0.9)
        >>> fit.weights.tolist()
        [[1.0, 4.0], [2.0, 3.0]]
        >>> fit.greedy([[1, 0], [0, 1]]).tolist()
        [1, 0]
    """

    weights: Floats
    active: Flags
    iterations: int
    converged: bool

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.weights, dtype=dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.weights[index]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of actions and features."""
        return self.weights.shape

    def table(self) -> Table:
        """A row per action and feature."""
        action, feature = np.indices(self.shape).reshape(2, -1)
        return Table(
            {
                "action": action,
                "feature": feature,
                "weight": self.weights.ravel(),
                "active": self.active.ravel(),
            }
        )

    def _remarks(self) -> list[str]:
        outcome = "Converged" if self.converged else "Did not converge"
        return [f"{outcome} in {plural(self.iterations, 'iteration')}."]

    def q(self, features: ArrayLike | sparray | spmatrix) -> Floats:
        """Each action's value: shape (n, actions), or (actions,) for one state.

        Args:
            features: Shape (n, k) for n states, dense or SciPy sparse, or (k,) for one state.
        """
        matrix, states = self._read(features)
        with serial_blas():
            values: Floats = matrix @ self.weights.T
        return values.reshape(*states, len(self.weights))

    def greedy(self, features: ArrayLike | sparray | spmatrix, *, allowed: ArrayLike | None = None) -> Any:
        """Each state's best action. As in `lspi`, one that no sample bears on there is a last resort.

        Args:
            features: Shape (n, k) for n states, dense or SciPy sparse, or (k,) for one state.
            allowed: Which actions may be chosen, in the shape of `q(features)`. By default, all.
        """
        matrix, states = self._read(features)
        if allowed is not None:
            allowed = flags("allowed", allowed, (*states, len(self.weights))).reshape(-1, len(self.weights))
            require_choice("allowed", allowed.any(axis=1))
        with serial_blas():
            choices = greedy_choices(matrix, self.active, allowed)
            values = matrix @ self.weights.T
        if choices is not None:
            values[~choices] = -np.inf
        return values.argmax(axis=1).reshape(states)[()]

    def _read(self, features: Any) -> tuple[Features, tuple[int, ...]]:
        """The checked matrix, and the leading shape of results, which is () for a single state."""
        width = self.weights.shape[1]
        try:
            single = np.ndim(features) == 1
        except ValueError:
            single = False
        matrix = feature_matrix("features", features, (width,) if single else ("n", width))
        matrix = matrix.reshape(1, width) if single else matrix
        ignored = np.zeros(matrix.shape[0], bool)
        if isinstance(matrix, np.ndarray):
            return finite_dense("features", matrix, ignored, None), () if single else ignored.shape
        return finite_sparse("features", matrix.tocsr(), ignored, None), () if single else ignored.shape


def greedy_choices(features: Features, active: Flags, allowed: Flags | None) -> Flags | None:
    """The actions that a greedy step picks from in each state, or None for all.

    An action never sampled with any of a state's features has a Q of 0 there that rests on no evidence, and
    would beat every negative estimate.
    """
    if np.count_nonzero(active) == active.size:
        return allowed
    sampled = active.any(axis=1)
    preferences = [] if sampled.all() else [sampled]
    if not (active[sampled] == active.any(axis=0)).all():
        preferences.append((features != 0).astype(np.float32) @ active.T.astype(np.float32) > 0)
    for preferred in preferences:
        allowed = np.ones((features.shape[0], len(active)), bool) if allowed is None else allowed
        narrowed = allowed & preferred
        allowed = np.where(narrowed.any(axis=1, keepdims=True), narrowed, allowed)
    return allowed


def require_choice(name: str, has_choice: Flags | np.bool_) -> None:
    if not has_choice.all():
        raise InputError(f"Row {has_choice.argmin()} of {name} allows no action. Allow at least one.")
