"""Ranks and Spearman's correlation, by a radix sort on where each value lies in the range of all."""

from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.string cimport memcpy, memset

from tctl._core.corpus.score_stats cimport Scores, find_range
from tctl._core.runtime.scratch cimport free_scratch, open_scratch, reserve
from tctl._core.runtime.types cimport i32

import numpy as np

# Neighbours that differ by at most this share of the largest value differ only by rounding error.
cdef double TIE = 1e-12

cdef enum:
    FEW = 24  # values, which insertion sorts fastest
    MOST_BITS = 11  # per pass, so that the counts stay in the cache


cdef bint reserve_ranking(Ranking* ranking, i64 n) noexcept nogil:
    cdef Scratch* scratch = &ranking.scratch
    open_scratch(scratch)
    ranking.ordered = <double*>reserve(scratch, n + 1, sizeof(double))
    ranking.order = <u64*>reserve(scratch, n + 1, sizeof(u64))
    ranking.spare = <u64*>reserve(scratch, n + 1, sizeof(u64))
    ranking.tie_start = <u32*>reserve(scratch, n + 1, sizeof(u32))
    ranking.tie_of = <u32*>reserve(scratch, n + 1, sizeof(u32))
    ranking.run_value = <double*>reserve(scratch, n + 1, sizeof(double))
    ranking.runs = <Before*>reserve(scratch, n + 1, sizeof(Before))
    ranking.ties = <Before*>reserve(scratch, n + 1, sizeof(Before))
    return not scratch.failed


cdef void release_ranking(Ranking* ranking) noexcept nogil:
    free_scratch(&ranking.scratch)


cdef void sort_roughly(
    const double* ordered, u64* order, u64* spare, i64 n, double low, double high
) noexcept nogil:
    """Sort `order` by a key that cuts the range of `ordered` into about 32 cells per value."""
    cdef u32 starts[3][1 << MOST_BITS]
    cdef int width = 5, digit
    while n >> (width - 5):
        width += 1
    cdef int n_digits = 2 if width <= 2 * MOST_BITS else 3
    width = min(width, 30)
    cdef int bits = (width + n_digits - 1) // n_digits
    cdef u32 key, total, count, mask = (1 << bits) - 1
    cdef double shrink = 1 if high - low < INFINITY else 0.5
    cdef double span = shrink * high - shrink * low, last_key = (1 << bits * n_digits) - 1
    cdef i64 i
    # The key goes in the high half of each entry.
    for i in range(n):
        key = <i32>((shrink * ordered[i] - shrink * low) / span * last_key)
        order[i] = <u64>key << 32 | <u32>order[i]

    # One pass counts every digit. Then a stable pass per digit sorts by it, the lowest first.
    for digit in range(n_digits):
        memset(starts[digit], 0, (mask + 1) * sizeof(u32))
    for i in range(n):
        key = order[i] >> 32
        starts[0][key & mask] += 1
        starts[1][key >> bits & mask] += 1
        if n_digits == 3:
            starts[2][key >> 2 * bits] += 1
    for digit in range(n_digits):
        total = 0
        for i in range(mask + 1):
            count = starts[digit][i]
            starts[digit][i] = total
            total += count
        for i in range(n):
            key = order[i] >> (32 + digit * bits) & mask
            spare[starts[digit][key]] = order[i]
            starts[digit][key] += 1
        order, spare = spare, order
    if n_digits == 3:
        memcpy(spare, order, n * sizeof(u64))


cdef void sort(const double* values, double* ordered, u64* order, u64* spare, i64 n) noexcept nogil:
    """Sort `ordered` and `order` together. They hold some finite `values` and their positions."""
    cdef i64 i, first, end
    if n <= FEW:
        for end in range(1, n):
            i = end
            while i > 0 and ordered[i] < ordered[i - 1]:
                ordered[i], ordered[i - 1] = ordered[i - 1], ordered[i]
                order[i], order[i - 1] = order[i - 1], order[i]
                i -= 1
        return
    cdef Scores extremes
    find_range(ordered, n, &extremes)
    sort_roughly(ordered, order, spare, n, extremes.lowest, extremes.highest)
    for i in range(n):
        ordered[i] = values[<u32>order[i]]
    # Values with one key are seldom out of order. Their range is far narrower, so the recursion ends.
    end = 1
    while end < n:
        if ordered[end] < ordered[end - 1]:
            first = end - 1
            while first > 0 and order[first - 1] >> 32 == order[first] >> 32:
                first -= 1
            while end < n and order[end] >> 32 == order[first] >> 32:
                end += 1
            sort(values, ordered + first, order + first, spare, end - first)
        end += 1


