"""Text, tool calls, numbers and facts about dialogues stay with their turns and dialogues."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tctl
from tctl.data.recode import compacted, with_columns

PLAIN = tctl.simulate.restaurant(40)
N = PLAIN.n_decisions


def turn_names(corpus):
    return [f"{name}/{turn}" for name, n in zip(corpus.ids, corpus.lengths, strict=True) for turn in range(n)]


def with_every_kind(corpus):
    return corpus.with_content(
        text={"said": turn_names(corpus)},
        numbers={"position": corpus.positions},
        calls=[[{"name": name, "arguments": "{}"}] for name in turn_names(corpus)],
        hidden={"length": corpus.lengths},
        keep={"name": corpus.ids},
    )


def assert_in_place(corpus):
    content = corpus.content
    assert content.text["said"].to_pylist() == turn_names(corpus)
    assert [calls[0]["name"] for calls in content.calls.to_pylist()] == turn_names(corpus)
    assert np.array_equal(content.numbers["position"], corpus.positions)
    assert np.array_equal(content.hidden["length"], corpus.lengths)
    assert content.keep["name"].to_pylist() == corpus.ids


@pytest.mark.parametrize(
    "change",
    [
        lambda corpus: corpus.take([7, 3, 7, 39]),
        lambda corpus: corpus.take(corpus.lengths > 6).take(slice(None, None, -2)),
        lambda corpus: pickle.loads(pickle.dumps(corpus)),
        lambda corpus: corpus.with_scores(np.arange(40)),
        lambda corpus: with_columns(corpus, [corpus.states.column(corpus.features[0])]),
        lambda corpus: compacted(corpus.take([5])),
    ],
)
def test_columns_follow_their_rows(change):
    assert_in_place(change(with_every_kind(PLAIN)))


def test_a_part_does_not_pickle_the_text_of_the_whole():
    wordy = PLAIN.with_content(text={"said": ["word " * 2000] * N})
    assert len(pickle.dumps(wordy.take([0]))) < len(pickle.dumps(wordy)) / 10


@pytest.mark.parametrize(
    "holder", [tuple, np.array, pd.Series, pl.Series, pa.array, lambda x: pa.chunked_array([x])]
)
def test_text_may_come_in_any_column(holder):
    words = ["你好", *turn_names(PLAIN)[1:]]
    assert PLAIN.with_content(text={"said": holder(words)}).content.text["said"].to_pylist() == words


def test_numbers_are_copied_and_locked():
    mine = np.zeros(N)
    held = PLAIN.with_content(numbers={"judge": mine}).content.numbers["judge"]
    mine[0] = 1
    assert (held[0], held.flags.writeable) == (0, False)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": {"said": ["a"] * 40}}, "one per decision"),
        ({"hidden": {"errors": np.zeros(N)}}, "one per dialogue"),
        ({"text": ["a"] * N}, "must be a dict"),
        ({"text": {"said": "a" * N}}, "Give a list"),
        ({"keep": {"release": [1] * 40}}, "a text or None"),
        ({"numbers": {"judge": ["high"] * N}}, "judge"),
        ({"numbers": {"judge": [np.inf] * N}}, "finite"),
        ({"calls": [[{"name": "f", "args": "{}"}]] * N}, "'args'"),
        ({"calls": [[{"name": "f", "arguments": {}}]] * N}, "JSON text"),
    ],
)
def test_a_wrong_column_is_named(columns, message):
    with pytest.raises(tctl.InputError, match=message):
        PLAIN.with_content(**columns)
