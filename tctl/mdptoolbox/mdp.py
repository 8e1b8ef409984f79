"""Textbook solvers for a finite MDP (Puterman 1994), with pymdptoolbox's interface.

Each is made from a model of S states and A actions, and its `run` sets `policy`, `V` and `time`. The span of
a change in the values is its greatest entry minus its least. Methods that stop on a span return their last
iterate as `V`, which can be far from the policy's value; `tctl.solve` gives exact values.

The stopping rules are pymdptoolbox's wherever those keep their promise. With no discount a small span
promises nothing: use `PolicyIteration` or `tctl.solve`.
"""

import math
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from types import MethodType
from typing import Any

import numpy as np

from tctl._core.solve.q_learning import SlowingLearner
from tctl._util.limits import check_size
from tctl._util.types import Floats, Offsets
from tctl.arrays.solve.solver import solve
from tctl.arrays.solve.steps import TIE_SHARE
from tctl.errors import InputError, TctlWarning
from tctl.mdptoolbox._arguments import actions, count, global_generator, per_state, positive, q_table, require
from tctl.mdptoolbox._arrays import ToolboxArrays
from tctl.mdptoolbox._steps import CompiledSteps, UserSteps, span_with_zero

__all__ = [
    "MDP",
    "FiniteHorizon",
    "PolicyIteration",
    "PolicyIterationModified",
    "QLearning",
    "RelativeValueIteration",
    "ValueIteration",
    "ValueIterationGS",
]

# The accuracy and the most steps of policy iteration's iterative evaluation.
EVALUATION_EPSILON = 1e-4
EVALUATION_STEPS = 10_000
# With no discount, modified policy iteration might never meet its stopping rule.
MOST_UNDISCOUNTED_ROUNDS = 100_000
# The default limit on iterations. One who sets a lower limit means to stop early, and needs no warning.
MANY_ITERATIONS = 1000
# Q-learning averages the size of its updates over windows of steps, and hears Ctrl-C between batches.
WINDOW = 100
BATCH = 100 * WINDOW


