"""Discounted returns of ragged episodes: G_t = r_t + γ·G_(t+1), with G = 0 past an episode's end."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tctl._core.arrays import returns as kernel
from tctl._util.array_checks import integers, packed, real_array, require, require_finite
from tctl._util.parallel import run, thread_count
from tctl._util.types import Floats, Offsets
from tctl.errors import InputError, finite_number

PIECE_STEPS = 1 << 19


def discounted_returns(
    rewards: ArrayLike, offsets: ArrayLike, gamma: float, *, n_threads: int | None = None
) -> Floats:
    """The return from every step to the end of its episode, as float64.

    An episode of up to 8,192 steps gets the same bits as a plain backward loop. A longer one differs by
    rounding.

    Args:
        rewards: The rewards of all episodes, one episode after another.
        offsets: Episode i is `rewards[offsets[i]:offsets[i + 1]]` and may be empty. So n episodes have
            n + 1 offsets, from 0 to `len(rewards)`.
        gamma: The discount, from 0 to 1.
        n_threads: The most threads to use; by default, every allowed core. It changes no bit of the result.

    Raises:
        InputError: A reward is not finite, or the offsets are out of order.

    Example:
        An episode of three steps, and an episode of one.

        >>> import tctl
        >>> tctl.discounted_returns([1, 2, 4, 8], [0, 3, 4], gamma=0.5).tolist()
        [3.0, 4.0, 4.0, 8.0]
    """
    # Checking the arguments here takes longer than a thousand steps, so the kernel has a look at them first.
    if (
        n_threads is None
        and (returns := kernel.all_returns(rewards, offsets, gamma, 2 * PIECE_STEPS - 1)) is not None
    ):
        return returns
    gamma = finite_number("gamma", gamma, least=0, most=1)
    n_threads = None if n_threads is None else thread_count(n_threads)
    rewards = real_array("rewards", rewards, ("steps",))
    rewards = packed(rewards, np.float32 if rewards.dtype == np.float32 else np.float64)
    offsets = integers("offsets", real_array("offsets", offsets, ("episodes + 1",)))
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != len(rewards):
        found = f"runs from {offsets[0]} to {offsets[-1]}" if len(offsets) else "is empty"
        raise InputError(
            f"offsets {found}, but must run from 0 to len(rewards) = {len(rewards)}. "
            "Pass [0, *numpy.cumsum(episode_lengths)]."
        )

    returns = np.empty(len(rewards))
    if len(rewards) < 2 * PIECE_STEPS:
        sound = kernel.fill_returns(rewards, offsets, 0, len(rewards), gamma, 0.0, returns)
    else:
        sound = _fill_in_pieces(rewards, offsets, gamma, returns, n_threads)
    if not sound:
        _explain(rewards, offsets)
    return returns


def _fill_in_pieces(
    rewards: NDArray[Any], offsets: Offsets, gamma: float, returns: Floats, n_threads: int | None
) -> bool:
    cuts, carries = _cut(rewards, offsets, gamma, n_threads)
    # The kernel checks the order of the offsets it is given, so these shares must cover them all.
    shares = [0, *offsets.searchsorted(cuts[1:], side="right").tolist()]

    def fill(i: int) -> bool:
        ends = offsets[shares[i] : shares[i + 1]]
        return kernel.fill_returns(rewards, ends, cuts[i], cuts[i + 1], gamma, carries[i], returns)

    return shares == sorted(shares) and shares[-1] == len(offsets) and all(run(fill, len(carries), n_threads))


def _cut(
    rewards: NDArray[Any], offsets: Offsets, gamma: float, n_threads: int | None
) -> tuple[list[int], list[float]]:
    """The bounds of pieces of work, and the return that each piece takes over from the one after it.

    A cut moves to the end of its episode if that is near. Only long episodes are cut through.
    """
    n_steps = len(rewards)
    # An even number, or one of two threads would do the last piece alone.
    n_pieces = n_steps // PIECE_STEPS // 2 * 2
    inner = np.arange(1, n_pieces) * n_steps // n_pieces
    next_ends = offsets.take(offsets.searchsorted(inner), mode="clip").clip(inner, n_steps)
    cuts = [0, *np.where(next_ends - inner <= kernel.EXACT_LENGTH, next_ends, inner).tolist(), n_steps]
    ends = next_ends.tolist()
    heads = [rewards[cuts[i + 1] : min(end, cuts[i + 2])] for i, end in enumerate(ends)]
    n_threads = n_threads if sum(map(len, heads)) > PIECE_STEPS else 1
    carries = [*run(lambda i: kernel.discounted_sum(heads[i], gamma), len(heads), n_threads), 0.0]
    for i in reversed(range(len(heads))):
        if ends[i] > cuts[i + 2]:
            carries[i] += gamma ** len(heads[i]) * carries[i + 1]
    return cuts, carries


def _explain(rewards: NDArray[Any], offsets: Offsets) -> NoReturn:
    in_order = np.append(True, offsets[1:] >= offsets[:-1])
    require("offsets", offsets, in_order, "That is below the offset before it. Pass cumulative lengths.")
    require_finite("rewards", rewards)
    raise InputError("The returns overflow a 64-bit float. Scale the rewards down.")
