"""Reward shaping and TCTL: Algorithms 1 and 2 of El Asri, Laroche and Pietquin (2014).

Equation and line numbers are the paper's. rewards/shaping/models.py says which details are our own choice.

A dialogue takes T decisions from s₀ to a final state f, and may have a score P, counted from a floor.

Algorithm 1 estimates each state's performance P̂ under the best policy π, and pays its change:

    r_t = γ^(−t)·P                                                          line 3
    P̂(s) = E[r_t | s_t = s, π]                                              line 12
    R_RS(s, s') = γ·P̂(s') − P̂(s), without the −P̂(s₀) on the first turn      Equation 1
    Σ γ^t·R_RS = γ^T·P̂(f)                                                   Equation 2

The paper repeats three steps (lines 10 to 22): estimate P̂ under π, evaluate Q under R_RS, and make π greedy
in Q. R_RS differs from the terminal reward, γ·P̂(f) on reaching f, only by a potential, so

    Q_RS(s, a) = Q_terminal(s, a) − P̂(s)

and both have the same greedy policy. The loop is therefore policy iteration for the terminal reward, in the
MDP counted from the log. It stops when π is stable, or when no value moves by more than `tol` times the
largest terminal reward.

Algorithm 2 splits each final state by whether the task was completed, which is known only afterwards. It
runs Algorithm 1 on the plain state space S and on the split one Ṡ, and moves the difference into the actions:

    R_f(s, a, s') = R_RS(s, s') + Q̇(s, a) − Q_RS(s, a)                      Equation 4

A dialogue that was cut off adds transitions to the MDP and no ending, so values bootstrap from its last
state.

The steps below find P̂, Q and the correction from the sums of counts.pyx, and never read the log. A single
fit (rewards/shaping/fit.py) and the fits of a learning curve (held_out.pyx) both go through `Algorithms.run`.
Paying a reward is then a look-up, in rewards/shaping/rewards.py.
"""

from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan
from libc.string cimport memcpy, memset

from tctl._core.mdp.bellman cimport ABORTED, CONVERGED, UNBOUNDED, Mdp, iterate_policy
from tctl._core.mdp.counted_mdp cimport Sums, choose_policy, count_mdp, release, with_reward
from tctl._core.mdp.ragged_mdp cimport largest_size
from tctl._core.runtime.interrupts cimport raise_abort
from tctl._core.shaping.counts cimport counts_in

import numpy as np

