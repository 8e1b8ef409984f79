"""Cross-validation by group, its intervals and its verdict."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tctl
from tctl.studies.ranking import agreement
from tctl.studies.ranking.compare import LengthAlone, _rankings
from tctl.studies.ranking.ranks import Ties, spearman
from tctl.studies.resampling.folds import Folds
from tests.worlds.turns import drawn


@given(st.integers(0, 999))
def test_spearman_equals_scipys(seed):
    ours, theirs = np.random.default_rng(seed).integers(5, size=(2, 40)).astype(float)
    expected = stats.spearmanr(ours[3:], theirs[3:]).statistic
    theirs[:3] = np.nan
    assert spearman(ours, theirs) == pytest.approx(expected)


def across_groups(predicted, *rest):
    return agreement.across_groups(predicted[None], *rest)[0]


def within_groups(predicted, *rest):
    return agreement.within_groups(predicted[None], *rest)[0]


def test_spearman_of_a_constant():
    assert spearman(np.array([0.3, 0.1 + 0.2, 0.3]), np.arange(3.0)) == 0
    assert np.isnan(spearman(np.arange(3.0), np.ones(3)))


def grouped_log(n_groups, n=200):
    """Each group has a final state and a score of its own, so a leak between folds would rank perfectly."""
    groups = np.arange(n) % n_groups
    return [
        {"dialogue": i, "group": g, "s": g, "action": "x", "score": g} for i, g in enumerate(groups.tolist())
    ]


def test_memorising_a_group_earns_nothing():
    by_group, by_dialogue = (
        tctl.compare(tctl.read(grouped_log(20), state=["s"], group=column))["shaping"].overall.spearman
        for column in ("group", None)
    )
    assert (by_group, by_dialogue) == (0, pytest.approx(1))


def test_the_result_is_the_mean_over_folds_fitted_by_hand():
    corpus = tctl.simulate.restaurant(300, noise=1)
    fold, result = Folds.of(corpus, seed=3).fold, tctl.compare(corpus, seed=3)
    for method in result:
        predicted = [
            method.model.fit(corpus.take(fold != i), warn=False).predict(corpus)[fold == i] for i in range(5)
        ]
        expected = [
            stats.spearmanr(p.round(10), corpus.score[fold == i]).statistic for i, p in enumerate(predicted)
        ]
        assert method.overall.spearman == pytest.approx(np.mean(expected))
    assert result.table()["spearman"][:-1] == sorted(result.table()["spearman"][:-1], reverse=True)
    assert tctl.compare(corpus, seed=3, n_threads=1).table().to_dict() == result.table().to_dict()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_length_baseline_learns_its_direction(sign):
    corpus = tctl.simulate.restaurant(200)
    result = tctl.compare(corpus.with_scores(sign * corpus.lengths))
    assert result.length.overall.spearman == pytest.approx(1)
    said = "worse" if sign > 0 else "No method ranks dialogues clearly better"
    assert f"{said} than their length alone" in result.verdict[0]


def test_one_group_cannot_be_cross_validated():
    result = tctl.compare(tctl.read([row | {"group": "all"} for row in grouped_log(5)], state=["s"]))
    assert result.n_folds == 0
    assert np.isnan(result.best.overall.spearman)
    assert "too few" in result.verdict[0]
    assert "group=None" in result.verdict[0]


def test_a_reward_that_learnt_only_task_difficulty_is_called_out():
    rng = np.random.default_rng(0)
    rows = [
        {
            "dialogue": i,
            "group": i // 4,
            "s": i // 4 % 3,
            "action": rng.choice(["x", "y"]),
            "score": i // 4 % 3 + rng.random(),
        }
        for i in range(400)
    ]
    result = tctl.compare(tctl.read(rows, state=["s"]))
    assert "ranks dialogues better than their length alone" in result.verdict[0]
    assert result.verdict[1].startswith(
        "No method ranks the dialogues within a group clearly better than chance"
    )
    assert "within_groups" in result.table().columns
    assert "It is not shown to help a trainer" in str(result)


@pytest.mark.parametrize(
    ("overall", "within", "advice"),
    [
        (True, True, "to score logs or to train an agent."),
        (True, False, "Use this reward to score logs. It is not shown"),
        (False, True, "of one group, as a trainer does. Across groups it is not shown"),
        (False, False, "Do not rely on this reward yet"),
    ],
)
def test_the_last_line_says_what_the_reward_is_fit_for(overall, within, advice):
    result = tctl.compare(tctl.simulate.restaurant(300), models=[tctl.AdditiveReward()])
    rankings = [replace(result.best.overall, beats_length=beats) for beats in (overall, within)]
    best = replace(result.best, overall=rankings[0], within_groups=rankings[1])
    result = replace(result, methods=(best,), length=replace(result.length, within_groups=rankings[1]))
    assert advice in str(result).splitlines()[-1]


def test_shaping_wins_a_tie_with_tctl():
    result = tctl.compare(
        tctl.read(grouped_log(20), state=["s"], group=None), models=[tctl.TCTL(), tctl.RewardShaping()]
    )
    assert result["tctl"].overall == result["shaping"].overall
    assert result.best.name == "shaping"


def test_a_few_groups_in_the_right_order_are_too_few_to_tell():
    rows = [
        {"dialogue": i, "group": i // 2, "s": s, "action": "x", "score": s}
        for i, s in enumerate([0, 1] * 6 + [0, 0, 1, 1] * 20)
    ]
    result = tctl.compare(tctl.read(rows, state=["s"]))
    assert result.best.within_groups.spearman == pytest.approx(1)
    assert result.verdict[1].startswith("There are too few groups whose scores differ to tell")
    # Every dialogue has one turn. Six pairs have a chance error of 1/√6, which leaves a wide interval.
    assert result.length.within_groups.interval == pytest.approx((-0.631, 0.631), abs=0.001)


def test_models_may_be_named_or_repeat_a_method():
    corpus = tctl.simulate.restaurant(100)
    assert {r.name for r in tctl.compare(corpus, models=[tctl.TCTL(), tctl.TCTL(gamma=0.5)])} == {
        "TCTL()",
        "TCTL(gamma=0.5)",
    }
    assert "&lt;b&gt;" in tctl.compare(corpus, models={"<b>": tctl.TCTL()})._repr_html_()
    with pytest.raises(tctl.InputError, match="models="):
        tctl.compare(corpus, models=[tctl.TCTL])


def test_influence_is_the_effect_of_adding_a_dialogue():
    rng = np.random.default_rng(0)
    scores = rng.integers(5, size=3000).astype(float)
    predicted = np.round(scores + 2 * rng.normal(size=3000))
    value, influence = Ties.of_predictions(predicted).influence(Ties.of_scores(scores))
    added = [spearman(np.append(predicted, predicted[i]), np.append(scores, scores[i])) for i in range(20)]
    assert value == pytest.approx(spearman(predicted, scores))
    assert influence[:20] == pytest.approx(np.array(added) - value, abs=3e-6)


def test_within_groups_equals_its_twin():
    rng = np.random.default_rng(0)
    predicted, scores = rng.integers(4, size=(2, 90)).astype(float)
    group = rng.integers(25, size=90)
    varied = [group == g for g in set(group) if np.ptp(scores[group == g])]
    ours, theirs = (
        np.concatenate([(stats.rankdata(values[rows]) - 0.5) / rows.sum() - 0.5 for rows in varied])
        for values in (predicted, scores)
    )
    assert within_groups(predicted, scores, group).value == pytest.approx(np.corrcoef(ours, theirs)[0, 1])


def test_intervals_cover_the_truth_when_groups_are_alike_inside():
    def estimates(seed, n_groups):
        rng, group = np.random.default_rng(seed), np.repeat(np.arange(n_groups), 6)
        shared, ours, theirs = rng.normal(size=(3, n_groups))[:, group] + rng.normal(size=(3, len(group)))
        predicted, scores = shared + ours, np.round((shared + theirs) / 2)
        return across_groups(predicted, scores, group % 5, group), within_groups(predicted, scores, group)

    truths = [estimate.value for estimate in estimates(999, 30_000)]
    intervals = np.array([[estimate.interval() for estimate in estimates(seed, 100)] for seed in range(300)])
    covered = ((intervals[..., 0] < truths) & (truths < intervals[..., 1])).mean(axis=0)
    assert covered == pytest.approx(0.95, abs=0.04)


def test_a_faint_signal_is_called_next_to_nothing():
    corpus = tctl.simulate.restaurant(20_000, noise=40)
    assert "next to nothing" in tctl.compare(corpus, models=[tctl.RewardShaping()]).verdict[0]


def test_a_few_dialogues_in_the_right_order_prove_nothing():
    order, each = np.arange(6.0), np.arange(6)
    for estimate in (across_groups(order, order, each // 3, each), within_groups(order, order, each // 2)):
        assert estimate.value == pytest.approx(1)
        assert estimate.interval()[0] < 0


def test_the_chance_error_is_the_spread_over_shuffles():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), [2, 3, 4, 5, 7, 9])
    predicted, scores = rng.random(30), np.arange(30.0) % 2
    shuffles = [scores[np.lexsort((rng.random(30), group))] for _ in range(1000)]
    for estimates in (
        [across_groups(predicted, shuffled, group, np.arange(30)) for shuffled in shuffles],
        [within_groups(predicted, shuffled, group) for shuffled in shuffles],
    ):
        assert np.std([e.value for e in estimates]) == pytest.approx(estimates[0].chance_error, rel=0.07)


def test_random_scores_on_small_logs_seldom_beat_chance():
    corpus, rng = tctl.simulate.restaurant(15), np.random.default_rng(0)
    scores = [rng.permutation(15) % 2 for _ in range(100)]
    results = [tctl.compare(corpus.with_scores(s), models=[tctl.RewardShaping()]) for s in scores]
    assert sum(result.best.overall.beats_chance for result in results) <= 3


def test_a_lead_too_small_to_use_beats_nothing():
    ours, length = (agreement.Agreement(value, np.array([-1e-5, 0, 1e-5])) for value in (0.504, 0.5))
    ranking, _ = _rankings([ours, length])
    assert (ranking.lead_interval[0] > 0, ranking.beats_chance, ranking.beats_length) == (True, True, False)


def test_the_size_of_an_outlying_score_does_not_change_the_ranks():
    corpus = tctl.simulate.restaurant(200, noise=0.5)
    large, vast = (tctl.compare(corpus.with_scores([code, *corpus.score[1:]])) for code in (1000, 1e20))
    assert vast.length.overall == large.length.overall


def test_two_equal_models_are_refused():
    with pytest.raises(tctl.InputError, match="one name"):
        tctl.compare(tctl.simulate.restaurant(50), models=[tctl.TCTL(), tctl.TCTL()])


def test_a_subclass_may_fit_in_a_thread_of_its_own():
    class Threaded(tctl.AdditiveReward):
        def fit(self, corpus, **options):
            worker = threading.Thread(target=super().fit, args=[corpus], kwargs=options, daemon=True)
            worker.start()
            worker.join(60)
            return self

    assert tctl.compare(tctl.simulate.restaurant(100), models=[Threaded()]).best.overall.spearman > 0.5


def test_a_method_that_ranks_best_by_its_ties_gives_way_to_one_that_predicts_better():
    world = drawn("adds, fixed horizon", 10)
    comparison = tctl.compare(world.log(5000, 10))
    assert comparison["shaping"].overall.spearman > comparison["additive"].overall.spearman
    assert comparison.best.name == "additive"
    assert "leads only by tying" in comparison.verdict[-1]


@pytest.mark.parametrize("slope", [-1, -0.01, 0.01, 1])
def test_length_alone_takes_the_whole_logs_direction_however_faint(slope):
    corpus = tctl.simulate.restaurant(30_000)
    corpus = corpus.with_scores(slope * corpus.lengths + np.random.default_rng(0).normal(0, 5, len(corpus)))
    expected = stats.spearmanr(corpus.lengths, corpus.score).statistic > 0
    assert LengthAlone().fit(corpus).longer_is_better == expected


def test_content_wins_a_tie_with_the_default_states_but_not_with_states_of_ones_own():
    chats = tctl.simulate.shop_chats(2000, rated=0.2)
    models = [tctl.AdditiveReward(), tctl.ContentReward()]
    result = tctl.compare(tctl.read_transcripts(chats), models=models, audit=False)
    assert result["additive"].overall.spearman > result["content"].overall.spearman
    assert result.best.name == "content"
    assert "comes first" in result.verdict[-1]
    own = tctl.read_transcripts(chats, features=tctl.transcript_features)
    assert tctl.compare(own, models=models, audit=False).best.name == "additive"
