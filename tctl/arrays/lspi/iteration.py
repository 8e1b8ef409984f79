"""LSTDQ and least-squares policy iteration (Lagoudakis and Parr 2003), with a block of weights per action.

Q(s, a) = weights[a]·features(s). LSTDQ solves A·w = b, where A = Σ φ(φ − γ·φ')ᵀ and b = Σ φ·r, φ belongs
to a sampled pair, and φ' to the next state and the policy's action there, or is 0 when the episode ends.
LSPI starts from the policy that is greedy in the immediate reward. It alternates LSTDQ with a greedy step
until no sampled next state changes its action.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from tctl._core.arrays import lstd as kernel
from tctl._util.array_checks import flags, real_array
from tctl._util.blas import serial_blas
from tctl._util.parallel import pieces, run
from tctl._util.types import Codes, Flags
from tctl.arrays.lspi.batch import Batch, action_indices
from tctl.arrays.lspi.features import PIECE_ENTRIES
from tctl.arrays.lspi.fixed_point import FixedPoint
from tctl.arrays.lspi.linear_q import LinearQ, greedy_choices, require_choice
from tctl.errors import InputError, TctlWarning, whole_number

# A relative gain below this is rounding error, and the greedy step keeps its action.
TIE_TOLERANCE = 1e-12
# Policies whose values differ by less than this, relatively, are tied rather than cycling.
CYCLE_TOLERANCE = 1e-9
# Q values that one piece of the greedy step holds, few enough to stay in the cache.
PIECE_VALUES = 1 << 16


def lstdq(
    features: ArrayLike | sparray | spmatrix,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: ArrayLike | sparray | spmatrix,
    next_actions: ArrayLike,
    done: ArrayLike,
    gamma: float,
    *,
    n_actions: int | None = None,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
) -> LinearQ:
    """Fit a linear Q function of a given policy to a batch of n transitions.

    There is no ridge, so one-hot features give the exact values of the counted model. The features' units
    change no Q value. Collinear features get the weights of least norm, and a feature counts as collinear if
    the others explain it to one part in a million: centre those that vary little around a large value, such
    as timestamps. With `gamma=1`, a loop that pays nothing is worth 0.

    BLAS is held to one thread meanwhile, so calls from several threads take turns.

    Args:
        features: The states' features, shape (n, k), dense or SciPy sparse.
        actions: Each sample's action, numbered from 0.
        rewards: Each sample's reward.
        next_features: The next states' features, shape (n, k). Ignored where `done`.
        next_actions: The policy's action in each next state. Ignored where `done`.
        done: Whether the episode ends with this sample. False if its log merely stops there.
        gamma: The discount, from 0 to 1.
        n_actions: The number of rows of the weights. By default, as many as the other arguments imply.
        sample_weight: How many times each sample counts. A weight of 0 leaves it out.
        n_threads: The most threads to use; by default, every allowed core. It changes no bit of the result.

    Raises:
        InputError: An array is invalid, the policy has no finite value, or a system of more than 16,000
            unknowns would have to be factorised.

    Warns:
        TctlWarning: The policy takes an action that was never sampled, whose value then counts as 0.

    Example:
        In the only state, action 0 pays 1 and stays, and action 1 pays 3 and ends. The policy always stays.

        >>> import tctl
        >>> state = [[1], [1]]
        >>> fit = tctl.lstdq(state, [0, 1], [1, 3], state, [0, 0], done=[False, True], gamma=0.5)
        >>> fit.q([1]).tolist()
        [2.0, 3.0]
    """
    batch = Batch(features, actions, rewards, next_features, done, gamma, n_actions, sample_weight, n_threads)
    next_actions = np.where(batch.done, 0, real_array("next_actions", next_actions, batch.done.shape))
    next_actions = action_indices("next_actions", next_actions, n_actions)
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
    with serial_blas(), np.errstate(all="ignore"):
        solver = batch.solver(policy < 0)
        solver.evaluate(policy)
        return batch.result(solver, 1, converged=True)


def lspi(
    features: ArrayLike | sparray | spmatrix,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: ArrayLike | sparray | spmatrix,
    done: ArrayLike,
    gamma: float,
    *,
    n_actions: int | None = None,
    sample_weight: ArrayLike | None = None,
    next_allowed: ArrayLike | None = None,
    max_iter: int = 100,
    warn: bool = True,
    n_threads: int | None = None,
) -> LinearQ:
    """Learn a linear Q function and its greedy policy from a batch of n transitions.

    It starts from the policy that is greedy in the immediate reward, evaluates each policy as `lstdq` does,
    and stops when no next state changes its action.

    Args:
        features: The states' features, shape (n, k), dense or SciPy sparse.
        actions: Each sample's action, numbered from 0.
        rewards: Each sample's reward.
        next_features: The next states' features, shape (n, k). Ignored where `done`.
        done: Whether the episode ends with this sample. False if its log merely stops there.
        gamma: The discount, from 0 to 1.
        n_actions: The number of rows of the weights. By default, as many as the other arguments imply.
        sample_weight: How many times each sample counts. A weight of 0 leaves it out.
        next_allowed: Which actions may be chosen in each next state, shape (n, n_actions). Among them, one
            that was never sampled with any of that state's features is a last resort.
        max_iter: The most policies to evaluate.
        warn: False leaves it to `converged` to report a cycle or `max_iter`.
        n_threads: The most threads to use; by default, every allowed core. It changes no bit of the result.

    Raises:
        InputError: An array is invalid, the policy has no finite value, or a system of more than 16,000
            unknowns would have to be factorised.

    Warns:
        TctlWarning: The policies cycle, or `max_iter` was reached. The result's `converged` is then False,
            and its weights are the last policy's.

    Example:
        In the only state, action 0 pays 2 and stays, and action 1 pays 3 and ends. Staying is worth more.

        >>> import tctl
        >>> state = [[1], [1]]
        >>> best = tctl.lspi(state, [0, 1], [2, 3], state, done=[False, True], gamma=0.5)
        >>> best.q([1]).tolist(), int(best.greedy([1]))
        ([4.0, 3.0], 0)
    """
    max_iter = whole_number("max_iter", max_iter, least=1)
    batch = Batch(features, actions, rewards, next_features, done, gamma, n_actions, sample_weight, n_threads)
    allowed, ended = None, batch.ended
    if next_allowed is not None:
        allowed = flags("next_allowed", next_allowed, (len(ended), n_actions or "n_actions"))
        if allowed.shape[1] < len(batch.blocks):
            raise InputError(
                f"next_allowed has {allowed.shape[1]} columns, but actions reach {len(batch.blocks) - 1}. "
                "Pass one column for each action."
            )
        require_choice("next_allowed", allowed.any(axis=1) | ended)
        batch.widen(allowed.shape[1])
        allowed = allowed.take(batch.sampled, axis=1)
        ended = ended | ~allowed.any(axis=1)

    with serial_blas(), np.errstate(all="ignore"):  # Rows that end an episode may hold anything.
        solver = batch.solver(ended)
        choices = greedy_choices(solver.samples.next_features, solver.basis.active(), allowed)
        iterations, problem = _iterate_policies(solver, ended, choices, batch.typical_reward(), max_iter)
        result = batch.result(solver, iterations, converged=problem is None)
    if problem and warn:
        warnings.warn(f"lspi did not converge: {problem}", TctlWarning, stacklevel=2)
    return result


def _iterate_policies(
    solver: FixedPoint, ended: Flags, choices: Flags | None, typical_reward: float, max_iter: int
) -> tuple[int, str | None]:
    """The number of policies evaluated, and what went wrong if the last one is not stable."""
    samples = solver.samples
    n_pieces = len(ended) * max(samples.shape[0], 4) // PIECE_VALUES
    parts = pieces(len(ended), max(n_pieces, samples.next_features.size // PIECE_ENTRIES) // 2 * 2)
    next_features = [samples.next_features[part] for part in parts]
    masks = [None if choices is None else choices[part].view(np.uint8) for part in parts]
    n_threads = samples.n_threads if len(parts) >= 8 or samples.next_features.size > 1 << 21 else 1

    def improved(policy: Codes) -> tuple[Codes, int]:
        weights, policy = solver.weights().T, policy.copy()

        def improve(i: int) -> int:
            q = next_features[i] @ weights
            return kernel.improve(q, masks[i], TIE_TOLERANCE, typical_reward, policy[parts[i]])

        return policy, sum(run(improve, len(parts), n_threads))

    policy, n_changed = improved(-ended.astype(np.int32))
    seen = {hash(policy.tobytes()): 1}
    for iteration in range(1, max_iter + 1):
        before = solver.coordinates
        solver.evaluate(policy)
        policy, n_changed = improved(policy)
        if not n_changed:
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
        f"{n_changed:,} of {len(policy):,} next states still changed action "
        f"after max_iter={max_iter} iterations. Raise max_iter, or use more samples or a smaller gamma."
    )
