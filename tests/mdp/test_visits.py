"""Sums over a corpus's decisions, against loops."""

import numpy as np
import pytest

from tctl import simulate
from tctl.mdp.visits import sum_by_dialogue, tally


@pytest.fixture(scope="module")
def corpus():
    return simulate.restaurant(300)


def test_sums_by_dialogue(corpus):
    rng = np.random.default_rng(0)
    per_move, times = rng.normal(size=len(corpus.transitions)), rng.random(corpus.n_decisions)
    for factor, each in ((None, per_move[corpus.steps]), (times, per_move[corpus.steps] * times)):
        expected = np.add.reduceat(each, corpus.offsets[:-1])
        assert sum_by_dialogue(corpus, per_move, factor) == pytest.approx(expected)


@pytest.mark.parametrize("n_columns", [1, 7, 300, 70_000])
def test_a_tally_has_one_sorted_entry_for_each_cell_that_was_visited(corpus, n_columns):
    rng = np.random.default_rng(n_columns)
    row_of_move = rng.integers(12, size=len(corpus.transitions), dtype=np.int32)
    column, weight = rng.integers(n_columns, size=len(corpus)), rng.random(len(corpus))
    times = rng.integers(3, size=corpus.n_decisions).astype(float)
    cells = row_of_move[corpus.steps], column.repeat(corpus.lengths)
    expected = np.zeros((13, column.max() + 1))
    np.add.at(expected, cells, weight.repeat(corpus.lengths) * times)
    found = tally(corpus, row_of_move, 13, column, weight, times)
    np.testing.assert_allclose(found.toarray(), expected)
    assert found.nnz == len(set(zip(*cells, strict=True)))
    assert found.has_canonical_format
