"""The backward recursion of discounted returns, over a stretch of a flat array of rewards."""

import numpy as np

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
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


cdef class Flat:
    """An array's memory, for a fraction of what a memoryview costs."""

    cdef Py_buffer view
    cdef char code  # of its type, or 0 unless it is flat, contiguous, aligned and native
    cdef i64 size

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef Flat flat(array):
    cdef Flat found = Flat.__new__(Flat)
    cdef Py_buffer* view = &found.view
    if type(array) is not ndarray:
        return found
    try:
        PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO)
    except ValueError:  # Dates have no buffer.
        return found
    found.size = view.len // max(view.itemsize, 1)
    # A byte order, or a misaligned address, puts a character before the type's.
    if view.ndim == 1 and view.strides[0] == view.itemsize and view.format[1] == 0:
        found.code = view.format[0]
    return found


cdef bint fill_flat(Flat rewards, Flat ends, i64 start, i64 stop, double gamma, double carry, out):
    cdef Flat room = Flat.__new__(Flat)
    PyObject_GetBuffer(out, &room.view, PyBUF_WRITABLE)
    cdef const i64* offsets = <const i64*>ends.view.buf
    cdef const void* steps = rewards.view.buf
    cdef double* returns = <double*>room.view.buf
    with nogil:
        if rewards.view.itemsize == sizeof(double):
            return fill(<const double*>steps, offsets, ends.size, start, stop, gamma, carry, returns)
        return fill(<const float*>steps, offsets, ends.size, start, stop, gamma, carry, returns)


def fill_returns(rewards, ends, i64 start, i64 stop, double gamma, double carry, out):
    """Write out[start:stop], given the return `carry` at `stop` and the offsets in (start, stop], or from 0.

    Returns False if those offsets are out of order or range, or if a return is not finite.
    """
    return fill_flat(flat(rewards), flat(ends), start, stop, gamma, carry, out)


def all_returns(rewards, offsets, gamma, i64 most_steps):
    """The returns, or None if an argument is wrong, needs converting, or has more than `most_steps`."""
    cdef Flat steps = flat(rewards), ends = flat(offsets)
    cdef const i64* bounds = <const i64*>ends.view.buf
    if not (
        type(gamma) is float and 0 <= <double>gamma <= 1
        and steps.code in b"df" and steps.size <= most_steps
        and ends.code in b"lq" and ends.view.itemsize == sizeof(i64)
        and ends.size and bounds[0] == 0 and bounds[ends.size - 1] == steps.size
    ):
        return None
    returns = empty(steps.size)
    return returns if fill_flat(steps, ends, 0, steps.size, gamma, 0, returns) else None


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
