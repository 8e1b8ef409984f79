"""Confidence intervals by group that hold for skewed scores, and the bar for many tests at once.

A smooth statistic's error is close to the sum of its dialogues' influences on it. Groups are independent, so
the variance of that sum is read off the groups' totals, with no resampling.

Rare disasters skew scores, and a log that happens to hold few of them looks both good and steady. So the side
of the long tail gets the first term of the Cornish–Fisher expansion of a studentised mean. That cannot help
an action which met no disaster in one state, although it did elsewhere. It is given one more dialogue there,
the `missed` one, with the worst score that it ever led to.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tctl._util.codes import sum_by
from tctl._util.types import Floats, Integers

BELOW, ABOVE = -1, 1
# Values are in units of the scores' spread, so one below this is rounding error.
_ROUNDING = 1e-9
_NORMAL_95 = 1.96
_QUANTILES = np.append(np.linspace(0, 10, 1001), np.geomspace(10.1, 1e4, 700))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value with its confidence interval. For `reach`, the fields may be arrays of many estimates."""

    value: Any
    variance: Any
    #: The sum of the cubes of the independent influences on the value. With 0 the interval is symmetric.
    cubes: Any = 0.0
    #: The degrees of freedom of Student's t. None gives the normal 95% interval.
    freedom: Any = None
    #: The influence that one more dialogue from the lower tail would have, and one from the upper.
    missed: Any = (0.0, 0.0)
    #: The interval is no narrower than the normal 95% one with this standard error.
    least_error: float = 0.0
    confidence: float = 0.95

    @property
    def quantile(self) -> Any:
        """How many standard errors a symmetric interval reaches."""
        if self.freedom is None:
            return _NORMAL_95
        from scipy.special import stdtrit

        return stdtrit(self.freedom, (1 + self.confidence) / 2)

    def reach(self, side: int, quantile: Any = None) -> Floats:
        """How far BELOW or ABOVE the value the truth may lie, by default at the interval's own quantile."""
        quantile = self.quantile if quantile is None else quantile
        missed = self.missed[0 if side == BELOW else 1]
        variance = self.variance + missed**2
        skew = (side * self.cubes + missed**3) / np.where(variance > 0, variance, 1)
        long_tail = np.maximum(skew * (2 * quantile**2 + 1) / 6, 0)
        reach = missed + quantile * np.sqrt(variance) + long_tail
        return np.asarray(np.maximum(reach, _NORMAL_95 * self.least_error))

    @property
    def margins(self) -> tuple[float, float]:
        """How far the interval reaches below and above the value."""
        return float(self.reach(BELOW)), float(self.reach(ABOVE))

    @property
    def ends(self) -> tuple[float, float]:
        """The interval's low and high end."""
        below, above = self.margins
        return float(self.value - below), float(self.value + above)

    def is_clearly(self, side: int, quantile: float | None = None) -> bool:
        """Whether the whole interval lies BELOW or ABOVE zero."""
        return bool(side * self.value > self.reach(-side, quantile) + _ROUNDING)

    @property
    def p_value(self) -> float:
        """One-sided, for a value above 0: the level at which the interval would reach 0. At most 0.5."""
        from scipy.special import stdtr

        reach = np.maximum(self.reach(BELOW, _QUANTILES), _ROUNDING * _QUANTILES)
        return float(stdtr(self.freedom, -np.interp(self.value, reach, _QUANTILES)))


def clustered_interval(
    value: float,
    influence: Floats,
    group: Integers | None = None,
    *,
    n_groups: int | None = None,
    effective_groups: float | None = None,
    unseen: float = 0.0,
    missed: Floats | tuple[float, float] = (0.0, 0.0),
    least_error: float = 0.0,
    symmetric: bool = False,
    confidence: float = 0.95,
) -> Estimate:
    """`value` with an interval that takes only whole groups to be independent. One group gives NaN.

    Args:
        value: the statistic.
        influence: each dialogue's part in its error.
        group: each dialogue's group. None if the influences are already the groups' totals.
        n_groups: how many there are, if those without influence were left out.
        effective_groups: how many groups the log is worth, if they weigh unequally.
        unseen: variance that the influences cannot show, added to the sum of their squares.
        missed: the influence of one more dialogue from the lower tail, and of one from the upper.
        least_error: a floor for the standard error, such as the one that chance alone would give.
        symmetric: make no allowance for skew, as for a statistic of ranks.
        confidence: the share of logs in which the interval should hold the truth.
    """
    by_group = influence if group is None else sum_by(group, influence)
    n_groups, squares = n_groups or len(by_group), by_group * by_group
    if n_groups < 2:
        return Estimate(value, math.nan)
    variance = float(squares.sum() + unseen) * n_groups / (n_groups - 1)
    cubes = 0.0 if symmetric else float((squares * by_group).sum())
    if variance < _ROUNDING**2:
        variance = cubes = 0.0
    if any(missed):
        # Where a group's dialogues repeat one another, so would the missed one.
        missed = np.multiply(missed, max(1.0, squares.sum() / ((influence**2).sum() or 1)))
    freedom = max((n_groups if effective_groups is None else effective_groups) - 1, 1)
    return Estimate(value, variance, cubes, freedom, missed, least_error, confidence)


def discovery_bar(p_values: Floats, rate: float, n_tests: int) -> float:
    """The largest p-value that passes Benjamini and Hochberg's procedure among `n_tests`, or else −1."""
    ordered = np.sort(p_values)
    return float(ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / n_tests].max(initial=-1))


def effective_size(weight: Floats) -> float:
    """Kish's effective sample size."""
    relative = weight / (weight.max() or 1)
    return float(relative.sum() ** 2 / ((relative**2).sum() or 1))
