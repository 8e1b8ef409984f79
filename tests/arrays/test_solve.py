import itertools
import os
import sys
import time
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st

import tctl
from tctl import InputError, TctlWarning
from tctl._core.solve.array_mdp import ArrayMdp
from tctl._core.solve.planner import Planner
from tests.inputs.mdps import from_successors, grid_world, random_mdp, slow_chain

seeds = st.integers(0, 2**32 - 1)


def dense(P):
    return P.toarray() if scipy.sparse.issparse(P) else np.asarray(P)


def naive_q(P, R, gamma, values):
    return R + gamma * (P @ values).reshape(R.shape)


def naive_values(P, R, gamma, policy):
    """The policy's values by LU, refined once in extended precision. Action -1 stops."""
    acts = policy >= 0
    pairs = np.arange(len(R)) * R.shape[1] + np.maximum(policy, 0)
    moves = scipy.sparse.diags_array(acts * 1.0) @ scipy.sparse.csr_array(P)[pairs]
    rewards = np.where(acts, R.ravel()[pairs], 0)
    factors = scipy.sparse.linalg.splu((scipy.sparse.eye_array(len(R)) - gamma * moves).tocsc())
    values = factors.solve(rewards).astype(np.longdouble)
    residual = rewards + gamma * (moves.astype(np.longdouble) @ values) - values
    return (values + factors.solve(residual.astype(float))).astype(float)


def naive_solve(P, R, gamma):
    policy = np.where(np.isfinite(R).any(axis=1), R.argmax(axis=1), -1)
    while True:
        values = naive_values(P, R, gamma, policy)
        q = naive_q(P, R, gamma, values)
        better = q.max(axis=1) > values + 1e-14 * abs(values).max()
        if not better.any():
            return values
        policy = np.where(better, q.argmax(axis=1), policy)


