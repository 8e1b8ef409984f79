"""A corpus guards the arrays that kernels index with."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tctl
from tctl._core.corpus import steps as kernels
from tctl.data.recode import compacted
from tctl.io.export import decision_table
from tests.inputs.logs import corpus_of, random_logs

CORPUS = tctl.simulate.restaurant(30)


@given(log=random_logs, data=st.data())
def test_take_equals_reading_those_dialogues(log, data):
    picked = data.draw(st.lists(st.integers(0, len(log) - 1), min_size=1))
    taken, expected = corpus_of(log).take(picked), corpus_of([log[i] for i in picked])
    assert taken.ids == [f"d{i}" for i in picked]
    assert taken.completed == expected.completed
    for name in ("turn", "s", "action", "score"):
        assert tctl.log_table(taken)[name].tolist() == tctl.log_table(expected)[name].tolist()


@pytest.mark.parametrize("dialogues", [[], [30], [0.5], [[0]], [True], 3, [[0], [1, 2]], slice(0)])
def test_take_refuses_what_picks_no_dialogues(dialogues):
    with pytest.raises(tctl.InputError, match="take needs"):
        CORPUS.take(dialogues)


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=5), st.lists(st.integers(-1, 6), min_size=2, max_size=4)
)
def test_count_endings_equals_its_twin(steps, offsets):
    endings = {i + 1 for i, step in enumerate(steps) if step >= 1}
    sound = offsets == sorted({0, *offsets, *endings}) and offsets[0] == 0
    sound &= offsets[-1] == len(steps) and max(steps) < 3
    found = kernels.count_endings(np.array(steps, np.uint8), np.array(offsets), 1, 3)
    assert found == (len(endings) if sound else -1)


@pytest.mark.parametrize(
    "change",
    [
        {"steps": CORPUS.steps[::-1].copy()},
        {"steps": CORPUS.steps + 60_000},
        {"steps": CORPUS.steps.astype(np.int64)},
        {"offsets": CORPUS.offsets * 2},
        {"score": CORPUS.score[1:]},
        {"score": CORPUS.score + np.inf},
        {"outcome": CORPUS.outcome + 9},
        {"transitions": replace(CORPUS.transitions, state=CORPUS.transitions.state + 27)},
    ],
)
def test_inconsistent_arrays_are_refused(change):
    with pytest.raises(tctl.InputError, match="not a corpus"):
        replace(CORPUS, **change)


def test_a_corpus_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        CORPUS.offsets[1] = 10**9
    with pytest.raises(tctl.InputError, match="30 scores"):
        CORPUS.with_scores([1, 2])


def test_take_takes_a_slice():
    assert CORPUS.take(slice(None, 20, -4)).ids == ["29", "25", "21"]


@pytest.mark.parametrize("name", ["dialogue", "turn", "score", "completed"])
def test_a_state_column_named_like_a_role_replaces_no_column(name):
    rows = [{"id": "d", name: "high", "action": "x", "rating": 4, "done": "yes"}]
    corpus = tctl.read(rows, state=[name], dialogue="id", turn=None, score="rating", completed="done")
    expected = {"dialogue": "d", "turn": 0, "action": "x", "score": 4, "completed": "yes"}
    assert tctl.log_table(corpus)[0] == expected | {f"log.{name}": "high"}


def test_an_action_column_called_turn_leaves_the_turn_numbers():
    corpus = tctl.read([{"dialogue": "d", "turn": "left"}], state=[], action="turn", turn=None)
    row = decision_table(corpus, reward=np.ones(1))[0]
    assert row == {"dialogue": "d", "turn": 0, "log.turn": "left", "reward": 1}


def test_compacting_changes_no_row():
    few = tctl.simulate.restaurant(500).take([3, 7, 3])
    assert len(compacted(few).transitions) < len(few.transitions)
    assert tctl.log_table(compacted(few)).to_dict() == tctl.log_table(few).to_dict()


def test_visits_can_be_weighted_by_dialogue():
    corpus = tctl.simulate.restaurant(200)
    weight = np.random.default_rng(0).random(200)
    expected = np.bincount(corpus.steps, weight.repeat(corpus.lengths), len(corpus.transitions))
    assert corpus.visits(weight).tolist() == expected.tolist()
    with pytest.raises(tctl.InputError, match="one per dialogue"):
        corpus.visits(weight[1:])
