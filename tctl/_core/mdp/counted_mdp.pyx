"""The MDP counted from a log: count it, solve it, break its ties, and value a fixed policy in it."""

from libc.math cimport INFINITY, fabs
from libc.stdlib cimport calloc, free, malloc

from tctl._core.mdp.bellman cimport ABORTED, CONVERGED, iterate_policy
from tctl._core.mdp.ending_policy cimport find_endings
from tctl._core.mdp.policy_values cimport evaluate_policy
from tctl._core.runtime.interrupts cimport interrupted, raise_abort, should_stop

import numpy as np

# Two values tie within this share of themselves, plus the solver's rounding of the largest value.
cdef double TIE = 1e-9
cdef double ROUNDING = 1e-12
# Up to this many visits, a row is tempered.
cdef double THIN = 5


cdef class GraphView:
    """A `Graph`'s arrays as the kernels take them."""

    def __init__(self, graph):
        cdef const i64[::1] first_pair = graph.first_pair
        cdef const i64[::1] first_successor = graph.first_successor
        cdef const i32[::1] successor = graph.successor
        cdef const i32[::1] ending_pair = graph.ending_pair
        cdef const i32[::1] ending_final = graph.ending_final
        self.owner = graph, first_pair, first_successor, successor, ending_pair, ending_final
        # A log of one-turn dialogues has no successors to point at, but NULL would mean dense rows.
        cdef const i32* successors = <const i32*>&first_pair[0]
        if successor.shape[0]:
            successors = &successor[0]
        # The graph of a policy that never ends has no endings.
        cdef const i32* pairs = NULL
        cdef const i32* finals = NULL
        if ending_pair.shape[0]:
            pairs, finals = &ending_pair[0], &ending_final[0]
        self.edges = Edges(
            first_pair.shape[0] - 1,
            first_successor.shape[0] - 1,
            successor.shape[0],
            ending_pair.shape[0],
            <i64>graph.n_finals,
            &first_pair[0],
            &first_successor[0],
            successors,
            pairs,
            finals,
        )


def count(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] at_end,
    const double[::1] per_turn,
    const double[::1] weight,
    const i64[::1] dialogues,
    const i32[::1] part,
    const i32[::1] target,
    double[:, :, ::1] out,
):
    """Add each of the `dialogues` to out[its part], unless that is negative. None stands for all of them.

    `per_turn` and `weight` may be None too.
    """
    cdef Dialogues log = Dialogues(&offsets[0], &at_end[0], NULL, NULL)
    cdef i64 i, dialogue
    cdef bint listed = dialogues is not None
    if per_turn is not None:
        log.per_turn = &per_turn[0]
    if weight is not None:
        log.weight = &weight[0]
    with nogil:
        for i in range(part.shape[0]):
            if part[i] >= 0:
                dialogue = dialogues[i] if listed else i
                add_dialogue(&steps[0], &log, dialogue, &target[0], <Sums*>&out[part[i], 0, 0])


def add_rows(const double[:, ::1] rows, const i32[::1] target, double[:, ::1] out):
    """out[target[i]] += rows[i], skipping negative targets."""
    cdef i64 i, column
    with nogil:
        for i in range(rows.shape[0]):
            if target[i] >= 0:
                for column in range(rows.shape[1]):
                    out[target[i], column] += rows[i, column]


cdef inline i64 first_edge(const Edges* edges, i64 state) noexcept nogil:
    return edges.first_successor[edges.first_pair[state]]


cdef void clear_dead_ends(const Edges* edges, const i32* pair_state, Sums* sums, u8* can_end) noexcept nogil:
    cdef i64 state, edge, turn
    cdef bint grew = True, backwards = True
    for state in range(edges.n_states):
        can_end[state] = False
    for edge in range(edges.n_endings):
        if sums[edges.n_inner + edge].count > 0:
            can_end[pair_state[edges.ending_pair[edge]]] = True
    # Sweeps alternate in direction, so that a long chain of states in either order takes only a few.
    while grew:
        grew = False
        for turn in range(edges.n_states):
            state = edges.n_states - 1 - turn if backwards else turn
            edge = first_edge(edges, state)
            while not can_end[state] and edge < first_edge(edges, state + 1):
                if sums[edge].count > 0 and can_end[edges.successor[edge]]:
                    can_end[state] = grew = True
                edge += 1
        backwards = not backwards
    for edge in range(edges.n_inner):
        if not can_end[edges.successor[edge]]:
            sums[edge] = Sums(0, 0)


