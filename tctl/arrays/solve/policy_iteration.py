"""Policy iteration for V(s) = max_a R(s, a) + γ Σ P(s, a, s') V(s').

`iterate` is the loop: evaluate the policy, then improve it by a greedy step, which is a Bellman backup.
A `Method` says how those two are done, and when to stop.

Discounted models. Let β be γ times a row's sum. If a backup changes every value by between `low` and `high`,
the optimal values exceed the new ones by between low·β/(1 − β) and high·β/(1 − β) (MacQueen 1966; Porteus
1971). Iteration stops when that interval, widened by the worst rounding error, is within the tolerance.
Policies are evaluated `BySteps` while a few steps settle the values, and `ByEquations` from then on.

Undiscounted models. With γ = 1 there may be no β below 1. Iteration then starts from a policy whose episodes
end, and stops when the policy is stable. The error is at most the last backup's largest change times the
longest expected episode.

Both take rounding error to be a share of the largest value. Where that is too coarse for the other states,
iteration goes on `StateByState`, until the policy is stable again.
"""

from math import inf
from typing import Protocol

import numpy as np

from tctl.arrays.solve import steps
from tctl.arrays.solve.checked_mdp import CheckedMdp
from tctl.arrays.solve.steps import TIE_SHARE, Backup
from tctl.errors import InputError

# Up to here, solving a policy's equations costs less than a few sweeps steered from Python.
FEW_STATES = 48
FIRST_STEPS = 4
# A model that needs more steps per policy, or more policies, than these mixes slowly.
MOST_STEPS = 24
MOST_STEPPED_POLICIES = 12
# An evaluation may stop once it has cut the last backup's error to this share.
EVALUATION_SHARE = 0.1
# A value dwarfs those that are this many times smaller.
DWARFING = 100


class Method(Protocol):
    """Starts just after a greedy step."""

    def should_stop(self) -> bool: ...
    def evaluate(self) -> None: ...
    def improve(self) -> None: ...


def iterate(method: Method, n_iter: int, max_iter: int) -> int:
    """Go on from `n_iter` policies evaluated, and return their new number."""
    while n_iter < max_iter and not method.should_stop():
        method.evaluate()
        method.improve()
        n_iter += 1
    return n_iter


def optimise(mdp: CheckedMdp, tol: float, max_iter: int) -> tuple[float, int]:
    """Leave the solution in `mdp.planner`. Returns its error bound and the number of policies evaluated."""
    if mdp.greatest_discount < 1:
        error_bound, n_iter = _discounted(mdp, tol, max_iter)
    else:
        undiscounted = Undiscounted(mdp)
        n_iter = iterate(undiscounted, 1, max_iter)
        error_bound = undiscounted.finish()
    if tol < error_bound < inf and n_iter < max_iter and _has_dwarfed_values(mdp):
        state_by_state = StateByState(mdp, tol)
        n_iter = iterate(state_by_state, n_iter, max_iter)
        error_bound = state_by_state.finish()
    return error_bound, n_iter


def _discounted(mdp: CheckedMdp, tol: float, max_iter: int) -> tuple[float, int]:
    planner, tie_share = mdp.planner, 2 * mdp.rounding
    if mdp.n_states <= FEW_STATES:
        # The kernel's loop, which the counted MDPs run too, ends before a loop in Python has got going.
        n_iter = planner.iterate_policy(max_iter)
        backup = steps.back_up(mdp, tol, tie_share)
    else:
        by_steps = BySteps(mdp, tol, tie_share)
        n_iter = iterate(by_steps, 1, min(max_iter, MOST_STEPPED_POLICIES))
        backup = by_steps.backup
    if not backup.is_final:
        by_equations = ByEquations(mdp, tol, tie_share, backup)
        n_iter = iterate(by_equations, n_iter, max_iter)
        backup = by_equations.backup

    if backup.skipped:  # Only a full backup proves the bound, and gives every q.
        backup = steps.back_up(mdp, tol, tie_share)
    planner.advance()
    unshifted_bound = backup.error + abs(backup.shift) + backup.noise
    if unshifted_bound <= backup.goal / 1000:
        return unshifted_bound, n_iter
    planner.shift(backup.shift)
    np.add(planner.q, backup.shift, out=planner.q)
    return backup.error + backup.noise, n_iter


def _has_dwarfed_values(mdp: CheckedMdp) -> bool:
    sizes = abs(mdp.planner.values())
    return bool(sizes.max() > DWARFING * sizes.min())


