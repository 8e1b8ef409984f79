"""Selection among many continuous candidates."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tctl
from tctl._core.studies.thresholds import best_splits
from tctl._util.cells import Phrase
from tctl.simulate import tutor_table, wide_tutor
from tctl.studies.features import forward
from tctl.studies.features.crossfit import HeldOutFold, jackknife_folds
from tests.oracles import naive_splits
from tests.studies.features.test_selection import Pickling
from tests.worlds.features import log_of
from tests.worlds.wide import researchers_table

QUICK = {"n_draws": 2, "warn": False}
TABLE = "features t.csv --dialogue student --action priorTutorAction --state '' --candidates"


def select(corpus, **options):
    return tctl.select_features(
        corpus, **{"state": [], "candidates": "*", "n_resamples": 5} | QUICK | options
    )


def columns_of(n=2000, n_noise=1, seed=0):
    """An example suits `x` from 0.3 up. Each dialogue is one decision."""
    rng = np.random.default_rng(seed)
    x, action = rng.random(n).round(3), rng.integers(2, size=n)
    noise = {f"n{i}": rng.normal(size=n).round(2) for i in range(n_noise)}
    score = rng.normal(1.0 * (action == (x >= 0.3)), 0.5)
    return {"dialogue": np.arange(n), "x": x, **noise, "action": action, "score": score}


def read(columns):
    roles = ("dialogue", "action", "score", "group", "propensity")
    return tctl.read(columns, state=[name for name in columns if name not in roles])


@pytest.fixture(scope="module")
def lessons():
    return wide_tutor(150, effect=1)


@pytest.fixture(scope="module")
def selection(lessons):
    return select(lessons)


@pytest.mark.parametrize("seed", range(6))
def test_the_kernel_equals_plain_loops(seed):
    rng, n_cells, n_actions = np.random.default_rng(seed), 1 + seed % 3, 2 + seed % 2
    levels, ordered = rng.integers(6, size=(2, 400), dtype=np.uint8), np.array([1, 0], np.uint8)
    pair = rng.integers(n_cells * n_actions, size=400, dtype=np.int32)
    outcomes, weight = rng.lognormal(size=(400, 4)), rng.random(400) * (rng.random(400) < 0.9)
    pairs = pair, np.arange(n_cells + 1) * n_actions, np.tile(np.arange(n_actions, dtype=np.int32), n_cells)
    found = best_splits(levels, np.arange(2), ordered, np.full(2, 6), *pairs, n_actions, outcomes, weight)
    for column, outcome in product(range(2), range(4)):
        decisions = levels[column], *np.divmod(pair, n_actions), outcomes[:, outcome], weight
        assert found[column, outcome] == pytest.approx(naive_splits.best_split(ordered[column], *decisions))


def test_the_three_features_and_their_thresholds_are_found(selection):
    assert set(selection.selected) == set(tutor_table.THRESHOLDS)
    for name, (threshold, _) in tutor_table.THRESHOLDS.items():
        assert min(abs(edge - threshold) for edge in selection.bins[name]) < 0.1
    assert selection.frequency == dict.fromkeys(selection.selected, 1.0)
    # The best policy gains half of the mean lead on each of 40 problems, and the lead averages 1.45 in size.
    assert selection.value_interval[0] < 40 + 20 * 1.45 < selection.value_interval[1]
    assert selection.value == pytest.approx(selection.baseline_value + selection.gain)
    assert selection.logged_value < selection.baseline_value < selection.value


def test_features_that_help_only_together_are_found():
    columns = columns_of(4000, n_noise=12)
    votes = (columns["x"] >= 0.5) * 1 + (columns["n0"] >= 0) + (columns["n1"] >= 0) - 1.5
    corpus = read(columns | {"score": votes * (columns["action"] - 0.5) + 0.1 * columns["n2"]})
    assert set(select(corpus).selected) == {"x", "n0", "n1"}
    assert len(select(corpus, max_features=2).selected) <= 2


def test_a_band_gets_two_cuts_and_gaps_their_own_bin():
    columns = columns_of()
    x = np.where(columns["n0"] > 1, np.nan, columns["x"])
    suited = columns["action"] == (np.isnan(x) | ((x >= 0.4) & (x < 0.7)))
    del columns["n0"]
    found = select(read(columns | {"x": x, "score": suited + 0.1 * columns["score"]}))
    assert [found.policy.act({"x": value}) for value in (-5, 0.35, 0.45, 0.65, 0.75, None)] == list("001101")


def test_nothing_is_chosen_from_noise():
    found = select(wide_tutor(60, effect=0))
    assert (found.selected, found.gain, found.value) == ((), 0, found.baseline_value)
    assert "quick screen of all 120" in repr(found)


def test_a_students_repeated_decisions_do_not_count_as_independent():
    # Each student keeps one action and one value of every measure, and has a level of their own.
    for seed in range(3):
        columns = {name: values.repeat(20) for name, values in columns_of(150, 40, seed).items()}
        columns["score"] = np.random.default_rng(seed).normal(size=150).repeat(20)
        found = select(read(columns | {"dialogue": np.arange(3000), "group": columns["dialogue"]}))
        assert (found.selected, len(found.rounds[0])) == ((), 1)


def test_a_folds_own_outcomes_do_not_move_its_cuts(monkeypatch):
    columns, each, edges = columns_of(), HeldOutFold.each, []

    def spy(corpus, rules, *others):
        edges.append([fine.bins.get("x") for _, fine in rules])
        return each(corpus, rules, *others)

    monkeypatch.setattr(HeldOutFold, "each", spy)
    inside = jackknife_folds(read(columns), 0).fold == 0
    misleading = np.where(inside, 30.0 * (columns["action"] == (columns["x"] >= 0.8)), columns["score"])
    found = []
    for score in (columns["score"], misleading):
        edges.clear()
        tctl.rank_features(read(columns | {"score": score}), state=[], candidates=["x"], n_threads=1, **QUICK)
        found.append(next(filter(any, edges)))
    assert found[0][0] == found[1][0]
    assert found[0][1] != found[1][1]


def test_the_value_comes_from_searches_that_never_saw_their_fold(monkeypatch):
    corpus, choose, seen = read(columns_of(500)), forward.choose, []

    def spy(study, *others):
        seen.append(set(study.problem.corpus.ids))
        return choose(study, *others)

    monkeypatch.setattr(forward, "choose", spy)
    select(corpus, n_threads=1)
    fold = jackknife_folds(corpus, 0).fold
    assert seen[1:] == [set(corpus.take(fold != held_out).ids) for held_out in range(5)]


def test_threads_and_executors_change_no_bit():
    corpus = read(columns_of(600, n_noise=10))
    with Pickling(2) as executor:
        found = {
            repr(select(corpus, **how).to_dict())
            for how in ({"n_threads": 1}, {"n_threads": 3}, {"executor": executor})
        }
    assert len(found) == 1


def test_the_policy_is_saved_loaded_and_asked(selection, lessons, tmp_path):
    selection.policy.save(tmp_path / "policy.tctl")
    policy = tctl.load(tmp_path / "policy.tctl")
    for x7, x50, x93 in product((-1, 1.0), ("0.5", 9), (0.1, 0.9)):
        state = {"x7": x7, "x50": x50, "x93": x93, "ignored": 1}
        lead = tutor_table.lead_of_example({name: float(value) for name, value in state.items()})
        assert policy.act(state) == selection.policy.act(state) == ("example" if lead > 0 else "problem")
    assert policy.act(state, allowed=["problem"]) == "problem"
    assert tctl.evaluate(policy, lessons).overlap == 1
    assert tctl.evaluate(policy, wide_tutor(20, seed=1)).overlap == 0


@pytest.mark.parametrize("name", ["informed_logger", "forced_by_threshold", "never_rated", "forced_road"])
def test_the_policy_and_its_value_allow_for_what_the_gain_does(name, tmp_path):
    corpus, options = log_of(name, 0, effect=1, n=1500)
    found = select(corpus, candidates=["f"], **options)
    found.policy.save(tmp_path / "policy.tctl")
    policy = tctl.load(tmp_path / "policy.tctl")
    assert [policy.act({"f": f, "stage": "open"}) for f in (0, 1)] == ["0", "1"]
    assert found.value_interval[0] < found.value < found.value_interval[1]


def test_the_baseline_is_valued_apart_from_a_logger_that_knew_more():
    # The logger sees which action is right, and takes it 9 times in 10. No policy without that can.
    rng = np.random.default_rng(0)
    right, follows = rng.integers(2, size=4000), rng.random(4000) < 0.9
    columns = {
        "dialogue": np.arange(4000),
        "x": rng.random(4000),
        "action": np.where(follows, right, 1 - right),
    }
    corpus = read(columns | {"propensity": np.where(follows, 0.9, 0.1), "score": 1.0 * follows})
    ranking = tctl.rank_features(corpus, state=[], candidates="*", **QUICK)
    assert (ranking.logged_value, ranking.baseline.value) == pytest.approx((0.9, 0.5), abs=0.05)
    assert ranking.logged_ecr == pytest.approx(0.9 * ranking.logged_value)


@pytest.mark.parametrize("explores", [False, True])
def test_a_column_that_decided_the_action_gets_a_verdict_only_with_propensities(explores):
    columns = columns_of(4000)
    usual = np.random.default_rng(1).random(4000) < 0.96
    action = np.where(usual, columns["x"] >= 0.5, columns["x"] < 0.5)
    columns |= {"action": action, "score": (action == (columns["x"] >= 0.5)) + 0.1 * columns["n0"]}
    columns |= {"propensity": np.where(usual, 0.96, 0.04)} if explores else {}
    ranking = tctl.rank_features(read(columns), state=[], candidates="*", **QUICK)
    assert (ranking["x"].helps, ranking["x"].shows_action, ranking["n0"].shows_action) == (
        explores,
        not explores,
        False,
    )
    for cause in ("came before the state", "never varied"):
        assert (cause in ranking.verdict, cause in " ".join(ranking.notes)) == (not explores,) * 2


def test_a_researchers_table_through_the_command(run):
    researchers_table(100, effect=15).select(range(24)).to_pandas().to_csv("t.csv", index=False)
    misread = json.loads(run(f"{TABLE} '*' --select --json").out)
    assert set(misread["giveaways"]) == {"seconds", "examples_seen", "steps"}
    assert "--action-before" in misread["verdict"]

    command = f"{TABLE} '*' --exclude 'c1*,steps' --action-before --max-features 2 -o policy.tctl --json"
    found = json.loads(run(command).out)
    assert (found["n_candidates"], found["giveaways"], found["selection"]["selected"]) == (
        14,
        [],
        ["struggle"],
    )
    assert [tctl.load("policy.tctl").act({"struggle": value}) for value in (1, 3)] == ["PS", "WE"]
    assert json.loads(run("evaluate policy.tctl t.csv --json").out)["overlap"] == 1
    assert "only a policy" in run("score policy.tctl t.csv", status=2).err
    assert "matches no column" in run(f"{TABLE} 'z*'", status=2).err
    Path("notes.txt").write_text("kept", encoding="utf-8")
    assert "is kept" in run(f"{TABLE} '*' -o notes.txt", status=2).err


def test_forced_decisions_are_left_out_of_a_log_with_text():
    columns = columns_of(300) | {"dialogue": np.arange(300) // 3, "score": np.arange(300) // 3}
    columns["action"][::3] = 2
    corpus = read(columns).with_content(text={"user": ["hello"] * 300})
    assert select(corpus, fixed_actions=[2]).rounds[0].forced_share == pytest.approx(1 / 3)


def test_a_word_among_numbers_is_pointed_out():
    columns = columns_of(300)
    for word, is_gap in (("NA", True), ("?", False)):
        x = [word, *map(str, columns["x"][1:])]
        ranking = tctl.rank_features(read(columns | {"x": x}), state=[], candidates=["x"], **QUICK)
        assert (bool(ranking[0].bins), "'?' is not a number" in " ".join(ranking.notes)) == (
            is_gap,
            not is_gap,
        )


def test_an_interval_above_0_that_is_not_enough_is_explained():
    ranking = tctl.rank_features(read(columns_of(200, n_noise=8)), state=[], candidates="*", **QUICK)
    marginal = replace(ranking, results=(replace(ranking[0], gain_interval=(0.01, 1), helps=False),))
    assert "among all 9 that were tried" in marginal.verdict
    assert "though the interval" not in replace(ranking, results=(replace(ranking[0], helps=True),)).verdict


def test_bins_are_written_as_comparisons():
    labels = {"a": "<2", "b": "[-0.5, 3)", "c": ">=2", "d": "2", "e": "<none>"}
    assert str(Phrase.state(labels)) == "a < 2, -0.5 <= b < 3, c >= 2, d=2, e=<none>"
