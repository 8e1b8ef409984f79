"""`evaluate` and `tctl evaluate`."""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tctl
from benchmarks import advice_errors
from benchmarks.advice_errors import best_policy, explored
from tctl import simulate
from tctl.studies.evaluation.doubly_robust import Model, doubly_robust
from tctl.studies.evaluation.target import TargetPolicy
from tctl.studies.outcomes import Outcome
from tests.inputs.logs import corpus_of, dialogue


@pytest.fixture(scope="module")
def log():
    return explored(1000, seed=70)


def test_the_estimator_and_its_influence_match_the_formula():
    corpus = explored(60, seed=1, epsilon=0.5)
    target = TargetPolicy.of(advice_errors.logger_table("ε-greedy"), Outcome.of(corpus, "score"), None, 0)
    scored, pair = target.log, target.log.mdp.pair_of_move[corpus.steps]
    models = [model.values() for model in Model.each(target, scored.score)]

    def naive(times):
        weight, value = times.copy(), 0.0
        for i, fold in enumerate(scored.folds.fold):
            value += times[i] * models[fold][0][scored.mdp.start[i]] / times.sum()
        for turn in range(corpus.lengths.max()):
            total = 0.0
            for i in np.flatnonzero(corpus.lengths > turn):
                (values, q), step = models[scored.folds.fold[i]], corpus.offsets[i] + turn
                weight[i] *= target.chance[pair[step]] / corpus.propensity[step]
                over = turn + 1 == corpus.lengths[i]
                ahead = scored.score[i] if over else values[scored.graph.pair_state[pair[step + 1]]]
                total += weight[i] * (ahead - q[pair[step]])
            value += total / weight.sum()
        return value

    estimate, ones = doubly_robust(target, scored.score, models, corpus.propensity), np.ones(len(corpus))
    assert estimate.value == pytest.approx(naive(ones))
    slopes = [(naive(ones + 1e-6 * nudge) - naive(ones)) / 1e-6 for nudge in np.eye(len(corpus))[:12]]
    assert estimate.influence[:12] == pytest.approx(slopes, abs=1e-6)


def test_a_known_answer():
    log = [dialogue("a x end", 4 + i % 2) for i in range(100)] + [dialogue("a y b y end", 1)] * 100
    result = tctl.evaluate({"a": "x"}, corpus_of(log), randomised=True)
    assert (result.value, result.model_value) == pytest.approx((4.5, 4.5), abs=0.01)
    assert (result.logged_value, result.length, result.logged_length) == pytest.approx((2.75, 1, 1.5))
    assert (result.effective_sample_size, result.coverage, result.changed) == pytest.approx((100, 1, 0.5))
    assert result.interval == pytest.approx((4.4, 4.6), abs=0.02)
    assert result.actions.to_dict() == {"action": ["y", "x"], "logged": [2 / 3, 1 / 3], "policy": [0, 1]}
    assert result.verdict.startswith("The policy is better")
    assert "ends dialogues sooner" in tctl.evaluate({"a": "x"}, corpus_of(log)).verdict


def test_intervals_cover_the_policy_that_the_log_explored_around():
    for row in advice_errors.own_policy(range(900, 930)):
        assert row["reliable"] == 30
        assert row["reliable and covering"] >= 26


def test_reliable_answers_about_learnt_policies_cover_the_truth():
    rows = list(advice_errors.learnt_policies(range(900, 906)))
    assert sum(row["covering"] for row in rows) >= 0.8 * sum(row["reliable"] for row in rows) > 4


def test_no_advice_is_the_logged_behaviour(log):
    for policy in ({}, lambda state: None):
        result = tctl.evaluate(policy, log)
        assert result.reliable
        assert (result.value, result.gain_interval, result.changed) == (log.score.mean(), (0, 0), 0)
        assert result.interval == pytest.approx(result.logged_interval)
        assert result.length == pytest.approx(log.lengths.mean())


def test_a_dict_and_a_function_agree_on_any_executor(log):
    by_dict = tctl.evaluate(best_policy(), log)
    with ProcessPoolExecutor(2) as pool:
        by_function = tctl.evaluate(lambda state: best_policy()[tuple(state.values())], log, executor=pool)
    assert (by_function.value, by_function.interval) == (by_dict.value, by_dict.interval)


def test_keys_are_read_as_labels_and_wrong_ones_are_refused():
    log = corpus_of([dialogue("1 x end", 5), dialogue("1 y end", 1)] * 60)
    assert tctl.evaluate({1.0: "x"}, log).value == pytest.approx(5)
    with pytest.raises(tctl.InputError, match="No key of the policy is a state"):
        tctl.evaluate({"2": "x"}, log)
    with pytest.raises(tctl.InputError, match=r"A key is a \(s\) tuple"):
        tctl.evaluate({("1", "2"): "x"}, log)
    assert "'typo' not at all" in tctl.evaluate({"1": "typo"}, log).verdict


def test_copies_within_a_group_do_not_narrow_the_interval(log):
    copies = log.take(np.repeat(np.arange(len(log)), 4))
    grouped = replace(
        copies, group=np.repeat(np.arange(len(log), dtype=np.int32), 4), groups=np.arange(len(log))
    )
    once, repeated = (np.ptp(tctl.evaluate(best_policy(), each).interval) for each in (log, grouped))
    assert repeated == pytest.approx(once, rel=0.1)