def drop_dead_ends(graph, double[:, :, ::1] sums):
    """`clear_dead_ends` in each of several models, in place."""
    cdef GraphView view = GraphView(graph)
    cdef const i32[::1] pair_state = graph.pair_state
    cdef u8[::1] can_end = np.empty(graph.n_states, np.uint8)
    cdef i64 i
    with nogil:
        for i in range(sums.shape[0]):
            clear_dead_ends(&view.edges, &pair_state[0], <Sums*>&sums[i, 0, 0], &can_end[0])


# One spare entry, since asking for none may give NULL, which means that memory ran out.
cdef inline double* doubles(i64 n) noexcept nogil:
    return <double*>malloc((n + 1) * sizeof(double))


cdef inline double* zeros(i64 n) noexcept nogil:
    return <double*>calloc(n + 1, sizeof(double))


cdef bint count_mdp(
    const Edges* edges, const double* count, i64 stride, double gamma, Counted* out
) noexcept nogil:
    cdef i64 pair, edge
    cdef double total, share
    out.edges, out.gamma = edges, gamma
    out.pair_count, out.ends = zeros(edges.n_pairs), zeros(edges.n_pairs)
    out.probability = doubles(edges.n_inner)
    if not (out.pair_count and out.ends and out.probability):
        return False
    for edge in range(edges.n_endings):
        out.ends[edges.ending_pair[edge]] += count[(edges.n_inner + edge) * stride]
    for pair in range(edges.n_pairs):
        total = out.ends[pair]
        for edge in range(edges.first_successor[pair], edges.first_successor[pair + 1]):
            total += count[edge * stride]
        out.pair_count[pair] = total
        share = 1 / total if total > 0 else 0
        out.ends[pair] *= share
        for edge in range(edges.first_successor[pair], edges.first_successor[pair + 1]):
            out.probability[edge] = count[edge * stride] * share
    return True


cdef void release(Counted* counted) noexcept nogil:
    free(counted.pair_count)
    free(counted.ends)
    free(counted.probability)


cdef bint keep_best(const Counted* counted, const double* q, double* kept, i64* policy) noexcept nogil:
    """Strike from `kept` the pairs that do not tie for their state's best `q`, and choose the most logged
    of the rest. Returns whether any state had a tie."""
    cdef const Edges* edges = counted.edges
    cdef i64 state, pair
    cdef double best, largest = 0
    cdef bint tied = False
    for pair in range(edges.n_pairs):
        if kept[pair] > -INFINITY:
            largest = max(largest, fabs(q[pair]))
    for state in range(edges.n_states):
        best = -INFINITY
        for pair in range(edges.first_pair[state], edges.first_pair[state + 1]):
            if kept[pair] > -INFINITY:
                best = max(best, q[pair])
        policy[state] = -1
        for pair in range(edges.first_pair[state], edges.first_pair[state + 1]):
            if kept[pair] == -INFINITY or q[pair] < best - TIE * fabs(best) - ROUNDING * largest:
                kept[pair] = -INFINITY
                continue
            tied |= policy[state] >= 0
            if policy[state] < 0 or counted.pair_count[pair] > counted.pair_count[policy[state]]:
                policy[state] = pair
    return tied


cdef Status choose_policy(const Counted* counted, const double* q, i64* policy) noexcept nogil:
    cdef i64 pair, n_iter, n_pairs = counted.edges.n_pairs
    # Ties are broken in an MDP that pays 1 for ending, where a value is E[γ^T]: higher if the end is sooner.
    cdef double* reward = doubles(n_pairs)
    cdef double* soon_values = doubles(counted.edges.n_states)
    cdef double* soon_q = doubles(n_pairs)
    cdef Mdp mdp = with_reward(counted, reward)
    cdef Status status = ABORTED
    if reward and soon_values and soon_q:
        status = CONVERGED
        for pair in range(n_pairs):
            reward[pair] = counted.gamma * counted.ends[pair] if counted.pair_count[pair] > 0 else -INFINITY
        if keep_best(counted, q, reward, policy):
            status = iterate_policy(&mdp, 0, 100 + n_pairs, policy, soon_values, soon_q, &n_iter)
            if status != ABORTED:
                keep_best(counted, soon_q, reward, policy)
    free(reward)
    free(soon_values)
    free(soon_q)
    return status


def greedy(graph, const double[:, ::1] sums, double gamma, const double[::1] q):
    """Each state's best pair by `q`, with the ties broken."""
    cdef GraphView view = GraphView(graph)
    policy = np.empty(view.edges.n_states, np.int64)
    cdef i64[::1] chosen = policy
    cdef Counted counted
    cdef Status status = ABORTED
    with nogil:
        if count_mdp(&view.edges, &sums[0, 0], 2, gamma, &counted):
            status = choose_policy(&counted, &q[0], &chosen[0])
        release(&counted)
    if status == ABORTED:
        raise_abort()
    return policy


