"""`solve` and its result. The mathematics and the stopping rule are in policy_iteration.py."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tctl._util.table import Result, Table
from tctl._util.types import Floats, Offsets
from tctl._util.words import plural
from tctl.arrays.solve.checked_mdp import checked_mdp
from tctl.arrays.solve.policy_iteration import optimise
from tctl.errors import TctlWarning, finite_number, whole_number


@dataclass(eq=False, slots=True, repr=False)
class Solution(Result):
    """What `solve` found.

    Attributes:
        values: The optimal value of each state, shape (S,).
        q: The optimal value of each action in each state, shape (S, A); -inf where it is unavailable.
        policy: A best action for each state, shape (S,); -1 where there is none. With `gamma=1`, follow
            this and not the largest `q`: waiting for free ties there with collecting the reward.
        error_bound: No entry of `values` is further than this from the exact answer. Rounding keeps it above
            about 1e-15 of the largest value, over 1 - gamma. With `gamma=1` it bounds the distance to the
            exact value of `policy`, on which no action gains more than rounding error.
        n_iter: The number of policies evaluated.
        converged: Whether `error_bound` is within the tolerance. If not, `solve` has warned.

    Example:
        >>> import tctl
        >>> solution = tctl.solve([[1.0], [1.0]], [[1, 2]], gamma=0.5)  # one state, with two actions
        >>> solution.values.tolist(), solution.q.tolist(), solution.policy.tolist()
        ([4.0], [[3.0, 4.0]], [1])
    """

    values: Floats
    q: Floats
    policy: Offsets
    error_bound: float
    n_iter: int
    converged: bool

    def table(self) -> Table:
        """A row per state, with its best action and its value."""
        return Table({"state": np.arange(len(self.values)), "action": self.policy, "value": self.values})

    def _remarks(self) -> list[str]:
        outcome = "Converged" if self.converged else "Did not converge"
        return [f"{outcome} in {plural(self.n_iter, 'iteration')}. Error bound: {self.error_bound:.3g}."]


def solve(
    P: Any,
    R: ArrayLike,
    gamma: float,
    *,
    tol: float = 1e-6,
    episodic: bool = False,
    max_iter: int = 10_000,
    n_threads: int | None = None,
) -> Solution:
    """Find the optimal values and policy of a finite MDP with S states and A actions.

    Args:
        P: Transition probabilities, shape (S * A, S), dense or SciPy sparse. Row s * A + a belongs to action
            a in state s, and sums to 1 within 1e-8 (1e-5 in float32, 1e-3 in float16). Sparse input stays
            sparse, and CSR with float64 data and int32 indices is not copied.
        R: Expected rewards, shape (S, A). -inf marks an unavailable action, whose row may be empty.
        gamma: The discount, from 0 to 1. With 1, every state must be able to end its episode, or to reach
            states where it can earn 0 for ever.
        tol: The largest error to accept in any value. If every value is below 1, it shrinks in proportion.
        episodic: Allow rows that sum to less than 1, and states with no action. Episodes end there.
        max_iter: The most policies to evaluate.
        n_threads: The most threads to use; by default, every allowed core. It changes no bit of the result.

    Raises:
        InputError: The arrays are not an MDP, or a value is unbounded.

    Warns:
        TctlWarning: `max_iter` or rounding error kept the result from being within `tol`.

    Example:
        Asking again costs 1, and ends the call half the time. Giving up costs 5.

        >>> import tctl
        >>> solution = tctl.solve([[0.5], [0.0]], [[-1, -5]], gamma=1, episodic=True)
        >>> solution.policy.tolist(), solution.values.tolist()
        ([0], [-2.0])
    """
    gamma = finite_number("gamma", gamma, least=0, most=1)
    tol = finite_number("tol", tol, least=0)
    max_iter = min(whole_number("max_iter", max_iter, least=1), 2**62)
    if n_threads is not None:
        whole_number("n_threads", n_threads, least=1)
    mdp = checked_mdp(P, R, gamma, episodic=episodic, n_threads=n_threads)

    try:
        error_bound, n_iter = optimise(mdp, tol, max_iter)
    finally:
        mdp.planner.arrays.dismiss()
    if not error_bound <= tol:
        cause = (
            f"it stopped at max_iter={max_iter}. Raise max_iter"
            if n_iter >= max_iter
            else "rounding error allows no better for values this large or episodes this long. Raise tol"
        )
        warnings.warn(
            f"solve's error bound is {error_bound:.3g}, above tol={tol:g}: {cause}.",
            TctlWarning,
            stacklevel=2,
        )
    planner = mdp.planner
    q = planner.q.reshape(mdp.n_states, mdp.n_actions)
    return Solution(planner.values(), q, planner.policy(), error_bound, n_iter, error_bound <= tol)
