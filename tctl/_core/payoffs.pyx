"""The MDP whose rewards are a log's own outcomes: tally it, solve it, and value a fixed policy in it."""

from libc.math cimport INFINITY
from libc.stdlib cimport calloc, free

from .bellman cimport ABORTED, CONVERGED, Mdp, iterate_policy
from .counted cimport Counted, Layout, choose_policy, count_mdp, release, with_reward
from .interrupts cimport raise_abort
from .policy_values cimport evaluate_policy

import numpy as np


cdef Status plan_on(
    const Edges* edges, const Sums* sums, double gamma, i64* policy, double* values, double* q
) noexcept nogil:
    cdef Counted counted
    cdef Mdp mdp
    cdef Status status = ABORTED
    cdef i64 pair, edge, n_iter
    cdef double total
    cdef double* reward = <double*>calloc(edges.n_pairs, sizeof(double))
    if count_mdp(edges, &sums.count, 2, gamma, &counted) and reward != NULL:
        for edge in range(edges.n_endings):
            reward[edges.ending_pair[edge]] += sums[edges.n_inner + edge].total
        for pair in range(edges.n_pairs):
            total = reward[pair]
            for edge in range(edges.first_successor[pair], edges.first_successor[pair + 1]):
                total += sums[edge].total
            reward[pair] = total / counted.pair_count[pair] if counted.pair_count[pair] > 0 else -INFINITY
        mdp = with_reward(&counted, reward)
        status = iterate_policy(&mdp, 0, 100 + edges.n_pairs, policy, values, q, &n_iter)
        if status == CONVERGED:
            status = choose_policy(&counted, q, policy)
    release(&counted)
    free(reward)
    return status


cdef inline Sums inner_sums(const Sums* sums, i64 first, i64 end, Sums found) noexcept nogil:
    cdef i64 edge
    for edge in range(first, end):
        found.count += sums[edge].count
        found.total += sums[edge].total
    return found


cdef Status follow_on(
    const Edges* edges, const Sums* sums, double gamma, const i64* policy, double* values
) noexcept nogil:
    # The policy's chain is an MDP with one pair per state. A state's edges lie together, so acting as the
    # log did is taking them all.
    cdef i64 n = edges.n_states, state, pair, edge, first = 0, end = 0, filled = 0
    cdef Sums* ending = <Sums*>calloc(16 * edges.n_pairs + 8 * (3 * n + 2) + 12 * edges.n_inner, 1)
    if ending == NULL:
        return ABORTED
    cdef i64* own_pair = <i64*>(ending + edges.n_pairs)
    cdef i64* first_successor = own_pair + n + 1
    cdef double* reward = <double*>(first_successor + n + 1)
    cdef double* probability = reward + n
    cdef i32* successor = <i32*>(probability + edges.n_inner)
    cdef Sums taken
    for edge in range(edges.n_endings):
        pair = edges.ending_pair[edge]
        ending[pair] = inner_sums(sums, edges.n_inner + edge, edges.n_inner + edge + 1, ending[pair])
    for state in range(n):
        pair, taken = policy[state], Sums(0, 0)
        if pair >= 0:
            first, end = edges.first_successor[pair], edges.first_successor[pair + 1]
            taken = inner_sums(sums, first, end, ending[pair])
        if not taken.count > 0:
            first = edges.first_successor[edges.first_pair[state]]
            end = edges.first_successor[edges.first_pair[state + 1]]
            taken = inner_sums(ending, edges.first_pair[state], edges.first_pair[state + 1], Sums(0, 0))
            taken = inner_sums(sums, first, end, taken)
        if taken.count > 0:
            reward[state] = taken.total / taken.count
            for edge in range(first, end):
                successor[filled], probability[filled] = edges.successor[edge], sums[edge].count / taken.count
                filled += sums[edge].count > 0
        own_pair[state + 1], first_successor[state + 1], values[state] = state + 1, filled, 0
    cdef Mdp chain = Mdp(n, own_pair, first_successor, successor, probability, reward, gamma)
    cdef Status status = evaluate_policy(&chain, own_pair, 0, values)
    free(ending)
    return status


cdef int require_solved(Status status) except -1:
    if status == ABORTED:
        raise_abort()
    if status != CONVERGED:
        raise ArithmeticError("The values of the MDP did not converge.")
    return 0


def tally(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] at_end,
    const double[::1] per_turn,
    const i32[::1] part,
    const i32[::1] target,
    double[:, :, ::1] out,
):
    """Add each dialogue to out[its part], unless that is negative."""
    cdef Payoffs payoffs = Payoffs(&offsets[0], &at_end[0], NULL)
    cdef i64 dialogue
    if per_turn is not None:
        payoffs.per_turn = &per_turn[0]
    with nogil:
        for dialogue in range(part.shape[0]):
            if part[dialogue] >= 0:
                add_dialogue(&steps[0], &payoffs, dialogue, &target[0], <Sums*>&out[part[dialogue], 0, 0])


def plan(Layout layout, const double[:, ::1] sums, double gamma):
    """The best pair and the value of each state, and Q per pair."""
    n_states = layout.edges.n_states
    found = np.full(n_states, -1, np.int64), np.empty(n_states), np.empty(layout.edges.n_pairs)
    cdef i64[::1] policy = found[0]
    cdef double[::1] values = found[1], q = found[2]
    cdef Status status
    with nogil:
        status = plan_on(&layout.edges, <const Sums*>&sums[0, 0], gamma, &policy[0], &values[0], &q[0])
    require_solved(status)
    return found


def follow(Layout layout, const double[:, :, ::1] sums, double gamma, const i64[::1] policy):
    """The policy's value per state, in each of several models."""
    found = np.empty((sums.shape[0], layout.edges.n_states))
    cdef double[:, ::1] values = found
    cdef Status status = CONVERGED
    cdef i64 i
    with nogil:
        for i in range(sums.shape[0]):
            if status == CONVERGED:
                status = follow_on(&layout.edges, <Sums*>&sums[i, 0, 0], gamma, &policy[0], &values[i, 0])
    require_solved(status)
    return found