cdef void mean_rewards(const Counted* counted, const Sums* sums, double* reward) noexcept nogil:
    """Turn zeros into each pair's mean reward, or -inf if it has no visits."""
    cdef const Edges* edges = counted.edges
    cdef i64 pair, edge
    cdef double total
    for edge in range(edges.n_endings):
        reward[edges.ending_pair[edge]] += sums[edges.n_inner + edge].total
    for pair in range(edges.n_pairs):
        total = reward[pair]
        for edge in range(edges.first_successor[pair], edges.first_successor[pair + 1]):
            total += sums[edge].total
        reward[pair] = total / counted.pair_count[pair] if counted.pair_count[pair] > 0 else -INFINITY


cdef Status start_by_ending(const Mdp* mdp, i64* policy) noexcept nogil:
    """Without a discount, policy iteration must start from a policy that ends."""
    cdef i64 state, trapped
    cdef i64* resting = <i64*>malloc(mdp.n_states * sizeof(i64))
    if resting == NULL:
        return ABORTED
    for state in range(mdp.n_states):
        policy[state] = resting[state] = -1
    cdef Status status = find_endings(mdp, policy, resting, &trapped)
    for state in range(mdp.n_states):
        policy[state] = max(policy[state], resting[state])
    free(resting)
    return status


cdef Status plan_on(
    const Edges* edges, const Sums* sums, const double* reward, double gamma, i64* policy, double* values,
    double* q,
) noexcept nogil:
    cdef Counted counted
    cdef Mdp mdp
    cdef i64 n_iter
    cdef Status status = ABORTED
    cdef double* means = zeros(edges.n_pairs)
    if count_mdp(edges, &sums.count, 2, gamma, &counted) and means != NULL:
        if reward == NULL:
            mean_rewards(&counted, sums, means)
            reward = means
        mdp = with_reward(&counted, reward)
        status = start_by_ending(&mdp, policy) if gamma == 1 else CONVERGED
    if status == CONVERGED:
        status = iterate_policy(&mdp, 0, 100 + edges.n_pairs, policy, values, q, &n_iter)
    if status == CONVERGED:
        status = choose_policy(&counted, q, policy)
    release(&counted)
    free(means)
    return status


def plan(graph, const double[:, ::1] sums, double gamma, const double[::1] reward):
    """The best pair and the value of each state, and Q per pair. `reward` may be None."""
    cdef GraphView view = GraphView(graph)
    found = np.full(graph.n_states, -1, np.int64), np.empty(graph.n_states), np.empty(graph.n_pairs)
    cdef i64[::1] policy = found[0]
    cdef double[::1] values = found[1], q = found[2]
    cdef const double* given = NULL
    if reward is not None:
        given = &reward[0]
    cdef Status status
    with nogil:
        status = plan_on(&view.edges, <const Sums*>&sums[0, 0], given, gamma, &policy[0], &values[0], &q[0])
    require_solved(status)
    return found


# What a policy does in one state: a range of inner edges, and the sums over them and their pairs' endings.
cdef struct Row:
    i64 first
    i64 end
    Sums taken
    # The weight of each of the state's logged visits, which `taken` includes. 0 unless tempered.
    double borrowed


cdef inline Sums add_up(const Sums* sums, i64 first, i64 end, Sums found) noexcept nogil:
    cdef i64 edge
    for edge in range(first, end):
        found.count += sums[edge].count
        found.total += sums[edge].total
    return found


cdef inline Row row_of(
    const Edges* edges, const Sums* sums, const Sums* ending, i64 first_pair, i64 end_pair
) noexcept nogil:
    """Some neighbouring pairs, mixed as often as the log took them. `ending` has the sums of each pair's."""
    cdef i64 first = edges.first_successor[first_pair], end = edges.first_successor[end_pair]
    return Row(first, end, add_up(sums, first, end, add_up(ending, first_pair, end_pair, Sums(0, 0))), 0)


cdef Row choose_row(
    const Edges* edges, const Sums* sums, const Sums* ending, i64 state, const i64* choices, i64 width,
    bint temper,
) noexcept nogil:
    cdef Row logged, row = Row(0, 0, Sums(0, 0), 0)
    cdef i64 i
    for i in range(width):
        if choices[i] >= 0 and not row.taken.count > 0:
            row = row_of(edges, sums, ending, choices[i], choices[i] + 1)
    if row.taken.count > (THIN if temper else 0):
        return row
    logged = row_of(edges, sums, ending, edges.first_pair[state], edges.first_pair[state + 1])
    if not row.taken.count > 0:
        return logged
    if logged.taken.count > 0:
        row.borrowed = 1 / logged.taken.count
        row.taken.count += 1
        row.taken.total += logged.taken.total / logged.taken.count
    return row