class MDP:
    """What the solvers share. To write your own, subclass it and define `run`.

    A subclass may call or override `_startRun`, `_endRun` and `_bellmanOperator(V=None)`, which returns a
    policy and finite new values. The solvers call them where the originals do.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S). In shape (S, A), -inf marks an unavailable action.
        discount: Above 0, and at most 1. None stands for 1.
        epsilon: Kept as an attribute for the solver's stopping rule, unless it is None.
        max_iter: Kept in the same way.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Attributes:
        S, A: The numbers of states and actions.
        P, R: Per action, its transition matrix and its vector of expected rewards.
        V, policy: After `run`, a value and an action per state.
        iter, time: The iterations and the seconds that `run` took.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> class ShortSighted(mdp.MDP):
        ...     def run(self):
        ...         self.policy, self.V = self._bellmanOperator([0] * self.S)
        >>> solver = ShortSighted(*example.forest(), discount=0.9, epsilon=None, max_iter=None)
        >>> solver.run()
        >>> solver.policy.tolist()
        [0, 1, 0]
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None,
        epsilon: float | None,
        max_iter: int | None,
        skip_check: bool = False,
    ) -> None:
        self.discount = 1.0 if discount is None else positive("discount", discount, most=1)
        if epsilon is not None:
            self.epsilon = positive("epsilon", epsilon)
        if max_iter is not None:
            self.max_iter = count("max_iter", max_iter)
        self._arrays = model = ToolboxArrays(transitions, reward, skip_check=skip_check)
        self._prepared: tuple[float, CompiledSteps] | None = (
            self.discount,
            CompiledSteps(model.checked(self.discount)),
        )
        self.S, self.A = model.n_states, model.n_actions
        self.P, self.R = model.matrices, tuple(model.rewards.T)
        self.verbose = False
        self.time: Any = None
        self.iter = 0
        self.V: Any = None
        self.policy: Any = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.S} states, {self.A} actions, discount {self.discount:g}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_turn"} | {"_prepared": None}

    @cached_property
    def _turn(self) -> AbstractContextManager[Any]:
        """The kernels keep their work in one place, so threads that share a solver take turns."""
        return threading.RLock()

    def setVerbose(self) -> None:
        """Make `run` print a line per iteration."""
        self.verbose = True

    def setSilent(self) -> None:
        """Make `run` print nothing, as it does at first."""
        self.verbose = False

    def run(self) -> None:
        """Solve the MDP, starting from the current `V` and `policy`."""
        with self._turn:
            self._startRun()
            try:
                self._solve()
            finally:
                if self._prepared:
                    self._prepared[1].planner.arrays.dismiss()
            self._endRun()

    def _startRun(self) -> None:
        """Start the clock. Users may call this and `_endRun`, or override them."""
        self.time = time.time()

    def _endRun(self) -> None:
        """Make `V` and `policy` tuples, and stop the clock."""
        self.V, self.policy = (tuple(np.asarray(result).tolist()) for result in (self.V, self.policy))
        self.time = time.time() - self.time

    def _solve(self) -> None:
        raise NotImplementedError("MDP is a base class. Use one of its solvers, or define run().")

    def _start(self, values: Any, policy: Offsets | None = None) -> CompiledSteps:
        """The steps of a run, which use `_bellmanOperator` if a user has replaced it."""
        steps = self._compiled_steps(values, policy)
        return UserSteps(steps.mdp, self._user_backup) if self._overridden() else steps

    def _overridden(self, name: str = "_bellmanOperator") -> bool:
        return bool(getattr(self, name) != MethodType(_OWN_METHODS[name], self))

    def _user_backup(self, values: Floats) -> tuple[Any, Any]:
        self.V = values
        self.policy, values = self._bellmanOperator()
        return self.policy, values

    def _compiled_steps(self, values: Any, policy: Offsets | None = None) -> CompiledSteps:
        if self._prepared is None or self._prepared[0] != self.discount:
            self._prepared = (
                self.discount,
                CompiledSteps(self._arrays.checked(positive("discount", self.discount, 1))),
            )
        steps = self._prepared[1]
        steps.planner.start_from(per_state("V", values, self.S), policy)
        return steps

    def _bellmanOperator(self, V: Any = None) -> tuple[Offsets, Floats]:
        """The greedy policy and the values after one backup. Users may call it or override it."""
        with self._turn:
            steps = self._compiled_steps(self.V if V is None else V)
            steps.bellman()
            return steps.greedy(), steps.planner.values()

    def _threshold(self, epsilon: float) -> float:
        """A span below this makes the greedy policy epsilon-optimal."""
        return epsilon * (1 - self.discount) / self.discount if self.discount < 1 else epsilon

    def _report(self, measure: str, amount: float) -> None:
        if self.verbose:
            print(f"Iteration {self.iter}: {measure} {amount}")

    def _solve_undiscounted(self, max_iter: int = 10_000) -> None:
        found = solve(self._arrays.by_state(), self._arrays.rewards, 1, episodic=True, max_iter=max_iter)
        self.iter += found.n_iter
        self._finish(found.values, found.policy, found.converged)

    def _solved_undiscounted(self) -> bool:
        """Finish an undiscounted run exactly, unless the values are unbounded or the backup is replaced."""
        if self._overridden():
            return False
        try:
            self._solve_undiscounted()
        except InputError:
            return False
        return True

    def _finish(self, values: Floats, policy: Offsets, converged: bool) -> None:
        self.V, self.policy = values, policy
        if self.verbose:
            print("Stopped: converged." if converged else "Stopped: reached the most iterations allowed.")


def _warn_unsettled(remedy: str, stacklevel: int = 4) -> None:
    message = f"The values do not settle, so its policy may be far from the best. {remedy}"
    warnings.warn(message, TctlWarning, stacklevel=stacklevel)


class FiniteHorizon(MDP):
    """Plan for a fixed number of stages, by backward induction.

    `V` has shape (S, N + 1) and `policy` shape (S, N), with a column per stage.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        N: The number of stages.
        h: What each state is worth after the last stage. By default, 0.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.FiniteHorizon(P, R, discount=0.9, N=2)
        >>> solver.run()
        >>> solver.policy[:, -1].tolist()  # the last stage takes the highest reward
        [0, 1, 1, 0]
    """

    def __init__(
        self, transitions: Any, reward: Any, discount: float, N: int, h: Any = None, skip_check: bool = False
    ) -> None:
        self.N = count("N", N)
        super().__init__(transitions, reward, discount, None, None, skip_check)
        del self.iter
        check_size(self.S * (self.N + 1), f"The values of {self.N:,} stages", "Use a shorter horizon.")
        self.V = np.zeros((self.S, self.N + 1))
        self.policy = np.zeros((self.S, self.N), np.int64)
        if h is not None:
            self.V[:, -1] = per_state("h", h, self.S)

    def _solve(self) -> None:
        steps, overridden = self._compiled_steps(self.V[:, self.N]), self._overridden()
        for stage in reversed(range(self.N)):
            if overridden:
                self.policy[:, stage], self.V[:, stage] = self._bellmanOperator(self.V[:, stage + 1])
            else:
                steps.bellman()
                self.V[:, stage], self.policy[:, stage] = steps.planner.values(), steps.greedy()
            if self.verbose:
                print(f"Stage {stage}: policy {self.policy[:, stage].tolist()}")

    def _endRun(self) -> None:
        """`V` and `policy` stay arrays."""
        self.time = time.time() - self.time


class PolicyIteration(MDP):
    """Evaluate a policy, take the greedy one, and stop when that changes nothing.

    Unlike the original, it stops on returning to any earlier policy, and finishes exactly an iterative
    evaluation that takes over 10,000 steps. With a discount of 1 it runs `tctl.solve`, which picks its own
    first policy and refuses unbounded values.

    A subclass may call or override `_computePpolicyPRpolicy`, `_evalPolicyMatrix` and `_evalPolicyIterative`.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        policy0: The first policy. By default, each state's action of highest reward.
        max_iter: The most policies to evaluate.
        eval_type: 0 or "matrix" evaluates exactly, and 1 or "iterative" to within 1e-4.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.PolicyIteration(P, R, discount=0.9)
        >>> solver.run()
        >>> solver.policy, round(solver.V[0], 2)
        ((0, 0, 0, 0), 3.65)
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        policy0: Any = None,
        max_iter: int = 1000,
        eval_type: int | str = 0,
        skip_check: bool = False,
    ) -> None:
        require(
            eval_type in (0, "matrix", 1, "iterative"),
            f"eval_type must be 0, 'matrix', 1 or 'iterative', not {eval_type!r}.",
        )
        super().__init__(transitions, reward, discount, None, max_iter, skip_check)
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        self.V = np.zeros(self.S)
        if policy0 is not None:
            self.policy = actions("policy0", policy0, self.S, self.A)
        elif self._overridden():
            self.policy = self._bellmanOperator(np.zeros(self.S))[0]
        else:
            self.policy = self._arrays.rewards.argmax(axis=1)

    def _solve(self) -> None:
        steps = self._start(self.V, self._actions())
        exact = self.eval_type == "matrix"
        singular = exact and self.discount == 1 and steps.mdp.greatest_discount >= 1
        if singular and not self._overridden() and not self._evaluation_overridden(exact):
            # These equations are singular, and a greedy policy may wait for ever. `solve` handles both.
            self._solve_undiscounted(self.max_iter)
        elif not self._iterate_policy(steps, exact, self.max_iter) and self.max_iter >= MANY_ITERATIONS:
            _warn_unsettled("Raise max_iter, or use tctl.solve.")

    def _iterate_policy(self, steps: CompiledSteps, exact: bool, max_iter: float) -> bool:
        policy, tried = steps.planner.policy(), set()
        overridden = self._evaluation_overridden(exact)
        while True:
            self.iter += 1
            self.policy = policy
            if overridden:
                self._evaluate_as_overridden(
                    steps, self._evalPolicyMatrix if exact else self._evalPolicyIterative
                )
            elif exact:
                steps.evaluate()
            else:
                steps.planner.start_from(np.zeros(self.S), policy)
                threshold = self._evaluation_threshold(EVALUATION_EPSILON)
                if not steps.follow_until(threshold, EVALUATION_STEPS) and steps.mdp.greatest_discount < 1:
                    steps.evaluate()
            values = steps.planner.values()
            low, high = steps.bellman()
            self._after_evaluation(values, policy, max(high, -low))
            improved = steps.adopt(TIE_SHARE)
            self._report("actions changed", int(np.count_nonzero(improved != policy)))
            # Rounding error can lead back to any earlier policy, not only to the last one.
            tried.add(hash(policy.tobytes()))
            if (stable := hash(improved.tobytes()) in tried) or self.iter >= max_iter:
                break
            policy = improved
        self._finish(values, policy, stable)
        return stable

    def _after_evaluation(self, values: Floats, policy: Offsets, residual: float) -> None:
        """For a subclass that keeps statistics. `residual` is the most that a backup changes a value."""

    def _evaluation_threshold(self, epsilon: float) -> float:
        """A step that changes no value by this much leaves them within `epsilon` of the policy's."""
        return epsilon * (1 - self.discount) / self.discount

    def _evaluation_overridden(self, exact: bool) -> bool:
        evaluation = "_evalPolicyMatrix" if exact else "_evalPolicyIterative"
        return self._overridden(evaluation) or self._overridden("_computePpolicyPRpolicy")

    def _evaluate_as_overridden(self, steps: CompiledSteps, evaluate: Callable[[], object]) -> None:
        self.V, self.policy = steps.planner.values(), steps.planner.policy()
        evaluate()
        steps.planner.start_from(per_state("V", self.V, self.S), self._actions())

    def _actions(self) -> Offsets:
        return actions("policy", self.policy, self.S, self.A)

    def _computePpolicyPRpolicy(self) -> tuple[Floats, Floats]:
        """The dense transition matrix and the rewards of `policy`. Users may call it or override it."""
        return self._arrays.of_policy(self._actions())

    def _policy_steps(self, values: Any) -> tuple[CompiledSteps, Floats]:
        """Steps that follow `policy` from these values, and its rewards."""
        if not self._overridden("_computePpolicyPRpolicy"):
            policy = self._actions()
            return self._compiled_steps(values, policy), self._arrays.rewards[np.arange(self.S), policy]
        transitions, rewards = self._computePpolicyPRpolicy()
        steps = CompiledSteps(ToolboxArrays([transitions], rewards, skip_check=True).checked(self.discount))
        steps.planner.start_from(per_state("V", values, self.S))
        return steps, rewards

    def _evalPolicyMatrix(self) -> tuple[Floats, Floats, None]:
        """Make `V` the exact values of `policy`. Users may call it or override it."""
        with self._turn:
            steps, rewards = self._policy_steps(0)
            steps.evaluate()
            self.V = steps.planner.values()
            return self.V, rewards, None

    def _evalPolicyIterative(
        self, V0: Any = 0, epsilon: float = EVALUATION_EPSILON, max_iter: int = EVALUATION_STEPS
    ) -> tuple[Floats, Floats, int]:
        """Likewise, by steps from `V0` until `V` is within `epsilon`. The number of steps comes last."""
        threshold, max_iter = self._evaluation_threshold(epsilon), count("max_iter", max_iter)
        with self._turn:
            steps, rewards = self._policy_steps(V0)
            n_steps = 1
            while not steps.follow_until(threshold, 1) and n_steps < max_iter:
                n_steps += 1
            self.V = steps.planner.values()
            return self.V, rewards, n_steps


