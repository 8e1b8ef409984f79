"""The kernels of a content model, beside naive twins."""

import json
import math
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import tctl
from tctl._core.content.listener import Listener
from tctl._core.content.logged import ContentLog
from tctl._core.content.words import N_BUCKETS, TextColumn, name_hash, ngram_buckets
from tctl.data.content import call_type
from tctl.rewards.content import rows as sparse_rows
from tctl.rewards.content.inputs import Inputs, _call_columns
from tctl.rewards.content.priors import priors
from tctl.rewards.content.ridge import solve
from tests.inputs.chats import conversations
from tests.oracles import naive_content

TASK, TOOLS = 7, ("find", "pay")
texts = st.none() | st.text("ab É\n.好", max_size=12) | st.text(max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([2.0, -0.5]) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('a"\\é', max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)
calls = st.fixed_dictionaries(
    {
        "name": st.sampled_from(TOOLS),
        "arguments": st.builds(json.dumps, values, ensure_ascii=st.booleans(), indent=st.none() | st.just(1)),
        "result": texts,
        "failed": st.booleans(),
    }
)
labels = st.tuples(st.integers(0, 1), st.integers(0, 1))
numbers = st.sampled_from([math.nan, -1.0, 0.5, 2.0])
turns = st.lists(st.tuples(texts, st.lists(calls, max_size=2), labels, numbers), min_size=1, max_size=6)


def column(listed):
    return TextColumn(pa.array(listed, pa.large_string()))


def buckets_of(text):
    return ngram_buckets(column([text]), 0, 1)[0].tolist()


@given(st.lists(texts, min_size=2))
def test_words_hash_as_in_the_twin_in_a_slice_of_a_column_too(listed):
    found, offsets = ngram_buckets(TextColumn(pa.array(listed, pa.large_string())[1:]), 0, len(listed) - 1)
    assert [part.tolist() for part in np.split(found, offsets[1:-1])] == [
        *map(naive_content.ngram_buckets, listed[1:])
    ]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café Straße", unicodedata.normalize("NFD", "CAFÉ\u00a0 STRASSE")),
        ("don't, OK 12", "don’t ， ＯＫ\t１２"),
        ("좋아요", unicodedata.normalize("NFD", "좋아요")),
        ("很好abc", "很 好 a\u200bbc"),
    ],
)
def test_case_spacing_and_unicode_form_do_not_count(one, other):
    assert buckets_of(one) == buckets_of(other)


def test_marks_stay_within_their_word():
    assert len(buckets_of("नमस्ते")) == 1


def read(opening, listed):
    said, made, codes, measured = zip(*listed, strict=True)
    log = ContentLog(
        np.array([0, len(listed)]),
        np.arange(len(listed), dtype=np.uint32),
        np.array(codes, np.int32),
        np.array([TASK], np.uint32),
        [column(said)],
        [column([opening])],
        _call_columns(pa.array(made, pa.large_list(call_type()))),
        np.array(measured)[:, None],
        np.full((1, 1), np.nan),
    )
    listener = Listener(1, 1, 2, np.sort([name_hash(tool) for tool in TOOLS]), np.array([[0.0, 1, -9, 9]]))
    _, keys, amounts = log.features(listener, np.array([0]), np.array([len(listed)]), np.array([-1]))
    return log, listener, keys, amounts


@given(opening=texts, listed=turns)
def test_features_equal_the_twins_and_a_running_product_equals_theirs(opening, listed):
    log, listener, keys, amounts = read(opening, listed)
    found = {divmod(int(key), N_BUCKETS): amount for key, amount in zip(keys, amounts, strict=True) if amount}
    expected = {
        key: amount for key, amount in naive_content.features(opening, listed, TASK).items() if amount
    }
    assert found == pytest.approx(expected, abs=1e-5)

    weights = np.zeros((listener.n_blocks * N_BUCKETS, 4), np.float32)
    weights[keys] = np.random.default_rng(0).normal(size=(len(keys), 4))
    assert_allclose(log.trace(listener, np.array([0]), weights)[-1], amounts @ weights[keys], atol=1e-4)


