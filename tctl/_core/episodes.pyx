"""Sampling and exact evaluation of episodes in a controlled Markov chain whose states are partly hidden.

Pair state * n_actions + action owns entries first[pair] to first[pair + 1] - 1. Its first entry ends the
episode where it stands, and the others lead to `successor`. Episodes start in state 0, and one that reaches
the last allowed turn takes the first entry. A policy sees only observed[state].
"""

import numpy as np

from libc.string cimport memcpy

from .random cimport Stream, next_bits, open_stream
from .types cimport i32, i64, u16, u32, u64


cdef enum:
    BLOCK = 128  # episodes per random stream; changing it changes every seeded result
    LANES = 4  # blocks advanced in turn, so that one's table look-ups overlap another's

EPISODES_PER_STREAM = BLOCK


# A column of Walker's alias table.
cdef struct Cell:
    u32 threshold
    u32 outcome[2]


cdef struct Lane:
    Stream stream
    u16* step
    i32* ending
    i32* stop
    u32 state
    u32 turns


def alias_cells(const i64[::1] first, const double[::1] probability, const u32[::1] outcome):
    """An alias table for each row of a ragged table of probabilities, with one cell per entry."""
    result = np.empty((outcome.shape[0], 3), np.uint32)
    cdef u32[:, ::1] view = result
    cdef Cell* cells = <Cell*>&view[0, 0]
    cdef i64 widest = np.diff(first).max()
    cdef double[::1] height = np.empty(widest)
    cdef i64[::1] low = np.empty(widest, np.int64), high = np.empty(widest, np.int64)
    cdef i64 row, start, width, i, donor, n_low, n_high
    with nogil:
        for row in range(first.shape[0] - 1):
            start = first[row]
            width = first[row + 1] - start
            n_low = n_high = 0
            for i in range(width):
                height[i] = probability[start + i] * width
                cells[start + i].threshold = 0
                cells[start + i].outcome[0] = cells[start + i].outcome[1] = outcome[start + i]
                low[n_low] = high[n_high] = i
                n_low += height[i] < 1
                n_high += height[i] >= 1
            while n_low and n_high:
                i, donor = low[n_low - 1], high[n_high - 1]
                cells[start + i].threshold = <u32>(height[i] * 4294967296.0)
                cells[start + i].outcome[1] = outcome[start + donor]
                height[donor] -= 1 - height[i]
                if height[donor] < 1:
                    low[n_low - 1] = donor
                    n_high -= 1
                else:
                    n_low -= 1
    return result


cdef inline u32 draw(const Cell* cells, u64 width, u32 bits) noexcept nogil:
    cdef u64 scaled = bits * width
    cdef const Cell* cell = cells + (scaled >> 32)
    return cell.outcome[<u32>scaled >= cell.threshold]


def walk(
    const i64[::1] first,
    const u32[:, ::1] turn_cells,
    const i32[::1] observed,
    const u32[:, ::1] policy_cells,
    u32 n_inner,
    u32 max_turns,
    u64 seed,
    u64 first_block,
    i64[::1] ends,
    i32[::1] endings,
    u16[::1] steps,
):
    """Sample len(ends) episodes, and return the number of steps written.

    The outcome of a turn is (step code << 16 | next state), where codes from `n_inner` up end the episode
    and lead to state 0. Each episode gets the position in `steps` where it ends, and its ending:
    (turns - 1) * n_states + last state. `steps` has room for `max_turns` per episode.
    """
    cdef i64 n = ends.shape[0], n_states = observed.shape[0]
    cdef i64 n_actions = (first.shape[0] - 1) // n_states
    cdef const Cell* turns = <const Cell*>&turn_cells[0, 0]
    cdef const Cell* choices = <const Cell*>&policy_cells[0, 0]
    cdef u16[:, ::1] scratch = np.empty((LANES, BLOCK * max_turns + 32), np.uint16)
    cdef Lane lanes[LANES]
    cdef Lane* lane
    cdef i64 k, i, start, pair, length, done = 0, written = 0
    cdef u64 bits
    cdef u32 outcome, over
    cdef bint running
    with nogil:
        while done < n:
            for k in range(LANES):
                start = done + k * BLOCK
                lanes[k].stream = open_stream(seed, first_block + start // BLOCK)
                lanes[k].step = &scratch[k, 0]
                lanes[k].ending = &endings[0] + min(start, n)
                lanes[k].stop = &endings[0] + min(start + BLOCK, n)
                lanes[k].state = lanes[k].turns = 0

            # No branch depends on a draw: mispredicting each episode's end would cost more than its turns.
            running = True
            while running:
                running = False
                for k in range(LANES):
                    lane = &lanes[k]
                    if lane.ending == lane.stop:
                        continue
                    running = True
                    bits = next_bits(&lane.stream)
                    pair = lane.state * n_actions
                    pair += draw(choices + observed[lane.state] * n_actions, n_actions, bits >> 32)
                    outcome = draw(turns + first[pair], first[pair + 1] - first[pair], <u32>bits)
                    if lane.turns + 1 == max_turns:
                        outcome = turns[first[pair]].outcome[0]
                    over = outcome >> 16 >= n_inner
                    lane.step[0] = outcome >> 16
                    lane.step += 1
                    lane.ending[0] = lane.turns * n_states + lane.state
                    lane.ending += over
                    lane.turns = (lane.turns + 1) & (over - 1)
                    lane.state = <u16>outcome

            for k in range(LANES):
                length = lanes[k].step - &scratch[k, 0]
                memcpy(&steps[0] + written, &scratch[k, 0], length * sizeof(u16))
                for i in range(done, min(done + BLOCK, n)):
                    written += <u32>endings[i] // <u32>n_states + 1
                    ends[i] = written
                done += BLOCK
    return written


def expected_payoff(
    const i64[::1] first,
    const i32[::1] successor,
    const double[::1] probability,
    const i32[::1] observed,
    const double[:, ::1] policy,
    const double[:, ::1] payoff,
):
    """The mean of payoff[turns - 1, last state], by carrying the distribution of the state turn by turn."""
    cdef i64 n_states = observed.shape[0], n_actions = policy.shape[1], max_turns = payoff.shape[0]
    cdef double[:, ::1] buffers = np.zeros((2, n_states))
    cdef double* now = &buffers[0, 0]
    cdef double* later = &buffers[1, 0]
    cdef double mass, total = 0
    cdef i64 turn, state, action, pair, entry
    with nogil:
        now[0] = 1
        for turn in range(max_turns - 1):
            for state in range(n_states):
                if now[state] == 0:
                    continue
                for action in range(n_actions):
                    mass = now[state] * policy[observed[state], action]
                    if mass == 0:
                        continue
                    pair = state * n_actions + action
                    total += mass * probability[first[pair]] * payoff[turn, state]
                    for entry in range(first[pair] + 1, first[pair + 1]):
                        later[successor[entry]] += mass * probability[entry]
                now[state] = 0
            now, later = later, now
        for state in range(n_states):
            total += now[state] * payoff[max_turns - 1, state]
    return total