cdef inline bint all_finite(const double* values, i64 n) noexcept nogil:
    cdef u64 bits, carried = 0
    cdef i64 i
    # Only the exponent of an infinity or a NaN overflows. Unlike a comparison, this is vectorised.
    for i in range(n):
        memcpy(&bits, values + i, sizeof(u64))
        carried |= (bits << 1 >> 53) + 1
    return carried < 1 << 11


cdef double put_in_order(const double* values, i64 n, Ranking* ranking) noexcept nogil:
    """Fill `ordered` and `order`, and return the widest gap that is a tie. An infinity ends `ordered`."""
    cdef double* ordered = ranking.ordered
    cdef u64* order = ranking.order
    cdef i64 i
    for i in range(n):
        ordered[i], order[i] = values[i], i
    if not all_finite(values, n):
        memset(ordered, 0, n * sizeof(double))
    for i in range(1, n):
        if ordered[i] < ordered[i - 1]:
            sort(values, ordered, order, ranking.spare, n)
            break
    ordered[n] = INFINITY
    return TIE * max(fabs(ordered[0]), fabs(ordered[n - 1]))


# The loops below advance an index by a comparison. A branch there would be mispredicted at every tie.


cdef double centred_ranks(const double* values, i64 n, Ranking* ranking, i64* out) noexcept nogil:
    if n == 0:
        return 0
    cdef double squares = 0, tolerance = put_in_order(values, n, ranking)
    cdef const double* ordered = ranking.ordered
    cdef const u64* order = ranking.order
    cdef u32* tie_start = ranking.tie_start
    cdef u32* tie_of = ranking.tie_of
    cdef i64 i, rank, n_ties = 0
    tie_start[0] = 0
    for i in range(n):
        tie_of[i], tie_start[n_ties + 1] = n_ties, i + 1
        n_ties += ordered[i + 1] - ordered[i] > tolerance
    for i in range(n):
        rank = <i64>tie_start[tie_of[i]] + tie_start[tie_of[i] + 1] - n
        out[<u32>order[i]] = rank
        squares += <double>rank * rank
    return squares


cdef double rank_correlation(
    const double* predicted, const i64* theirs, double their_squares, i64 n, Ranking* ranking
) noexcept nogil:
    if n < 3 or their_squares == 0:
        return NAN
    # Each run of equal predictions is sorted as one value.
    cdef double* run_value = ranking.run_value
    cdef Before* runs = ranking.runs
    cdef i64 i, run, count = 0, ranks = 0, n_runs = 0, n_ties = 0
    runs[0] = Before(0, 0)
    for i in range(n - 1):
        ranks += theirs[i]
        run_value[n_runs], runs[n_runs + 1] = predicted[i], Before(i + 1, ranks)
        n_runs += predicted[i] != predicted[i + 1]
    run_value[n_runs], runs[n_runs + 1] = predicted[n - 1], Before(n, 0)
    n_runs += 1

    # Runs that are equal but for rounding merge into one tie.
    cdef double tolerance = put_in_order(run_value, n_runs, ranking)
    cdef const double* ordered = ranking.ordered
    cdef const u64* order = ranking.order
    cdef Before* ties = ranking.ties
    ties[0], ranks = Before(0, 0), 0
    for i in range(n_runs):
        run = <u32>order[i]
        count += runs[run + 1].count - runs[run].count
        ranks += runs[run + 1].ranks - runs[run].ranks
        ties[n_ties + 1] = Before(count, ranks)
        n_ties += ordered[i + 1] - ordered[i] > tolerance

    cdef double rank, products = 0, squares = 0
    for i in range(n_ties):
        rank = ties[i].count + ties[i + 1].count - n
        products += rank * (ties[i + 1].ranks - ties[i].ranks)
        squares += rank * rank * (ties[i + 1].count - ties[i].count)
    return min(1, max(-1, products / sqrt(squares * their_squares))) if n_ties > 1 else 0


def centred(const double[::1] values, i64[::1] out):
    """Write the `centred_ranks`. Returns the sum of their squares."""
    cdef Ranking ranking
    cdef double squares
    if not reserve_ranking(&ranking, values.shape[0]):
        release_ranking(&ranking)
        raise MemoryError
    with nogil:
        squares = centred_ranks(&values[0], values.shape[0], &ranking, &out[0])
    release_ranking(&ranking)
    return squares