cdef inline i64 append_edges(
    const Edges* edges, const Sums* sums, i64 first, i64 end, double share, i64 filled, i32* successor,
    double* probability,
) noexcept nogil:
    """Append those of some inner edges that have visits, and return the new length."""
    cdef i64 edge
    for edge in range(first, end):
        successor[filled], probability[filled] = edges.successor[edge], sums[edge].count * share
        filled += sums[edge].count > 0
    return filled


cdef Status evaluate_rows(
    const Edges* edges, const Sums* sums, double gamma, const Row* rows, i64 n, double* values
) noexcept nogil:
    """Following a row in each state is an MDP with one pair per state."""
    cdef i64 state, filled = 0, n_entries = 1
    for state in range(n):
        n_entries += rows[state].end - rows[state].first
        if rows[state].borrowed > 0:
            n_entries += first_edge(edges, state + 1) - first_edge(edges, state)
    cdef i64* own_pair = <i64*>malloc((n + 1) * sizeof(i64))
    cdef i64* first_successor = <i64*>malloc((n + 1) * sizeof(i64))
    cdef i32* successor = <i32*>malloc(n_entries * sizeof(i32))
    cdef double* probability = doubles(n_entries)
    cdef double* reward = doubles(n)
    cdef Mdp mdp = Mdp(n, own_pair, first_successor, successor, probability, reward, gamma)
    cdef Status status = ABORTED
    cdef double share
    cdef Row row
    if own_pair and first_successor and successor and probability and reward:
        own_pair[0] = first_successor[0] = 0
        for state in range(n):
            row = rows[state]
            share = 1 / row.taken.count if row.taken.count > 0 else 0
            reward[state] = row.taken.total * share
            filled = append_edges(edges, sums, row.first, row.end, share, filled, successor, probability)
            if row.borrowed > 0:
                filled = append_edges(
                    edges, sums, first_edge(edges, state), first_edge(edges, state + 1), share * row.borrowed,
                    filled, successor, probability,
                )
            own_pair[state + 1], first_successor[state + 1], values[state] = state + 1, filled, 0
        status = evaluate_policy(&mdp, own_pair, 0, values)
    free(own_pair)
    free(first_successor)
    free(successor)
    free(probability)
    free(reward)
    return status


cdef Status follow_on(
    const Edges* edges, const Sums* sums, double gamma, const i64* policy, i64 n, i64 width, bint temper,
    double* values,
) noexcept nogil:
    cdef Sums* ending = <Sums*>calloc(edges.n_pairs, sizeof(Sums))
    cdef Row* rows = <Row*>malloc(n * sizeof(Row))
    cdef Status status = ABORTED
    cdef i64 state, edge
    if ending and rows:
        for edge in range(edges.n_endings):
            ending[edges.ending_pair[edge]].count += sums[edges.n_inner + edge].count
            ending[edges.ending_pair[edge]].total += sums[edges.n_inner + edge].total
        for state in range(n):
            rows[state] = choose_row(edges, sums, ending, state, policy + state * width, width, temper)
        status = evaluate_rows(edges, sums, gamma, rows, n, values)
    free(ending)
    free(rows)
    return status


def follow(graph, const double[:, :, ::1] sums, double gamma, const i64[:, ::1] policy, bint temper):
    """The values of `follow_on` in each of several models. `policy` has a row of choices per state."""
    cdef GraphView view = GraphView(graph)
    cdef i64 n = policy.shape[0], width = policy.shape[1]
    found = np.empty((sums.shape[0], n))
    cdef double[:, ::1] values = found
    cdef Status status = CONVERGED
    cdef i64 i, unheard = 0
    with nogil:
        for i in range(sums.shape[0]):
            if status == CONVERGED and interrupted(&unheard, 64 * sums.shape[1]):
                status = ABORTED
            if status == CONVERGED:
                status = follow_on(
                    &view.edges, <Sums*>&sums[i, 0, 0], gamma, &policy[0, 0], n, width, temper,
                    &values[i, 0],
                )
    require_solved(status)
    return found


cdef int require_solved(Status status) except -1:
    # Many short solves in a row make a long wait too.
    if status == ABORTED or should_stop():
        raise_abort()
    if status != CONVERGED:
        raise ArithmeticError("The values of the MDP did not converge.")
    return 0
