import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import block_diag
from threadpoolctl import threadpool_info, threadpool_limits

from tctl import InputError, TctlWarning, lspi, lstdq
from tctl._core.arrays import lstd as kernel
from tctl.arrays.lspi import fixed_point
from tests.oracles import naive_arrays as naive
from tests.oracles.naive_arrays import random_batch

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**16)
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def evaluate(batch, next_actions, gamma=0.9, using=lstdq, **options):
    return using(*batch[:4], next_actions, batch[4], gamma, **options)


@given(seeds, st.integers(0, 300), st.integers(1, 9), st.integers(1, 4))
def test_kernels_equal_their_twins(seed, n, k, n_actions):
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(2, n, k))
    actions, next_actions = rng.integers(-1, n_actions, (2, n), np.int32)
    factors, weights = rng.random(n), rng.normal(size=(n_actions, k))
    pairs, next_pairs = (
        (x[:, None] * (a[:, None] == np.arange(n_actions))[..., None]).reshape(n, n_actions * k)
        for x, a in [(left, actions), (right, next_actions)]
    )
    products, sums, values = np.zeros((n_actions * k,) * 2), np.zeros((n_actions, k)), np.empty(n)
    former = rng.integers(-1, n_actions, n, np.int32)
    for band in [(0, 1), (1, n_actions)]:
        kernel.add_products(left, right, factors, actions, former, None, 0, n, *band, products)
        for part in [(0, n // 3), (n // 3, n)]:
            kernel.add_products(left, right, factors, actions, next_actions, former, *part, *band, products)
    close(products, (pairs.T * factors) @ next_pairs)
    grams = np.zeros((n_actions, k, k))
    kernel.add_products(left, None, factors, actions, None, None, 0, n, 0, n_actions, grams.reshape(-1, k))
    close(block_diag(*grams), np.tril((pairs.T * factors) @ pairs))
    kernel.add_rows(left, actions, factors, sums)
    close(sums.ravel(), factors @ pairs)
    kernel.chosen_values(left, actions, weights, values)
    close(values, pairs @ weights.ravel())

    left[rng.random((n, k)) < 0.005] = rng.choice([np.nan, np.inf])
    assert kernel.all_finite(left, (actions < 0).view(np.uint8)) == np.isfinite(left[actions >= 0]).all()


@given(seeds, st.integers(1, 11), st.booleans())
def test_the_greedy_kernel_equals_its_twin(seed, n_actions, masked):
    rng = np.random.default_rng(seed)
    q = rng.integers(-3, 3, (50, n_actions)).astype(float)
    allowed = (rng.random(q.shape) < 0.5) | (not masked)
    allowed[:, -1] = True
    actions = rng.integers(-1, n_actions, 50, np.int32)
    expected = [
        action if action < 0 or row[action] == row.max() else row.argmax()
        for action, row in zip(actions, np.where(allowed, q, -np.inf), strict=True)
    ]
    n_moved = np.count_nonzero(actions != expected)
    assert kernel.improve(q, allowed.view(np.uint8) if masked else None, 1e-12, 1, actions) == n_moved
    assert actions.tolist() == expected


@forms
@given(seeds, st.integers(1, 6), st.integers(1, 4), st.sampled_from([0, 0.9, 1]))
def test_lstdq_equals_its_twin(form, seed, k, n_actions, gamma):
    features, actions, rewards, next_features, done = batch = random_batch(seed, 400, k, n_actions)
    rng = np.random.default_rng(seed)
    next_actions, weight = rng.integers(rng.integers(n_actions) + 1, size=400), rng.integers(4, size=400)
    found = lstdq(
        form(features), actions, rewards, form(next_features), next_actions, done, gamma, sample_weight=weight
    )
    close(found, evaluate(batch, next_actions, gamma, naive.lstdq, sample_weight=weight), 1e-8)


@pytest.mark.parametrize(("n", "k", "n_actions"), [(2000, 5, 3), (30_000, 20, 4), (12_000, 10, 120)])
def test_lspi_ends_on_the_value_of_its_own_greedy_policy(n, k, n_actions):
    features, actions, rewards, next_features, done = batch = random_batch(1, n, k, n_actions)
    result = lspi(*batch, 0.7)
    assert result.converged
    assert result.iterations > 1
    errors = (
        rewards
        + 0.7 * ~done * result.q(next_features).max(axis=1)
        - result.q(features)[np.arange(n), actions]
    )
    close([errors[actions == a] @ features[actions == a] for a in range(n_actions)], 0, 1e-8)


@forms
@pytest.mark.parametrize(
    ("n_states", "paying", "gamma", "policy", "values"),
    [
        (4, [2, 3], 0.9, "RRLL", {1: 8.1, 2: 9.1, 3: 9.1, 4: 8.1}),
        (20, [1, 20], 0.9, "L" * 10 + "R" * 10, {1: 9.022624, 10: 2.882027}),
        (
            50,
            [10, 41],
            0.8,
            "R" * 9 + "?" + "L" * 15 + "R" * 15 + "?" + "L" * 9,
            {10: 2.588377, 25: 0.049533},
        ),
    ],
)
def test_chain_walk(form, n_states, paying, gamma, policy, values):
    states, actions, slipped = np.indices((n_states, 2, 2)).reshape(3, -1)
    next_states = np.clip(states + 2 * (actions ^ slipped) - 1, 0, n_states - 1)
    one_hot = np.eye(n_states)
    batch = (
        form(one_hot[states]),
        actions,
        np.isin(states + 1, paying),
        form(one_hot[next_states]),
        0 * states,
    )
    result = lspi(*batch, gamma, sample_weight=np.where(slipped, 0.1, 0.9))
    assert result.converged
    assert all(
        wanted in ("?", "LR"[a]) for wanted, a in zip(policy, result.greedy(form(one_hot)), strict=True)
    )
    close([result.q(one_hot[state - 1]).max() for state in values], list(values.values()), 1e-6)


@pytest.mark.parametrize(("n_states", "n_actions", "n"), [(6, 9, 40), (320, 13, 3000)])
@pytest.mark.parametrize("masked", [False, True])
def test_one_hot_features_give_the_counted_models_values(n_states, n_actions, n, masked):
    rng = np.random.default_rng(0)
    states, next_states = rng.permutation(n) % n_states, rng.integers(n_states, size=n)
    actions = (states + rng.integers(4, size=n)) % n_actions
    rewards, done, counts = -rng.random(n), rng.random(n) < 0.2, rng.integers(1, 10 ** rng.integers(1, 7, n))
    visits = np.zeros((n_states, n_actions))
    np.add.at(visits, (states, actions), counts)
    allowed = visits > 0
    if masked:
        allowed[np.arange(n_states), visits.argmax(axis=1)] &= allowed.sum(axis=1) == 1
    q = np.zeros_like(visits)
    for _ in range(800):
        targets = rewards + 0.95 * ~done * np.where(allowed, q, -np.inf).max(axis=1)[next_states]
        q = np.zeros_like(visits)
        np.add.at(q, (states, actions), targets * counts / visits[states, actions])

    one_hot = np.eye(n_states, dtype=bool)
    options = {"sample_weight": counts, "next_allowed": allowed[next_states] if masked else None}
    result = lspi(one_hot[states], actions, rewards, one_hot[next_states], done, 0.95, **options)
    close(result.weights.T, q)
    greedy = result.greedy(one_hot, allowed=allowed if masked else None)
    np.testing.assert_array_equal(greedy, np.where(allowed, q, -np.inf).argmax(axis=1))


@forms
@pytest.mark.parametrize("garbage", [1.0, np.nan, np.inf])
def test_nothing_is_bootstrapped_through_the_end_of_an_episode(form, garbage):
    close(lspi(form([[1.0]]), [0], [1], form([[garbage]]), [True], 0.9), [[1]])
    batch = form([[1.0, 0], [0, 1]]), [0, 0], [0, 1], form([[0, 1], [garbage, -garbage]]), [False, True]
    close(lspi(*batch, 0.9), [[0.9, 1]])
    close(evaluate(batch, [0, -7 * garbage]), [[0.9, 1]])


def test_an_action_never_sampled_is_not_chosen():
    batch = [[1], [1], [1]], [1, 3, 2], [-1, -2, 5], [[1], [1], [1]], [0, 0, 0]
    result = lspi(*batch, 0.5, n_actions=5, sample_weight=[1, 1, 0])
    close(result, [[0], [-2], [0], [-3], [0]])
    assert result.greedy([1]) == 1
    assert result.greedy([[1]], allowed=[[1, 0, 0, 1, 1]]).tolist() == [3]
    with pytest.warns(TctlWarning, match=r"next_actions\[1\] is 4"):
        assert evaluate(batch, [1, 4, 1]).shape == (5, 1)


@forms
def test_collinear_and_dead_features_get_the_least_norm(form):
    rng = np.random.default_rng(0)
    _, actions, rewards, _, done = random_batch(0)
    features, next_features = (
        np.c_[
            np.eye(3)[rng.integers(3, size=400)], np.eye(4)[rng.integers(3, size=400)], x, 5 * x, np.ones(400)
        ]
        for x in rng.normal(size=(2, 400))
    )
    expected = naive.lstdq(features, actions, rewards, next_features, actions[::-1], done, 0.9)
    close(lstdq(form(features), actions, rewards, form(next_features), actions[::-1], done, 0.9), expected)
    units = np.r_[np.ones(7), 1e-9, 1e-9, 1]
    found = lstdq(
        form(features * units), actions, rewards, form(next_features * units), actions[::-1], done, 0.9
    )
    close(found.weights * units, expected, 1e-9)


def test_units_change_no_value():
    features, actions, rewards, next_features, done = batch = random_batch(0)
    units = np.array([1e-40, 1, 1e9, 1e60])
    found = lspi(features * units, actions, rewards * 1e-30, next_features * units, done, 0.9)
    close(found.weights * units * 1e30, lspi(*batch, 0.9))


def test_fewer_samples_than_features_and_no_active_feature():
    close(lspi([[3, 4]], [0], [25], [[0, 0]], [False], 0.9), [[3, 4]])
    for width in (2, 50):
        close(
            lspi(np.zeros((2, width)), [0, 1], [1, 1], np.ones((2, width)), [0, 0], 0.9), np.zeros((2, width))
        )


def test_undiscounted_loops():
    one_hot = np.eye(2)
    close(lstdq(one_hot, [0, 0], [3, 0], one_hot[[1, 1]], [0, 0], [0, 0], 1), [[3, 0]], 1e-9)
    # Waiting is the cheaper step, so the first policy never ends.
    close(lspi([[1], [1]], [0, 1], [-1, -5], [[1], [1]], [False, True], 1), [[-6], [-5]])
    with pytest.raises(InputError, match="no finite value"):
        lspi([[1], [1]], [0, 1], [1, 5], [[1], [1]], [False, True], 1)


def test_stopping_early_is_never_silent():
    with pytest.warns(TctlWarning, match="max_iter=1"):
        result = lspi(*random_batch(0), 0.9, max_iter=1)
    assert (result.converged, result.iterations) == (False, 1)
    # Extrapolation makes the value of whichever action is taken negative, and so the other one better.
    with pytest.warns(TctlWarning, match="cycles through 2 policies"):
        assert not lspi([[1], [1]], [0, 1], [1, 0], [[2], [2]], [False, True], 0.9).converged


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_thread_counts_change_no_bit(form, monkeypatch):
    monkeypatch.setattr("tctl.arrays.lspi.samples.PIECE_ENTRIES", 10_000)
    monkeypatch.setattr("tctl.arrays.lspi.samples.THREAD_WORK", 100_000)
    monkeypatch.setattr("tctl.arrays.lspi.basis.THREAD_WORK", 1000)
    features, actions, rewards, next_features, done = random_batch(0, 4000, 40, 6)

    def fit(n_threads):
        return lspi(
            form(features), actions, rewards, form(next_features), done, 0.5, n_threads=n_threads
        ).weights

    with threadpool_limits(1):
        expected = fit(1)
    with threadpool_limits(2):
        np.testing.assert_array_equal(fit(2), expected)
    with ThreadPoolExecutor(3) as callers:
        before = threadpool_info()
        for found in callers.map(fit, [1, 2, 5]):
            np.testing.assert_array_equal(found, expected)
        assert threadpool_info() == before
    next_actions = (next_features @ expected.T).argmax(axis=1)
    close(expected, naive.lstdq(features, actions, rewards, next_features, next_actions, done, 0.5))


def test_a_system_too_large_to_factorise_is_iterated_or_refused():
    n = 20_000
    one_hot = sparse.eye_array(n, format="csr")
    steps = np.arange(n)
    batch = one_hot, 0 * steps, np.ones(n), one_hot[(steps + 1) % n], steps % 4 == 3
    close(lspi(*batch, 0.5).weights[0], np.tile([1.875, 1.75, 1.5, 1], n // 4))
    with pytest.raises(InputError, match=r"20,000 basis functions would take 3\.2 GB"):
        lspi(*batch[:4], np.zeros(n), 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_too_many_overlapping_features_are_refused(form):
    features = form(np.ones((2, 100_000)))
    with pytest.raises(InputError, match=r"80\.0 GB.*fewer features"):
        lspi(features, [0, 0], [1, 1], features, [0, 1], 0.9)


def test_raw_polynomials_give_the_values_of_well_conditioned_ones():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(1, 51, 5000), rng.integers(2, size=5000)
    next_states = np.clip(states + 2 * actions - 1, 1, 50)

    def values(basis):
        batch = basis[states], actions, np.isin(states, [10, 41]), basis[next_states], 0 * actions
        return evaluate(batch, next_states < 41).q(basis)

    raw = np.vander(np.arange(51.0), 7)
    close(values(raw), values(np.polynomial.legendre.legvander(np.linspace(-1, 1, 51), 6)), 1e-6)


@given(seeds, st.integers(1, 30), st.sampled_from([0, 0.5, 0.99]), st.sampled_from([0, 1e-30, 1]))
def test_gmres_equals_factorising(seed, n, gamma, scale):
    rng = np.random.default_rng(seed)
    system = np.eye(n) - gamma * rng.dirichlet(np.full(n, 0.1), n)
    target, guess = scale * rng.normal(size=(2, n))
    with np.errstate(all="ignore"):
        found = fixed_point._gmres(system.dot, target, guess, 40)
    np.testing.assert_allclose(found, np.linalg.solve(system, target), rtol=0, atol=1e-9 * scale)


def test_a_stalled_iteration_falls_back_on_factorising(monkeypatch):
    batch = random_batch(0)
    expected = lspi(*batch, 0.9)
    monkeypatch.setattr("tctl.arrays.lspi.fixed_point.QUICK_TO_FACTORISE", 0)
    monkeypatch.setattr("tctl.arrays.lspi.fixed_point.GMRES_PASSES", 2)
    close(lspi(*batch, 0.9), expected)


@pytest.mark.parametrize(("unknowns_per_pass", "factorises"), [(1, False), (12, True)])
def test_a_wide_dense_system_is_iterated_to_the_same_weights(monkeypatch, unknowns_per_pass, factorises):
    features, actions, rewards, next_features, done = random_batch(0, 2000, 15, 4)
    features[:, 3] = 0
    batch = features, actions, rewards - 100 * (actions == 1), next_features, done
    expected = lspi(*batch, 0.9)
    factorise = Mock(wraps=fixed_point._solve)
    monkeypatch.setattr(fixed_point, "_solve", factorise)
    monkeypatch.setattr(fixed_point, "FEWEST_PASSES", 1)
    monkeypatch.setattr(fixed_point, "UNKNOWNS_PER_PASS", unknowns_per_pass)
    close(lspi(*batch, 0.9), expected)
    assert factorise.called == factorises


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "g", object])
def test_any_real_type_and_layout(dtype):
    batch = [np.round(3 * x) if x.dtype == float else x for x in random_batch(0)]
    odd = [np.asfortranarray(x.astype(dtype).repeat(2, axis=0))[::2] for x in batch]
    for array in odd:
        array.flags.writeable = False
    np.testing.assert_array_equal(lspi(*odd, 0.5), lspi(*batch, 0.5))


def test_the_result_acts_as_its_weights_and_pickles():
    result = pickle.loads(pickle.dumps(lspi(*random_batch(0), 0.5)))
    assert np.asarray(result) is result.weights
    close(result[1], result.weights[1])
    assert result.q(np.empty((0, 4))).shape == (0, 3)
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        result.greedy(np.ones((2, 5)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": [1, 2]}, r"features has shape \(2,\)"),
        ({"features": np.empty((0, 2))}, "at least one sample"),
        ({"features": [[1, 0], [0, np.nan]]}, r"features\[1, 1\] is nan"),
        ({"features": sparse.csr_array([[1, 0], [np.inf, 0]])}, r"features\[1, 0\] is inf"),
        ({"features": sparse.csr_array([[1j, 0], [1, 0]])}, "real numbers"),
        ({"features": [[1e200, 0], [0, 1]]}, "overflow"),
        ({"next_features": [[0, np.inf], [0, 0]]}, r"next_features\[0, 1\] is inf"),
        ({"next_features": [[1], [1]]}, r"shape \(2, 2\)"),
        ({"actions": [0, -1]}, r"actions\[1\] is -1"),
        ({"actions": [0, 0.5]}, r"actions\[1\] is 0.5"),
        ({"actions": [0, 2**40]}, "actions numbered up to"),
        ({"actions": ["ask", "close"]}, "real numbers"),
        ({"n_actions": 1}, r"actions\[1\] is 1.*n_actions=1"),
        ({"rewards": [np.nan, 1]}, r"rewards\[0\] is nan"),
        ({"rewards": [1]}, r"rewards has shape \(1,\)"),
        ({"done": [0, 2]}, r"done\[1\] is 2"),
        ({"gamma": -0.1}, "gamma"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0, 0]}, "0 everywhere"),
        ({"next_allowed": [[0, 0], [1, 1]]}, "Row 0 of next_allowed"),
        ({"next_allowed": [[1], [1]]}, "one column for each action"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_bad_input(change, message):
    arguments = {"features": np.eye(2), "actions": [0, 1], "rewards": [1, 1], "next_features": np.eye(2)}
    with pytest.raises(InputError, match=message):
        lspi(**arguments | {"done": [0, 1], "gamma": 0.9} | change)
