"""The loops of the search for advice: sums for shuffles and resamples, and each state's best swap."""

from libc.math cimport INFINITY, rint, sqrt

from tctl._core.runtime.interrupts cimport interrupted, raise_abort
from tctl._core.runtime.types cimport i32, i64

import numpy as np


cdef extern from "tctl/_core/studies/rotations.h" nogil:
    enum: LANES
    void add_rotations(const double*, const i32*, const double*, i64 count, double* total, double* squares)

cdef enum:
    # The scores of so many entries stay in cache while all of their rotations are summed.
    ENTRIES_AT_ONCE = 32


def rotated_sums(
    const i64[::1] starts,
    const i64[::1] stops,
    const i32[::1] place,
    const double[::1] weight,
    const i64[::1] part_ends,
    const double[::1] scores,
    i64 n_rotations,
):
    """Σ weight·score and Σ weight·score², by part of the places, row, and rotation of the scores.

    A row's entries run from its start to its stop, in order of place. In rotation k an entry has the score k
    places after its own, where the first place follows the last.
    """
    cdef i64 width = (n_rotations + LANES - 1) // LANES * LANES
    cdef const double[::1] ring = np.pad(scores, (0, width), "wrap")
    cdef i64[::1] done = np.array(starts)
    cdef double[:, ::1] sums = np.zeros((2, width))
    found = np.zeros((2, part_ends.shape[0], starts.shape[0], n_rotations))
    cdef double[:, :, :, ::1] out = found
    cdef i64 part, row, start, stop, size, group, lane, unheard = 0
    cdef double* total
    cdef double* squares
    with nogil:
        for part in range(part_ends.shape[0]):
            for row in range(starts.shape[0]):
                start = done[row]
                while start < stops[row] and place[start] < part_ends[part]:
                    stop = min(start + ENTRIES_AT_ONCE, stops[row])
                    while place[stop - 1] >= part_ends[part]:
                        stop -= 1
                    size = stop - start
                    for group in range(width // LANES):
                        lane = group * LANES
                        total, squares = &sums[0, lane], &sums[1, lane]
                        add_rotations(&ring[lane], &place[start], &weight[start], size, total, squares)
                    start = stop
                if start == done[row]:
                    continue
                for lane in range(n_rotations):
                    out[0, part, row, lane], out[1, part, row, lane] = sums[0, lane], sums[1, lane]
                    sums[0, lane] = sums[1, lane] = 0
                if interrupted(&unheard, width * (start - done[row])):
                    with gil:
                        raise_abort()
                done[row] = start
    return found


def bundled_sums(
    const i64[::1] starts,
    const i64[::1] stops,
    const i32[::1] place,
    const double[::1] weight,
    const i32[::1] bundle,
    const double[::1] scores,
    i64 n_bundles,
):
    """Σ weight, Σ weight·score and Σ weight·score², by row and bundle of places, as CSR with three values."""
    room = np.subtract(stops, starts).clip(max=n_bundles).sum()
    found = np.zeros((room, 3)), np.empty(room, np.int64), np.zeros(starts.shape[0] + 1, np.int64)
    cdef double[:, ::1] sums = found[0]
    cdef i64[::1] columns = found[1], first = found[2], slot = np.full(n_bundles, -1, np.int64)
    cdef i64 row, entry, own, n_filled = 0
    cdef double score
    with nogil:
        for row in range(starts.shape[0]):
            for entry in range(starts[row], stops[row]):
                own, score = bundle[place[entry]], scores[place[entry]]
                if slot[own] < first[row]:
                    slot[own], columns[n_filled] = n_filled, own
                    n_filled += 1
                sums[slot[own], 0] += weight[entry]
                sums[slot[own], 1] += weight[entry] * score
                sums[slot[own], 2] += weight[entry] * score * score
            first[row + 1] = n_filled
    return found[0][:n_filled], found[1][:n_filled], found[2]


def best_swaps(
    const i64[::1] first,
    const i64[::1] current,
    const i64[::1] proposed,
    const double[::1] size,
    const double[::1] count,
    const double[:, ::1] q,
    const double[:, ::1] total,
    const double[:, ::1] squares,
):
    """Per state and set of scores, the first swap with the highest size·(its gain in q − a standard error).

    Each set has a column. State i owns swaps first[i] to first[i + 1] - 1. `current` and `proposed` index the
    other arrays, which hold each action's count, and the sums of its scores and of their squares.
    """
    cdef i64 state, swap, column, one, other, n_columns = q.shape[1], unheard = 0
    found = np.empty((first.shape[0] - 1, n_columns), np.int64)
    cdef i64[:, ::1] chosen = found
    cdef double[::1] best = np.empty(n_columns)
    cdef double share, spread, mean, variance, merit
    with nogil:
        for state in range(chosen.shape[0]):
            for column in range(n_columns):
                best[column], chosen[state, column] = -INFINITY, first[state]
            for swap in range(first[state], first[state + 1]):
                one, other = current[swap], proposed[swap]
                if count[one] * count[other] <= 0:
                    continue
                share, spread = 1 / (count[one] + count[other]), 1 / count[one] + 1 / count[other]
                for column in range(n_columns):
                    mean = (total[one, column] + total[other, column]) * share
                    variance = max((squares[one, column] + squares[other, column]) * share - mean * mean, 0.0)
                    merit = 1e6 * size[one] * (q[other, column] - q[one, column] - sqrt(variance * spread))
                    # Rounded, so that the order of the log decides no tie.
                    if merit > best[column] and rint(merit) > best[column]:
                        best[column], chosen[state, column] = rint(merit), swap
            if interrupted(&unheard, 4 * n_columns * (first[state + 1] - first[state])):
                with gil:
                    raise_abort()
    return found
