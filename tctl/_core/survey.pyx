"""What a fit must know before it counts: typical lengths, the range of the scores, and their outliers."""

from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc, qsort, realloc
from libc.string cimport memset

# An outlier lies more than this many (99th − 1st percentile) ranges outside them. The excess over 3 keeps
# a rating that is exactly on the fence inside it, however the scale is rounded.
cdef double FENCE = 3 + 1e-9


cdef inline i64 percentile_rank(i64 n, i64 percent) noexcept nogil:
    """How many of n sorted values it takes to cover that share of them."""
    return (n * percent + 99) // 100


cdef bint survey_lengths(const i64* offsets, i64 n, Lengths* out) noexcept nogil:
    cdef i64 i, length, size = 0, covered = 0
    cdef i64* histogram = NULL
    cdef i64* grown
    for i in range(n):
        length = offsets[i + 1] - offsets[i]
        if length >= size:
            grown = <i64*>realloc(histogram, 2 * (length + 32) * sizeof(i64))
            if grown == NULL:
                free(histogram)
                return False
            memset(grown + size, 0, (2 * (length + 32) - size) * sizeof(i64))
            histogram, size = grown, 2 * (length + 32)
        histogram[length] += 1
    for length in range(size):
        if covered < percentile_rank(n, 50):
            out.median = length
        if covered < percentile_rank(n, 95):
            out.cap = length
        if covered < n:
            out.longest = length
        covered += histogram[length]
    free(histogram)
    return True


cdef void find_range(const double* score, i64 n, Scores* out) noexcept nogil:
    # Four running extremes, because one would wait on its own last comparison. NaN loses them all.
    cdef double lowest[4]
    cdef double highest[4]
    cdef i64 block, lane, n_scored = 0
    cdef double value
    for lane in range(4):
        lowest[lane], highest[lane] = INFINITY, -INFINITY
    for block in range((n + 3) // 4):
        for lane in range(4):
            if 4 * block + lane < n:
                value = score[4 * block + lane]
                n_scored += value == value
                lowest[lane] = value if value < lowest[lane] else lowest[lane]
                highest[lane] = value if value > highest[lane] else highest[lane]
    out.n_scored = n_scored
    out.lowest = min(lowest[0], lowest[1], lowest[2], lowest[3])
    out.highest = max(highest[0], highest[1], highest[2], highest[3])


cdef int ascending(const void* one, const void* other) noexcept nogil:
    return ((<double*>one)[0] > (<double*>other)[0]) - ((<double*>one)[0] < (<double*>other)[0])


cdef double select(double* values, i64 n, i64 rank) noexcept nogil:
    """The value that sorting would put at `rank`, by Hoare's method. Reorders `values`."""
    cdef i64 i, j, _, first = 0, last = n - 1
    cdef double pivot
    for _ in range(200):
        if first >= last:
            return values[rank]
        pivot, i, j = values[(first + last) // 2], first, last
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < rank:
            first = i
        if rank < i:
            last = j
    qsort(values + first, last - first + 1, sizeof(double), ascending)
    return values[rank]


cdef bint survey_scores(const double* score, i64 n, bint clip, Scores* out) noexcept nogil:
    find_range(score, n, out)
    out.low_fence, out.low, out.high_fence, out.high = -INFINITY, out.lowest, INFINITY, out.highest
    if not clip or out.n_scored < 4 or out.lowest == out.highest:
        return True
    cdef i64 low_rank = max(percentile_rank(out.n_scored, 1) - 1, 1)
    cdef i64 high_rank = min(percentile_rank(out.n_scored, 99) - 1, out.n_scored - 2)

    # If the percentiles lie on either side of the middle fifth of the range, the fences lie outside the
    # range. Most logs show that within their first few per cent.
    cdef double low_mark = 0.6 * out.lowest + 0.4 * out.highest
    cdef double high_mark = 0.4 * out.lowest + 0.6 * out.highest
    cdef i64 i, n_low = 0, n_high = 0, n_copied = 0
    for i in range(n):
        n_low += score[i] <= low_mark
        n_high += score[i] >= high_mark
        if n_low > low_rank and n_high >= out.n_scored - high_rank:
            return True

    cdef double* values = <double*>malloc((out.n_scored + 1) * sizeof(double))
    if values == NULL:
        return False
    for i in range(n):
        values[n_copied] = score[i]
        n_copied += score[i] == score[i]
    out.low, out.high = select(values, n_copied, low_rank), select(values, n_copied, high_rank)
    if out.high > out.low:
        out.low_fence = out.low - FENCE * (out.high - out.low)
        out.high_fence = out.high + FENCE * (out.high - out.low)
        for i in range(n_copied):
            values[i] = clipped(out, values[i])
        find_range(values, n_copied, out)
    free(values)
    return True


def lengths(const i64[::1] offsets):
    cdef Lengths out
    cdef bint done
    with nogil:
        done = survey_lengths(&offsets[0], offsets.shape[0] - 1, &out)
    if not done:
        raise MemoryError
    return out


def scores(const double[::1] score, bint clip):
    cdef Scores out
    cdef bint done
    with nogil:
        done = survey_scores(&score[0], score.shape[0], clip, &out)
    if not done:
        raise MemoryError
    return out
