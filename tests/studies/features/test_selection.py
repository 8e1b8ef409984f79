import json
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given

import tctl
from tctl.data.labels import Labels
from tctl.data.recode import add_column
from tctl.data.states.space import Space
from tctl.simulate import right_feedback, tutor
from tctl.studies.features.crossfit import jackknife_folds
from tests.inputs.logs import corpus_of, random_logs
from tests.oracles import naive_mdp

NOISE = [f"noise_{i}" for i in range(1, 6)]
SIZES = [2, 3, 4, 6, 8]

# Tetreault and Litman's policies and visits. They published no visits for the student's move.
BASELINE = "NNFMNN"
PAPER = {
    "student_move": ("N60 M60 M60 M60 F60 N60 M60 N60 M60 N60 M60 N60", 7, None),
    "concept_repeated": ("N487 F176 M190 M61 M328 F152 M289 M88 N127 N38 N179 N65", 4, 0.3463),
    "frustration": ("N558 F105 N215 N36 F466 N14 M364 N13 N151 N14 N209 N35", 3, 0.0606),
    "percent_correct": ("N650 N13 N217 N34 F468 N12 M320 N57 M156 N9 N182 N62", 3, 0.1032),
}


def rank(corpus, candidates, state=("correctness",), **options):
    return tctl.rank_features(
        corpus, state=state, candidates=candidates, **{"n_draws": 20, "warn": False} | options
    )


