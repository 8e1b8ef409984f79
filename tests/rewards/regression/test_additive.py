"""The additive reward, PARADISE, and the regression under them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import tctl
from tctl.rewards.regression import design
from tctl.rewards.regression.least_squares import Moments, bounded_solve, cholesky, ridge_strengths
from tctl.simulate import restaurant, true_score
from tctl.studies.ranking.ranks import spearman
from tests.inputs.logs import Dialogue, at, corpus_of, dialogue, fitted, random_logs


@given(st.integers(0, 9999))
def test_bounded_solve_equals_scipys(seed):
    rng = np.random.default_rng(seed)
    table, target = rng.normal(size=(30, 12)) + 3 * rng.normal(size=(30, 1)), rng.normal(size=30)
    lowest = rng.choice([-np.inf, 0, 0.1], 12)
    expected = optimize.lsq_linear(table, target, (lowest, np.inf), method="bvls").x
    assert_allclose(bounded_solve(table.T @ table, table.T @ target, lowest), expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_factor_changes_no_bounded_solution_of_a_large_system_near_singular(seed):
    rng = np.random.default_rng(seed)
    table = rng.poisson(0.3, (2000, 300)).astype(float)
    table = np.hstack([table, table.reshape(2000, 50, 6).sum(axis=2)])
    system = table.T @ table + 10.0**-seed * np.eye(350)
    target = table.T @ (table[:, :300] @ rng.normal(1, 1, 300))
    lowest = rng.choice([-np.inf, 0, 0.1], 350)
    expected = bounded_solve(system, target, lowest)
    assert 0 < np.count_nonzero(expected == lowest) < 350 / 4
    assert_allclose(bounded_solve(system, target, lowest, cholesky(system)), expected, atol=1e-6)


def test_ridge_strengths_are_near_the_true_noise_to_signal_ratios():
    rng = np.random.default_rng(0)
    table, group = rng.normal(size=(4000, 200)), np.repeat([0, 1], 100)
    target = table @ (rng.normal(size=200) * np.array([0.5, 0.05])[group]) + rng.normal(size=4000)
    whole = np.column_stack([table, np.ones(4000), target])
    moments = Moments.of(whole.T @ whole, 4000, n_predictors=200, one=200, target=201)
    assert ridge_strengths(moments, group, np.arange(2), np.arange(200)) == pytest.approx([4, 400], rel=0.35)


def priced_log(n, seed=0, n_actions=3, noise=0.2):
    """A turn costs 0.1, action 0 costs 0.5 more, and ending in "good" is worth 2."""
    rng = np.random.default_rng(seed)
    log = []
    for _ in range(n):
        actions, good = rng.integers(n_actions, size=rng.integers(1, 9)), rng.random() < 0.5
        score = 2 * good - 0.1 * len(actions) - 0.5 * np.sum(actions == 0) + rng.normal(0, noise)
        log.append(
            Dialogue([(rng.choice(["a", "b"]), str(a)) for a in actions], ["bad", "good"][good], score)
        )
    return log


def test_it_explains_itself_in_score_units():
    model = fitted(priced_log(3000), tctl.AdditiveReward)
    turn, action, *others = sorted(model.cost_table(), key=lambda row: (row["kind"] != "turn", -row["cost"]))
    assert (turn["cost"], action["action"], action["cost"]) == (
        pytest.approx(0.1, abs=0.02),
        "0",
        pytest.approx(0.5, abs=0.02),
    )
    assert all(0 < row["cost"] < 0.02 for row in others)
    worth = {row["label"]: row["worth"] for row in model.worth_table() if row["kind"] == "final"}
    assert worth["good"] - worth["bad"] == pytest.approx(2, abs=0.03)


def test_the_tables_add_up_to_the_prediction():
    model = fitted(priced_log(300), tctl.AdditiveReward)
    cost = {(row["kind"], row["label"], row["action"]): row["cost"] for row in model.cost_table()}
    worth = {(row["kind"], row["label"], row["action"]): row["worth"] for row in model.worth_table()}
    paid = [("turn", None, None), ("action", None, "0"), ("unchanged", "no", None), ("next", "b", None)]
    paid += [("next_and_action", "b", "0"), ("turn", None, None), ("action", None, "1")]
    expected = model.intercept + worth["final", "good", None] + worth["last_action", None, "1"]
    expected -= sum(cost.get(key, 0) for key in paid)
    assert model.predict(corpus_of([dialogue("a 0 b 1 good")])) == pytest.approx([expected])


def test_an_unseen_action_costs_the_usual_amount():
    model = fitted(priced_log(3000), tctl.AdditiveReward)
    dear, new, cheap = model.predict(corpus_of([dialogue(f"a {a} b 1 good") for a in ("0", "new", "1")]))
    assert (cheap - dear, cheap - new) == pytest.approx((0.5, 0.5 / 3), abs=0.03)


def test_rare_keys_share_a_column_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(design, "MAX_COLUMNS", 60)
    common = priced_log(2000)
    rare = [
        d._replace(steps=[*d.steps, ("a", f"rare{i % 300}")], score=d.score - 1.1)
        for i, d in enumerate(common)
    ]
    model = fitted(common + rare, tctl.AdditiveReward)
    assert len({row["cost"] for row in model.cost_table() if row["kind"] == "action"}) < 60
    assert np.std(model.predict(corpus_of(rare)) - [d.score for d in rare]) < 0.25


@pytest.mark.parametrize("method", [tctl.AdditiveReward, tctl.Paradise])
@given(log=random_logs)
def test_no_logged_pair_has_a_positive_mean_reward(method, log):
    model, by_pair = fitted(log, method), {}
    for d in log:
        for t, (pair, (after, _)) in enumerate(zip(d.steps, [*d.steps[1:], (d.final, None)], strict=True)):
            reward = model.step_reward(
                at(pair[0]), pair[1], at(after), first=False, done=t == len(d.steps) - 1
            )
            by_pair.setdefault(pair, []).append(reward)
    for state in {state for state, _ in by_pair}:
        assert max(np.mean(by_pair[pair]) for pair in by_pair if pair[0] == state) == pytest.approx(
            0, abs=1e-9
        )


def test_flags_on_unscored_dialogues_improve_the_ranking():
    test, with_flags, without = restaurant(2000, seed=99), [], []
    for seed in range(10):
        full = restaurant(1000, seed=seed, noise=1)
        few = full.with_scores(np.where(np.arange(1000) < 40, full.score, np.nan))
        bare = tctl.read(tctl.log_table(few), state=few.features, completed=None)
        for corpus, results in ((few, with_flags), (bare, without)):
            results.append(spearman(tctl.AdditiveReward().fit(corpus).predict(test), test.score))
    assert np.mean(with_flags) > np.mean(without)


@pytest.mark.parametrize("noise", [0, 1])
def test_it_ranks_from_50_dialogues_as_shaping_does_from_150(noise):
    test = restaurant(2000, seed=99, noise=noise)

    def mean_spearman(method, n):
        models = (method().fit(restaurant(n, seed=seed, noise=noise), warn=False) for seed in range(30))
        return np.mean([spearman(model.predict(test), test.score) for model in models])

    assert mean_spearman(tctl.AdditiveReward, 50) > mean_spearman(tctl.RewardShaping, 150) - 0.01


@pytest.mark.parametrize("states", [None, tctl.States(final=[])])
@pytest.mark.parametrize("n", [100, 300, 1300])
def test_its_policy_is_about_as_good_as_tctls(n, states):
    def mean_true_score(method):
        models = (method(states=states).fit(restaurant(n, seed=seed), warn=False) for seed in range(15))
        return np.mean([true_score(model.greedy_policy) for model in models])

    assert mean_true_score(tctl.AdditiveReward) > mean_true_score(tctl.TCTL) - 0.15


def test_kappa_of_the_paradise_paper():
    totals = np.array([30, 30, 25, 15, 25, 25, 30, 20, 50, 50, 25, 25, 25, 25])
    confusion = np.diag(0.795 * totals) + np.roll(np.diag(0.205 * totals), 1, axis=0)
    assert tctl.kappa(confusion) == pytest.approx(0.7773, abs=5e-5)


def test_performance_function_of_the_paradise_paper():
    result = tctl.performance_function(
        [1, 2, 2, 3, 4, 2, 1, 1, 6, 5, 6, 5, 1, 1, 2, 2],
        {
            "kappa": [1, 1, 1, 1, 1, 1, 0.46, 0.19, 1, 1, 1, 1, 0.19, 0.46, 0.19, 0.46],
            "repairs": [30, 30, 30, 20, 10, 36, 30, 30, 0, 1, 0.5, 3, 18, 22, 18, 18],
        },
    )
    assert result.weights == pytest.approx({"kappa": 0.400, "repairs": -0.776}, abs=5e-4)
    assert result.r_squared == pytest.approx(0.92, abs=5e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tctl.kappa([[1, 2, 3]]),
        lambda: tctl.kappa([[1, 0], [1, 0]]),
        lambda: tctl.performance_function([1, 2, 3], {"cost": [1, 1, 1]}),
        lambda: tctl.performance_function([1, 2, 3], {"cost": [1, 2]}),
        lambda: tctl.performance_function([1, 2, 3], [[1, 2, 3]]),
    ],
)
def test_bad_paradise_input_is_refused(call):
    with pytest.raises(tctl.InputError):
        call()


def test_paradise_predicts_from_costs_and_the_final_states_completion_rate():
    routes = {"a x ": 0.1, "a x b x ": 0.2, "a x a x ": 0.5}
    endings = [("likely", 1)] * 3 + [("likely", 0), ("never", 0)]
    log = [
        dialogue(route + final, 3 * done - cost, str(done))
        for route, cost in routes.items()
        for final, done in endings
    ]
    new = corpus_of([dialogue(path) for path in ("a x a x likely", "a x never", "a x unseen")])
    assert fitted(log, tctl.Paradise).predict(new) == pytest.approx([2.25 - 0.5, -0.1, 1.8 - 0.1], abs=1e-4)
