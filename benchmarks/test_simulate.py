"""The restaurant simulator beside a Numba loop that samples the same network one variable at a time."""

import numba
import numpy as np
import pytest

from tctl import simulate

USER = simulate.RestaurantUser()
HANG_UP, SILENCE, OPEN_ANSWER, ANSWER = USER.hang_up, USER.silence, USER.open_answer, USER.answer
VOLUNTEER, SLIP, NOTICE, CORRECT = USER.volunteer, USER.slip, USER.notice, USER.correct
REJECT, CONFUSE, FLIP = USER.reject, USER.confuse, USER.flip
MAX_TURNS = 100
ASK, CONFIRM, IMPLICIT, GREET, CLOSE = 0, 1, 2, 9, 10
EMPTY, FILLED, CONFIRMED = 0, 1, 2
TEN_MILLION_TURNS = 1_203_000


@numba.njit(inline="always")
def uniform(stream):
    """SFC64, as in tctl. It is faster here than Numba's own generator."""
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    bits = a + b + counter
    stream[0] = b ^ (b >> np.uint64(11))
    stream[1] = c + (c << np.uint64(3))
    stream[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + bits
    stream[3] = counter + np.uint64(1)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@numba.njit(nogil=True)
def converse(seed_words, steps, lengths, scores, completed):
    """Fill in len(scores) dialogues, with a (state, action) code per turn. Returns the number of turns."""
    stream = seed_words.copy()
    status, right, times = np.empty(3, np.int64), np.empty(3, np.int64), np.empty(3, np.int64)
    written = 0
    for dialogue in range(len(scores)):
        for i in range(3):
            status[i] = right[i] = times[i] = 0
        turns = 0
        while True:
            action = int(uniform(stream) * 11)
            steps[written] = (status[0] * 9 + status[1] * 3 + status[2]) * 11 + action
            written += 1
            turns += 1
            if action == CLOSE or turns == MAX_TURNS:
                break
            act, slot = action // 3, action % 3
            hang_up = HANG_UP[max(times[0], times[1], times[2]) if action == GREET else times[slot]]
            draw = uniform(stream)
            if draw < hang_up:
                break
            if draw < hang_up + (1 - hang_up) * SILENCE:
                continue

            asked = checked = -1
            if act == ASK:
                asked = slot
            elif act == CONFIRM:
                checked = slot
            elif act == IMPLICIT:
                checked = slot if status[slot] != EMPTY else -1
                for i in range(2, -1, -1):
                    asked = i if i != slot and status[i] == EMPTY else asked

            heard = uniform(stream) >= REJECT
            denies = False
            if checked >= 0:
                denies = uniform(stream) < (SLIP if right[slot] else 1 - SLIP if act == CONFIRM else NOTICE)
                if heard:
                    if denies != ((denies or act == CONFIRM) and uniform(stream) < FLIP):
                        status[slot], right[slot] = EMPTY, 0
                    elif status[slot] == FILLED:
                        status[slot] = CONFIRMED
            for i in range(3):
                if action == GREET:
                    gives = OPEN_ANSWER[times[i]]
                elif i == checked:
                    gives = CORRECT if denies else 0.0
                elif i == asked and not denies:
                    gives = ANSWER
                else:
                    gives = VOLUNTEER if times[i] == 0 else 0.0
                if uniform(stream) < gives:
                    times[i] = min(times[i] + 1, 2)
                    if heard:
                        status[i], right[i] = FILLED, uniform(stream) >= CONFUSE

        n_empty = (status[0] == EMPTY) + (status[1] == EMPTY) + (status[2] == EMPTY)
        n_right = right[0] + right[1] + right[2]
        lengths[dialogue] = turns
        scores[dialogue] = -3 * n_empty + 0.25 * n_right - 0.75 * (3 - n_empty - n_right) - 0.015 * turns
        completed[dialogue] = n_right == 3
    return written


@numba.njit(parallel=True)
def converse_in_parallel(seed_words, steps, lengths, scores, completed):
    n, n_threads = len(scores), len(seed_words)
    written = np.empty(n_threads, np.int64)
    for k in numba.prange(n_threads):
        low, high = n * k // n_threads, n * (k + 1) // n_threads
        written[k] = converse(
            seed_words[k], steps[low * MAX_TURNS :], lengths[low:high], scores[low:high], completed[low:high]
        )
    return written


def numba_dialogues(n, parallel):
    n_threads = numba.get_num_threads()
    seed_words = np.random.SeedSequence(0).generate_state(4 * n_threads, np.uint64).reshape(-1, 4)
    steps = np.empty(n * MAX_TURNS, np.uint16)
    lengths, scores, completed = np.empty(n, np.int32), np.empty(n), np.empty(n, np.bool_)
    if not parallel:
        return steps[: converse(seed_words[0], steps, lengths, scores, completed)], lengths, scores, completed
    written = converse_in_parallel(seed_words, steps, lengths, scores, completed)
    parts = [steps[n * k // n_threads * MAX_TURNS :][:count] for k, count in enumerate(written)]
    return np.concatenate(parts), lengths, scores, completed


def same_distribution(corpus, theirs):
    """The two sides use their random bits differently, so they agree to within sampling error."""
    steps, lengths, scores, completed = theirs
    assert len(steps) == lengths.sum()
    for one, other in ((corpus.lengths, lengths), (corpus.score, scores), (corpus.outcome == 2, completed)):
        assert abs(one.mean() - other.mean()) < 4 * np.sqrt((one.var() + other.var()) / len(corpus))


@pytest.mark.parametrize(
    ("n", "parallel", "target"),
    [
        pytest.param(TEN_MILLION_TURNS, False, 4, id="10M_turns"),
        pytest.param(TEN_MILLION_TURNS, True, 4, id="10M_turns_parallel_peer"),
        pytest.param(1500, False, None, id="1500_dialogues"),
    ],
)
def test_simulate(race, size, n, parallel, target):
    n = size(n, min(n, 20_000))
    race(
        lambda: simulate.restaurant(n),
        lambda: numba_dialogues(n, parallel),
        same_distribution,
        peer_name="a Numba loop on every core" if parallel else "a Numba loop",
        target=target,
        calls=max(1, 50_000 // n),
    )
