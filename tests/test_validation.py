"""Cross-validation by group."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tctl
from tctl.studies.folds import group_folds
from tctl.studies.ranks import spearman


@given(st.integers(0, 999))
def test_spearman_equals_scipys(seed):
    ours, theirs = np.random.default_rng(seed).integers(5, size=(2, 40)).astype(float)
    expected = stats.spearmanr(ours[3:], theirs[3:]).statistic
    theirs[:3] = np.nan
    assert spearman(ours, theirs) == pytest.approx(expected)


def test_spearman_of_a_constant():
    assert spearman(np.array([0.3, 0.1 + 0.2, 0.3]), np.arange(3.0)) == 0
    assert np.isnan(spearman(np.arange(3.0), np.ones(3)))


def grouped_log(n_groups, n=200):
    """Each group has a final state and a score of its own, so a leak between folds would rank perfectly."""
    groups = np.arange(n) % n_groups
    return [
        {"dialogue": i, "group": g, "s": g, "action": "x", "score": g} for i, g in enumerate(groups.tolist())
    ]


def test_folds_keep_groups_together_whatever_the_order():
    rows = grouped_log(20)
    folds = group_folds(tctl.read(rows, state=["s"]), 5, seed=0)
    assert np.bincount(folds).tolist() == [40] * 5
    assert (folds.reshape(-1, 20) == folds[:20]).all()
    assert group_folds(tctl.read(rows[::-1], state=["s"]), 5, seed=0).tolist() == folds[::-1].tolist()


def test_memorising_a_group_earns_nothing():
    by_group, by_dialogue = (
        tctl.cross_validate(tctl.RewardShaping(), tctl.read(grouped_log(20), state=["s"], group=column))
        for column in ("group", None)
    )
    assert (by_group.spearman, by_group.n_folds) == (0, 5)
    assert by_dialogue.spearman == pytest.approx(1)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_length_baseline_learns_its_direction(sign):
    corpus = tctl.simulate.restaurant(200)
    result = tctl.cross_validate(tctl.TCTL(), corpus.with_scores(sign * corpus.lengths))
    assert result.length_spearman == pytest.approx(1)


def test_one_group_cannot_be_cross_validated():
    rows = [row | {"group": "all"} for row in grouped_log(5)]
    result = tctl.cross_validate(tctl.TCTL(), tctl.read(rows, state=["s"]))
    assert result.n_folds == 0
    assert np.isnan(result.spearman)