def awkward_mdp(seed, episodic):
    """Random or local moves, with repeats, zeros, self-loops, tied rewards and unavailable actions."""
    rng = np.random.default_rng(seed)
    n_states, n_actions, width = rng.choice([1, 2, 7, 30, 60, 300]), rng.integers(1, 5), rng.integers(1, 7)
    shape = (n_states * n_actions, width)
    successors = rng.integers(n_states, size=shape)
    if rng.random() < 0.5:
        steps = rng.integers(rng.integers(-3, 1), 4, size=shape)
        successors = np.clip(np.arange(shape[0])[:, None] // n_actions + steps, 0, n_states - 1)
    weights = rng.random(shape) * (rng.random(shape) < 0.8)
    weights[:, 0] += 0.01
    weights /= weights.sum(axis=1, keepdims=True)
    R = rng.normal(size=(n_states, n_actions)).round(rng.choice([0, 8]))
    unavailable = rng.random(R.shape) < 0.2
    if episodic:
        weights *= rng.choice([0, 0.9, 1, 1, 1], (shape[0], 1))
    else:
        unavailable[:, 0] = False
    R[unavailable] = -np.inf
    return from_successors(successors, weights, n_states), R


def planner_for(P, R, gamma):
    if scipy.sparse.issparse(P):
        arrays = ArrayMdp(P.indptr.astype(np.int64), P.indices, P.data, R, gamma)
    else:
        arrays = ArrayMdp(None, None, P.ravel(), R, gamma)
    assert arrays.check(0)
    return Planner(arrays)


def chain_walk(n_states, rewarded):
    states = np.arange(n_states)
    left, right = np.maximum(states - 1, 0), np.minimum(states + 1, n_states - 1)
    P = from_successors(np.stack([left, right, right, left], axis=1).reshape(-1, 2), [0.9, 0.1], n_states)
    return P, np.repeat(np.isin(states + 1, rewarded) * 1.0, 2).reshape(-1, 2)


@pytest.mark.parametrize(
    ("rewarded", "gamma", "policy", "values"),
    [
        ([2, 3], 0.9, "RRLL", {1: 8.1, 2: 9.1, 3: 9.1, 4: 8.1}),
        ([1, 20], 0.9, "L" * 10 + "R" * 10, {1: 9.022624, 10: 2.882027}),
        ([10, 41], 0.8, "R" * 9 + "?" + "L" * 15 + "R" * 15 + "?" + "L" * 9, {10: 2.588377, 25: 0.049533}),
    ],
)
def test_chain_walks(rewarded, gamma, policy, values):
    solution = tctl.solve(*chain_walk(len(policy), rewarded), gamma, tol=1e-9)
    assert all(want in ("?", "LR"[got]) for want, got in zip(policy, solution.policy, strict=True))
    assert {state: round(solution.values[state - 1], 6) for state in values} == values


@pytest.mark.parametrize("gamma", [0, 0.1, 0.9, 0.999])
@pytest.mark.parametrize("n_states", [1, 64])
def test_the_bound_covers_rounding_error(gamma, n_states):
    solution = tctl.solve(np.full((n_states, n_states), 1 / n_states), np.full((n_states, 1), 0.1), gamma)
    exact = Fraction(0.1) / (1 - Fraction(gamma))
    assert max(abs(Fraction(value) - exact) for value in solution.values) <= solution.error_bound <= 1e-6


@given(seeds, st.sampled_from([0, 0.5, 0.95, 0.999]), st.sampled_from([1, 1e-3, 1e-6]), st.booleans())
@pytest.mark.parametrize("episodic", [False, True])
def test_solve_is_within_its_bound_of_the_naive_answer(episodic, seed, gamma, tol, as_dense):
    P, R = awkward_mdp(seed, episodic)
    solution = tctl.solve(dense(P) if as_dense else P, R, gamma, tol=tol, episodic=episodic)
    exact = naive_solve(P, R, gamma)
    assert solution.converged
    assert abs(solution.values - exact).max() <= solution.error_bound <= tol
    np.testing.assert_allclose(solution.q, naive_q(P, R, gamma, exact), 1e-14, solution.error_bound)
    assert (exact - naive_values(P, R, gamma, solution.policy)).max() <= 3 * tol
    np.testing.assert_array_equal(solution.policy < 0, np.isinf(R).all(axis=1))


@given(seeds, st.sampled_from([0.9, 0.9999]), st.booleans())
def test_policy_iteration_equals_its_twin_at_any_scale(seed, gamma, as_dense):
    P, R = awkward_mdp(seed, episodic=True)
    exact = naive_solve(P, R, gamma)
    policies = []
    for unit in (1, 1e-200, 3e150):
        planner = planner_for(dense(P) if as_dense else P, R * unit, gamma)
        assert planner.iterate_policy(1000) < 1000
        np.testing.assert_allclose(planner.values() / unit, exact, 0, 1e-11 * abs(exact).max())
        policies.append(planner.policy().tolist())
    assert policies[0] == policies[1] == policies[2]


@given(seeds, st.booleans())
def test_sweeps_equal_their_twins(seed, downwards):
    P, R = awkward_mdp(seed, episodic=False)
    planner, states = planner_for(P, R, 0.9), np.arange(len(R))
    planner.start_greedy()
    values = R.max(axis=1)

    low, high = planner.follow(1, 0, 0)
    before, values = values, naive_q(P, R, 0.9, values)[states, planner.policy()]
    np.testing.assert_allclose([low, high], [min(values - before), max(values - before)], atol=1e-13)

    planner.back_up(0, np.inf)
    planner.advance()
    np.testing.assert_allclose(planner.q, naive_q(P, R, 0.9, values).ravel(), atol=1e-13)
    values = naive_q(P, R, 0.9, values).max(axis=1)

    planner.back_up_in_place(downwards, 0)
    for state in states[::-1] if downwards else states:
        values[state] = naive_q(P, R, 0.9, values)[state].max()
    np.testing.assert_allclose(planner.values(), values, atol=1e-13)


def test_skipping_hopeless_actions_changes_no_backup():
    P, R = random_mdp(300, 300, 8)
    results = []
    for skip in (False, True):
        planner = planner_for(P, R, 0.9)
        planner.start_greedy()
        planner.back_up(0, np.inf)
        planner.evaluate(0)
        planner.back_up(0, 0.9 * planner.progress()[1] if skip else np.inf)
        planner.advance()
        results.append((planner.values().tolist(), planner.policy().tolist(), planner.q))
    assert results[0][:2] == results[1][:2]
    assert (results[1][2] >= results[0][2]).all()
    assert (results[1][2] > results[0][2]).mean() > 0.5


def shuffled(P, R):
    order = np.random.default_rng(0).permutation(len(R))
    return P[(order[:, None] * R.shape[1] + np.arange(R.shape[1])).ravel()][:, order], R[order]


def ring(n_states, resets=0.0):
    successors = np.stack([(np.arange(n_states) + 1) % n_states, np.zeros(n_states)], axis=1)
    rewards = np.random.default_rng(0).normal(size=(n_states, 1))
    return from_successors(successors, [1 - resets, resets], n_states), rewards


@pytest.mark.parametrize("gamma", [0.9, 0.9999])
@pytest.mark.parametrize(
    "model",
    [
        lambda: random_mdp(1000, 1, 5),
        lambda: random_mdp(2000, 1, 2),
        lambda: random_mdp(5000, 1, 1),
        lambda: shuffled(*slow_chain(5000, 1)),
        lambda: shuffled(*ring(5000)),
        lambda: ring(5000, resets=0.001),
        lambda: shuffled(grid_world(70)[0], random_mdp(4900, 4, 1)[1]),
    ],
    ids=["random", "thin", "deterministic", "chain", "ring", "resets", "grid"],
)
def test_evaluation_is_exact_on_every_structure(model, gamma):
    P, R = model()
    planner = planner_for(P, R, gamma)
    planner.start_greedy()
    assert planner.evaluate(0)
    exact = naive_values(P, R, gamma, planner.policy())
    assert abs(planner.values() - exact).max() <= max(1e-13, 2e-16 / (1 - gamma)) * abs(exact).max()


def test_threads_change_no_bit():
    P, R = random_mdp(20_000, 2, 64)
    one, two = (tctl.solve(P, R, 0.95, n_threads=n_threads) for n_threads in (1, 2))
    for field in ("values", "q", "policy", "error_bound", "n_iter"):
        np.testing.assert_array_equal(getattr(one, field), getattr(two, field))
    np.testing.assert_allclose(naive_q(P, R, 0.95, one.values).max(axis=1), one.values, 0, 2e-6)


def test_tiny_rewards_get_the_same_policy():
    P, R = random_mdp(300, 5, 4)
    np.testing.assert_array_equal(tctl.solve(P, R * 1e-12, 0.95).policy, tctl.solve(P, R, 0.95).policy)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("n_states", [3, 100])
def test_zero_rewards(gamma, n_states):
    solution = tctl.solve(random_mdp(n_states, 2, 3)[0], np.zeros((n_states, 2)), gamma)
    assert solution.converged
    assert not solution.values.any()
    assert not solution.policy.any()


@pytest.mark.parametrize("side", [6, 30])
@pytest.mark.parametrize("gamma", [0.99, 1])
def test_the_cap_warns_and_the_bound_still_holds(side, gamma):
    P, R = grid_world(side)
    R *= np.random.default_rng(0).random(R.shape)
    with pytest.warns(TctlWarning, match="max_iter=1"):
        capped = tctl.solve(P, R, gamma, max_iter=1)
    assert (capped.converged, capped.n_iter) == (False, 1)
    assert abs(capped.values - tctl.solve(P, R, gamma).values).max() <= capped.error_bound


@pytest.mark.parametrize("model", [random_mdp(200, 3, 4), grid_world(20)])
def test_a_tolerance_below_rounding_error_warns(model):
    with pytest.warns(TctlWarning, match="rounding"):
        solution = tctl.solve(*model, 0.99, tol=0)
    assert abs(solution.values - naive_solve(*model, 0.99)).max() <= solution.error_bound < 1e-9


def deterministic(successors, rewards):
    """The arguments of `solve` with γ = 1, from a successor per pair; -1 ends the episode."""
    return np.eye(len(successors) + 1)[np.ravel(successors), :-1], rewards, 1


@pytest.mark.parametrize(
    ("successors", "rewards", "values", "policy"),
    [
        ([[1], [2], [2]], [[1], [2], [0]], [3, 2, 0], [0, 0, 0]),
        ([[0, -1]], [[0, -1]], [0], [0]),  # waiting for ever beats paying to leave
        ([[0, -1]], [[0, 1]], [1], [1]),  # waiting ties with leaving, but never collects
        ([[0, -1]], [[-1, -50]], [-50], [1]),
        ([[1, -1], [0, -1]], [[0, 1], [0, 5]], [5, 5], [0, 1]),
        ([[1], [2], [1]], [[-3], [0], [0]], [-3, 0, 0], [0, 0, 0]),
        ([[1, -1], [0, -1]], [[1, 0], [-2, 0]], [1, 0], [0, 1]),
        ([[1, -1], [0, -1]], [[0, -2], [-1, -7]], [-2, -3], [1, 0]),  # a free step that only delays the cost
        ([[1], [1]], [[4], [-np.inf]], [4, 0], [0, -1]),
    ],
)
def test_undiscounted_loops(successors, rewards, values, policy):
    solution = tctl.solve(*deterministic(successors, rewards), episodic=True)
    assert (solution.values.tolist(), solution.policy.tolist()) == (values, policy)
    assert solution.converged


@pytest.mark.parametrize(
    ("successors", "rewards", "message"),
    [
        ([[-1], [1]], [[1], [1]], "state 1 is unbounded above"),
        ([[0, -1]], [[1e-3, 5]], "state 0 is unbounded above"),
        ([[1, -1], [0, -1]], [[2, 0], [-1, 0]], "unbounded above"),
        ([[-1], [1]], [[1], [-1]], "state 1 is unbounded below"),
        ([[1], [0]], [[1], [-1]], "has no limit"),
    ],
)
def test_unbounded_values(successors, rewards, message):
    with pytest.raises(InputError, match=message):
        tctl.solve(*deterministic(successors, rewards), episodic=True)


@given(seeds, st.sampled_from([-1, 1]))
def test_undiscounted_equals_the_best_of_all_policies(seed, sign):
    rng = np.random.default_rng(seed)
    P = dense(from_successors(rng.integers(5, size=(10, 2)), 0.5, 5))[:8, :4]
    R = sign * rng.choice([0.0, 0.0, 1.0, 2.0], (4, 2))

    def total(policy):
        """The reward of 2**40 steps, by repeated doubling."""
        moves, earned = P[np.arange(4) * 2 + policy], R[np.arange(4), policy]
        for _ in range(40):
            moves, earned = moves @ moves, earned + moves @ earned
        return earned

    best = np.max([total(list(policy)) for policy in itertools.product([0, 1], repeat=4)], axis=0)
    if abs(best).max() > 1e6:
        with pytest.raises(InputError, match="unbounded above" if sign > 0 else "unbounded below"):
            tctl.solve(P, R, 1, episodic=True)
    else:
        solution = tctl.solve(P, R, 1, episodic=True)
        np.testing.assert_allclose([solution.values, total(solution.policy)], [best, best], atol=1e-9)


def test_a_fair_random_walk_lasts_the_product_of_its_distances():
    states = np.arange(201)
    successors = np.where(states[:, None] % 200 == 0, states[:, None], states[:, None] + [-1, 1])
    solution = tctl.solve(from_successors(successors, 0.5, 201), (states[:, None] % 200 > 0) * 1, 1)
    assert abs(solution.values - states * (200 - states)).max() <= solution.error_bound <= 1e-6


def test_a_long_corridor_needs_few_iterations_and_no_recursion():
    states = np.arange(100_000)
    successors = np.stack([states, np.minimum(states + 1, states[-1])], axis=1).reshape(-1, 1)
    R = np.zeros((len(states), 2))
    R[-2, 1] = 1
    solution = tctl.solve(from_successors(successors, 1.0, len(states)), R, 1)
    assert solution.values[:-1].min() == 1
    assert solution.n_iter < 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("error", [-1e-9, 1e-9])
def test_slightly_wrong_sums_neither_end_nor_feed_an_undiscounted_loop(dtype, error):
    P = np.tile([[0.1, 0.2, 0.7 + error], [0, 0, 0]], (3, 1)).astype(dtype)
    np.testing.assert_allclose(tctl.solve(P, [[0, 1]] * 3, 1, episodic=True).values, 1, 1e-12)
    with pytest.raises(InputError, match="unbounded above"):
        tctl.solve(P, [[1, 1]] * 3, 1, episodic=True)


def read_only(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def wide_indices(array):
    matrix = scipy.sparse.csr_array(array)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


SMALL_P = np.array([[0.5, 0.5], [0, 1], [0.25, 0.75], [1, 0]])
SMALL_R = np.array([[1.0, 0], [-1, 2]])
DENSE_FORMS = [
    np.ndarray.tolist,
    np.asfortranarray,
    np.ma.masked_array,
    read_only,
    lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    *(lambda array, dtype=dtype: array.astype(dtype) for dtype in ("f2", "f4", ">f8", "g", "O")),
]
SPARSE_FORMS = [wide_indices] + [
    getattr(scipy.sparse, f"{name}_{kind}")
    for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
]


@pytest.mark.parametrize("form", DENSE_FORMS + SPARSE_FORMS)
def test_every_form_of_input_gives_the_same_answer(form):
    solution = tctl.solve(form(SMALL_P), form(SMALL_R) if form in DENSE_FORMS else SMALL_R, 0.9)
    np.testing.assert_allclose(solution.values, naive_solve(SMALL_P, SMALL_R, 0.9), 1e-13)


def test_a_model_with_no_transitions():
    solution = tctl.solve(scipy.sparse.csr_array((4, 2)), SMALL_R, 1, episodic=True)
    assert solution.values.tolist() == [1, 2]


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("P", "R", "message"),
    [
        (changed(SMALL_P, (2, 1), np.nan), SMALL_R, r"Row 2 of P \(state 1, action 0\) has nan in column 1"),
        (changed(SMALL_P, (1, 1), np.inf), SMALL_R, "Row 1 .* has inf in column 1"),
        (changed(SMALL_P, 3, [1.5, -0.5]), SMALL_R, "Row 3 .* has -0.5 in column 1"),
        (changed(SMALL_P, 3, 1e308), SMALL_R, r"Row 3 .* has 1e\+308"),
        (changed(SMALL_P, 3, 0), SMALL_R, "Row 3 .* sums to 0. .*episodic=True"),
        (changed(SMALL_P, 1, 0.6), SMALL_R, r"Row 1 .* sums to 1.2. Make it sum to 1\."),
        (SMALL_P, changed(SMALL_R, (1, 0), np.nan), r"R\[1, 0\] is nan"),
        (SMALL_P, changed(SMALL_R, (0, 1), np.inf), r"R\[0, 1\] is inf"),
        (SMALL_P, changed(SMALL_R, 1, -np.inf), "State 1 has no available action"),
        (SMALL_P, SMALL_R * 8e307, "too large"),
        (SMALL_P.T, SMALL_R, r"P must have shape \(4, 2\), not \(2, 4\)"),
        (SMALL_P, SMALL_R.ravel(), "R must have shape"),
        (np.zeros((0, 0)), np.zeros((0, 2)), "at least one"),
        (SMALL_P + 0j, SMALL_R, "real numbers"),
        (SMALL_P, [["1", "2"], ["3", "4"]], "real numbers"),
        (SMALL_P, [[1, 2], [3]], "rectangular"),
        (SMALL_P, np.ma.masked_less(SMALL_R, 0), "masked"),
    ],
)
def test_bad_arrays_are_named(form, P, R, message):
    with pytest.raises(InputError, match=message):
        tctl.solve(form(P), R, 0.9)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array, wide_indices])
