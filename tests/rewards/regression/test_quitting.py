"""An early ending pays only where the log shows it to be good."""

import numpy as np
import pytest

import tctl
from tests.worlds.kinds import KnowingLogger, Maze
from tests.worlds.quitting import QUITTING_LOSES, QUITTING_WINS, Helpline, Interview, WrongGoodbye

OPEN = {"stage": "open"}


def fitted(world, method=tctl.AdditiveReward, n=2000, **options):
    log = world.log(n, propensities=False)
    return method(**options).fit(log, warn=False), log


@pytest.mark.parametrize("seed", [100, 101])
@pytest.mark.parametrize("kind", QUITTING_LOSES + QUITTING_WINS)
def test_an_agent_quits_just_where_that_is_best(kind, seed):
    world = kind(seed)
    model, log = fitted(world)
    assert world.value(world.trained_on(model)) == pytest.approx(world.value(world.always(world.best())))
    assert tctl.audit(model, log).passed
    assert not model.notes


def test_paradise_is_guarded_too():
    world = Helpline(100)
    model, log = fitted(world, tctl.Paradise)
    assert model.step_reward(OPEN, "close", OPEN, done=True) < model.step_reward(
        OPEN, "help", OPEN, done=False
    )
    assert tctl.audit(model, log).passed


def test_a_label_and_an_action_that_never_ended_together_pay_less_than_going_on():
    model, log = fitted(WrongGoodbye(100, hard=0.5, hard_rate=0.05))
    assert model.step_reward(OPEN, "close", OPEN, done=True, first=True) < log.score.mean()
    assert ("state_and_action", "open", "close", 0) in [
        (row["kind"], row["label"], row["action"], row["turns"]) for row in model.cost_table()
    ]


def test_the_order_of_a_log_that_the_guard_samples_changes_nothing():
    model, log = fitted(Interview(100), n=4000)
    shuffled = tctl.AdditiveReward().fit(log.take(np.arange(4000)[::-1]), warn=False)
    assert shuffled.predict(log) == pytest.approx(model.predict(log), abs=1e-9)


def test_real_dialogues_keep_their_predictions_where_the_state_shows_progress(monkeypatch):
    model, log = fitted(Helpline(100))
    monkeypatch.setattr("tctl.rewards.regression.model.guarded", lambda _, effects, *__: effects)
    unguarded, _ = fitted(Helpline(100))
    assert not tctl.audit(unguarded, log).passed
    assert model.predict(log) == pytest.approx(unguarded.predict(log), abs=0.02)


def test_nothing_changes_where_dialogues_end_at_any_turn(monkeypatch):
    model, log = fitted(Maze(100))
    monkeypatch.setattr("tctl.rewards.regression.model.guarded", lambda _, effects, *__: effects)
    assert np.array_equal(model.predict(log), fitted(Maze(100))[0].predict(log))


@pytest.mark.parametrize("states", [{"final": []}, {"features": []}, {"features": [], "final": ["stage"]}])
@pytest.mark.parametrize("method", [tctl.AdditiveReward, tctl.Paradise])
def test_a_guarded_model_is_saved_whole_and_never_pays_for_a_turn(method, states, tmp_path):
    model, log = fitted(Helpline(100), method, states=tctl.States(**states), strict=True)
    model.save(tmp_path / "model")
    loaded = tctl.load(tmp_path / "model")
    assert loaded.strict
    assert np.array_equal(loaded.rewards(log), model.rewards(log))
    assert min(model.cost_table()["cost"]) > 0


def test_the_user_is_told_where_the_state_hides_progress():
    (note,) = fitted(Interview(100))[0].notes
    assert "add a state column such as the turn" in note


def test_the_greedy_policy_plans_on_weighted_counts():
    """The logger knows the task, so an action's logged endings flatter it."""
    worlds = [KnowingLogger(seed, ending_shown=True, two_turns=False) for seed in range(8)]
    for seed, world in enumerate(worlds):
        policy = tctl.AdditiveReward().fit(world.log(5000, seed), warn=False).greedy_policy
        assert world.share_closed(world.following(policy.act)) > 0.7


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("dstc2-train", "food area pricerange offered last_user_act"),
        ("mathdial", "last_sys_act student_reply"),
        ("tau-airline", "last_input has_user_details has_reservation has_searched"),
        ("casino", "last_partner_act n_rejects turn"),
    ],
)
def test_it_passes_the_audit_on_real_logs(name, state, real_logs):
    log = tctl.read(real_logs / f"{name}.csv", state=state.split())
    assert tctl.audit(tctl.AdditiveReward().fit(log, warn=False), log).passed


def test_compare_falls_back_on_a_strict_reward(real_logs):
    log = tctl.read(real_logs / "casino.csv", state=["last_partner_act", "n_rejects"])
    comparison = tctl.compare(log)
    best = comparison.best
    assert (best.name, best.fitted.strict, best.audit.passed) == ("strict additive", True, True)
    assert comparison["additive"].can_be_gamed
    assert 0.1 < best.overall.spearman < comparison["additive"].overall.spearman
    assert "So strict additive comes first" in comparison.verdict[-1]
    assert tctl.compare(log, models=tctl.AdditiveReward()).best.name == "additive"
