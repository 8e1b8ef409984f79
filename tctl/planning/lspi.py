"""LSTDQ and least-squares policy iteration (Lagoudakis and Parr 2003), with a block of weights per action.

Q(s, a) = weights[a]·features(s). LSTDQ solves A·w = b, where A = Σ φ(φ − γ·φ')ᵀ and b = Σ φ·r, φ belongs
to a sampled pair, and φ' to the next state and the policy's action there, or is 0 when the episode ends.
LSPI starts from the policy that is greedy in the immediate reward. It alternates LSTDQ with a greedy step
until no sampled next state changes its action.
"""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tctl._arrays import finite_floats, flags, integers, real_array, require
from tctl._blas import serial_blas
from tctl._core import lstd as kernel
from tctl._parallel import pieces, run, thread_count
from tctl._types import Codes, Flags, Floats, Offsets
from tctl.errors import InputError, TctlWarning, finite_number, whole_number
from tctl.planning._basis import check_size
from tctl.planning._features import Features, feature_matrix, finite_dense, finite_sparse, is_mostly_zero
from tctl.planning._fixed_point import FixedPoint
from tctl.planning._samples import DenseSamples, SparseSamples

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

# A relative gain below this is rounding error, and the greedy step keeps its action.
TIE_TOLERANCE = 1e-12
# Policies whose values differ by less than this, relatively, are tied rather than cycling.
CYCLE_TOLERANCE = 1e-9
# Q values that one piece of the greedy step holds, few enough to stay in the cache.
PIECE_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class LinearQ:
    """A linear Q function. NumPy and indexing see it as its `weights`.

    Attributes:
        weights: (actions, features).
        active: flags in the same shape, False where no sample bears on a weight. Such a weight is 0.
        iterations: the number of policies evaluated.
        converged: False if LSPI stopped on a cycle of policies or at `max_iter`.
    """

    weights: Floats
    active: Flags = field(repr=False)
    iterations: int
    converged: bool

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.weights, dtype=dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.weights[index]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    def q(self, features: "ArrayLike | sparray | spmatrix") -> Floats:
        """Q values: (n, actions) for (n, k) features, or (actions,) for one state's (k,)."""
        matrix, states = self._read(features)
        with serial_blas():
            values: Floats = matrix @ self.weights.T
        return values.reshape(*states, len(self.weights))

    def greedy(self, features: "ArrayLike | sparray | spmatrix", *, allowed: ArrayLike | None = None) -> Any:
        """Each state's best action among the `allowed`, a mask in the shape of `q(features)`.

        As in `lspi`, an action that no sample bears on in that state is a last resort.
        """
        matrix, states = self._read(features)
        if allowed is not None:
            allowed = flags("allowed", allowed, (*states, len(self.weights))).reshape(-1, len(self.weights))
            _require_choice("allowed", allowed.any(axis=1))
        with serial_blas():
            choices = _choices(matrix, self.active, allowed)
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


def lstdq(
    features: "ArrayLike | sparray | spmatrix",
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: "ArrayLike | sparray | spmatrix",
    next_actions: ArrayLike,
    done: ArrayLike,
    gamma: float,
    *,
    n_actions: int | None = None,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
) -> LinearQ:
    """The Q function of the policy that takes `next_actions` in the next states.

    The other arguments are those of `lspi`. `next_actions` is ignored where `done`. Warns if the policy takes
    an action that was never sampled, whose value is unknown and counts as 0.
    """
    batch = _Batch(
        features, actions, rewards, next_features, done, gamma, n_actions, sample_weight, n_threads
    )
    next_actions = np.where(batch.done, 0, real_array("next_actions", next_actions, batch.done.shape))
    next_actions = _action_indices("next_actions", next_actions, n_actions)
    batch.widen(int(next_actions.max()) + 1)
    policy = np.where(batch.ended, np.int32(-1), batch.blocks.take(next_actions))
    unknown = np.flatnonzero((policy < 0) & ~batch.ended)
    if len(unknown):
        warnings.warn(
            f"next_actions[{unknown[0]}] is {next_actions[unknown[0]]}, an action that was never sampled, so "
            "its value counts as 0. Add samples of it, or evaluate a policy that avoids it.",
            TctlWarning,
            stacklevel=2,
        )
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        solver = batch.solver(policy < 0)
        solver.evaluate(policy)
        return batch.result(solver, 1, converged=True)


def lspi(
    features: "ArrayLike | sparray | spmatrix",
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: "ArrayLike | sparray | spmatrix",
    done: ArrayLike,
    gamma: float,
    *,
    n_actions: int | None = None,
    sample_weight: ArrayLike | None = None,
    next_allowed: ArrayLike | None = None,
    max_iter: int = 100,
    n_threads: int | None = None,
) -> LinearQ:
    """Learn a linear Q function and its greedy policy from a batch of transitions.

    Warns, and sets `converged` to False, if the policies cycle or `max_iter` is reached.

    Args:
        features: (n, k) features of the states, dense or SciPy sparse.
        actions: (n,) whole numbers from 0.
        rewards: (n,).
        next_features: (n, k), ignored where `done`.
        done: (n,) True where the episode ends with this transition.
        gamma: the discount, in [0, 1].
        n_actions: the number of rows of the weights. By default, as many as the other arguments imply.
        sample_weight: (n,) how many times each sample counts.
        next_allowed: (n, n_actions) mask of the actions that the greedy step may choose in the next state.
            Among them, one that was never sampled with any of that state's features is a last resort.
        max_iter: the most policies to evaluate.
        n_threads: by default, every core that the process may use.
    """
    max_iter = whole_number("max_iter", max_iter, least=1)
    batch = _Batch(
        features, actions, rewards, next_features, done, gamma, n_actions, sample_weight, n_threads
    )
    allowed, ended = None, batch.ended
    if next_allowed is not None:
        allowed = flags("next_allowed", next_allowed, (len(ended), n_actions or "n_actions"))
        if allowed.shape[1] < len(batch.blocks):
            raise InputError(
                f"next_allowed has {allowed.shape[1]} columns, but actions reach {len(batch.blocks) - 1}. "
                "Pass one column for each action."
            )
        _require_choice("next_allowed", allowed.any(axis=1) | ended)
        batch.widen(allowed.shape[1])
        allowed = allowed.take(batch.sampled, axis=1)
        ended = ended | ~allowed.any(axis=1)

    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        solver = batch.solver(ended)
        choices = _choices(solver.samples.next_features, solver.basis.active(), allowed)
        iterations, problem = _iterate_policies(solver, ended, choices, batch.typical_reward(), max_iter)
        result = batch.result(solver, iterations, converged=problem is None)
    if problem:
        warnings.warn(f"lspi did not converge: {problem}", TctlWarning, stacklevel=2)
    return result


