from .types cimport i64


cdef struct Lengths:
    i64 median
    i64 cap  # the 95th percentile
    i64 longest


cdef struct Scores:
    i64 n_scored
    double lowest  # both after clipping
    double highest
    double low_fence  # a score below this is clipped to `low`
    double low
    double high_fence
    double high


cdef inline double clipped(const Scores* scores, double score) noexcept nogil:
    if score < scores.low_fence:
        return scores.low
    return scores.high if score > scores.high_fence else score


# Both return False when memory runs out.
cdef bint survey_lengths(const i64* offsets, i64 n, Lengths* out) noexcept nogil
cdef bint survey_scores(const double* score, i64 n, bint clip, Scores* out) noexcept nogil

# Sets `n_scored`, `lowest` and `highest` alone.
cdef void find_range(const double* score, i64 n, Scores* out) noexcept nogil