@pytest.mark.parametrize("feature", PAPER)
def test_the_papers_diffs_and_policy_change(feature):
    cells, diffs, policy_change = PAPER[feature]
    rows = []
    for i, cell in enumerate(cells.split()):
        # The first value scores far higher and mostly took the baseline's action, so that wins without it.
        baseline, first = BASELINE[i // 2], i % 2 == 0
        usual = [baseline] if first else [action for action in "FMN" if action != baseline]
        for action in (["F", "M", "N"] + usual * 700)[: int(cell[1:])]:
            score = 100 * first + (action == cell[0])
            rows.append({"dialogue": len(rows), "s": i // 2, "f": i % 2, "action": action, "score": score})
    (result,) = ranking = rank(tctl.read(rows, state=["s", "f"]), ["f"], ["s"])
    assert [f"{refined.action}{refined.visits}" for refined in result.policy] == cells.split()
    assert "".join(refined.baseline_action for refined in result.policy[::2]) == BASELINE
    assert result.diffs == diffs == "".join(ranking.policy_table()["with f"]).count("*")
    assert policy_change is None or round(result.policy_change, 4) == policy_change


def test_the_gain_of_single_decisions_equals_a_naive_cross_fit():
    rng = np.random.default_rng(0)
    f, action = rng.integers(4, size=(2, 2000))
    score = rng.normal(f + 0.3 * (action == f))
    corpus = tctl.read({"dialogue": np.arange(2000), "f": f, "action": action, "score": score}, state=["f"])
    fold, gain = jackknife_folds(corpus, 0).fold, 0

    def means(rows):
        return np.array([[score[rows & (f == i) & (action == a)].mean() for a in range(4)] for i in range(4)])

    for inside in (fold == i for i in range(5)):
        learnt, valued = means(~inside), means(inside)
        baseline = (np.bincount(f[~inside]) @ learnt).argmax()
        gain += (
            np.bincount(f[inside]) @ (valued[range(4), learnt.argmax(axis=1)] - valued[:, baseline]) / 2000
        )
    assert rank(corpus, ["f"], [])[0].gain == pytest.approx(gain)


def test_the_jackknife_does_not_depend_on_its_batches(monkeypatch):
    corpus = tutor(40)
    (whole,) = rank(corpus, ["certainty"])
    monkeypatch.setattr("tctl.studies.features.crossfit._CELLS_AT_ONCE", 1)
    (batched,) = rank(corpus, ["certainty"])
    assert batched.gain_interval == pytest.approx(whole.gain_interval)


@pytest.mark.parametrize(("seed", "min_count"), [(0, 1), (1, 50), (2, 120)])
def test_the_held_out_ecr_equals_a_naive_cross_fit(seed, min_count):
    corpus, state = tutor(17, 3, seed=seed, noise_features=[4]), ["correctness", "frustration"]
    (result,) = rank(corpus, ["noise_1"], state, min_count=min_count, seed=seed)
    dialogues, fold = naive_mdp.episodes(corpus, [*state, "noise_1"]), jackknife_folds(corpus, seed).fold
    assert result.held_out_ecr == pytest.approx(naive_mdp.held_out_ecr(dialogues, fold, 0.9, min_count))


@pytest.mark.parametrize("seed", range(3))
def test_the_real_feature_ranks_first_and_helps(seed):
    corpus = tutor(400, seed=seed, real=["certainty"], noise_features=SIZES)
    ranking = rank(corpus, [*NOISE, "certainty"])
    assert ranking[0] is ranking["certainty"]
    assert ranking[0].helps
    for refined in ranking[0].policy:
        assert refined.action == right_feedback({"certainty": refined.value}, ["certainty"])


def test_noise_raises_the_ecr_but_seldom_helps():
    rankings = [rank(tutor(seed=seed, real=[], noise_features=SIZES), NOISE) for seed in range(12)]
    assert sum(any(result.helps for result in ranking) for ranking in rankings) <= 2
    assert np.mean([ranking.random.ecr - ranking.baseline.ecr for ranking in rankings]) > 2
    assert np.mean([ranking.random.ecr - ranking.random.held_out_ecr for ranking in rankings]) > 2


def test_noise_does_not_help_by_diluting_a_lucky_action(real_logs):
    # A cost per turn rewards any action that was logged once and happened to end the call.
    corpus = tctl.read(real_logs / "dstc2-train.csv", state=["last_user_act"])
    gains = []
    for seed in range(5):
        noise = np.random.default_rng(seed).integers(4, size=corpus.n_decisions)
        noisy = add_column(corpus, Labels.of("noise", range(4))[0], noise)
        (result,) = rank(noisy, ["noise"], corpus.features, outcome=-np.ones(corpus.n_decisions), seed=seed)
        gains.append(result.gain)
        assert not result.helps
    assert np.mean(gains) < 0.5


def test_gain_ignores_a_shift_of_the_scores_and_follows_their_scale():
    corpus = tutor(40)
    (plain,) = rank(corpus, ["certainty"])
    for shift, scale in [(1e6, 1), (-500, 1), (0, 1e-12)]:
        (moved,) = rank(corpus.with_scores(scale * corpus.score + shift), ["certainty"])
        assert (moved.gain / scale, moved.p_value) == pytest.approx((plain.gain, plain.p_value))


def test_a_copy_of_the_state_gains_nothing():
    corpus = tutor(40)
    labels, codes = corpus.states.column("correctness")
    copied = add_column(
        corpus, Labels("copy", labels.spellings), codes[corpus.transitions.state[corpus.steps]]
    )
    (result,) = ranking = rank(copied, ["copy"])
    assert (result.gain, result.diffs, result.helps) == (0, 0, False)
    assert (result.ecr, result.held_out_ecr) == pytest.approx(
        (ranking.baseline.ecr, ranking.baseline.held_out_ecr)
    )


def test_forward_selection_finds_both_real_features():
    corpus = tutor(1000)
    options = {"state": ["correctness"], "candidates": corpus.features[1:], "n_draws": 20}
    selection = tctl.select_features(corpus, **options)
    assert selection.state == ("correctness", "certainty", "concept_repeated")
    assert selection.table()["helps"] == [True, True, False]
    assert tctl.select_features(corpus, max_features=1, **options).selected == ("certainty",)


def numeric_log(n=600):
    rng = np.random.default_rng(0)
    level, action = rng.random(n), rng.integers(2, size=n)
    columns = {"dialogue": range(n), "s": [0] * n, "level": level, "action": action}
    return {
        name: list(column) for name, column in (columns | {"score": 1.0 * (action == (level > 0.5))}).items()
    }


def test_bins_are_learnt_within_each_training_fold(monkeypatch):
    corpus, learn, edges = tctl.read(numeric_log(), state=["s", "level"]), Space.learn, []

    def spy(*arguments):
        space, moves = learn(*arguments)
        edges.extend(column.edges[0] for column in space.states.encoders if column.edges)
        return space, moves

    monkeypatch.setattr(Space, "learn", spy)
    (result,) = rank(corpus, ["level"], ["s"], states=tctl.States(bins={"level": 2}))
    assert result.helps
    assert result.gain == pytest.approx(0.5, abs=0.1)
    level, fold = np.array(numeric_log()["level"]), jackknife_folds(corpus, 0).fold
    parts = [level, *(level[fold != held_out] for held_out in range(5))]
    assert set(edges) == {np.sort(part)[len(part) // 2] for part in parts}


def test_a_numeric_column_is_pointed_to_bins(run):
    corpus = tctl.read(numeric_log(), state=["s", "level"])
    for study in (tctl.estimate_mdp, tctl.convergence, lambda log: rank(log, ["s"], ["level"], warn=True)):
        with pytest.warns(tctl.TctlWarning) as caught:
            study(corpus)
        assert "--bins level=3" in str(caught[0].message)
        assert caught[0].filename == __file__
    tctl.log_table(corpus).to_pandas().to_csv("log.csv", index=False)
    assert "--bins level=3" in run("features log.csv --state level --candidates s").err
    printed = run("features log.csv --state s --candidates level --bins level=2 --randomised yes")
    assert (printed.err, printed.out.splitlines()[-2]) == ("", "Helps on held-out dialogues: level.")


def test_a_rare_state_takes_no_action_that_was_never_logged_in_it():
    cases = [("known", "a", "check", 9)] * 60 + [("sure", "a", "book", 5)] * 60
    cases += [("known", "b", "check", 9)] * 20 + [("sure", "b", "book", 5)] * 20
    rows = [
        dict(zip(("dialogue", "stage", "mood", "action", "score"), (i, *case), strict=True))
        for i, case in enumerate(cases)
    ]
    corpus = tctl.read(rows, state=["stage", "mood"])
    (result,) = rank(corpus, ["mood"], ["stage"])
    assert [refined.action for refined in result.policy] == ["check", "check", "book", "book"]
    corpus = tctl.read([row | {"x": 0} for row in rows], state=["stage", "mood", "x"])
    policy = tctl.select_features(corpus, state=["stage", "mood"], candidates=["x"], warn=False).policy
    assert [policy.act({"stage": stage, "mood": "b"}) for stage in ("known", "sure")] == ["check", "book"]


def test_too_few_groups():
    ranking = rank(tutor(6), ["certainty"])
    assert "6 groups are too few" in ranking.notes[0]
    assert math.isfinite(ranking[0].gain)
    assert math.isnan(ranking[0].gain_interval[0])
    assert not ranking[0].helps
    with pytest.raises(tctl.InputError, match="one group"):
        rank(tutor(1), ["certainty"])


@given(random_logs)
def test_odd_logs_give_finite_figures(log):
    (result,) = rank(corpus_of(log), ["s"], [], min_count=2)
    assert np.isfinite([result.gain, result.ecr, result.held_out_ecr, *result.ecr_interval]).all()
    assert 0 <= result.policy_change <= 1


class Pickling(ThreadPoolExecutor):
    def submit(self, *job):
        return super().submit(*pickle.loads(pickle.dumps(job)))


def test_threads_and_executors_change_no_bit():
    corpus = tutor(60)
    with Pickling(2) as executor:
        found = [
            repr([rank(corpus, ["certainty"], **how).to_dict(), tctl.convergence(corpus, **how).to_dict()])
            for how in ({"n_threads": 1}, {"n_threads": 3}, {"executor": executor})
        ]
    assert len(set(found)) == 1


def test_no_in_sample_value_stands_alone(run):
    def check(value):
        if isinstance(value, dict):
            assert ("ecr" in value) == ("held_out_ecr" in value)
            return ("ecr" in value) + check(list(value.values()))
        return sum(map(check, value)) if isinstance(value, list) else 0

    run("simulate tutor -o log.csv")
    command = "features log.csv --state correctness --candidates certainty,frustration --select --convergence"
    assert check(json.loads(run(f"{command} --outcome median_split --json").out)) >= 9
    for line in run(command).out.splitlines():
        assert ("in-sample ECR" in line) == ("held-out ECR" in line)
    ranking = rank(tutor(), ["certainty"])
    for result in (ranking, ranking[0], ranking.baseline, tctl.convergence(tutor())):
        assert "held_out_ecr" in repr(result) or "held-out ECR" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": []}, "names no column"),
        ({"candidates": ["mood"]}, "'mood'"),
        ({"candidates": ["correctness"]}, "both in the state and a candidate"),
        ({"gamma": 1}, "below 1"),
        ({"states": tctl.States(features=["frustration"])}, "different columns"),
        ({"states": tctl.States(min_count=5), "min_count": 7}, "differ"),
        ({"states": tctl.States(bins={"mood": 2})}, "'mood'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(tctl.InputError, match=message):
        rank(tutor(), **{"candidates": ["certainty"]} | options)


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("mathdial.csv", "--state last_sys_act --candidates student_reply,n_telling,n_probing"),
        ("dstc2-train.csv", "--state last_user_act --candidates confidence,offered,food --bins confidence=3"),
    ],
)
def test_real_logs(run, real_logs, log, options):
    found = json.loads(run(f"features {real_logs / log} {options} --json").out)
    gains = [result["gain"] for result in found["features"]]
    assert gains == sorted(gains, reverse=True)
    assert all(
        low <= gain <= high
        for gain, (low, high) in zip(gains, [r["gain_interval"] for r in found["features"]], strict=True)
    )
    assert not any("bins" in note for note in found["notes"])


def test_a_misspelt_column_is_blamed_on_the_option_that_named_it(run):
    run("simulate tutor -o log.csv")
    assert "with --candidates" in run("features log.csv --state '' --candidates certanty", status=2).err
    assert "(--state)" in run("features log.csv --state certanty --candidates frustration", status=2).err


def test_a_ranking_knows_its_features_by_name():
    ranking = tctl.rank_features(tctl.simulate.tutor(), state=[], candidates=["certainty"])
    assert ("certainty" in ranking, ranking[0] in ranking, "frustration" in ranking) == (True, True, False)
    with pytest.raises(tctl.InputError, match="one of 'certainty'"):
        ranking["frustration"]


def test_the_value_of_a_policy_that_always_succeeds_stays_within_the_scores():
    rng = np.random.default_rng(0)
    need, action = rng.integers(2, size=(2, 300))
    log = {"dialogue": range(300), "need": need, "action": action, "score": 1.0 * (need == action)}
    corpus = tctl.read(log, state=["need"])
    selection = tctl.select_features(corpus, state=[], candidates=["need"], n_resamples=5, warn=False)
    assert selection.selected == ("need",)
    assert 0.7 < selection.value_interval[0] < selection.value <= selection.value_interval[1] == 1
    assert tctl.evaluate({"0": 0, "1": 1}, corpus, randomised=True).interval[1] == pytest.approx(1)


def test_a_log_in_which_noise_loses_much_says_that_it_cannot_value_the_policies(real_logs):
    corpus = tctl.read(real_logs / "dstc2-train.csv", state=["offered", "last_user_act", "confidence"])
    ranking = tctl.rank_features(corpus, state=["offered"], candidates="*", warn=False)
    assert ranking.random.gain < -1
    assert any("cannot value these policies" in note for note in ranking.notes)


def test_only_features_that_help_have_their_changes_of_action_printed():
    lessons = tctl.simulate.tutor(200, real=["certainty"])
    ranking = tctl.rank_features(lessons, state=["correctness"], candidates="*", warn=False)
    idle = [result.feature for result in ranking if result.diffs and not result.helps]
    changes = str(ranking).partition("change the action most often")[2]
    assert idle
    assert "certainty=" in changes
    assert [name for name in idle if f"{name}=" in changes] == []
    assert not any("cannot value" in note for note in ranking.notes)