@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("value", [-1, 7, 2**31 - 1, -(2**31)])
def test_damaged_sparse_matrices_are_refused(form, part, place, value):
    P = form(SMALL_P)
    getattr(P, part)[place] = value
    with pytest.raises(InputError, match="damaged"):
        tctl.solve(P, SMALL_R, 0.9)


def test_indices_that_would_wrap_or_overrun_are_refused():
    wide, short, coordinates = wide_indices(SMALL_P), wide_indices(SMALL_P), scipy.sparse.coo_array(SMALL_P)
    wide.indices[0] = 2**32
    short.data = short.data[:-1]
    coordinates.row[0] = 10**9
    for P in (wide, short, coordinates):
        with pytest.raises(InputError, match="damaged"):
            tctl.solve(P, SMALL_R, 0.9)


@pytest.mark.parametrize(
    "argument", [{"gamma": 1.1}, {"gamma": np.nan}, {"tol": -1}, {"max_iter": 0}, {"n_threads": 0}]
)
def test_bad_arguments_are_named(argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        tctl.solve(SMALL_P, SMALL_R, **{"gamma": 0.9} | argument)


def test_the_kernels_refuse_an_unchecked_model():
    with pytest.raises(ValueError, match="check"):
        Planner(ArrayMdp(None, None, SMALL_P.ravel(), SMALL_R, 0.9))


@pytest.mark.parametrize("as_dense", [False, True])
def test_a_thread_team_of_any_size_gives_the_same_bits(as_dense):
    P, R = random_mdp(700, 4, 500) if as_dense else random_mdp(20_000, 8, 8)
    one, *others = (tctl.solve(dense(P) if as_dense else P, R, 0.95, n_threads=n) for n in (1, 2, 3, 100))
    for other in others:
        np.testing.assert_array_equal(other.q, one.q)
        assert (other.error_bound, other.n_iter) == (one.error_bound, one.n_iter)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_thread_team_leaves_when_its_call_ends_or_fails():
    P, R = random_mdp(20_000, 4, 8)
    before = set(os.listdir("/proc/self/task"))
    for _ in range(20):
        tctl.solve(P, R, 0.9, n_threads=4)
        with pytest.raises(tctl.InputError):
            tctl.solve(2 * P, R, 0.9, n_threads=4)
    for _ in range(500):
        if not (lingering := set(os.listdir("/proc/self/task")) - before):
            break
        time.sleep(0.01)
    assert not lingering


@pytest.mark.parametrize("spread", [0.01, 1, 1e6])
@pytest.mark.parametrize("seed", range(5))
def test_the_backup_made_while_checking_dense_rows_changes_no_answer(seed, spread):
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.full(70, 0.3), 70 * 4) * rng.uniform(0.9, 1, (70 * 4, 1)) ** (seed % 2)
    R = np.where(rng.random((70, 4)) < 0.4, -np.inf, spread * rng.normal(seed - 2, size=(70, 4)))
    R[3] = -np.inf
    options = {"tol": 1e-9 * spread, "episodic": True}
    dense, sparse = (tctl.solve(form, R, 0.9, **options) for form in (P, scipy.sparse.csr_array(P)))
    np.testing.assert_allclose(dense.q, sparse.q, rtol=0, atol=4e-9 * spread)
    np.testing.assert_array_equal(dense.policy, sparse.policy)
