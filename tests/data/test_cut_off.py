"""A corpus with dialogues whose log stopped before they ended."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tctl
from tctl.data.cut_off import trim_dead_ends
from tctl.data.recode import compacted, with_columns
from tctl.data.scores.ratings import Ratings
from tests.inputs.logs import corpus_of, cut_short, dialogue, random_logs

CALLS = tctl.simulate.restaurant(2000)


def test_a_cut_off_dialogue_stays_cut_off_and_unscored():
    cut = cut_short(CALLS, 6)
    expected = CALLS.lengths > 6
    assert 0 < cut.n_truncated == expected.sum() < len(cut)
    rescored = cut.with_scores(np.ones(len(cut)))
    narrow = with_columns(cut, [cut.states.column(cut.features[0])])
    for same in (cut, pickle.loads(pickle.dumps(cut)), narrow, rescored):
        assert np.array_equal(same.truncated, expected)
        assert np.array_equal(np.isnan(same.score), expected)
    assert np.array_equal(compacted(cut.take(slice(9))).truncated, expected[:9])


@given(log=random_logs, data=st.data())
def test_trimming_keeps_what_leads_to_an_ending(log, data):
    lengths = [6, *(data.draw(st.integers(1, 6)) for _ in log[1:])]
    paths = [[state for state, _ in d.steps][: n + 1] for d, n in zip(log, lengths, strict=True)]
    ended = [len(d.steps) <= n for d, n in zip(log, lengths, strict=True)]
    can_end = {path[-1] for path, whole in zip(paths, ended, strict=True) if whole}
    for _ in "abcd":
        can_end |= {path[i] for path in paths for i in range(len(path) - 1) if path[i + 1] in can_end}
    usable = [
        sum(state in can_end for state in path[1:]) + whole for path, whole in zip(paths, ended, strict=True)
    ]
    trimmed, kept = trim_dead_ends(cut_short(corpus_of(log), lengths), None)
    assert trimmed.lengths.tolist() == [n for n in usable if n]
    assert list(range(len(log)) if kept is None else kept) == np.flatnonzero(usable).tolist()


def test_a_log_without_endings_is_refused():
    with pytest.raises(tctl.InputError, match="Every dialogue is marked as cut off"):
        trim_dead_ends(cut_short(corpus_of([dialogue("a x b x end", 1)]), 1), None)


def test_cut_off_dialogues_are_not_taken_for_an_ending_that_nobody_rates():
    ratings = Ratings.of(cut_short(CALLS, np.where(np.arange(len(CALLS)) % 2, 1, 99)), None)
    assert (ratings.weight, ratings.stand_in, ratings.notes) == (None, None, ())


@pytest.mark.parametrize("method", tctl.rewards.METHODS.values())
def test_a_fit_says_how_many_decisions_it_left_out(method):
    log = corpus_of([dialogue("a x end", 1), dialogue("a y end", 2), *[dialogue("a z b x end", 9)] * 2])

    def notes(lengths):
        return " ".join(method().fit(cut_short(log, lengths), warn=False).notes)

    assert "Left out 2 decisions of cut-off dialogues" in notes([1, 1, 1, 1])
    assert "Left out" not in notes([1, 1, 1, 2])
