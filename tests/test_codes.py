"""Numbering distinct rows, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tctl._util.codes import rank_rows, rank_used_rows


@given(
    sizes=st.lists(st.sampled_from([1, 2, 7, 64, 120]), min_size=1, max_size=12),
    n=st.integers(0, 300),
    kind=st.sampled_from(["i1", "u1", "u2", "i4", "u4", "i8"]),
    seed=st.integers(0, 99),
)
def test_rows_are_numbered_in_sorted_order(sizes, n, kind, seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(sizes, size=(n, len(sizes))).astype(kind)
    distinct, expected = np.unique(table, axis=0, return_inverse=True)
    ranks, examples = rank_rows(list(table.T), sizes, n)
    assert_array_equal(ranks, expected)
    assert_array_equal(table[examples], distinct)

    visits = rng.integers(3, size=(n, 2)).astype(float)[:, 0]
    distinct, expected = np.unique(table[visits > 0], axis=0, return_inverse=True)
    table[visits == 0] = np.array(-1).astype(kind)
    ranks, examples = rank_used_rows(list(table.T), sizes, visits)
    assert_array_equal(ranks[visits > 0], expected)
    assert (ranks[visits == 0] == -1).all()
    assert_array_equal(table[examples], distinct)


def test_a_column_of_another_length_is_refused():
    with pytest.raises(ValueError, match="shape"):
        rank_used_rows([np.zeros(3, np.int32)], [2], np.ones(4))
