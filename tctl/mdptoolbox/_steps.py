"""The steps that the toolbox's algorithms are made of. Of actions that tie, the first is taken."""

from math import inf

from tctl._types import Offsets
from tctl.errors import InputError
from tctl.planning.arrays import ROUNDOFF, CheckedMdp
from tctl.planning.solve import FEW_STATES, TIE_SHARE
from tctl.planning.sweeper import Sweeper

# One backup's rounding error can part equal actions by this share of their value.
BACKUP_TIE_SHARE = 1e-14


class Steps(Sweeper):
    def __init__(self, mdp: CheckedMdp) -> None:
        super().__init__(mdp)
        self.margin = 0.0
        self.mixes_quickly = mdp.n_states > FEW_STATES and mdp.greatest_discount < 1

    def bellman(self) -> tuple[float, float]:
        """Back up the values, skipping actions that cannot be best. Returns the least and greatest change."""
        scale, rise, _ = self.planner.survey()
        rise *= self.mdp.greatest_discount if rise > 0 else self.mdp.least_discount
        self.margin = TIE_SHARE * scale
        low, high, _ = self.planner.back_up(self.margin, rise)
        self.planner.advance()
        return _finite(low, high)

    def gauss_seidel(self) -> tuple[float, float]:
        """Back up each state in turn, from the newest values."""
        self.margin = inf
        return _finite(*self.planner.back_up_in_place(False, 0)[:2])

    def greedy(self, tie_share: float = BACKUP_TIE_SHARE) -> Offsets:
        """Adopt and return the policy that is best in the last backup."""
        self.planner.prefer_first(tie_share, self.margin)
        return self.planner.policy()

    def follow_until(self, threshold: float, most_steps: int) -> None:
        """Step the policy until no value changes by as much as `threshold`."""
        self.planner.follow(most_steps, 0, threshold)

    def evaluate(self) -> None:
        """Make the values the policy's own, to within rounding."""
        error = inf
        while self.mixes_quickly:
            enough = 8 * ROUNDOFF * self.planner.survey()[0] / (1 - self.mdp.greatest_discount)
            before, error = error, self.follow(enough, 4)
            if error <= enough:
                return
            self.mixes_quickly = error < before / 3
        if not self.planner.evaluate(0):
            raise InputError("A policy's values are unbounded or out of reach. Use a smaller discount.")


def _finite(low: float, high: float) -> tuple[float, float]:
    if not -inf < low <= high < inf:
        raise InputError("The values are too large for floating point. Scale the rewards down.")
    return low, high
