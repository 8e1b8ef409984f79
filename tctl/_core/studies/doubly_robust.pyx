"""The two passes of weighted doubly robust estimation, whose formula is in `studies/evaluation`."""

from tctl._core.runtime.types cimport i32, i64, step_t

import numpy as np

cdef double LARGEST_WEIGHT = 1e100


def weighted_sums(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const i32[::1] fold,
    const double[::1] start_weight,
    const double[::1] chance,
    const double[:] propensity,
    const double[:, ::1] modelled,
    const double[::1] paid,
    const double[::1] at_end,
    i64 longest,
):
    """Per turn, the correction and the effective number of dialogues. Per dialogue, its influence on the sum
    of the corrections, and its last weight.

    A decision multiplies the weight by its transition's `chance` over its `propensity`, unless that chance is
    negative. Its residual is what is `modelled` for its fold and transition, plus what it was `paid`, which
    may be None, plus `at_end` if it is the last.
    """
    cdef i64 n = fold.shape[0], dialogue, i, turn
    influences, last_weights, by_turn = np.empty(n), np.empty(n), np.zeros((6, longest + 1))
    cdef double[::1] influence = influences, last_weight = last_weights
    cdef double[::1] going = by_turn[0], squares = by_turn[1], finished = by_turn[2]
    cdef double[::1] correction = by_turn[3], scale = by_turn[4], dilution = by_turn[5]
    cdef bint is_paid = paid is not None, summing
    cdef double weight, residual, own
    for summing in (True, False):
        with nogil:
            for dialogue in range(n):
                weight, own, turn = start_weight[dialogue], 0, 0
                for i in range(offsets[dialogue], offsets[dialogue + 1]):
                    if chance[steps[i]] >= 0:
                        weight = min(weight * (chance[steps[i]] / propensity[i]), LARGEST_WEIGHT)
                    if weight == 0:
                        break
                    residual = modelled[fold[dialogue], steps[i]] + (paid[i] if is_paid else 0)
                    if i + 1 == offsets[dialogue + 1]:
                        residual += at_end[dialogue]
                    if summing:
                        going[turn] += weight
                        squares[turn] += weight * weight
                        correction[turn] += weight * residual
                    else:
                        own += weight * scale[turn] * (residual - correction[turn])
                    turn += 1
                if summing:
                    finished[turn] += weight
                influence[dialogue], last_weight[dialogue] = own - weight * dilution[turn], weight
        if summing:
            total = by_turn[0] + by_turn[2].cumsum()
            np.divide(1, total, out=by_turn[4], where=total > 1 / LARGEST_WEIGHT**3)
            by_turn[3] *= by_turn[4]
            # A finished dialogue still dilutes each later correction, by this much per unit of its weight.
            by_turn[5] = np.flip(np.flip(by_turn[3] * by_turn[4]).cumsum())
    size = np.divide(by_turn[0] ** 2, by_turn[1], out=np.zeros(longest + 1), where=by_turn[1] > 0)
    return by_turn[3], size, influences, last_weights
