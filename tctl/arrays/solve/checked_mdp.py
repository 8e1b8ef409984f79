"""A user's transition and reward arrays, checked and handed to the kernels, uncopied where possible."""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tctl._core.solve.array_mdp import DENSE_LANES, ArrayMdp, compress
from tctl._core.solve.planner import Planner
from tctl._util.array_checks import as_floats, packed, real_array, sound_sparse
from tctl._util.parallel import thread_count
from tctl._util.types import Codes, Floats, Offsets
from tctl.errors import InputError

ROUNDOFF = 2.0**-53
# How far from 1 a row's sum may be, by the bytes of P's floats.
ROW_SLOP = {2: 1e-3, 4: 1e-5}
DOUBLE_SLOP = 1e-8
# Enough work to repay starting a thread.
THREAD_ENTRIES = 150_000


class Rows(NamedTuple):
    """A CSR matrix, or a flattened dense one, which has neither `indptr` nor `indices`."""

    indptr: Offsets | None
    indices: Codes | None
    data: Floats


@dataclass(slots=True)
class CheckedMdp:
    """An MDP ready to be solved, and what the error bounds need to know about its rows."""

    planner: Planner
    n_states: int
    n_actions: int
    gamma: float
    least_sum: float
    greatest_sum: float
    drift: float  # the furthest from 1 that a row counted as summing to 1 is
    # The least and greatest share of a value that one step passes on: γ times a row's sum.
    least_discount: float
    greatest_discount: float
    # β + β² + … for each of those two.
    steps_ahead: tuple[float, float]
    # A backup's rounding error is at most this share of the largest value.
    rounding: float


def checked_mdp(P: Any, R: Any, gamma: float, *, episodic: bool, n_threads: int | None) -> CheckedMdp:
    rewards = as_floats(real_array("R", R))
    if rewards.ndim != 2 or not rewards.size:
        raise InputError(
            f"R must have shape (states, actions), with at least one of each, not {rewards.shape}."
        )
    sparse = hasattr(P, "tocsr")
    P = P if sparse else real_array("P", P)
    if P.shape != (rewards.size, len(rewards)):
        raise InputError(
            f"R has shape {rewards.shape}, so P must have shape {(rewards.size, len(rewards))}, not "
            f"{P.shape}. Row s * {rewards.shape[1]} + a holds the successors of action a in state s: "
            "reshape an array indexed [state, action, successor] with P.reshape(-1, P.shape[-1])."
        )
    rows = sparse_rows(P) if sparse else dense_rows(as_floats(P)[None])
    slop = row_slop(P.dtype)
    mdp = measured(rows, rewards, gamma, slop, n_threads)
    if mdp is None:
        _explain_entries(rows, rewards)
    if mdp.greatest_sum > 1 + slop or (mdp.least_sum < 1 - slop and not episodic):
        _explain_sums(rows, rewards, slop, episodic)
    if mdp.drift > 2 * mdp.rounding and gamma * (1 + slop) >= 1:
        # With no discount to outweigh it, a sum's slight error would create or destroy value on every loop.
        sums = _row_sums(rows, rewards)
        lengths = len(rewards) if rows.indptr is None else np.diff(rows.indptr)
        data = rows.data / np.repeat(np.where(abs(sums - 1) <= slop, sums, 1), lengths)
        return measured(rows._replace(data=data), rewards, gamma, slop, n_threads) or mdp
    return mdp


def row_slop(dtype: np.dtype[Any]) -> float:
    return ROW_SLOP.get(dtype.itemsize, DOUBLE_SLOP) if dtype.kind == "f" else DOUBLE_SLOP


def measured(
    rows: Rows, rewards: Floats, gamma: float, slop: float, n_threads: int | None, by_action: bool = False
) -> CheckedMdp | None:
    """The MDP, whatever its rows sum to, or None if an index, a probability or a reward is invalid."""
    n_states, n_actions = rewards.shape
    affordable = len(rows.data) // THREAD_ENTRIES
    n_threads = min(thread_count(n_threads), affordable) if affordable > 1 else 1
    arrays = ArrayMdp(*rows, rewards, gamma, by_action, n_threads)
    if (found := arrays.check(slop)) is None:
        return None
    least, greatest, drift, longest = found
    # A row's terms are added in several lanes, and a few more operations follow.
    depth = longest // DENSE_LANES + 12 if rows.indices is None else longest // 4 + 5
    rounding = (5 + min(longest, depth)) * ROUNDOFF
    low = gamma * least * (1 - 2 * rounding)
    high = gamma * (greatest if greatest < 1 - slop else max(greatest, 1)) * (1 + 2 * rounding)
    ahead = (low / (1 - low), high / (1 - high)) if high < 1 else (inf, inf)
    return CheckedMdp(
        Planner(arrays), n_states, n_actions, gamma, least, greatest, drift, low, high, ahead, rounding
    )


