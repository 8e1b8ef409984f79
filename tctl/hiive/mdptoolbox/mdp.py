"""The solvers of `tctl.mdptoolbox.mdp`, with mdptoolbox-hiive's interface.

The discount is called `gamma`. `ValueIteration`, `PolicyIteration` and `QLearning` keep statistics:

- `run_stats`, which `run` returns, has a dict every `run_stat_frequency` iterations. Its keys are "State",
  "Action", "Reward", "Error", "Time", "Max V", "Mean V" and "Iteration". Q-learning adds "Alpha", "Epsilon"
  and "Gamma".
- `error_mean` and `v_mean` have, for each hundred rows, the mean "Error" and an array of "Mean V". As in the
  fork, value iteration's `v_mean` is empty.
- `p_cumulative` has (iteration, policy) for each row whose policy is new.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tctl._core.solve.q_learning import DecayingLearner, LearningSettings
from tctl._util.types import Floats, Offsets
from tctl.hiive.mdptoolbox._recording import RecordingSolver, RunStats
from tctl.mdptoolbox import mdp
from tctl.mdptoolbox._arguments import count, global_generator, positive, q_table, share
from tctl.mdptoolbox._steps import CompiledSteps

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


class MDP(mdp.MDP):
    """What the solvers share. To write your own, subclass it and define `run`.

    Args:
        transitions: Probabilities of shape (A, S, S), or A dense or sparse matrices.
        reward: Shape (S,), (S, A) or (A, S, S).
        gamma: The discount: above 0, and at most 1. None stands for 1.
        epsilon: Kept as an attribute for the solver's stopping rule, unless it is None.
        max_iter: Kept in the same way.
        skip_check: Accept rows of probabilities that do not sum to 1.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> model = mdp.MDP(*example.forest(), gamma=0.9, epsilon=None, max_iter=None)
        >>> model.S, model.A, model.gamma
        (3, 2, 0.9)
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float | None,
        epsilon: float | None,
        max_iter: int | None,
        skip_check: bool = False,
    ) -> None:
        gamma = None if gamma is None else positive("gamma", gamma, most=1)
        super().__init__(transitions, reward, gamma, epsilon, max_iter, skip_check)

    @property
    def gamma(self) -> float:
        """The discount."""
        return self.discount

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self.discount = gamma


class FiniteHorizon(mdp.FiniteHorizon, MDP):
    """Plan for a fixed number of stages. `V` and `policy` have a column per stage.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        N: The number of stages.
        h: What each state is worth after the last stage. By default, 0.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.FiniteHorizon(*example.forest(), gamma=0.9, N=5)
        >>> solver.run()
        >>> solver.policy.shape
        (3, 5)
    """

    def __init__(
        self, transitions: Any, reward: Any, gamma: float, N: int, h: Any = None, skip_check: bool = False
    ) -> None:
        super().__init__(transitions, reward, gamma, N, h, skip_check)


