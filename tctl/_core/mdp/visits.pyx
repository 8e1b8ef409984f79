"""Sums over a corpus's decisions, by transition or by dialogue, with no array of a number per decision."""

from libc.math cimport fabs, rint

from tctl._core.runtime.prefetch cimport prefetch
from tctl._core.runtime.types cimport i32, i64, step_t

import numpy as np

cdef enum:
    # How many dialogues ahead `tally` asks for their steps. It asks for their offsets twice as early.
    LOOK_AHEAD = 8


def sum_by_dialogue(
    const step_t[::1] steps, const i64[::1] offsets, const double[::1] per_move, const double[::1] times
):
    """Per dialogue, the sum of its transitions' numbers. `times` is a factor per decision, or None."""
    found = np.empty(offsets.shape[0] - 1)
    cdef double[::1] out = found
    cdef bint weighted = times is not None
    cdef i64 dialogue, i
    cdef double total
    with nogil:
        for dialogue in range(out.shape[0]):
            total = 0
            for i in range(offsets[dialogue], offsets[dialogue + 1]):
                total += per_move[steps[i]] * (times[i] if weighted else 1)
            out[dialogue] = total
    return found


def tally(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const i64[::1] order,
    const i32[::1] column,
    const i32[::1] row_of_move,
    const double[::1] weight,
    const double[::1] times,
    i64[::1] first,
    i32[::1] columns,
    double[::1] totals,
):
    """Fill a sparse matrix with the total weight of each row's decisions in each column.

    Dialogue order[i] has column[i], which never falls. `weight` is per dialogue, and `times` is a factor per
    decision, or None. `first` gives each row enough room, and ends as its CSR offsets.
    """
    cdef i64[::1] end = np.array(first)
    cdef i32[::1] latest = np.full(first.shape[0], -1, np.int32)
    cdef bint weighted = times is not None, fresh
    cdef i64 n = order.shape[0], place, dialogue, i, row, at, n_kept = 0
    cdef i32 own
    with nogil:
        for place in range(n):
            dialogue = order[min(place + 2 * LOOK_AHEAD, n - 1)]
            prefetch(&offsets[dialogue], 0)
            prefetch(&weight[dialogue], 0)
            prefetch(&steps[0], sizeof(step_t) * offsets[order[min(place + LOOK_AHEAD, n - 1)]])
            dialogue, own = order[place], column[place]
            for i in range(offsets[dialogue], offsets[dialogue + 1]):
                row = row_of_move[steps[i]]
                fresh = latest[row] != own
                at = end[row] + fresh - 1
                end[row], latest[row], columns[at] = at + 1, own, own
                if fresh:
                    totals[at] = 0
                totals[at] += weight[dialogue] * (times[i] if weighted else 1)
        for row in range(first.shape[0] - 1):
            at, first[row] = first[row], n_kept
            for i in range(at, end[row]):
                columns[n_kept], totals[n_kept] = columns[i], totals[i]
                n_kept += 1
        first[first.shape[0] - 1] = n_kept


def propensity_sums(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[:] propensity,
    const double[:] weight,
    double no_choice,
    i64 n_moves,
):
    """A row per transition: the sums of w, w/p and w/p², and of w where p is at least `no_choice`."""
    found = np.zeros((n_moves, 4))
    cdef double[:, ::1] out = found
    cdef double* sums
    cdef i64 dialogue, i
    cdef double w, inverse
    with nogil:
        for dialogue in range(weight.shape[0]):
            w = weight[dialogue]
            for i in range(offsets[dialogue], offsets[dialogue + 1]):
                sums, inverse = &out[steps[i], 0], 1 / propensity[i]
                sums[0] += w
                sums[1] += w * inverse
                sums[2] += w * inverse * inverse
                if propensity[i] >= no_choice:
                    sums[3] += w
    return found


def reach_sums(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[:] propensity,
    const double[:] chance,
    const double[:] weight,
    i64 n_moves,
):
    """A row per transition: the sums of w/chance at its largest, of w², and of (w/chance − w)².

    It is larger than logged if the propensity has two decimals, and so may have been rounded up.
    """
    found = np.zeros((n_moves, 3))
    cdef double[:, ::1] out = found
    cdef double* sums
    cdef i64 dialogue, i
    cdef double w, stretched, percent
    with nogil:
        for dialogue in range(weight.shape[0]):
            w = weight[dialogue]
            for i in range(offsets[dialogue], offsets[dialogue + 1]):
                sums, percent = &out[steps[i], 0], 100 * propensity[i]
                stretched = w / chance[i] if chance[i] > 0 else 0
                sums[1] += w * w
                sums[2] += (stretched - w) * (stretched - w)
                if fabs(percent - rint(percent)) < 1e-5:
                    stretched /= 1 - min(0.5 / percent, 0.5)
                sums[0] += stretched
    return found
