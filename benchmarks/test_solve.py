"""`solve` beside mdpsolver and QuantEcon. Every side starts from its own input format, ready made."""

import mdpsolver
import numpy as np
import scipy.sparse
from quantecon.markov import DiscreteDP

import tctl
from tests.inputs.mdps import grid_world, random_mdp, slow_chain

TOL = 1e-6


def agree(ours, theirs):
    assert ours.converged
    np.testing.assert_allclose(ours.values, theirs, rtol=0, atol=2 * TOL)


def race_quantecon(race, P, R, gamma, *, steps, **options):
    """`steps` is the best k for modified policy iteration, or None where policy iteration is faster."""
    n_states, n_actions = R.shape
    if scipy.sparse.issparse(P):
        arguments = (R.ravel(), scipy.sparse.csr_matrix(P), gamma, *np.divmod(np.arange(R.size), n_actions))
    else:
        arguments = (R, P.reshape(n_states, n_actions, n_states), gamma)

    def peer():
        model = DiscreteDP(*arguments)
        if steps is None:
            return model.policy_iteration(max_iter=10_000).v
        # Its epsilon bounds the policy's loss, which is twice the values' error.
        return model.modified_policy_iteration(epsilon=2 * TOL, max_iter=10_000, k=steps).v

    method = "policy iteration" if steps is None else f"modified policy iteration, k={steps}"
    race(lambda: tctl.solve(P, R, gamma, tol=TOL), peer, agree, peer_name=f"QuantEcon, {method}", **options)


def test_solve_14_states(race):
    P, R = random_mdp(14, 3, 8)
    P = P.toarray()
    by_state = P.reshape(14, 3, 14)
    lists = {
        "rewards": R.tolist(),
        "tranMatProbs": [[row[row > 0].tolist() for row in rows] for rows in by_state],
        "tranMatColumns": [[np.flatnonzero(row).tolist() for row in rows] for rows in by_state],
    }

    def peer():
        model = mdpsolver.model()
        model.mdp(discount=0.95, **lists)
        model.solve(tolerance=2 * TOL, parIterLim=10, parallel=False)
        return model.getValueVector()

    race(lambda: tctl.solve(P, R, 0.95, tol=TOL), peer, agree, peer_name="mdpsolver", target=2, calls=500)


def test_solve_250_states(race):
    race_quantecon(race, *random_mdp(250, 10, 8), 0.95, steps=4, target=5, calls=50)


def test_solve_10_000_random_states(race, size):
    race_quantecon(race, *random_mdp(size(10_000, 500), 10, 8), 0.95, steps=8, target=2, calls=5)


def test_solve_200_000_random_states(race, size):
    race_quantecon(race, *random_mdp(size(200_000, 500), 10, 8), 0.95, steps=8, target=2, rounds=5)


def test_solve_slow_mixing_chain(race, size):
    race_quantecon(race, *slow_chain(size(10_000, 500), 10), 0.99, steps=None, target=3)


def test_solve_grid_world(race, size):
    race_quantecon(race, *grid_world(size(100, 10)), 0.99, steps=10)


def test_solve_500_actions(race, size):
    race_quantecon(race, *random_mdp(size(1000, 60), 500, 8), 0.95, steps=20)


def test_solve_dense(race, size):
    n_states, rng = size(1000, 60), np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(n_states), 5 * n_states), rng.normal(size=(n_states, 5))
    race_quantecon(race, P, R, 0.95, steps=4, target=2, calls=3)
