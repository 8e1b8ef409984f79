from .types cimport i32, i64


# A finite MDP with a ragged set of actions. A "pair" is one action of one state.
cdef struct Mdp:
    i64 n_states
    const i64* first_pair  # state s owns pairs first_pair[s] to first_pair[s + 1] - 1
    const i64* first_successor  # pair p owns entries first_successor[p] to first_successor[p + 1] - 1
    const i32* successor
    const double* probability  # a pair's may sum to less than 1: the rest ends the episode
    const double* reward  # per pair; -inf marks one that is unavailable
    double gamma


cdef enum Status:
    CONVERGED
    HIT_MAX_ITER
    UNBOUNDED
    OUT_OF_MEMORY


# Howard's policy iteration, with each policy evaluated to within rounding.
# `policy` holds a pair per state. On entry it is the first policy; a state whose entry is -1 or unavailable
# starts from a greedy choice. A state with no available pair ends with policy -1 and value 0.
# It stops when the policy is stable, or when the values move by at most `tol` in the maximum norm.
# `values` (per state) is then the value of `policy`, and `q` (per pair) is one backup of it.
cdef Status iterate_policy(
    const Mdp* mdp, double tol, i64 max_iter, i64* policy, double* values, double* q, i64* n_iter
) noexcept nogil
