"""The values and the policy of an `ArrayMdp`, and the passes by which Python steers them to a solution."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from tctl._core.mdp.bellman cimport (
    Change, PolicyRows, Slot, back_up, back_up_in_place, back_up_state, follow_policy, greedy_pair,
    iterate_policy, start_policy, tie_share as usual_tie_share,
)
from tctl._core.mdp.ending_policy cimport find_endings
from tctl._core.mdp.policy_values cimport evaluate_policy
from tctl._core.mdp.ragged_mdp cimport ABORTED, CONVERGED, Mdp, Status, largest_size, pair_value
from tctl._core.runtime.buffers cimport memory_of
from tctl._core.runtime.interrupts cimport interrupted, raise_abort
from tctl._core.runtime.scratch cimport Scratch, free_scratch, open_scratch, reserve
from tctl._core.runtime.thread_team cimport MOST_PARTS, Work, share
from tctl._core.runtime.types cimport i32, i64
from tctl._core.solve.array_mdp cimport ArrayMdp, reserve_values

cdef enum:
    # Below this many entries the policy's rows stay in cache where they are, and need no packed copy.
    MANY_ENTRIES = 1 << 12


cdef bint succeeded(Status status) except -1:
    if status == ABORTED:
        raise_abort()
    return status == CONVERGED


# One pass over the states, in parts.
cdef struct Pass:
    const Mdp* mdp
    const double* values
    i64* policy
    PolicyRows* rows
    double* q
    double* out
    double* backed_up
    double margin
    double rise
    Change changes[MOST_PARTS]


cdef void back_up_part(void* context, i64 part, i64 n_parts) noexcept nogil:
    cdef Pass* job = <Pass*>context
    cdef i64 start = job.mdp.n_states * part // n_parts, stop = job.mdp.n_states * (part + 1) // n_parts
    job.changes[part] = back_up(
        job.mdp, start, stop, job.values, job.margin, job.rise, job.policy, job.q, job.out
    )
    memcpy(job.backed_up + start, job.values + start, (stop - start) * sizeof(double))


cdef void follow_part(void* context, i64 part, i64 n_parts) noexcept nogil:
    cdef Pass* job = <Pass*>context
    cdef i64 start = job.mdp.n_states * part // n_parts, stop = job.mdp.n_states * (part + 1) // n_parts
    job.changes[part] = follow_policy(job.mdp, start, stop, job.values, job.policy, job.rows, job.out)


cdef class Planner:
    cdef readonly ArrayMdp arrays
    cdef readonly object q  # per pair, from the last backup
    cdef const Mdp* mdp
    cdef i64 n_actions
    cdef i64* pairs  # the policy: a pair per state, or -1 to stop
    cdef i64* resting  # the pair by which a state that stops earns 0 for ever, or -1
    cdef double* current
    cdef double* upcoming
    cdef double* backed_up  # the values from which `q` was computed
    cdef double[::1] q_view
    cdef PolicyRows rows
    cdef Scratch scratch

    def __cinit__(self, ArrayMdp arrays not None):
        self.arrays, self.mdp, self.n_actions = arrays, arrays.trusted(), arrays.n_actions
        cdef i64 n = self.mdp.n_states, state
        self.q_view = self.q = np.empty(n * self.n_actions)
        open_scratch(&self.scratch)
        self.pairs = <i64*>reserve(&self.scratch, n, sizeof(i64))
        self.resting = <i64*>reserve(&self.scratch, n, sizeof(i64))
        self.current = reserve_values(&self.scratch, n)
        self.upcoming = reserve_values(&self.scratch, n)
        self.backed_up = reserve_values(&self.scratch, n)
        if self.scratch.failed:
            raise MemoryError
        for state in range(n):
            self.pairs[state] = self.resting[state] = -1

    def __dealloc__(self):
        free_scratch(&self.scratch)

    def start_greedy(self):
        """Start from each state's highest reward and the action that earns it, or from a backup of those.

        Returns whether it is the latter, which `q` then holds.
        """
        cdef i64 state
        cdef bint looked_ahead = self.arrays.next_reward != NULL
        with nogil:
            start_policy(self.mdp, self.pairs)
            for state in range(self.mdp.n_states):
                self.current[state] = self.mdp.reward[self.pairs[state]] if self.pairs[state] >= 0 else 0
                if looked_ahead:
                    self.look_ahead(state)
        self.reserve_rows()
        return looked_ahead

    cdef void look_ahead(self, i64 state) noexcept nogil:
        cdef double* q = &self.q_view[0]
        cdef double best = -INFINITY
        cdef i64 pair, held = self.pairs[state]
        for pair in range(state * self.n_actions, (state + 1) * self.n_actions):
            q[pair] = self.mdp.reward[pair] + self.mdp.gamma * self.arrays.next_reward[pair]
            best = max(best, q[pair])
        self.backed_up[state] = self.arrays.best_reward[state]
        if held >= 0:
            self.pairs[state] = greedy_pair(self.mdp, state, q, best, held, usual_tie_share() * abs(best))
            self.current[state] = best

    def start_from(self, const double[::1] values not None, const i64[::1] actions=None):
        """Start from given values, and from given actions or else those of highest reward."""
        cdef i64 n = self.mdp.n_states, state
        if values.shape[0] != n or (actions is not None and actions.shape[0] != n):
            raise ValueError("there must be one value and one action per state")
        for state in range(n):
            self.pairs[state] = -1
            if actions is not None and 0 <= actions[state] < self.n_actions:
                self.pairs[state] = state * self.n_actions + actions[state]
            self.current[state], self.backed_up[state] = values[state], 0
        start_policy(self.mdp, self.pairs)
        # The rewards are a backup of zeros, from which the first real backup can tell what to skip.
        memcpy(&self.q_view[0], self.mdp.reward, n * self.n_actions * sizeof(double))
        self.reserve_rows()

    cdef void reserve_rows(self) except *:
        if self.rows.slots or not self.mdp.successor or self.arrays.n_entries < MANY_ENTRIES:
            return
        cdef i64 n = self.mdp.n_states, state, pair, longest, room = 0
        cdef const i64* first = self.mdp.first_successor
        cdef PolicyRows rows
        rows.slots = <Slot*>reserve(&self.scratch, n, sizeof(Slot))
        if self.scratch.failed:
            raise MemoryError
        for state in range(n):
            longest = 0
            for pair in range(state * self.n_actions, (state + 1) * self.n_actions):
                longest = max(longest, first[pair + 1] - first[pair])
            rows.slots[state] = Slot(-1, room, 0, 0)
            room += longest
        rows.successor = <i32*>reserve(&self.scratch, room, sizeof(i32))
        rows.probability = <double*>reserve(&self.scratch, room, sizeof(double))
        if self.scratch.failed:
            raise MemoryError
        self.rows = rows

    def start_ending(self):
        """Start from a policy whose episodes end. Returns a state that has no such policy, or -1."""
        cdef i64 trapped = -1
        cdef Status status
        with nogil:
            status = find_endings(self.mdp, self.pairs, self.resting, &trapped)
        succeeded(status)
        return trapped

    cdef Change sweep(self, Work work, i64 n_entries, double margin, double rise) noexcept nogil:
        cdef Pass job
        job.mdp, job.policy, job.rows = self.mdp, self.pairs, &self.rows if self.rows.slots else NULL
        job.values, job.out, job.backed_up = self.current, self.upcoming, self.backed_up
        job.q, job.margin, job.rise = &self.q_view[0], margin, rise
        cdef i64 part, n_parts = self.arrays.parts_for(n_entries)
        share(&self.arrays.team, work, &job, n_parts)
        cdef Change change = job.changes[0]
        for part in range(1, n_parts):
            change.low = min(change.low, job.changes[part].low)
            change.high = max(change.high, job.changes[part].high)
            change.n_switched += job.changes[part].n_switched
        return change

    def back_up(self, double margin, double rise):
        """A Bellman backup into the upcoming values: (least change, greatest change, switches of action)."""
        cdef Change change
        with nogil:
            change = self.sweep(back_up_part, self.arrays.n_entries, margin, rise)
        return change.low, change.high, change.n_switched

    def follow(self, i64 most_steps, double span, double size):
        """Step the policy until the least and the greatest change, which are returned, are under `span` apart
        or both under `size` from 0."""
        cdef Change change = Change(0, 0, 0)
        cdef i64 _, unheard = 0, n_entries = self.arrays.n_entries // self.n_actions
        with nogil:
            for _ in range(most_steps):
                change = self.sweep(follow_part, n_entries, 0, 0)
                self.current, self.upcoming = self.upcoming, self.current
                if change.high - change.low < span or max(change.high, -change.low) < size:
                    break
                if interrupted(&unheard, n_entries + self.mdp.n_states):
                    with gil:
                        raise_abort()
        return change.low, change.high

    def prefer_first(self, double tie_share, double margin):
        """Give each state its first action whose `q` is within both `tie_share` and `margin` of the best."""
        cdef const double* q = &self.q_view[0]
        cdef i64 state, pair, first, chosen
        cdef double bar
        for state in range(self.mdp.n_states):
            chosen = self.pairs[state]
            if chosen >= 0:
                first, bar = state * self.n_actions, q[chosen]
                for pair in range(first, first + self.n_actions):
                    bar = max(bar, q[pair])
                bar -= min(tie_share * abs(bar), margin)
                for pair in range(first + self.n_actions - 1, first - 1, -1):
                    chosen = pair if q[pair] >= bar else chosen
                self.pairs[state] = chosen

    def advance(self):
        """Make the upcoming values the current ones."""
        self.current, self.upcoming = self.upcoming, self.current

    def shift(self, double amount):
        cdef i64 state
        for state in range(self.mdp.n_states):
            self.current[state] += amount

    def progress(self):
        """The largest size of a value, and the values' greatest and total rise since the last backup."""
        cdef double greatest = -INFINITY, total = 0
        cdef i64 state
        for state in range(self.mdp.n_states):
            greatest = max(greatest, self.current[state] - self.backed_up[state])
            total += self.current[state] - self.backed_up[state]
        return largest_size(self.current, self.mdp.n_states), greatest, total

    def back_up_in_place(self, bint downwards, double margin):
        """A Gauss-Seidel backup of the current values, reported like `back_up`."""
        cdef Change change
        with nogil:
            change = back_up_in_place(self.mdp, downwards, margin, self.pairs, &self.q_view[0], self.current)
        return change.low, change.high, change.n_switched

    def evaluate(self, double slack):
        """Make the current values the policy's, up to a residual of `slack`. Returns whether it could."""
        cdef Status status
        with nogil:
            status = evaluate_policy(self.mdp, self.pairs, slack, self.current)
        return succeeded(status)

    def iterate_policy(self, i64 max_iter):
        """Policy iteration with no return to Python. Returns the number of policies evaluated."""
        cdef i64 n_iter = 0
        cdef Status status
        with nogil:
            status = iterate_policy(self.mdp, 0, max_iter, self.pairs, self.current, &self.q_view[0], &n_iter)
        succeeded(status)
        return n_iter

    def switch_by_own_size(self, double tie_share, double least):
        """Improve a policy that was just evaluated, and return the number of switches.

        A switch must gain `least`, and `tie_share` of the size of the rewards that add up to either action's
        value. So a huge value elsewhere hides no gain.
        """
        cdef i64 n = self.mdp.n_states, state, pair, held, n_switched = 0
        cdef const double[:, ::1] reward_sizes = np.abs(self.arrays.rewards)
        cdef double[::1] sizes = np.abs(self.values())
        cdef double* q = &self.q_view[0]
        cdef double best, margin
        cdef Mdp unsigned_mdp = self.mdp[0]
        cdef Status status
        unsigned_mdp.reward = &reward_sizes[0, 0]
        with nogil:
            status = evaluate_policy(&unsigned_mdp, self.pairs, 0, &sizes[0])
        if not succeeded(status):
            return 0
        with nogil:
            memcpy(self.backed_up, self.current, n * sizeof(double))
            for state in range(n):
                best, held = back_up_state(self.mdp, state, self.current, q), self.pairs[state]
                if best == -INFINITY:
                    continue
                pair = greedy_pair(self.mdp, state, q, best, held, 0)
                if pair == held:
                    continue
                margin = least + tie_share * max(sizes[state], pair_value(&unsigned_mdp, pair, &sizes[0]))
                # What the evaluation left unsolved is no gain either.
                if best > max(self.current[state], q[held] if held >= 0 else 0) + margin:
                    self.pairs[state] = pair
                    n_switched += 1
        return n_switched

    def longest_episode(self):
        """The policy's greatest expected number of discounted steps, or inf if that cannot be found."""
        cdef double[::1] ones = np.ones(self.q_view.shape[0]), steps = np.zeros(self.mdp.n_states)
        cdef Mdp counting = self.mdp[0]
        cdef Status status
        counting.reward = &ones[0]
        with nogil:
            status = evaluate_policy(&counting, self.pairs, 0, &steps[0])
        return largest_size(&steps[0], self.mdp.n_states) if succeeded(status) else INFINITY

    def values(self):
        values = np.empty(self.mdp.n_states)
        memcpy(memory_of(values), self.current, self.mdp.n_states * sizeof(double))
        return values

    def policy(self):
        """An action per state, or -1 where none is available."""
        policy = np.empty(self.mdp.n_states, np.int64)
        cdef i64* actions = <i64*>memory_of(policy)
        cdef i64 state, pair
        for state in range(self.mdp.n_states):
            pair = self.pairs[state] if self.pairs[state] >= 0 else self.resting[state]
            actions[state] = pair - state * self.n_actions if pair >= 0 else -1
        return policy
