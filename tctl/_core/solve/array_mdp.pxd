from tctl._core.mdp.ragged_mdp cimport Mdp
from tctl._core.runtime.scratch cimport Scratch, reserve_zeros
from tctl._core.runtime.thread_team cimport ThreadTeam
from tctl._core.runtime.types cimport i32, i64


# Zeros that start on a cache line, against which dense rows are swept faster.
cdef inline double* reserve_values(Scratch* scratch, i64 n_states) noexcept:
    return <double*>((<size_t>reserve_zeros(scratch, n_states + 8, sizeof(double)) + 63) & ~<size_t>63)


cdef class ArrayMdp:
    cdef Mdp mdp
    cdef i64 n_actions, n_entries, n_threads
    cdef bint by_action, checked
    # The arrays that `mdp` points into.
    cdef const i64[::1] indptr
    cdef const i32[::1] indices
    cdef const double[::1] data
    cdef const double[:, ::1] rewards
    # For dense rows, or else NULL: each state's best reward, and after `check` each pair's expectation of it.
    cdef double* best_reward
    cdef double* next_reward
    cdef Scratch scratch
    cdef ThreadTeam team

    # The MDP, or an error if it has not passed `check`.
    cdef const Mdp* trusted(self) except NULL

    # How many threads should share a pass over this many entries.
    cdef i64 parts_for(self, i64 n_entries) noexcept nogil

    cdef void prepare_look_ahead(self) except *