# As they are before a user patches the classes.
_OWN_METHODS = {
    name: getattr(PolicyIteration, name)
    for name in ("_bellmanOperator", "_computePpolicyPRpolicy", "_evalPolicyMatrix", "_evalPolicyIterative")
}


class PolicyIterationModified(PolicyIteration):
    """Follow each backup with a few steps of its policy, until the policy is `epsilon`-optimal.

    Unlike the original, it finishes exactly where one huge reward would leave the stop to rounding error, and
    after 100,000 backups with no discount. If the values are then unbounded, it warns.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        epsilon: The most value that the policy may lose in any state, if the discount is below 1.
        max_iter: The most steps after each backup. It does not limit the backups.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.PolicyIterationModified(P, R, discount=0.9, max_iter=5)
        >>> solver.run()
        >>> solver.policy
        (0, 0, 0, 0)
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = 10,
        skip_check: bool = False,
    ) -> None:
        self.epsilon = positive("epsilon", epsilon)
        super().__init__(transitions, reward, discount, None, max_iter, "iterative", skip_check)
        self.thresh = self._threshold(self.epsilon)
        if self.discount < 1:
            # From below every policy's value, the iterates can only rise.
            rewards = self._arrays.rewards
            self.V += 1 / (1 - self.discount) * rewards[rewards > -math.inf].min()

    def _solve(self) -> None:
        steps, overridden = self._start(self.V), self._evaluation_overridden(exact=False)
        while True:
            self.iter += 1
            span = steps.span(*steps.bellman())
            policy, noise = steps.adopt(), steps.noise()
            self._report("span", span)
            settled = span < self.thresh or span <= noise
            if settled or (self.discount == 1 and self.iter >= MOST_UNDISCOUNTED_ROUNDS):
                break
            if overridden:
                self._evaluate_as_overridden(
                    steps, lambda: self._evalPolicyIterative(self.V, self.epsilon, self.max_iter)
                )
            else:
                steps.follow_until(self.thresh if self.discount < 1 else 0, self.max_iter)

        # One huge reward makes the first values huge, and their rounding error can swamp the span.
        proven = span + noise < self.thresh
        if not proven and steps.mdp.greatest_discount < 1:
            self._iterate_policy(steps, True, math.inf)
        elif proven or overridden or not self._solved_undiscounted():
            self._finish(steps.planner.values(), policy, settled)
            if not settled:
                _warn_unsettled("Use a discount below 1.")


class QLearning(MDP):
    """Learn the actions' values from simulated steps. It follows `numpy.random.seed`.

    Step n explores with probability 1/log(n + 2), and learns at the rate 1/sqrt(n + 2). The walk jumps to a
    random state every hundred steps.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        n_iter: The number of steps, at least 10,000.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Attributes:
        Q: The learnt values, shape (S, A).
        mean_discrepancy: The mean size of the updates in each hundred steps.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.QLearning(P, R, discount=0.9, n_iter=20_000)
        >>> solver.run()
        >>> solver.Q.shape, len(solver.mean_discrepancy)
        ((4, 2), 200)
    """

    def __init__(
        self, transitions: Any, reward: Any, discount: float, n_iter: int = 10000, skip_check: bool = False
    ) -> None:
        super().__init__(transitions, reward, discount, None, count("n_iter", n_iter, 10000), skip_check)
        del self.iter
        self.R = reward
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []

    def _solve(self) -> None:
        arrays = self._compiled_steps(0).planner.arrays
        self.Q = q_table(self.Q, self._arrays.rewards)
        learner = SlowingLearner(arrays, global_generator(), self._arrays.entry_rewards, self.Q.ravel())
        for done in range(0, self.max_iter, BATCH):
            updates = np.empty(min(BATCH, self.max_iter - done))
            learner.advance(updates)
            windows = updates[: len(updates) // WINDOW * WINDOW].reshape(-1, WINDOW)
            self.mean_discrepancy.extend(windows.mean(axis=1))
        self._finish(self.Q.max(axis=1), self.Q.argmax(axis=1), False)


class RelativeValueIteration(MDP):
    """Maximise the reward per step in the long run, with no discount.

    On a periodic chain the original never settles. This one takes half steps after 500 iterations, if the
    span has stopped falling.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        epsilon: Stop when a backup's span is below this.
        max_iter: The most backups.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Attributes:
        average_reward: After `run`, the reward per step.
        gain: The value of the last state. Each backup is lowered by it, which keeps the values bounded.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.RelativeValueIteration(P, R, epsilon=1e-6)
        >>> solver.run()
        >>> solver.policy, round(float(solver.average_reward), 3)
        ((0, 0, 0, 0), 0.5)
    """

    _KEEPS_LAST_BACKUP = True

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        epsilon: float = 0.01,
        max_iter: int = 1000,
        skip_check: bool = False,
    ) -> None:
        super().__init__(
            transitions, reward, None, positive("epsilon", epsilon), count("max_iter", max_iter), skip_check
        )
        self.V = np.zeros(self.S)
        self.discount, self.gain = 1, 0.0
        self.average_reward: float | None = None

    def _solve(self) -> None:
        steps = self._start(self.V)
        values, span, damped = steps.planner.values(), math.inf, False
        while True:
            self.iter += 1
            low, high = steps.bellman()
            # On a periodic chain the values swing for ever. Half steps calm them, and keep the best policy.
            damped = damped or (self.iter > MANY_ITERATIONS / 2 and high - low > 0.999999 * span)
            span = high - low
            self._report("span", span)
            steps.planner.shift(-self.gain)
            before, values = values, steps.planner.values()
            if (converged := span < self.epsilon) or self.iter >= self.max_iter:
                break
            if damped:
                values = (before + values) / 2
                steps.planner.start_from(values)
            self.gain = float(values[-1])
        values = values if self._KEEPS_LAST_BACKUP else before
        self.gain, self.average_reward = float(values[-1]), np.float64(low)
        self._finish(values, steps.greedy(), converged)
        if not converged and self.max_iter >= MANY_ITERATIONS:
            _warn_unsettled("Raise max_iter. If the average reward depends on the start, use a discount.")


class ValueIteration(MDP):
    """Back up the values until the greedy policy is `epsilon`-optimal.

    The original overwrites your `max_iter`, and this one honours it. Its default is one backup short, so one
    more mends `policy`; `V` and `iter` are the original's. With no discount, `tctl.solve` finishes a run that
    reaches the default. If it cannot, as when values are unbounded, there is a warning.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        epsilon: The most value that the policy may lose in any state, if the discount is below 1.
        max_iter: The most backups. By default, as many as `epsilon` can need, or 1000 if the discount is 1.
        initial_value: The first values: one number, or one per state.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.ValueIteration(P, R, discount=0.9)
        >>> solver.run()
        >>> solver.policy
        (0, 0, 0, 0)
    """

    _UNDISCOUNTED_MAX_ITER = MANY_ITERATIONS
    _default_max_iter: int | None = None

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int | None = None,
        initial_value: Any = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, positive("epsilon", epsilon), max_iter, skip_check)
        self.V = per_state("initial_value", initial_value, self.S)
        self.thresh = self._threshold(self.epsilon)
        if max_iter is None:
            self.max_iter = self._enough_backups() if self.discount < 1 else self._UNDISCOUNTED_MAX_ITER
            self._default_max_iter = self.max_iter

    def _enough_backups(self) -> int:
        """Each backup shrinks the span by the discount times the mass that the rows do not share."""
        steps = self._start(self.V)
        span = steps.span(*steps.bellman())
        shared = 0 if steps.uneven else self._arrays.common_mass()
        return self._steps_to_shrink(span, self.discount * (1 - shared))

    def _steps_to_shrink(self, span: float, rate: float) -> int:
        if span <= self.thresh:
            return 1
        require(math.isfinite(span), "The values overflow. Scale down the rewards or initial_value.")
        if rate < 1e-12:
            return 2  # all rows are alike, so the second backup's span is 0
        return math.ceil((math.log(self.thresh or 5e-324) - math.log(span)) / math.log(rate))

    def _after_sweep(self, steps: CompiledSteps, span: float) -> None:
        """For a subclass that keeps statistics."""

    def _iterate(self, steps: CompiledSteps, sweep: Callable[[], float]) -> bool:
        while True:
            self.iter += 1
            span = sweep()
            self._after_sweep(steps, span)
            self._report("span", span)
            if (converged := span < self.thresh) or self.iter >= self.max_iter:
                return converged

    def _conclude(self, values: Floats, policy: Offsets, converged: bool) -> None:
        if not converged and self.discount == 1 and self.max_iter == self._default_max_iter:
            if self._solved_undiscounted():
                return
            _warn_unsettled("Raise max_iter, or use a discount below 1.", stacklevel=5)
        self._finish(values, policy, converged)

    def _solve(self) -> None:
        steps = self._start(self.V)
        converged = self._iterate(steps, lambda: steps.span(*steps.bellman()))
        values, policy = steps.planner.values(), steps.greedy()
        at_bound = not converged and self.discount < 1 and self.max_iter == self._default_max_iter
        if at_bound and not self._overridden():
            # pymdptoolbox's bound is one backup short of proving the policy.
            policy = steps.mend(policy, self.thresh * self.discount)
        self._conclude(values, policy, converged)


class ValueIterationGS(ValueIteration):
    """Value iteration that uses each new value at once (Gauss-Seidel). One more sweep gives the policy.

    As in pymdptoolbox, the sweeps do not call `_bellmanOperator`. The original can stop far from the best
    policy, when all values still rise or fall alike. This one goes on until it has shown the policy to be
    `epsilon`-optimal. Whole numbers as `initial_value` do not make the values whole.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        discount: Above 0, and at most 1.
        epsilon: The most value that the policy may lose in any state, if the discount is below 1.
        max_iter: The most sweeps. The default is value iteration's, or 10 if the discount is 1, and is
            exceeded if the policy needs it.
        initial_value: The first values: one number, or one per state.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.mdptoolbox import example, mdp
        >>> P, R = example.forest(S=4, p=0.5)
        >>> solver = mdp.ValueIterationGS(P, R, discount=0.9)
        >>> solver.run()
        >>> solver.policy
        (0, 0, 0, 0)
    """

    _UNDISCOUNTED_MAX_ITER = 10

    def _solve(self) -> None:
        steps, unlimited = self._compiled_steps(self.V), self.max_iter == self._default_max_iter
        converged = self._iterate(steps, lambda: steps.span(*steps.gauss_seidel()))
        # A sweep passes on more of a shared change to some states than to others, so only a span that
        # includes 0 proves anything. Most policies are right long before that is small.
        span = span_with_zero(*steps.gauss_seidel())
        values, policy = steps.planner.values(), steps.greedy()
        in_doubt = span >= self.thresh and max(self.discount, steps.mdp.greatest_discount) < 1
        if in_doubt and (unlimited or self.iter < self.max_iter):
            converged = steps.regret() < self.thresh * self.discount
            if not converged:
                if unlimited:
                    enough = self.iter + self._steps_to_shrink(span, steps.mdp.greatest_discount)
                    self.max_iter = self._default_max_iter = enough
                steps.planner.start_from(values)
                converged = self._iterate(steps, lambda: span_with_zero(*steps.gauss_seidel()))
                values, policy = steps.planner.values(), steps.greedy()
        self._conclude(values, policy, converged)
