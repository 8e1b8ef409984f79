"""Ctrl-C stops the work on raw conversations within a second, even if they are few and very long."""

import numpy as np
import pytest

import tctl
from benchmarks.chat_shapes import chats
from tctl.rewards import ContentReward
from tests.system.test_ctrl_c import N_THREADS, no_collector_callbacks, pytestmark, seconds_to_stop

__all__ = ["no_collector_callbacks", "pytestmark"]

HOW = {"warn": False, "n_threads": N_THREADS}
LEARNT = tctl.States(learn=True)
JOBS = {
    "fit": lambda log: ContentReward(n_threads=N_THREADS).fit(log, warn=False),
    "fit with learnt states": lambda log: tctl.TCTL(states=LEARNT, n_threads=N_THREADS).fit(log, warn=False),
    "advise with learnt states": lambda log: tctl.advise(log, states=LEARNT, n_threads=N_THREADS),
    "review": lambda log: tctl.review(log, **HOW),
    "compare_releases": lambda log: tctl.compare_releases(log, by="release", **HOW),
}


@pytest.fixture(scope="module")
def wordy():
    log = tctl.read_transcripts(list(chats(1500, words=2000, result_rows=300)), keep="release")
    return log.with_scores(np.where(np.arange(len(log)) % 3, log.score, np.nan))


@pytest.mark.parametrize("after", [0.2, 1.0])
@pytest.mark.parametrize("name", JOBS)
def test_work_on_long_messages_stops(name, after, wordy):
    assert seconds_to_stop(lambda: JOBS[name](wordy), after) < 1
