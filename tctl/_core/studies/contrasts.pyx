"""Compares the actions of a state by what followed them: a decision's reward, and the rest of its dialogue.

A dialogue's last decision earns `at_end`, and each decision `per_turn`. That and `weight` may be None.
"""

from libc.math cimport INFINITY

from tctl._core.runtime.types cimport i32, i64, step_t

import numpy as np


cdef struct Moments:
    double mass
    double squared_weights
    double total
    double squares
    double lowest
    double highest


def moments(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] at_end,
    const double[::1] per_turn,
    const double[::1] weight,
    double discount,
    i64 n_moves,
):
    """A row per transition: the sums of w, w², w·y and w·y² over its visits, and the least and greatest y."""
    found = np.tile([0, 0, 0, 0, INFINITY, -INFINITY], (n_moves, 1))
    cdef double[:, ::1] out = found
    cdef bint paid = per_turn is not None, weighted = weight is not None
    cdef Moments* sums
    cdef i64 dialogue, i
    cdef double ahead, followed, w
    with nogil:
        for dialogue in range(at_end.shape[0]):
            ahead = at_end[dialogue]
            for i in range(offsets[dialogue + 1] - 1, offsets[dialogue] - 1, -1):
                followed, w = ahead + (per_turn[i] if paid else 0), weight[i] if weighted else 1
                sums = <Moments*>&out[steps[i], 0]
                sums.mass += w
                sums.squared_weights += w * w
                sums.total += w * followed
                sums.squares += w * followed * followed
                sums.lowest, sums.highest = min(sums.lowest, followed), max(sums.highest, followed)
                ahead = discount * followed
    return found


def leads(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] at_end,
    const double[::1] per_turn,
    const double[::1] weight,
    double discount,
    const i32[::1] fold,
    const double[:, ::1] leverage,
    const double[:, ::1] usual,
    const double[::1] foreseen,
):
    """Two sums per dialogue, of its decisions' weights times their leverage, which is by fold and transition.

    Row 0 takes what followed, less the `usual`. Row 1 takes what followed the next decision, less what was
    `foreseen` for that one's transition.
    """
    found = np.empty((2, at_end.shape[0]))
    cdef double[:, ::1] out = found
    cdef bint paid = per_turn is not None, weighted = weight is not None
    cdef i64 dialogue, i, own
    cdef double ahead, followed, unforeseen, pull, lead, misfit
    with nogil:
        for dialogue in range(at_end.shape[0]):
            ahead, own = at_end[dialogue], fold[dialogue]
            unforeseen = lead = misfit = 0
            for i in range(offsets[dialogue + 1] - 1, offsets[dialogue] - 1, -1):
                followed = ahead + (per_turn[i] if paid else 0)
                pull = leverage[own, steps[i]] * (weight[i] if weighted else 1)
                lead += pull * (followed - usual[own, steps[i]])
                misfit += pull * unforeseen
                ahead, unforeseen = discount * followed, followed - foreseen[steps[i]]
            out[0, dialogue], out[1, dialogue] = lead, misfit
    return found
