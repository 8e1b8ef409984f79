"""The additive reward's sums of products: the kernel, merged rows, and folds that several fits share."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tctl
from tctl._core.regression import gram
from tctl.rewards.regression import products
from tctl.studies.resampling.folds import Folds
from tests.inputs.logs import corpus_of, random_logs


def check_kernel(corpus, rng, n_columns, n_slots):
    columns = rng.integers(n_columns + 1, size=(len(corpus.transitions), n_slots), dtype=np.int32)
    score = np.where(rng.random(len(corpus)) < 0.2, np.nan, rng.normal(size=len(corpus)))
    picked = np.flatnonzero(rng.random(len(corpus)) < 0.8)
    weights, n_outcomes = rng.random(len(picked)), len(corpus.outcomes)
    counts = [
        np.bincount(columns[steps].ravel(), minlength=n_columns + 1)[:-1]
        for steps in np.split(corpus.steps, corpus.offsets[1:-1])
    ]
    table = np.column_stack([counts, np.eye(n_outcomes)[corpus.outcome], np.nan_to_num(score)])[picked]
    log = corpus.steps, corpus.offsets, corpus.outcome, score
    found = gram.accumulate(*log, picked, weights, columns, n_columns, n_outcomes)
    gram.add_transpose(found)
    assert_allclose(found, table.T @ (weights[:, None] * table), atol=1e-9)


@given(log=random_logs, seed=st.integers(0, 99))
def test_the_kernel_equals_its_twin(log, seed):
    check_kernel(corpus_of(log), np.random.default_rng(seed), 6, 3)


def test_the_kernel_equals_its_twin_where_dialogues_fill_most_columns():
    check_kernel(tctl.simulate.restaurant(400), np.random.default_rng(0), 200, 20)


def test_merging_rows_changes_nothing(monkeypatch):
    corpus, merged = tctl.simulate.restaurant(30_000, noise=1), []
    merge = products._merged_rows
    monkeypatch.setattr(products, "_merged_rows", lambda *given: merged.append(merge(*given)) or merged[-1])
    quick = tctl.AdditiveReward().fit(corpus).predict(corpus)
    assert merged[0] is not None
    monkeypatch.setattr(products, "_merged_rows", lambda *_: None)
    assert_allclose(quick, tctl.AdditiveReward().fit(corpus).predict(corpus), atol=1e-7)


def with_gaps(corpus):
    rng = np.random.default_rng(0)
    outcome = corpus.outcome * (rng.random(len(corpus)) < 0.7)
    lengths = np.where(rng.random(len(corpus)) < 0.1, corpus.lengths.clip(max=3), corpus.lengths)
    gapped = replace(
        corpus, outcome=outcome, score=np.where(rng.random(len(corpus)) < 0.3, np.nan, corpus.score)
    )
    return gapped._beginnings(np.arange(len(corpus)), lengths)


LOGS = {
    "plain": lambda corpus: corpus,
    "gaps": with_gaps,
    "a vast outlier": lambda corpus: corpus.with_scores(np.append(1e12, corpus.score[1:])),
    "tiny scores": lambda corpus: corpus.with_scores(1e-200 * (corpus.score + 1000)),
    "uneven ratings": lambda corpus: corpus.with_scores(
        np.where((corpus.lengths > 5) & (np.arange(len(corpus)) % 2 == 0), np.nan, corpus.score)
    ),
}


@pytest.mark.parametrize("kind", LOGS)
def test_compare_predicts_as_separate_fits_do(kind, monkeypatch):
    monkeypatch.setattr(products, "_DECISIONS_PER_FOLD", 1)
    corpus = LOGS[kind](tctl.simulate.restaurant(1500, noise=1))
    comparison, fold = tctl.compare(corpus), Folds.of(corpus, 0).fold

    def check(found, model, train, test):
        expected = model.clone().fit(train, warn=False).predict(test)
        assert_allclose(found, expected, rtol=0, atol=1e-6 * np.ptp(expected))

    for result in comparison:
        for held_out in {0, fold[0]}:
            tested = (fold == held_out) & ~corpus.truncated
            check(
                result.predictions[tested], result.model, corpus.take(fold != held_out), corpus.take(tested)
            )
    check(comparison.best.fitted.predict(corpus), comparison.best.model, corpus, corpus)


def test_compare_sums_each_dialogue_once_on_any_number_of_threads(monkeypatch):
    corpus, summed, accumulate = tctl.simulate.restaurant(15_000, noise=1), [], gram.accumulate
    monkeypatch.setattr(gram, "accumulate", lambda *given: summed.extend(given[4]) or accumulate(*given))
    three = tctl.compare(corpus, models=[tctl.AdditiveReward()], n_threads=3).best
    assert sorted(summed) == list(range(len(corpus)))
    one = tctl.compare(corpus, models=[tctl.AdditiveReward()], n_threads=1).best
    assert_array_equal(one.predictions, three.predictions)
    assert_array_equal(one.fitted.predict(corpus), three.fitted.predict(corpus))
