"""The backward recursion of discounted returns, over a stretch of a flat array of rewards."""

import numpy as np

from cpython.buffer cimport (
    PyBUF_RECORDS_RO, PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cython cimport floating
from libc.math cimport isfinite, pow
from libc.string cimport memchr, memset

from tctl._core.runtime.prefetch cimport prefetch
from tctl._core.runtime.types cimport i64, u8

cdef enum:
    TILE = 8192
    CHAINS = 4
    LANES = 8
    OFFSET_BYTES_AHEAD = 4096

# An episode of at most this many steps gets the very bits of the plain backward loop.
EXACT_LENGTH = TILE

cdef object ndarray = np.ndarray, empty = np.empty


cdef inline double fill_within_episode(
    const floating* rewards, double gamma, double carry, double* out
) noexcept nogil:
    """A whole tile, four steps at a time, so that only one in four waits for the return after it."""
    cdef double squared = gamma * gamma, cubed = squared * gamma, fourth = squared * squared
    cdef double one, two, three, four
    cdef i64 n
    for n in range(TILE - 4, -1, -4):
        one = rewards[n + 3]
        two = rewards[n + 2] + gamma * one
        three = rewards[n + 1] + gamma * two
        four = rewards[n] + gamma * three
        out[n + 3] = one + gamma * carry
        out[n + 2] = two + squared * carry
        out[n + 1] = three + cubed * carry
        carry = four + fourth * carry
        out[n] = carry
    return carry


cdef inline double fill_across_episodes(
    const floating* rewards, const u8* is_last, i64 n, double gamma, double carry, double* out
) noexcept nogil:
    """Cut a tile at episode boundaries into chains that advance together, as none waits for another.

    A discount of 0 ends an episode: a branch there would be mispredicted on ragged lengths.
    """
    cdef double[2] discount = [gamma, 0.0]
    cdef double[CHAINS] totals
    cdef i64[CHAINS + 1] bounds
    cdef i64 i, t, chain, n_shared = n
    cdef double total
    cdef const u8* found
    bounds[0] = 0
    for chain in range(CHAINS):
        t = n * (chain + 1) // CHAINS
        found = <const u8*>memchr(is_last + t, 1, n - t)
        bounds[chain + 1] = found - is_last + 1 if found else n
        n_shared = min(n_shared, bounds[chain + 1] - bounds[chain])
        totals[chain] = carry
    for i in range(1, n_shared + 1):
        # The chains are too short for the processor to see the next tile coming.
        if n == TILE:
            prefetch(rewards, -i * CHAINS * sizeof(floating))
            prefetch(out, -i * CHAINS * sizeof(double))
        for chain in range(CHAINS):
            t = bounds[chain + 1] - i
            totals[chain] = rewards[t] + discount[is_last[t]] * totals[chain]
            out[t] = totals[chain]
    for chain in range(CHAINS):
        total = totals[chain]
        for t in range(bounds[chain + 1] - n_shared - 1, bounds[chain] - 1, -1):
            total = rewards[t] + discount[is_last[t]] * total
            out[t] = total
        if not isfinite(total):
            return total
    return out[0]


cdef bint fill(
    const floating* rewards, const i64* ends, i64 n_left, i64 start, i64 stop, double gamma, double carry,
    double* out,
) noexcept nogil:
    """See `fill_returns`. As 0·inf and 0·NaN are NaN, such a return reaches the last carry from anywhere."""
    cdef u8[TILE] is_last
    cdef i64 low, end, high = stop, previous = stop, n_before
    while high > start:
        low = max(start, high - TILE)
        memset(is_last, 0, high - low)
        n_before = n_left
        while n_left > 0:
            end = ends[n_left - 1]
            if end <= low or end > previous:
                break
            is_last[end - 1 - low] = 1
            prefetch(&ends[n_left - 1], -OFFSET_BYTES_AHEAD)
            previous = end
            n_left -= 1
        if n_left == n_before and high - low == TILE:
            carry = fill_within_episode(rewards + low, gamma, carry, out + low)
        else:
            carry = fill_across_episodes(rewards + low, is_last, high - low, gamma, carry, out + low)
        high = low
        previous = min(previous, high)
    while n_left > 0 and ends[n_left - 1] == 0 == start:
        n_left -= 1
    return n_left == 0 and isfinite(carry)


cdef char open_flat(array, Py_buffer* view) except -1:
    """The code of the array's type, or 0 unless it is flat, contiguous, aligned and native."""
    try:
        PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO)
    except ValueError:  # Dates have no buffer.
        return 0
    # A byte order, or a misaligned address, puts a character before the type's.
    return view.format[0] if view.ndim == 1 and view.strides[0] == view.itemsize and not view.format[1] else 0


