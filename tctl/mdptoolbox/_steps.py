"""The steps that the toolbox's algorithms are made of. Of actions that tie, the first is taken."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from tctl._util.types import Floats, Offsets
from tctl.arrays.solve.checked_mdp import ROUNDOFF, CheckedMdp
from tctl.arrays.solve.policy_iteration import FEW_STATES
from tctl.arrays.solve.steps import TIE_SHARE, TOO_LARGE, follow, passed_on
from tctl.errors import InputError
from tctl.mdptoolbox._arguments import actions, per_state

# One backup's rounding error can part equal actions by this share of their value.
BACKUP_TIE_SHARE = 1e-14
# An exact evaluation may be this far off, or this share of the smallest value.
NEGLIGIBLE = 1e-9


class CompiledSteps:
    """Steps on the values and the policy in `planner`, which remember the last backup's `margin` for ties."""

    def __init__(self, mdp: CheckedMdp) -> None:
        self.mdp, self.planner = mdp, mdp.planner
        self.margin = 0.0
        self.mixes_quickly = mdp.n_states > FEW_STATES and mdp.greatest_discount < 1
        # Only `skip_check` lets in rows whose sums differ by more than rounding.
        self.uneven = mdp.greatest_sum - mdp.least_sum > 2 * mdp.drift + mdp.rounding

    def bellman(self) -> tuple[float, float]:
        """Back up the values, skipping actions that cannot be best. Returns the least and greatest change."""
        scale, rise, _ = self.planner.progress()
        self.margin = TIE_SHARE * scale
        low, high, _ = self.planner.back_up(self.margin, passed_on(self.mdp, rise))
        self.planner.advance()
        return _finite(low, high)

    def gauss_seidel(self) -> tuple[float, float]:
        """Back up each state in turn, from the newest values."""
        self.margin = inf
        return _finite(*self.planner.back_up_in_place(False, 0)[:2])

    def span(self, low: float, high: float) -> float:
        """A change that all states share favours no action, unless some rows pass on more of it."""
        return span_with_zero(low, high) if self.uneven else high - low

    def noise(self) -> float:
        """How much of the last backup's span may be due to rounding, in the values or in the rows' sums."""
        return self.margin * (0.2 + self.mdp.drift / TIE_SHARE)

    def greedy(self, tie_share: float = BACKUP_TIE_SHARE) -> Offsets:
        """The policy that is best in the last backup."""
        self.planner.prefer_first(tie_share, self.margin)
        return self.planner.policy()

    def adopt(self, tie_share: float = BACKUP_TIE_SHARE) -> Offsets:
        """The greedy policy, made the one to follow or evaluate."""
        return self.greedy(tie_share)

    def mend(self, policy: Offsets, allowance: float) -> Offsets:
        """Back up once more, and change only the actions that could cost `allowance` per step."""
        spare = allowance - self.mdp.greatest_discount * self.span(*self.bellman())
        held = self.planner.q.reshape(len(policy), -1)[np.arange(len(policy)), policy]
        return np.where(self.planner.values() - held > spare, self.greedy(), policy)

    def regret(self) -> float:
        """The most that a state gains by leaving the policy for one step."""
        self.evaluate()
        return self.planner.back_up(inf, inf)[1]

    def follow_until(self, threshold: float, most_steps: int) -> bool:
        """Step the policy until no value changes by as much as `threshold`. Returns whether it got there."""
        low, high = self.planner.follow(most_steps, 0, threshold)
        return max(high, -low) < threshold

    def evaluate(self) -> None:
        """Make the values the policy's own, to within rounding."""
        error = inf
        while self.mixes_quickly:
            enough = 8 * ROUNDOFF * self.planner.progress()[0] / (1 - self.mdp.greatest_discount)
            before, error = error, follow(self.mdp, enough, 4)
            if error <= enough:
                # The steps give every state the rounding error of the largest value.
                if enough <= NEGLIGIBLE or enough <= NEGLIGIBLE * abs(self.planner.values()).min():
                    return
                break
            self.mixes_quickly = error < before / 3
        if not self.planner.evaluate(0):
            raise InputError("A policy's values are unbounded or out of reach. Use a smaller discount.")


class UserSteps(CompiledSteps):
    """Steps whose backup is a function from values to a policy and new values, which a user wrote."""

    def __init__(self, mdp: CheckedMdp, operator: Callable[[Floats], tuple[Any, Any]]) -> None:
        super().__init__(mdp)
        self.operator = operator

    def bellman(self) -> tuple[float, float]:
        before = self.planner.values()
        policy, values = self.operator(before.copy())
        self.policy = np.asarray(policy)
        values = per_state("The values from _bellmanOperator", values, self.mdp.n_states)
        self.planner.start_from(values)
        self.margin = TIE_SHARE * float(abs(before).max())
        change = values - before
        return _finite(float(change.min()), float(change.max()))

    def greedy(self, tie_share: float = 0) -> Offsets:
        return self.policy

    def adopt(self, tie_share: float = 0) -> Offsets:
        policy = actions(
            "The policy from _bellmanOperator", self.policy, self.mdp.n_states, self.mdp.n_actions
        )
        self.planner.start_from(self.planner.values(), policy)
        return policy


def span_with_zero(low: float, high: float) -> float:
    return max(high, 0) - min(low, 0)


def _finite(low: float, high: float) -> tuple[float, float]:
    if not -inf < low <= high < inf:
        raise InputError(TOO_LARGE)
    return low, high