def test_a_dialogue_with_very_many_words():
    listed = [(" ".join(map(str, range(start, start + 9000))), [], (0, 0), 0.5) for start in (0, 5000)]
    _, _, keys, amounts = read(None, listed)
    expected = naive_content.features(None, listed, TASK)
    assert_allclose(amounts, [expected[divmod(int(key), N_BUCKETS)] for key in keys], rtol=1e-5)


@given(st.text('{}[]",:\\u0dé8 ', max_size=40) | st.just('{"a":' * 100))
def test_arguments_that_are_not_json_are_read_too(arguments):
    call = {"name": "find", "arguments": arguments, "result": None, "failed": False}
    *_, amounts = read(None, [(None, [call], (0, 0), 0.5)])
    assert np.isfinite(amounts).all()


def test_each_lane_solves_its_bounded_ridge_regression(monkeypatch):
    monkeypatch.setattr(sparse_rows, "_DECISIONS_PER_PIECE", 50)
    corpus, rng = tctl.read_transcripts(conversations(80)), np.random.default_rng(0)
    inputs, everyone = Inputs.learn(corpus, None, False, []), np.arange(80)
    rows = sparse_rows.SparseRows.of(
        inputs, inputs.log_of(corpus), everyone, corpus.lengths, everyone * 0 - 1, 2
    )
    prior, _ = priors(inputs, rows)
    targets, importance = corpus.score[:, None] + rng.normal(size=(80, 4)), rng.integers(0, 3, (80, 4))
    lines = solve(rows, prior, targets, importance)

    dense = np.zeros((80, len(rows.keys)))
    for piece in (piece for share in rows.shares for piece in share):
        row = np.repeat(everyone[piece.rows], np.diff(piece.offsets))
        dense[row, piece.columns[: len(row)]] = piece.amounts[: len(row)]
    assert_allclose(rows.moments(), (dense.mean(axis=0), dense.var(axis=0)), atol=1e-9)
    upper, free = np.full(len(rows.keys), np.inf), prior.variance > 0
    upper[prior.bounded] = prior.bounds
    fixed = dense @ np.where(~free & np.isfinite(upper), upper, 0)
    design = np.column_stack([dense[:, free], np.ones(80)])
    ridge = np.diag(np.append(prior.variance[free] ** -0.5, 0))
    for lane, root in enumerate(importance.T**0.5):
        wanted = np.append(root * (targets[:, lane] - fixed), np.zeros(len(ridge)))
        bounds = -np.inf, np.append(upper[free], np.inf)
        best = lsq_linear(np.vstack([root[:, None] * design, ridge]), wanted, bounds, "bvls").x
        assert np.any(best == bounds[1])
        assert_allclose(lines.of(rows)[:, lane], design @ best + fixed, atol=0.03)
    assert np.all(lines.weights <= upper[:, None].astype(np.float32))


def test_beginnings_that_are_read_together_equal_those_read_alone():
    corpus = tctl.read_transcripts(tctl.simulate.shop_chats(20))
    inputs, rng = Inputs.learn(corpus, None, True, []), np.random.default_rng(0)
    log, dialogues = inputs.log_of(corpus), np.arange(20).repeat(6)
    lengths = rng.integers(1, corpus.lengths[dialogues] + 1)
    closings = np.where(rng.random(120) < 0.5, rng.integers(corpus.n_decisions, size=120), -1)
    offsets, *together = log.features(inputs.listener(), dialogues, lengths, closings)
    for row in range(120):
        _, *alone = log.features(inputs.listener(), *(of[[row]] for of in (dialogues, lengths, closings)))
        assert np.array_equal(alone, [part[offsets[row] : offsets[row + 1]] for part in together])