# Buffers, because three memoryviews take longer to make than a thousand steps.
cdef struct Buffers:
    Py_buffer rewards
    Py_buffer ends
    Py_buffer out


cdef void release(Buffers* held) noexcept:
    PyBuffer_Release(&held.rewards)
    PyBuffer_Release(&held.ends)
    PyBuffer_Release(&held.out)


cdef bint fill_buffers(const Buffers* held, i64 start, i64 stop, double gamma, double carry) noexcept:
    cdef const i64* ends = <const i64*>held.ends.buf
    cdef i64 n_ends = held.ends.len // sizeof(i64)
    cdef double* out = <double*>held.out.buf
    with nogil:
        if held.rewards.itemsize == sizeof(double):
            return fill(<const double*>held.rewards.buf, ends, n_ends, start, stop, gamma, carry, out)
        return fill(<const float*>held.rewards.buf, ends, n_ends, start, stop, gamma, carry, out)


def fill_returns(rewards, ends, i64 start, i64 stop, double gamma, double carry, out):
    """Write out[start:stop], given the return `carry` at `stop` and the offsets in (start, stop], or from 0.

    Returns False if those offsets are out of order or range, or if a return is not finite.
    """
    cdef Buffers held
    memset(&held, 0, sizeof(held))
    try:
        PyObject_GetBuffer(rewards, &held.rewards, PyBUF_SIMPLE)
        PyObject_GetBuffer(ends, &held.ends, PyBUF_SIMPLE)
        PyObject_GetBuffer(out, &held.out, PyBUF_WRITABLE)
        return fill_buffers(&held, start, stop, gamma, carry)
    finally:
        release(&held)


def all_returns(rewards, offsets, gamma, i64 most_steps):
    """The returns, or None if an argument is wrong, needs converting, or has more than `most_steps`."""
    if not (type(rewards) is type(offsets) is ndarray and type(gamma) is float and 0 <= <double>gamma <= 1):
        return None
    cdef Buffers held
    cdef const i64* ends
    cdef i64 n_steps, n_ends
    memset(&held, 0, sizeof(held))
    try:
        if open_flat(rewards, &held.rewards) not in b"df" or open_flat(offsets, &held.ends) not in b"lq":
            return None
        ends, n_steps, n_ends = <const i64*>held.ends.buf, held.rewards.shape[0], held.ends.shape[0]
        if held.ends.itemsize != sizeof(i64) or n_steps > most_steps:
            return None
        if not n_ends or ends[0] != 0 or ends[n_ends - 1] != n_steps:
            return None
        returns = empty(n_steps)
        PyObject_GetBuffer(returns, &held.out, PyBUF_WRITABLE)
        return returns if fill_buffers(&held, 0, n_steps, gamma, 0) else None
    finally:
        release(&held)


def discounted_sum(const floating[::1] rewards, double gamma):
    """Σ γ^t·rewards[t], as interleaved sums that do not wait for each other."""
    cdef double[LANES] lanes
    cdef double total = 0, stride = pow(gamma, LANES)
    cdef i64 lane, block, n = rewards.shape[0], n_blocks = n // LANES
    with nogil:
        for lane in range(LANES):
            lanes[lane] = rewards[n_blocks * LANES + lane] if n_blocks * LANES + lane < n else 0
        for block in range(n_blocks - 1, -1, -1):
            for lane in range(LANES):
                lanes[lane] = rewards[block * LANES + lane] + stride * lanes[lane]
        for lane in range(LANES - 1, -1, -1):
            total = lanes[lane] + gamma * total
    return total