class PolicyIteration(RecordingSolver, mdp.PolicyIteration, MDP):
    """Evaluate a policy, take the greedy one, and stop when that changes nothing.

    A row's "Error" is the most that a backup changes one of the policy's values.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        policy0: The first policy. By default, each state's action of highest reward.
        max_iter: The most policies to evaluate.
        eval_type: 0 or "matrix" evaluates exactly, and 1 or "iterative" to within 1e-4.
        run_stat_frequency: The iterations per row of `run_stats`. By default, one per 10,000 of `max_iter`.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> stats = mdp.PolicyIteration(*example.forest(), gamma=0.9).run()
        >>> [round(float(row["Max V"]), 1) for row in stats]
        [23.2, 33.5]
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float,
        policy0: Any = None,
        max_iter: int = 1000,
        eval_type: int | str = 0,
        skip_check: bool = False,
        run_stat_frequency: int | None = None,
    ) -> None:
        super().__init__(transitions, reward, gamma, policy0, max_iter, eval_type, skip_check)
        self._set_frequency(run_stat_frequency)

    def _after_evaluation(self, values: Floats, policy: Offsets, residual: float) -> None:
        self._record(values, policy, residual)


class PolicyIterationModified(mdp.PolicyIterationModified, MDP):
    """Follow each backup with a few steps of its policy. It keeps no statistics.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        epsilon: The most value that the policy may lose in any state, if `gamma` is below 1.
        max_iter: The most steps after each backup.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.PolicyIterationModified(*example.forest(), gamma=0.9)
        >>> solver.run()
        >>> solver.policy
        (0, 0, 0)
    """

    run_stats = None

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float,
        epsilon: float = 0.01,
        max_iter: int = 10,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, gamma, epsilon, max_iter, skip_check)


def _setting(name: str, meaning: str) -> Any:
    """An attribute that the kernel shares, so that a callback may read it or change it."""

    def write(solver: QLearning, value: float) -> None:
        setattr(solver._settings, name, value)

    return property(lambda solver: getattr(solver._settings, name), write, doc=meaning)


class QLearning(RecordingSolver, MDP):
    """Learn the actions' values from simulated steps. It follows `numpy.random.seed`.

    `gamma` and the numbers of the two schedules are clipped to lie from 0 to 1. A row's "Error" is the size
    of that step's update.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        alpha, alpha_decay, alpha_min: The first learning rate, its factor per step, and its floor.
        epsilon, epsilon_decay, epsilon_min: The same for the chance of a random action.
        n_iter: The number of steps, at least 10,000.
        iter_callback: Called after each step with its state, action and next state. If it returns true, the
            walk jumps to a random state. Without a callback, it does so every hundred steps. It may read the
            solver, set `alpha` or `epsilon`, and change `Q` in place.
        run_stat_frequency: The steps per row of `run_stats`. By default, one per 10,000 of `n_iter`.

    Attributes:
        Q: The learnt values, shape (S, A).

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.QLearning(*example.forest(), gamma=0.9, alpha_min=0.05, n_iter=50_000)
        >>> stats = solver.run()
        >>> len(stats), stats[-1]["Iteration"], stats[-1]["Alpha"]
        (10000, 50000, 0.05)
    """

    discount = _setting("gamma", "The same as `gamma`.")
    alpha = _setting("alpha", "The current learning rate.")
    alpha_decay = _setting("alpha_decay", "What each step multiplies `alpha` by.")
    alpha_min = _setting("alpha_min", "The floor of `alpha`.")
    epsilon = _setting("epsilon", "The current chance of a random action.")
    epsilon_decay = _setting("epsilon_decay", "What each step multiplies `epsilon` by.")
    epsilon_min = _setting("epsilon_min", "The floor of `epsilon`.")

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float,
        alpha: float = 0.1,
        alpha_decay: float = 0.99,
        alpha_min: float = 0.001,
        epsilon: float = 1.0,
        epsilon_min: float = 0.1,
        epsilon_decay: float = 0.99,
        n_iter: int = 10000,
        skip_check: bool = False,
        iter_callback: Callable[[int, int, int], object] | None = None,
        run_stat_frequency: int | None = None,
    ) -> None:
        self._settings = LearningSettings()
        super().__init__(transitions, reward, None, None, count("n_iter", n_iter, 10000), skip_check)
        del self.iter
        self.gamma = share("gamma", gamma)
        self.alpha = self.alpha_start = share("alpha", alpha)
        self.alpha_decay = share("alpha_decay", alpha_decay)
        self.alpha_min = share("alpha_min", alpha_min)
        self.epsilon = self.epsilon_start = share("epsilon", epsilon)
        self.epsilon_decay = share("epsilon_decay", epsilon_decay)
        self.epsilon_min = share("epsilon_min", epsilon_min)
        self.R = reward
        self.Q = np.zeros((self.S, self.A))
        self.iter_callback = iter_callback
        self.run_stats = []
        self._set_frequency(run_stat_frequency)

    def __getattr__(self, name: str) -> Any:
        """During a run, `V` and `policy` are only worked out if a callback asks for them."""
        if name == "V":
            return self.Q.max(axis=1)
        if name == "policy":
            return self.Q.argmax(axis=1)
        return super().__getattribute__(name)

    def _solve(self) -> None:
        self.Q = q_table(self.Q, self._arrays.rewards)
        learner = DecayingLearner(
            self._arrays.checked(1).planner.arrays,
            global_generator(),
            self._arrays.entry_rewards,
            self.Q.ravel(),
            self._settings,
            self.iter_callback,
        )
        for name in ("V", "policy"):
            vars(self).pop(name, None)
        self._learn(learner, self.run_stats)
        self._finish(self.V, self.policy, False)

    def _learn(self, learner: DecayingLearner, rows: RunStats) -> None:
        n_steps = count("max_iter", self.max_iter)
        every = count("run_stat_frequency", self.run_stat_frequency)
        step, settings = 0, self._settings
        while step < n_steps:
            # Ctrl-C and other threads get their turn between batches.
            step = min(step - step % every + every, step + mdp.BATCH, n_steps)
            state, action, reward, update = learner.advance(step)
            if step % every and step < n_steps:
                continue
            greatest, mean, new_policy = learner.survey()
            rows.append(
                {
                    "State": state,
                    "Action": action,
                    "Reward": reward,
                    "Error": abs(update),
                    "Time": time.time() - self.time,
                    "Alpha": settings.alpha,
                    "Epsilon": settings.epsilon,
                    "Gamma": settings.gamma,
                    "Max V": greatest,
                    "Mean V": mean,
                    "Iteration": step,
                }
            )
            if new_policy is not None:
                self.p_cumulative.append((step, new_policy))
        learner.conclude()


class RelativeValueIteration(mdp.RelativeValueIteration, MDP):
    """Maximise the reward per step in the long run, with no discount. It keeps no statistics.

    Args:
        transitions, reward, skip_check: As in `MDP`.
        epsilon: Stop when a backup's span is below this.
        max_iter: The most backups.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.RelativeValueIteration(*example.forest())
        >>> solver.run()
        >>> round(float(solver.average_reward), 2)
        3.24
    """

    _KEEPS_LAST_BACKUP = False


def _undiscounted_only(max_iter: int | None, gamma: float | None) -> int | None:
    """The fork sets its own limit under a discount, so its programs pass limits that would stop too early."""
    return max_iter if gamma is None or positive("gamma", gamma, most=1) == 1 else None


class ValueIteration(RecordingSolver, mdp.ValueIteration, MDP):
    """Back up the values until the greedy policy is `epsilon`-optimal.

    A row's "Error" is the span of that backup's changes.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        epsilon: The most value that the policy may lose in any state, if `gamma` is below 1.
        max_iter: The most backups if `gamma` is 1, by default 1000. Otherwise, as in the fork, it is
            replaced by as many as `epsilon` can need. To stop early, set the attribute before `run`.
        initial_value: The first values: one number, or one per state.
        run_stat_frequency: The iterations per row of `run_stats`. By default, one per 10,000 of `max_iter`.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.ValueIteration(*example.forest(), gamma=0.9)
        >>> [round(row["Error"], 2) for row in solver.run()]
        [4.0, 2.43, 0.81, 0.0]
    """

    _KEEPS_V_MEAN = False

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float,
        epsilon: float = 0.01,
        max_iter: int | None = None,
        initial_value: Any = 0,
        skip_check: bool = False,
        run_stat_frequency: int | None = None,
    ) -> None:
        max_iter = _undiscounted_only(max_iter, gamma)
        super().__init__(transitions, reward, gamma, epsilon, max_iter, initial_value, skip_check)
        self._set_frequency(run_stat_frequency)

    def _after_sweep(self, steps: CompiledSteps, span: float) -> None:
        self._record(steps.planner.values(), steps.greedy(), span)


class ValueIterationGS(mdp.ValueIterationGS, MDP):
    """Value iteration that uses each new value at once (Gauss-Seidel). It keeps no statistics.

    Args:
        transitions, reward, gamma, skip_check: As in `MDP`.
        epsilon, initial_value: As in `ValueIteration`.
        max_iter: Likewise, but by default 10.

    Example:
        >>> from tctl.hiive.mdptoolbox import example, mdp
        >>> solver = mdp.ValueIterationGS(*example.forest(), gamma=0.9)
        >>> solver.run()
        >>> solver.policy
        (0, 0, 0)
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        gamma: float,
        epsilon: float = 0.01,
        max_iter: int | None = None,
        initial_value: Any = 0,
        skip_check: bool = False,
    ) -> None:
        max_iter = _undiscounted_only(max_iter, gamma)
        super().__init__(transitions, reward, gamma, epsilon, max_iter, initial_value, skip_check)