def ties(const double[::1] values, bint exact):
    """Each value's tie, numbered from the lowest, and each tie's size. Unless `exact`, near ones tie."""
    cdef i64 i, n = values.shape[0], n_ties = 0
    ties_found, sizes_found = np.empty(n, np.int32), np.zeros(n + 1, np.int32)
    cdef i32[::1] tie = ties_found, size = sizes_found
    cdef double tolerance
    cdef Ranking ranking
    if n == 0:
        return ties_found, sizes_found[:0]
    if not reserve_ranking(&ranking, n):
        release_ranking(&ranking)
        raise MemoryError
    with nogil:
        tolerance = put_in_order(&values[0], n, &ranking) * (not exact)
        for i in range(n):
            tie[<u32>ranking.order[i]] = <i32>n_ties
            size[n_ties] += 1
            n_ties += ranking.ordered[i + 1] - ranking.ordered[i] > tolerance
    release_ranking(&ranking)
    return ties_found, sizes_found[:n_ties]


# One side of a correlation, for the values of one tie. Ranks are less their mean, as a share of all values.
cdef struct Tie:
    double rank
    # What a further value here adds to the sum of products and of squares, by raising the ranks above it.
    double products
    double squares


cdef double place_ties(const i32[::1] size, i64 n, Tie* ties) noexcept nogil:
    """Fill in the ranks, and return the sum of the values' squared ranks."""
    cdef i64 i, below = 0
    cdef double squares = 0
    for i in range(size.shape[0]):
        ties[i] = Tie((2 * below + size[i] - n) / (2.0 * n), 0, 0)
        squares += size[i] * ties[i].rank * ties[i].rank
        below += size[i]
    return squares


cdef void raise_above(const i32[::1] size, i64 n, Tie* ties) noexcept nogil:
    """From the other side's ranks summed in `products`. A value raises those that it ties with by half."""
    cdef i64 i
    cdef double theirs, ours, theirs_above = 0, ours_above = 0, mean_products = 0, mean_squares = 0
    for i in range(size.shape[0] - 1, -1, -1):
        theirs, ours = ties[i].products / n, size[i] * ties[i].rank / n
        ties[i].products, ties[i].squares = theirs_above + theirs / 2, 2 * ours_above + ours
        theirs_above += theirs
        ours_above += ours
        mean_products += size[i] * ties[i].products / n
        mean_squares += size[i] * ties[i].squares / n
    for i in range(size.shape[0]):
        ties[i].products -= mean_products
        ties[i].squares += ties[i].rank * ties[i].rank - mean_squares


def influence(
    const i32[::1] our_tie,
    const i32[::1] our_size,
    const i32[::1] their_tie,
    const i32[::1] their_size,
    double[::1] out,
):
    """Spearman's correlation of two results of `ties`, with several ties each. `out` gets the influences."""
    cdef double[:, ::1] table = np.empty((our_size.shape[0] + their_size.shape[0], 3))
    cdef Tie* ours = <Tie*>&table[0, 0]
    cdef Tie* theirs = ours + our_size.shape[0]
    cdef Tie* one
    cdef Tie* other
    cdef i64 i, n = out.shape[0]
    cdef double our_squares, their_squares, scale, value = 0
    with nogil:
        our_squares, their_squares = place_ties(our_size, n, ours), place_ties(their_size, n, theirs)
        scale = 1 / sqrt(our_squares * their_squares)
        for i in range(n):
            one, other = ours + our_tie[i], theirs + their_tie[i]
            one.products += other.rank
            other.products += one.rank
            value += one.rank * other.rank
        value *= scale
        raise_above(our_size, n, ours)
        raise_above(their_size, n, theirs)
        for i in range(n):
            one, other = ours + our_tie[i], theirs + their_tie[i]
            out[i] = scale * (one.rank * other.rank + one.products + other.products)
            out[i] -= value / 2 * (one.squares / our_squares + other.squares / their_squares)
    return value


def correlation(const double[::1] predicted, const i64[::1] theirs, double their_squares):
    """The `rank_correlation`."""
    cdef Ranking ranking
    cdef double result
    if not reserve_ranking(&ranking, predicted.shape[0]):
        release_ranking(&ranking)
        raise MemoryError
    with nogil:
        result = rank_correlation(&predicted[0], &theirs[0], their_squares, predicted.shape[0], &ranking)
    release_ranking(&ranking)
    return result
