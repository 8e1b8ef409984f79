# The MDP that every planning kernel works on, and the arithmetic of one of its rows.

from tctl._core.runtime.types cimport i32, i64


cdef extern from "tctl/_core/mdp/dense_rows.h" nogil:
    enum: VECTOR_SIZE
    double dense_dot(const double* weight, i64 count, const double* values) noexcept


# A finite MDP with a ragged set of actions. A "pair" is one action of one state.
cdef struct Mdp:
    i64 n_states
    const i64* first_pair  # state s owns pairs first_pair[s] to first_pair[s + 1] - 1
    const i64* first_successor  # pair p owns entries first_successor[p] to first_successor[p + 1] - 1
    const i32* successor  # NULL for dense rows, which have one entry per state and may lie in any order
    const double* probability  # a pair's may sum to less than 1: the rest ends the episode
    const double* reward  # per pair; -inf marks one that is unavailable
    double gamma


cdef enum Status:
    CONVERGED
    HIT_MAX_ITER
    UNBOUNDED
    ABORTED  # by Ctrl-C or a lack of memory: pass it up, and call `raise_abort`


cdef inline i64 row_end(const Mdp* mdp, i64 pair) noexcept nogil:
    return mdp.first_successor[pair + 1] if mdp.successor else mdp.first_successor[pair] + mdp.n_states


cdef inline i64 successor_at(const Mdp* mdp, i64 pair, i64 entry) noexcept nogil:
    return mdp.successor[entry] if mdp.successor else entry - mdp.first_successor[pair]


cdef inline double sparse_dot(
    const double* weight, const i32* column, i64 count, const double* values
) noexcept nogil:
    cdef const double* end = weight + count
    cdef double total = 0
    while end - weight >= 4:
        total += (weight[0] * values[column[0]] + weight[1] * values[column[1]]) + (
            weight[2] * values[column[2]] + weight[3] * values[column[3]]
        )
        weight += 4
        column += 4
    # Spelt out, because the compiler would vectorise a loop, at a cost that short rows never repay.
    if count & 2:
        total += weight[0] * values[column[0]] + weight[1] * values[column[1]]
    if count & 1:
        total += weight[count & 2] * values[column[count & 2]]
    return total


# The pair's reward plus the discounted expectation of `values` at its successor.
cdef inline double pair_value(const Mdp* mdp, i64 pair, const double* values) noexcept nogil:
    cdef i64 first = mdp.first_successor[pair]
    if mdp.successor:
        return mdp.reward[pair] + mdp.gamma * sparse_dot(
            mdp.probability + first, mdp.successor + first, mdp.first_successor[pair + 1] - first, values
        )
    return mdp.reward[pair] + mdp.gamma * dense_dot(mdp.probability + first, mdp.n_states, values)


# The maximum norm, which is NaN if any value is.
cdef inline double largest_size(const double* values, i64 count) noexcept nogil:
    cdef double largest = 0, poison = 0
    cdef i64 i
    for i in range(count):
        largest = max(largest, abs(values[i]))
        poison += 0 * values[i]
    return largest + poison


# The chance that a row of `count` probabilities ends the episode. A lack due to rounding is none.
cdef inline double end_chance(double total, i64 count) noexcept nogil:
    return 1 - total if 1 - total > 1e-13 + 2e-16 * count else 0