def test_a_far_or_endless_policy_gets_reasons_and_no_verdict(log):
    far = tctl.evaluate(best_policy(), simulate.restaurant(1000))
    assert not far.reliable
    assert "count for only" in far.verdict
    assert np.isnan(far.table()["score"][1])
    looping = corpus_of([dialogue("a on a on a stop end", 1), dialogue("a stop end", 2)] * 100)
    assert "loops" in tctl.evaluate({"a": "on"}, looping).verdict


@pytest.mark.parametrize("method", [tctl.TCTL, tctl.AdditiveReward])
def test_the_training_log_is_noticed_whole_or_in_part(method, tmp_path):
    calls = explored(3000, seed=71)
    method().fit(calls.take(np.arange(1500)), warn=False).save(tmp_path / "model")
    model = tctl.load(tmp_path / "model")

    def overlap(dialogues, policy=model.policy):
        table = tctl.log_table(calls.take(np.random.default_rng(0).permutation(dialogues)))
        result = tctl.evaluate(policy, tctl.read(table, state=["price", "food", "area"]))
        assert ("was fitted on" in result.verdict) == (result.overlap > 0)
        return result.overlap

    assert overlap(np.arange(1500)) == overlap(np.arange(3000), model.greedy_policy) == 1
    assert overlap(np.arange(1200, 3000)) == pytest.approx(0.2, abs=0.1)
    assert overlap(np.arange(1500, 3000)) == 0


def test_fresh_logs_of_a_nearly_deterministic_system_are_not_taken_for_the_training_log():
    policy = tctl.TCTL().fit(explored(300, seed=0, epsilon=0.01), warn=False).policy
    assert tctl.evaluate(policy, explored(20_000, seed=1, epsilon=0.01), warn=False).overlap == 0


def test_the_command(run, tmp_path):
    run("simulate -n 3000 --policy best --epsilon 0.3 -o old.csv")
    run("fit old.csv --state food,area,price --method tctl -o model")
    assert "safe policy" in run("simulate -n 3000 --policy model --epsilon 0.2 --seed 1 -o new.csv").err
    assert (
        "The policy is better than the logged behaviour" in run("evaluate model new.csv --report a.html").out
    )
    assert "What it would score" in (tmp_path / "a.html").read_text()
    result = json.loads(run("evaluate model new.csv --json").out)
    assert (result["reliable"], result["propensities"], result["policy"]) == (True, "logged", "safe")

    refused = run("evaluate model old.csv --greedy --report b.html").out
    assert "was fitted on" in refused
    assert "better" not in refused
    assert "What it would score" not in (tmp_path / "b.html").read_text()
    assert "never holds" in run("evaluate model new.csv --fixed clsoe", status=2).err
    assert "nothing to learn" in run("evaluate model new.csv --score ''", status=2).err


def test_propensities_that_the_log_does_not_bear_out_are_refused():
    log = corpus_of([dialogue("a x end", 5), *[dialogue("a y end", 1)] * 3] * 100)
    assert (
        "counterparts for only 50%"
        in tctl.evaluate({"a": "x"}, replace(log, propensity=np.full(400, 0.5))).verdict
    )


def test_bins_merges_and_actions_of_several_columns():
    rows = [
        {"dialogue": i, "level": i % 10, "act": "ab"[i // 10 % 2], "tone": "xyz"[i % 3], "propensity": 1 / 6}
        for i in range(600)
    ]
    rows = [row | {"score": float((row["act"] == "a") == (row["level"] < 5))} for row in rows]
    log = tctl.read(rows, state=["level"], action=["act", "tone"])
    states = tctl.States(bins={"level": [5]}, merge={"tone": {"x": ["y", "z"]}})
    model = tctl.TCTL(states=states).fit(log, warn=False)
    assert model.policy.act({"level": 2.5}) == ("a", "x")
    assert len(model.safe_policy(fixed_actions=["a"]).table()) == 0
    assert {change.proposed for change in tctl.advise(log, states=states)} == {("a", "x"), ("b", "x")}
    result = tctl.evaluate(model, log)
    assert (result.value, result.propensities) == (pytest.approx(1), "estimated")
    assert tctl.evaluate(lambda state: ("a", "x"), log, states=states).value == pytest.approx(0.5)


def test_dialogues_of_one_length_are_not_taken_for_a_loop():
    result = tctl.evaluate({}, corpus_of([dialogue("a x " * 30 + "end", i % 2) for i in range(60)]))
    assert result.reliable
    assert result.length == pytest.approx(30, rel=1e-3)


def test_going_on_where_a_confounded_log_ended_gets_no_verdict():
    good = tctl.simulate.best_policy()
    log = tctl.simulate.restaurant(5000, policy=good, difficulty=tctl.simulate.Difficulty())
    result = tctl.evaluate(good, log)
    assert not result.reliable
    assert any("goes on where the log ended" in reason for reason in result.reasons)


def test_intervals_cover_a_policy_whose_loops_the_log_seldom_holds():
    policy = best_policy() | {("filled", "empty", "filled"): "implicit_area"}
    truth = simulate.true_score(policy)
    results = [tctl.evaluate(policy, explored(5000, seed, policy), warn=False) for seed in range(20)]
    assert sum(advice_errors.covers(result, truth) for result in results) >= 17


def test_a_rule_that_does_as_the_log_did_gains_exactly_nothing():
    result = tctl.evaluate(best_policy(), explored(300, seed=3, epsilon=0), warn=False)
    assert (result.changed, result.gain, result.gain_interval) == (0, 0, (0, 0))