def dense_rows(parts: Floats) -> Rows:
    """A stack of matrices as it lies or, if mostly zeros, in sparse form with their rows interleaved."""
    if parts.size >= 1 << 14:
        rows = parts.reshape(-1, parts.shape[2])
        sample = rows[:: len(rows) // 16 | 1]
        share = np.count_nonzero(sample != 0) / sample.size
        if share <= 1 / 8 and (found := compress(parts, int(parts.size * (2 * share + 1 / 32)))):
            return Rows(*found)
    return Rows(None, None, parts.ravel())


def sparse_rows(P: Any) -> Rows:
    # The kernels check a CSR matrix as they read it, which saves the copy.
    P = (sound_sparse("P", P) if P.format in ("csc", "bsr", "coo", "dia") else P).tocsr()
    indptr, indices, data = np.asarray(P.indptr), np.asarray(P.indices), real_array("P", P.data)
    if not (
        indptr.dtype.kind in "iu"
        and indices.dtype.kind in "iu"
        and indptr.shape == (P.shape[0] + 1,)
        and indices.shape == data.shape == (data.size,)
        and indptr[0] == 0
        and 0 <= (end := indptr[-1]) <= data.size
    ):
        raise InputError(
            "P is a damaged sparse matrix: its indptr, indices and data disagree. Build it again."
        )
    indices = indices[:end]
    if indices.itemsize > 4 and not 0 <= np.bitwise_or.reduce(indices) < 2**31:
        indices = indices.astype(np.int64).clip(-1, P.shape[1])  # narrowing must not wrap them into range
    return Rows(packed(indptr, np.int64), packed(indices, np.int32), as_floats(data[:end]))


def _row_starts(rows: Rows, rewards: Floats) -> Offsets:
    return np.arange(rewards.size + 1) * len(rewards) if rows.indptr is None else rows.indptr


def _row_sums(rows: Rows, rewards: Floats) -> Floats:
    starts = _row_starts(rows, rewards)
    with np.errstate(over="ignore"):
        return np.where(np.diff(starts) > 0, np.add.reduceat(np.append(rows.data, 0), starts[:-1]), 0)


def _row_name(row: int | np.integer[Any], rewards: Floats) -> str:
    state, action = divmod(int(row), rewards.shape[1])
    return f"Row {row} of P (state {state}, action {action})"


def _explain_entries(rows: Rows, rewards: Floats) -> NoReturn:
    for state, action in np.argwhere(~(rewards < np.inf))[:1]:
        raise InputError(
            f"R[{state}, {action}] is {rewards[state, action]}. "
            "A reward must be finite, or -inf to mark an unavailable action."
        )
    starts = _row_starts(rows, rewards)
    for row in np.flatnonzero(starts[1:] < starts[:-1])[:1]:
        raise InputError(
            f"{_row_name(row, rewards)} ends before it starts: indptr is damaged. Build P again."
        )
    if rows.indices is not None:
        for entry in np.flatnonzero((rows.indices < 0) | (rows.indices >= len(rewards)))[:1]:
            raise InputError(
                f"{_row_name(np.searchsorted(starts, entry, 'right') - 1, rewards)} has a column index "
                f"outside 0 to {len(rewards) - 1}: its indices are damaged. Build P again."
            )
    entry = np.argmin((rows.data >= 0) & (rows.data < 2))
    row = np.searchsorted(starts, entry, "right") - 1
    column = entry - starts[row] if rows.indices is None else rows.indices[entry]
    raise InputError(
        f"{_row_name(row, rewards)} has {rows.data[entry]} in column {column}. "
        "A probability must be between 0 and 1; use 0 in the row of an unavailable action."
    )


def _explain_sums(rows: Rows, rewards: Floats, slop: float, episodic: bool) -> NoReturn:
    available = rewards > -np.inf
    for state in np.flatnonzero(~available.any(axis=1) & (not episodic))[:1]:
        raise InputError(
            f"State {state} has no available action: all of R[{state}] is -inf. "
            "Give it one, or pass episodic=True if episodes end there."
        )
    sums = _row_sums(rows, rewards)
    excess = np.where(available.ravel(), sums - 1, 0)
    wrong = excess if episodic else abs(excess)
    row = np.argmax(wrong >= min(slop, wrong.max()))
    remedy = ", or pass episodic=True if the rest ends the episode" if excess[row] < 0 else ""
    raise InputError(f"{_row_name(row, rewards)} sums to {sums[row]:.12g}. Make it sum to 1{remedy}.")