class BySteps:
    """Modified policy iteration: a few steps of each policy stand in for its values."""

    def __init__(self, mdp: CheckedMdp, tol: float, tie_share: float) -> None:
        self.mdp, self.tol, self.tie_share = mdp, tol, tie_share
        self.mixes_slowly, self.is_settled, self.n_switched_before = False, False, 0
        has_q = mdp.planner.start_greedy()
        scale, _, _ = mdp.planner.progress()
        steps.follow(mdp, EVALUATION_SHARE * scale, FIRST_STEPS)
        self.backup = steps.back_up(mdp, tol, tie_share, skip=has_q)

    def should_stop(self) -> bool:
        return self.backup.is_final or self.mixes_slowly

    def evaluate(self) -> None:
        mdp, backup = self.mdp, self.backup
        # Switches die out at least geometrically. If no more are due, evaluate the policy in full.
        more_are_due = 3 * backup.n_switched**2 > self.n_switched_before
        self.n_switched_before = backup.n_switched
        wanted = backup.error * min(EVALUATION_SHARE, backup.n_switched / mdp.n_states) if more_are_due else 0
        enough = max(backup.goal, backup.noise)
        mdp.planner.advance()
        error = steps.follow(mdp, wanted if wanted > 100 * enough else enough, MOST_STEPS)
        self.mixes_slowly = not error <= max(EVALUATION_SHARE * backup.error, enough)
        self.is_settled = error <= enough

    def improve(self) -> None:
        # With settled values this backup is likely to be the last, which may skip nothing.
        self.backup = steps.back_up(self.mdp, self.tol, self.tie_share, skip=not self.is_settled)


class ByEquations:
    """Solves each policy's equations: loosely while the policy still changes, and in the end exactly."""

    def __init__(self, mdp: CheckedMdp, tol: float, tie_share: float, backup: Backup) -> None:
        self.mdp, self.tol, self.tie_share, self.backup = mdp, tol, tie_share, backup
        self.slack, self.is_exact = inf, False

    def should_stop(self) -> bool:
        return self.backup.is_final or (self.is_exact and not self.backup.n_switched)

    def evaluate(self) -> None:
        mdp, backup = self.mdp, self.backup
        self.slack = min(self.slack / 2, EVALUATION_SHARE * backup.span / 4) if backup.n_switched else 0
        mdp.planner.advance()
        steps.spread_gains(mdp, backup.margin)
        self.is_exact = steps.solve_equations(mdp, self.slack) and self.slack <= mdp.rounding * backup.scale
        if self.is_exact:
            self.tie_share = steps.widen_ties(mdp, self.tie_share)

    def improve(self) -> None:
        self.backup = steps.back_up(self.mdp, self.tol, self.tie_share)


class Undiscounted:
    """Exact evaluations, for a model in which some step may not discount."""

    def __init__(self, mdp: CheckedMdp) -> None:
        self.mdp, self.tie_share = mdp, max(TIE_SHARE, 8 * mdp.rounding)
        if mdp.gamma == 1:
            self.trapped = mdp.planner.start_ending()
        else:
            self.trapped = -1
            mdp.planner.start_greedy()
        self.is_solved = steps.solve_equations(mdp)
        self.improve()

    def should_stop(self) -> bool:
        return not (self.is_solved and self.n_switched)

    def evaluate(self) -> None:
        steps.spread_gains(self.mdp, self.tie_share * self.scale)
        self.is_solved = steps.solve_equations(self.mdp)
        self.tie_share = steps.widen_ties(self.mdp, self.tie_share)

    def improve(self) -> None:
        planner = self.mdp.planner
        self.scale, _, _ = planner.progress()
        self.low, self.high, self.n_switched = planner.back_up(self.tie_share * self.scale, inf)
        planner.advance()

    def finish(self) -> float:
        """The error bound."""
        if self.trapped >= 0:
            raise InputError(
                f"With gamma=1 the value of state {self.trapped} is unbounded below, or has no limit: no "
                "policy ends its episode or stops its rewards. Give it a way to end, or use a gamma below 1."
            )
        if self.n_switched or not self.is_solved:
            return inf
        return steps.residual_bound(self.mdp, self.low, self.high, self.scale)


class StateByState:
    """Exact evaluations, with ties judged by each state's own value, so that a huge one hides no gain."""

    def __init__(self, mdp: CheckedMdp, tol: float) -> None:
        self.mdp, self.tie_share = mdp, 4 * mdp.rounding
        self.least_gain = tol / steps.horizon_of(mdp) / 4
        self.is_solved = steps.solve_equations(mdp)
        self.improve()

    def should_stop(self) -> bool:
        return not self.n_switched

    def evaluate(self) -> None:
        self.is_solved = steps.solve_equations(self.mdp)
        self.tie_share = steps.widen_ties(self.mdp, self.tie_share)

    def improve(self) -> None:
        planner = self.mdp.planner
        self.n_switched = planner.switch_by_own_size(self.tie_share, self.least_gain) if self.is_solved else 0

    def finish(self) -> float:
        """The error bound."""
        planner = self.mdp.planner
        scale, _, _ = planner.progress()
        low, high, _ = planner.back_up(inf, inf)
        planner.advance()
        return steps.residual_bound(self.mdp, low, high, scale)