cdef double MIN_SCORED_TO_POOL = 50
cdef object ENDING = np.dtype([("", np.float64)] * <int>(sizeof(Ending) // sizeof(double)))


# The two algorithms.

cdef Status algorithm_1(Algorithms fit) noexcept nogil:
    """Reward shaping, on the plain state space."""
    estimate_final_states(fit)
    average_returns(fit)
    choose_first_policy(fit, fit.shaping)
    return shape(fit, fit.shaping)


cdef Status algorithm_2(Algorithms fit) noexcept nogil:
    """Task Completion Transfer Learning."""
    cdef Status on_split = CONVERGED, on_plain = algorithm_1(fit)
    if on_plain == ABORTED:
        return ABORTED
    # The plain result is the first guess on Ṡ, and the answer if nothing is split.
    copy_result(fit.shaping, fit.aware)
    if split_final_states(fit):
        on_split = shape(fit, fit.aware)
    correct(&fit.aware.q[0], &fit.shaping.q[0], fit.edges.n_pairs, &fit.correction[0])
    return on_plain if on_split == CONVERGED else on_split


cdef Status shape(Algorithms fit, Shaped space) noexcept nogil:
    """Lines 10 to 22 of Algorithm 1: from a first policy and P̂ of the endings, find π, P̂ and Q."""
    cdef Status status = improve_policy(fit, space)
    if status != ABORTED:
        estimate_performance(fit, space)
        shape_q(fit, space)
    return status


# The steps of Algorithm 1.

cdef void estimate_final_states(Algorithms fit) noexcept nogil:
    """Line 12, for a final state: the mean of r_T over its dialogues, or over all if it has no score."""
    cdef const Edges* edges = fit.edges
    cdef i64 final, ending, outcome, n_outcomes = fit.counts.n_outcomes
    pool_endings(fit)
    cdef double overall = mean_value(summed(&fit.overall[0], n_outcomes), 0)
    for final in range(edges.n_finals):
        fit.final_value[final] = mean_value(summed(endings_in(fit, final), n_outcomes), overall)
    fit.final_value[edges.n_finals] = overall
    for ending in range(edges.n_endings):
        for outcome in range(n_outcomes):
            fit.shaping.ending_value[ending, outcome] = fit.final_value[edges.ending_final[ending]]


cdef void average_returns(Algorithms fit) noexcept nogil:
    """Lines 1 to 8: each pair's mean r_t. It is NaN under model evaluation, and without a scored visit.

    It is also NaN if a visit was cut off, since the dialogues that did end are then no fair sample.
    """
    cdef const Edges* edges = fit.edges
    cdef const Sums* returns = fit.counts.returns
    cdef i64 pair, edge, ending
    if not fit.settings.monte_carlo:
        return
    for pair in range(edges.n_pairs):
        fit.scored_visits[pair] = fit.mean_return[pair] = 0
        for edge in range(edges.first_successor[pair], edges.first_successor[pair + 1]):
            fit.scored_visits[pair] += returns[edge].count
            fit.mean_return[pair] += returns[edge].total
    for ending in range(edges.n_endings):
        fit.scored_visits[edges.ending_pair[ending]] += returns[edges.n_inner + ending].count
        fit.mean_return[edges.ending_pair[ending]] += returns[edges.n_inner + ending].total
    for pair in range(edges.n_pairs):
        fit.mean_return[pair] /= fit.scored_visits[pair] if fit.scored_visits[pair] > 0 else NAN


cdef void choose_first_policy(Algorithms fit, Shaped space) noexcept nogil:
    """Line 9: π₁ is greedy in the mean returns. Where there are none, -1 lets policy iteration choose."""
    cdef i64 state, pair
    cdef double best
    for state in range(fit.edges.n_states):
        space.policy[state], best = -1, -INFINITY
        for pair in range(fit.edges.first_pair[state], fit.edges.first_pair[state + 1]):
            if fit.mean_return[pair] > best:
                space.policy[state], best = pair, fit.mean_return[pair]


cdef Status improve_policy(Algorithms fit, Shaped space) noexcept nogil:
    """Lines 17 to 22, under the terminal reward. It leaves that reward's V and Q in `space`."""
    cdef double tol = fit.settings.tol * expect_terminal_reward(fit, space)
    cdef Mdp mdp = with_reward(&fit.mdp, &fit.terminal_reward[0])
    cdef Status status = iterate_policy(
        &mdp, tol, fit.settings.max_iter, &space.policy[0], &space.value[0], &space.q[0], &space.n_iter
    )
    if status != ABORTED and fit.settings.settle_ties:
        if choose_policy(&fit.mdp, &space.q[0], &space.policy[0]) == ABORTED:
            return ABORTED
    return status


cdef double expect_terminal_reward(Algorithms fit, Shaped space) noexcept nogil:
    """Each pair's mean γ·P̂(f), or −∞ if it has no visits. Returns the largest in size."""
    cdef const Edges* edges = fit.edges
    cdef i64 pair, ending, outcome
    cdef double total, largest = 0
    memset(&fit.terminal_reward[0], 0, edges.n_pairs * sizeof(double))
    for ending in range(edges.n_endings):
        for outcome in range(fit.counts.n_outcomes):
            total = ended(fit, ending, outcome).dialogues * space.ending_value[ending, outcome]
            fit.terminal_reward[edges.ending_pair[ending]] += total
    for pair in range(edges.n_pairs):
        if fit.mdp.pair_count[pair] > 0:
            fit.terminal_reward[pair] *= fit.mdp.gamma / fit.mdp.pair_count[pair]
            largest = max(largest, fabs(fit.terminal_reward[pair]))
        else:
            fit.terminal_reward[pair] = -INFINITY
    return largest


cdef void estimate_performance(Algorithms fit, Shaped space) noexcept nogil:
    """Line 12, for an ordinary state: the mean return of π's action if it has one, or else π's value.

    A state with no visits takes the mean over all visits.
    """
    cdef const Edges* edges = fit.edges
    cdef i64 state, pair
    cdef double visits = 0, total = 0
    for state in range(edges.n_states):
        pair = space.policy[state]
        if pair >= 0 and not isnan(fit.mean_return[pair]):
            space.value[state] = fit.mean_return[pair]
        for pair in range(edges.first_pair[state], edges.first_pair[state + 1]):
            visits += fit.mdp.pair_count[pair]
            total += fit.mdp.pair_count[pair] * space.value[state]
    space.value[edges.n_states] = total / visits
    for state in range(edges.n_states):
        if space.policy[state] < 0:
            space.value[state] = total / visits


cdef void shape_q(Algorithms fit, Shaped space) noexcept nogil:
    """Lines 15 to 19: Q under Equation 1 is Q under the terminal reward, less P̂(s)."""
    cdef i64 state, pair
    for state in range(fit.edges.n_states):
        for pair in range(fit.edges.first_pair[state], fit.edges.first_pair[state + 1]):
            space.q[pair] = space.q[pair] - space.value[state] if fit.mdp.pair_count[pair] > 0 else 0


# The steps of Algorithm 2.

cdef bint split_final_states(Algorithms fit) noexcept nogil:
    """Build Ṡ, with f⁺ and f⁻ for each f that has both outcomes, and P̂ of those. Returns whether any has."""
    cdef i64 final, outcome, n_finals = fit.edges.n_finals, n_outcomes = fit.counts.n_outcomes
    cdef bint any_split = False
    cdef const Ending* by_outcome
    # If the whole log flags only one outcome, "no flag" is the other.
    fit.no_flag_is_outcome = count_outcomes(&fit.overall[0], 1, n_outcomes) == 1
    cdef i64 first_outcome = 0 if fit.no_flag_is_outcome else 1
    for final in range(n_finals + 1):
        for outcome in range(n_outcomes):
            fit.split_value[final, outcome] = fit.final_value[final]
    for final in range(n_finals):
        by_outcome = endings_in(fit, final)
        fit.is_split[final] = count_outcomes(by_outcome, first_outcome, n_outcomes) > 1
        if fit.is_split[final]:
            any_split = True
            for outcome in range(first_outcome, n_outcomes):
                fit.split_value[final, outcome] = mean_value(by_outcome[outcome], fit.final_value[final])
    value_split_endings(fit)
    return any_split


cdef void value_split_endings(Algorithms fit) noexcept nogil:
    """P̂ of each ending on Ṡ. One with no flag is worth the mean of the flagged ones on the same edge."""
    cdef i64 ending, final, outcome
    cdef double n_flagged, total
    for ending in range(fit.edges.n_endings):
        final, n_flagged, total = fit.edges.ending_final[ending], 0, 0
        fit.aware.ending_value[ending, 0] = fit.split_value[final, 0]
        for outcome in range(1, fit.counts.n_outcomes):
            fit.aware.ending_value[ending, outcome] = fit.split_value[final, outcome]
            n_flagged += ended(fit, ending, outcome).dialogues
            total += ended(fit, ending, outcome).dialogues * fit.split_value[final, outcome]
        if n_flagged > 0 and fit.is_split[final] and not fit.no_flag_is_outcome:
            fit.aware.ending_value[ending, 0] = total / n_flagged


cdef void correct(const double* aware_q, const double* shaping_q, i64 n_pairs, double* out) noexcept nogil:
    """Equation 4: what R_f adds to R_RS."""
    cdef i64 pair
    for pair in range(n_pairs):
        out[pair] = aware_q[pair] - shaping_q[pair]


# The sums of the endings, from which final states get their values.

cdef void pool_endings(Algorithms fit) noexcept nogil:
    """Sum the endings by final state. If most scores are alone in theirs, those states become one."""
    cdef i64 ending, final, outcome, n_finals = fit.edges.n_finals, n_outcomes = fit.counts.n_outcomes
    memset(&fit.by_final[0, 0], 0, n_finals * n_outcomes * sizeof(Ending))
    memset(&fit.lone[0], 0, n_outcomes * sizeof(Ending))
    memset(&fit.overall[0], 0, n_outcomes * sizeof(Ending))
    for ending in range(fit.edges.n_endings):
        for outcome in range(n_outcomes):
            add(&fit.by_final[fit.edges.ending_final[ending], outcome], ended(fit, ending, outcome))
    for final in range(n_finals):
        fit.is_pooled[final] = summed(&fit.by_final[final, 0], n_outcomes).scored == 1
        for outcome in range(n_outcomes):
            add(&fit.overall[outcome], &fit.by_final[final, outcome])
            if fit.is_pooled[final]:
                add(&fit.lone[outcome], &fit.by_final[final, outcome])
    cdef double n_scored = summed(&fit.overall[0], n_outcomes).scored
    if n_scored < MIN_SCORED_TO_POOL or 2 * summed(&fit.lone[0], n_outcomes).scored <= n_scored:
        fit.is_pooled[:] = False


cdef inline const Ending* ended(Algorithms fit, i64 ending, i64 outcome) noexcept nogil:
    return &fit.counts.endings[ending * fit.counts.n_outcomes + outcome]


cdef inline const Ending* endings_in(Algorithms fit, i64 final) noexcept nogil:
    return &fit.lone[0] if fit.is_pooled[final] else &fit.by_final[final, 0]


cdef inline double mean_value(Ending sums, double otherwise) noexcept nogil:
    return sums.numerator / sums.denominator if sums.scored > 0 else otherwise


cdef inline i64 count_outcomes(const Ending* by_outcome, i64 first, i64 n_outcomes) noexcept nogil:
    cdef i64 outcome, n = 0
    for outcome in range(first, n_outcomes):
        n += by_outcome[outcome].dialogues > 0
    return n


cdef inline Ending summed(const Ending* by_outcome, i64 n_outcomes) noexcept nogil:
    cdef Ending total = Ending(0, 0, 0, 0, 0, 0, 0)
    cdef i64 outcome
    for outcome in range(n_outcomes):
        add(&total, &by_outcome[outcome])
    return total


cdef inline void add(Ending* total, const Ending* part) noexcept nogil:
    total.dialogues += part.dialogues
    total.scored += part.scored
    total.numerator += part.numerator
    total.denominator += part.denominator


# The memory of a fit, and the ways in.

cdef class Shaped:
    def __init__(self, GraphView view, i64 n_outcomes):
        self.ending_value = np.empty((view.edges.n_endings, n_outcomes))
        self.value = np.empty(view.edges.n_states + 1)
        self.q = np.zeros(view.edges.n_pairs)
        self.policy = np.empty(view.edges.n_states, np.int64)


cdef void copy_result(Shaped source, Shaped target) noexcept nogil:
    memcpy(&target.value[0], &source.value[0], source.value.shape[0] * sizeof(double))
    memcpy(&target.q[0], &source.q[0], source.q.shape[0] * sizeof(double))
    memcpy(&target.policy[0], &source.policy[0], source.policy.shape[0] * sizeof(i64))
    target.n_iter = source.n_iter


cdef bint overflows(Algorithms fit) noexcept nogil:
    cdef i64 n_finals = fit.final_value.shape[0], n_pairs = fit.edges.n_pairs
    return not (
        isfinite(largest_size(&fit.final_value[0], n_finals))
        and isfinite(largest_size(&fit.split_value[0, 0], n_finals * fit.counts.n_outcomes))
        and isfinite(largest_size(&fit.shaping.q[0], n_pairs))
        and isfinite(largest_size(&fit.aware.q[0], n_pairs))
    )


cdef class Algorithms:
    """The results and scratch of fits on one graph, each of which overwrites the last."""

    def __init__(self, graph, i64 n_outcomes, Settings settings):
        self.view, self.settings = GraphView(graph), settings
        self.edges = &self.view.edges
        cdef i64 n_pairs = self.edges.n_pairs, n_finals = self.edges.n_finals
        self.shaping = Shaped(self.view, n_outcomes)
        self.aware = Shaped(self.view, n_outcomes)
        self.correction = np.zeros(n_pairs)
        self.final_value = np.empty(n_finals + 1)
        self.split_value = np.zeros((n_finals + 1, n_outcomes))
        self.is_pooled = np.empty(n_finals, np.uint8)
        self.is_split = np.empty(n_finals, np.uint8)
        self.by_final = np.empty((n_finals, n_outcomes), ENDING)
        self.lone = np.empty(n_outcomes, ENDING)
        self.overall = np.empty(n_outcomes, ENDING)
        self.scored_visits = np.empty(n_pairs)
        self.mean_return = np.full(n_pairs, NAN)
        self.terminal_reward = np.empty(n_pairs)

    cdef Status run(self, Counts counts, double gamma) noexcept nogil:
        cdef Status status = ABORTED
        self.counts = counts
        if count_mdp(self.edges, &counts.visits.count, 2, gamma, &self.mdp):
            status = algorithm_2(self) if self.settings.transfer else algorithm_1(self)
        release(&self.mdp)
        return UNBOUNDED if status != ABORTED and overflows(self) else status

    def fit(self, double[:, ::1] visits, double[:, ::1] returns, double[:, :, ::1] endings, double gamma):
        """Run on the tables of `Counts`, by edge. Returns whether policy iteration converged."""
        cdef Counts counts = counts_in(visits, returns, endings)
        cdef Status status
        with nogil:
            status = self.run(counts, gamma)
        if status == ABORTED:
            raise_abort()
        if status == UNBOUNDED:
            raise OverflowError
        return status == CONVERGED


def correction(const double[::1] aware_q, const double[::1] shaping_q):
    """`correct` for Q from a model file or from LSPI: per pair, then 0 for a pair never logged."""
    found = np.zeros(aware_q.shape[0] + 1)
    cdef double[::1] out = found
    correct(&aware_q[0], &shaping_q[0], aware_q.shape[0], &out[0])
    return found
