"""Cut-off dialogues in `evaluate`, `advise` and `rank_features`, in worlds whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tctl
from benchmarks.cut_offs import advice_trial
from tests.inputs.logs import corpus_of, cut_short, random_logs
from tests.worlds import features, kinds
from tests.worlds.cuts import CUTS, ForgottenStart, TwoRoads, after_one_action, at_random

SLOW = {("start",): "slow"}


@pytest.fixture(scope="module")
def roads():
    """The slow road is worth 4 and the quick one 3. A dialogue has 2 decisions on average."""
    world = TwoRoads(failing=0.2, arriving=0.4, quick=3)
    return world.log(20_000)


@pytest.mark.parametrize("rated", [1, 0.3])
@pytest.mark.parametrize("cut", [at_random, after_one_action, lambda log, seed: cut_short(log, 2)])
def test_the_rest_of_a_dialogue_is_worth_its_last_state(roads, cut, rated):
    log = cut(roads, 0)
    asked = np.random.default_rng(0).random(len(log)) < rated
    log = replace(log, score=np.where(asked, log.score, np.nan))
    result = tctl.evaluate(SLOW, log, warn=False)
    assert result.reliable
    assert (result.logged_value, result.value, result.gain) == pytest.approx((3.5, 4, 0.5), abs=0.08)
    assert (result.logged_length, result.length) == pytest.approx((2, 3), abs=0.15)
    advice = tctl.advise(log, warn=False)
    (change,) = advice
    assert (change.state, change.current, change.proposed) == ({"stage": "start"}, "quick", "slow")
    assert (advice.logged_value, change.gain) == pytest.approx((3.5, 0.5), abs=0.08)
    assert not any("never rated" in note for note in (*result.notes, *advice.notes))


def test_a_turn_limit_is_noted_and_random_cuts_are_not(roads):
    def notes(log):
        return " ".join(tctl.evaluate(SLOW, log, warn=False).notes)

    n_longer = np.count_nonzero(roads.lengths > 3)
    assert f"more than 3 turns, but {n_longer:,} of 20,000" in notes(cut_short(roads, 3))
    assert "on their way to more" not in notes(at_random(roads, 0))


def test_nothing_is_said_of_a_road_that_no_dialogue_was_seen_to_finish(roads):
    log = cut_short(roads, 1)
    advice, slow = tctl.advise(log, warn=False), tctl.evaluate(SLOW, log, warn=False)
    assert not advice
    assert any("cut off" in note for note in advice.notes)
    assert any("every dialogue was cut off" in reason for reason in slow.reasons)
    low, high = tctl.evaluate({("start",): "quick"}, log, warn=False).gain_interval
    assert low < 0 < high


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("kind", [ForgottenStart, kinds.Voucher])
def test_what_the_state_forgets_misleads_neither_advice_nor_intervals(kind, cut):
    trials = [advice_trial(kind(seed), cut(kind(seed).log(2000, seed), seed)) for seed in range(5)]
    assert sum(trial["False advice"] for trial in trials) <= 1
    assert sum(trial["Coverage"] for trial in trials) >= 4


def ranked(name, cut, seed, effect, n):
    log, options = features.log_of(name, seed, effect, n)
    return features.result_of(cut(log, seed), options, seed)


@pytest.mark.parametrize("cut", CUTS)
def test_a_feature_that_only_decides_who_is_cut_off_does_not_help(cut):
    assert not any(ranked("hidden_patience", cut, seed, 0, 2000).helps for seed in range(3))


@pytest.mark.parametrize("name", ["length", "forced_road"])
def test_a_real_feature_keeps_its_gain_and_its_ecr(name):
    log, options = features.log_of(name, 0, 1, 8000)
    whole, cut = (features.result_of(each, options, 0) for each in (log, cut_short(log, 3)))
    assert cut.helps
    assert cut.gain == pytest.approx(0.5, abs=0.1)
    assert (cut.ecr, cut.held_out_ecr) == pytest.approx((whole.ecr, whole.held_out_ecr), abs=0.1, rel=0.03)


def test_no_gain_may_rest_on_a_road_that_was_always_cut_off():
    log, options = features.log_of("forced_road", 0, 1, 2000)
    ranking = tctl.rank_features(cut_short(log, 1), candidates=["f"], n_draws=2, warn=False, **options)
    assert not ranking["f"].helps
    assert any("cut off in a state" in note for note in ranking.notes)


@settings(max_examples=40)
@given(random_logs, st.integers(0, 99), st.sampled_from([1, 3, 50]), st.booleans())
def test_any_cuts_give_finite_figures(dialogues, seed, min_count, fixed):
    log = corpus_of(dialogues * 2)
    # The first copy stays whole, so that the scores still vary.
    lengths = np.random.default_rng(seed).integers(1, 4, len(log))
    log = cut_short(log, np.where(np.arange(len(log)) < len(dialogues), 99, lengths))
    options = {"clip_outliers": False, "warn": False}
    first = dialogues[0].steps[0][1]
    result = tctl.evaluate(lambda state: first, log, **options)
    assert np.isfinite([result.value, result.logged_value, *result.gain_interval]).all()
    assert np.isfinite(tctl.advise(log, min_dialogues=2, **options).logged_value)
    ranking = tctl.rank_features(
        log,
        state=[],
        candidates=["s"],
        min_count=min_count,
        fixed_actions=[first] * fixed,
        n_draws=2,
        **options,
    )
    assert np.isfinite([ranking[0].gain, ranking[0].ecr, ranking[0].held_out_ecr]).all()
    assert sum(ranking.policy_table()["visits"]) <= log.n_decisions


@pytest.mark.parametrize("turn_worth", [-0.2, 0.2])
def test_intervals_allow_for_what_turns_beyond_a_limit_are_worth(turn_worth):
    rng = np.random.default_rng(0)
    # Asking ends the dialogue half of the time, and chatting a tenth of the time.
    asks = rng.random(60_000) < 0.5
    ends = rng.random(len(asks)) < np.where(asks, 0.5, 0.1)
    dialogue = np.append(0, ends.cumsum()[:-1])
    score = turn_worth * np.bincount(dialogue) + rng.normal(0, 0.1, dialogue[-1] + 1)
    log = {"dialogue": dialogue, "action": np.where(asks, "ask", "chat"), "score": score[dialogue]}
    limited = cut_short(tctl.read(log, state=[]), 6)
    with pytest.warns(tctl.TctlWarning, match="on their way to more"):
        result = tctl.evaluate(lambda state: {"ask": 0.7, "chat": 0.3}, limited, randomised=True)
    logged, own = turn_worth / 0.3, turn_worth / 0.38
    assert abs(result.logged_value - logged) > 0.1
    for (low, high), truth in (
        (result.logged_interval, logged),
        (result.interval, own),
        (result.gain_interval, own - logged),
    ):
        assert low < truth < high < low + 0.3
