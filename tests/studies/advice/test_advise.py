"""`advise` and `tctl advise`."""

import json
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

import tctl
from benchmarks import advice_errors
from benchmarks.advice_errors import best_policy, explored
from tctl import simulate
from tctl._core.studies import swaps
from tests.inputs.logs import corpus_of, dialogue, random_logs, rows_of

FAULTY = ("empty", "filled", "filled")


@pytest.fixture(scope="module")
def planted():
    return explored(2000, 80, best_policy() | {FAULTY: "close"})


def test_a_planted_fault_comes_first_with_its_evidence(planted):
    change, rows = tctl.advise(planted)[0], list(tctl.log_table(planted))
    assert (tuple(change.state.values()), change.current) == (FAULTY, "close")
    before, after = (
        simulate.true_score(best_policy() | {FAULTY: action}, epsilon=0.2)
        for action in ("close", change.proposed)
    )
    assert 0 < change.gain_interval[0] < after - before < change.gain_interval[1]
    assert 0 < change.stability <= 1
    for action, count, examples in (
        (change.current, change.current_count, change.current_examples),
        (change.proposed, change.proposed_count, change.proposed_examples),
    ):
        ids = [
            str(r["dialogue"]) for r in rows if r["action"] == action and change.state.items() <= r.items()
        ]
        assert count == len(ids)
        assert len(set(examples) & set(ids)) == 3


def test_the_two_actions_have_different_examples():
    rng, log, taken = np.random.default_rng(0), [], []
    for _ in range(1000):
        # Dialogues that take both actions are the most typical of either.
        taken.append(rng.choice(["stall", "help"], 3).tolist())
        log.append(
            dialogue(" ".join(f"a {action}" for action in taken[-1]) + " end", taken[-1].count("help"))
        )
    change = tctl.advise(corpus_of(log), warn=False)[0]
    assert [taken[int(name[1:])] for name in change.current_examples] == [["stall"] * 3] * 3
    assert [taken[int(name[1:])] for name in change.proposed_examples] == [["help"] * 3] * 3


def test_a_known_gain():
    log = [
        dialogue(f"a {action} end", score + i % 2)
        for action, score in (("x", 0), ("y", 2))
        for i in range(100)
    ]
    (change,) = tctl.advise(corpus_of([*log, *[dialogue("b x end", 1)] * 200]))
    assert (change.current, change.proposed, change.share, change.stability) == ("x", "y", 0.25, 1)
    assert change.gain == pytest.approx(0.5)


def test_shuffled_scores_give_silence_and_somewhere_to_explore(planted):
    assert sum(row["advise says anything"] for row in advice_errors.shuffled(range(900, 910))) <= 2
    advice = tctl.advise(planted.with_scores(np.random.default_rng(0).permutation(planted.score)))
    assert advice.verdict.startswith("The log supports no change")
    assert len(advice.trials) == 5
    assert "Exploring" in repr(advice)


def test_fixed_actions_are_neither_replaced_nor_proposed(planted):
    first = tctl.advise(planted)[0]
    for fixed in (first.current, first.proposed):
        advice = tctl.advise(planted, fixed_actions=[fixed])
        assert all(fixed not in (change.current, change.proposed) for change in advice)
        assert all(fixed not in (trial.current, trial.other) for trial in advice.trials)


def test_threads_executors_and_row_order_change_nothing(planted):
    expected = tctl.advise(planted, n_threads=1)
    with ProcessPoolExecutor(2) as pool:
        assert tctl.advise(planted, executor=pool).changes == tctl.advise(planted).changes == expected.changes
    backwards = tctl.advise(planted.take(np.arange(len(planted))[::-1]))
    assert list(backwards.table()) == [pytest.approx(row) for row in expected.table()]


def test_an_action_that_only_marks_easy_tasks_is_not_advised():
    rng, rows = np.random.default_rng(0), []
    for task in range(400):
        easy = task % 2
        for trial in range(4):
            action = "y" if rng.random() < (0.8 if easy else 0.2) else "x"
            rows.append({"dialogue": f"{task}-{trial}", "group": task, "s": "a", "action": action})
            rows[-1]["score"] = easy + rng.normal(0, 0.3)
    assert not tctl.advise(tctl.read(rows, state=["s"]))
    # Without the groups nothing shows it, and only the caveat is left.
    fooled = tctl.advise(tctl.read(rows, state=["s"], group=None))
    assert fooled[0].proposed == "y"
    assert "live trial" in fooled.caveats[0]


def test_a_hidden_confounder_does_not_get_an_early_ending_advised():
    calls = simulate.restaurant(5000, policy=best_policy(), epsilon=0.2, difficulty=simulate.Difficulty())
    filled = dict.fromkeys(calls.features, "filled")
    assert all(change.proposed != "close" for change in tctl.advise(calls))
    assert tctl.AdditiveReward().fit(calls, warn=False).policy.act(filled) != "close"
    # Taken at its word, the log says to close at once.
    believed = tctl.advise(calls, randomised=True)
    assert any(change.state == filled and change.proposed == "close" for change in believed)


@given(log=random_logs)
def test_any_small_log_gets_an_answer(log):
    corpus = corpus_of(log * 4)
    assert "The log supports" in repr(tctl.advise(corpus, min_dialogues=2, warn=False))
    result = tctl.evaluate(tctl.TCTL().fit(corpus_of(log), warn=False).greedy_policy, corpus, warn=False)
    assert np.isfinite([result.value, result.model_value, result.length]).all()


def test_one_group_is_too_few():
    rows = [row | {"group": "all"} for row in rows_of([dialogue("a x e", 1), dialogue("a y e", 5)] * 50)]
    with pytest.warns(tctl.TctlWarning, match="needs 10 groups"):
        assert not tctl.advise(tctl.read(rows, state=["s"]))


def test_the_command(run, tmp_path):
    log = [dialogue("a <b>x\x1b e", 1), dialogue("a y e", 5)] * 50
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows_of(log))))
    assert "1. In s=a: y instead of <b>x\\x1b" in run("advise log.jsonl --state s --report a.html").out
    assert "&lt;b&gt;x" in (tmp_path / "a.html").read_text()
    assert json.loads(run("advise log.jsonl --state s --json").out)["changes"][0]["gain"] == pytest.approx(2)
    assert "The log supports no change" in run("advise log.jsonl --state s --fixed y").out
    assert "never holds" in run("advise log.jsonl --state s --fixed z", status=2).err


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_of_swaps_equals_its_twin(seed):
    rng = np.random.default_rng(seed)
    scores = [rng.normal(size=(rng.integers(6), 3)) for _ in range(12)]
    count = np.array([len(each) for each in scores], float)
    total, squares = (np.array([(each**power).sum(axis=0) for each in scores]) for power in (1, 2))
    (current, proposed), first = rng.integers(12, size=(2, 30)), np.array([0, 1, 10, 30])
    reach, q = rng.random(12), rng.normal(size=(12, 3))

    def merit(one, other):
        if not count[one] * count[other]:
            return np.full(3, -np.inf)
        error = (
            np.vstack([scores[one], scores[other]]).std(axis=0) * (1 / count[one] + 1 / count[other]) ** 0.5
        )
        return (reach[one] * (q[other] - q[one] - error)).round(6)

    merits = np.array(list(map(merit, current, proposed, strict=True)))
    expected = [start + merits[start:stop].argmax(axis=0) for start, stop in pairwise(first)]
    assert np.array_equal(
        swaps.best_swaps(first, current, proposed, reach, count, q, total, squares), expected
    )