def _iterate_policies(
    solver: FixedPoint, ended: Flags, choices: Flags | None, typical_reward: float, max_iter: int
) -> tuple[int, str | None]:
    """The number of policies evaluated, and what went wrong if the last one is not stable."""
    samples = solver.samples
    parts = pieces(len(ended), len(ended) * max(samples.shape[0], 4) // PIECE_VALUES)
    next_features = [samples.next_features[part] for part in parts]
    masks = [None if choices is None else choices[part].view(np.uint8) for part in parts]
    n_threads = samples.n_threads if len(parts) >= 8 or samples.next_features.size > 1 << 21 else 1

    def improved(policy: Codes) -> Codes:
        weights, policy = np.ascontiguousarray(solver.weights().T), policy.copy()

        def improve(i: int) -> None:
            with np.errstate(all="ignore"):  # Rows that end an episode may hold anything.
                q = next_features[i] @ weights
            kernel.improve(q, masks[i], TIE_TOLERANCE, typical_reward, policy[parts[i]])

        run(improve, len(parts), n_threads)
        return policy

    policy = improved(np.where(ended, np.int32(-1), np.int32(0)))
    seen = {hash(policy.tobytes()): 1}
    for iteration in range(1, max_iter + 1):
        before = solver.coordinates
        solver.evaluate(policy)
        evaluated, policy = policy, improved(policy)
        if np.array_equal(policy, evaluated):
            return iteration, None
        first_seen = seen.setdefault(hash(policy.tobytes()), iteration + 1)
        if first_seen <= iteration:
            if np.abs(solver.coordinates - before).max() <= CYCLE_TOLERANCE * np.abs(before).max():
                return iteration, None
            return iteration, (
                f"it cycles through {iteration + 1 - first_seen} policies, and the weights are those of the "
                "last. Richer features, more samples or a smaller gamma can settle it."
            )
    return max_iter, (
        f"{np.count_nonzero(policy != evaluated):,} of {len(policy):,} next states still changed action "
        f"after max_iter={max_iter} iterations. Raise max_iter, or use more samples or a smaller gamma."
    )


def _choices(features: Features, active: Flags, allowed: Flags | None) -> Flags | None:
    """The actions that a greedy step picks from in each state, or None for all.

    An action never sampled with any of a state's features has a Q of 0 there that rests on no evidence, and
    would beat every negative estimate.
    """
    sampled = active.any(axis=1)
    preferences = [] if sampled.all() else [sampled]
    if not (active[sampled] == active.any(axis=0)).all():
        preferences.append((features != 0).astype(np.float32) @ active.T.astype(np.float32) > 0)
    for preferred in preferences:
        allowed = np.ones((features.shape[0], len(active)), bool) if allowed is None else allowed
        narrowed = allowed & preferred
        allowed = np.where(narrowed.any(axis=1, keepdims=True), narrowed, allowed)
    return allowed


def _require_choice(name: str, has_choice: Flags | np.bool_) -> None:
    if not has_choice.all():
        raise InputError(f"Row {has_choice.argmin()} of {name} allows no action. Allow at least one.")


def _action_indices(name: str, values: NDArray[Any], n_actions: int | None) -> Offsets:
    indices = integers(name, values)
    require(name, indices, indices >= 0, "Number the actions from 0.")
    if n_actions is not None:
        require(name, indices, indices < n_actions, f"Number the actions below n_actions={n_actions}.")
    return indices


class _Batch:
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
        actions = _action_indices("actions", real_array("actions", actions, (n_samples,)), n_actions)
        if sample_weight is None:
            self.sample_weight = np.ones(n_samples)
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
        self.sampled = np.flatnonzero(np.bincount(actions, self.sample_weight))
        self.blocks[self.sampled] = np.arange(len(self.sampled))
        self.actions = self.blocks.take(actions)
        self.actions[self.unused] = -1

    def widen(self, n_actions: int) -> None:
        """Make room for at least this many actions."""
        check_size(n_actions * self.n_features, f"Weights for actions numbered up to {n_actions - 1:,}")
        self.blocks = np.append(self.blocks, np.full(max(0, n_actions - len(self.blocks)), -1, np.int32))

    def typical_reward(self) -> float:
        """A scale for ties that one huge penalty does not inflate."""
        paid = self.rewards[(self.rewards != 0) & ~self.unused]
        probe = np.sort(np.abs(paid[:: len(paid) // 256 + 1]))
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
