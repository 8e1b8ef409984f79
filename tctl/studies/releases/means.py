"""A release's mean score from its ratings and its other dialogues together, and the change between two.

Within a stratum it is the mean prediction of all the dialogues plus the mean error on the rated ones. That is
prediction-powered inference (Angelopoulos and others, 2023), and poor predictions do not bias it.

Nothing tells what the dialogues that are never rated, or were cut off, are worth. So an interval is made for
each of several assumptions, and reaches as far as any.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tctl._util.codes import share, sum_by
from tctl._util.intervals import Estimate, clustered_interval, effective_size
from tctl._util.types import Flags, Floats, Integers
from tctl.studies.releases.survey import Representation

# A stratum's variance is drawn up towards the log's with the weight of so many ratings.
_BORROWED = 3
# The chance that no rating at all comes from the share of dialogues which an interval must allow for.
_TAIL = 0.025
# Times the bias that shows. Predictions that explain less are too weak to tell how much is hidden.
_MOST_HIDDEN = 5


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    def scaled(self, unit: float, centre: float = 0.0) -> tuple[float, tuple[float, float]]:
        return centre + unit * self.value, (centre + unit * self.low, centre + unit * self.high)


UNKNOWN = Figure(math.nan, math.nan, math.nan)


@dataclass(frozen=True, eq=False)
class Mean:
    """A mean over some dialogues, with what its interval needs."""

    value: float
    #: Per dialogue: its group, and its part in the error.
    group: Integers
    influence: Floats
    #: The number of independent groups that it is worth.
    n_groups: float
    #: Variance that the influences cannot show.
    unseen: float = 0.0
    #: The least that its interval reaches, below and above.
    margins: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def plain(cls, values: Floats | Flags, group: Integers) -> Mean:
        mean = float(values.mean()) if len(values) else math.nan
        return cls(mean, group, (values - mean) / len(values), _effective_groups(group, np.ones(len(group))))

    def __sub__(self, other: Mean) -> Mean:
        """A group that is in both, such as a task that both releases ran, is compared with itself."""
        variances = np.array([(each.influence**2).sum() + each.unseen for each in (self, other)]) + 1e-30
        freedoms = np.maximum([self.n_groups - 1, other.n_groups - 1], 1)
        # Welch and Satterthwaite's degrees of freedom.
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
        # Where a mean's margins set its interval, as with no failures among its ratings, they are its error.
        shortfall = (np.array([max(self.margins), max(other.margins)]) / 2) ** 2 - variances
        group = np.append(self.group, other.group)
        return Mean(
            self.value - other.value,
            group,
            np.append(self.influence, -other.influence),
            min(freedom + 1, int(np.count_nonzero(np.bincount(group))))
            if min(self.n_groups, other.n_groups) > 1
            else 1,
            self.unseen + other.unseen + float(shortfall.clip(0).sum()),
            (math.hypot(self.margins[0], other.margins[1]), math.hypot(self.margins[1], other.margins[0])),
        )

    def estimate(self, confidence: float = 0.95) -> Estimate:
        if self.n_groups <= 1 or math.isnan(self.value):
            return Estimate(self.value, math.nan)
        totals = sum_by(self.group, self.influence)[np.bincount(self.group) > 0]
        return clustered_interval(
            self.value, totals, effective_groups=self.n_groups, unseen=self.unseen, confidence=confidence
        )

    def figure(self, *, is_change: bool = False) -> Figure:
        estimate = self.estimate()
        # Skew moves an interval: what its long side gains, the short side gives up, to at most half.
        symmetric, (below, above) = replace(estimate, cubes=0.0).margins[0], estimate.margins
        # A change's skew is mostly chance, so it gives up nothing.
        moved = (below, above) if is_change else (below - (above - symmetric), above - (below - symmetric))
        below, above = np.maximum(np.maximum(moved, symmetric / 2), self.margins).tolist()
        return Figure(self.value, self.value - below, self.value + above)


def _effective_groups(group: Integers, weight: Floats) -> float:
    return effective_size(sum_by(group, weight)) if len(group) else 0.0


class ScoreMeans:
    """All in standard scores."""

    def __init__(
        self, score: Floats, predicted: Floats, survey: Representation, cut_off: Flags, group: Integers
    ) -> None:
        self._survey, self._group, self._cut_off = survey, group, cut_off
        self._extremes = float(np.nanmin(score)), float(np.nanmax(score))
        # Stratum 0 now holds the dialogues for which no rating stands.
        self._stratum = stratum = survey.stratum + 1
        self._rated = rated = ~np.isnan(score)
        n_all, n_rated = sum_by(stratum, stratum > 0), sum_by(stratum, rated)
        self._n_rated = n_rated

        error = np.where(rated, score - predicted, 0)
        mean_error = share(sum_by(stratum, error), n_rated)
        error = rated * (error - mean_error[stratum])
        self._predicted, self._expected = predicted, predicted + mean_error[stratum]
        self._errors = error * share(n_all, n_rated)[stratum]

        squares = sum_by(stratum, error**2)
        self._unexplained = usual = float(squares.sum() / max(n_rated.sum() - np.count_nonzero(n_rated), 1))
        freedom = np.maximum(n_rated - 1, 0)
        variance = np.maximum(share(squares, freedom), (squares + _BORROWED * usual) / (freedom + _BORROWED))
        #: Per stratum, what the variance of its mean error exceeds the sum of its influences' squares by.
        self._unseen = share(variance - share(squares, n_rated), n_rated)

    def figure(self, members: Integers, baseline: Integers | None = None) -> Figure:
        """The mean of some dialogues, less that of the `baseline` if there is one."""
        parts = [members] if baseline is None else [members, baseline]
        if not all(self._rated[part].any() for part in parts):
            return UNKNOWN
        both, (lowest, highest) = np.concatenate(parts), self._extremes
        # None takes them to be like their release's other dialogues.
        if_never_rated = (lowest, highest, None) if self._survey.never_rated[both].any() else (None,)
        if_cut_off = (None, lowest, highest) if self._cut_off[both].any() else (None,)
        figures = []
        for worths in product(if_never_rated, if_cut_off):
            means = [self._mean(part, *worths) for part in parts]
            figures.append(
                (means[0] if baseline is None else means[0] - means[1]).figure(is_change=len(means) > 1)
            )
        values, lows, highs = np.transpose(figures)
        return Figure(float(values[0]), float(lows.min()), float(highs.max()))

    def _mean(self, members: Integers, if_never_rated: float | None, if_cut_off: float | None) -> Mean:
        stratum, expected, group = self._stratum[members], self._expected[members], self._group[members]
        counted = stratum > 0
        for flags, worth in ((self._survey.never_rated, if_never_rated), (self._cut_off, if_cut_off)):
            if worth is not None:
                expected[flags[members]], counted[flags[members]] = worth, True
        weight = counted * self._survey.size[members]
        weight /= weight.sum()
        value = float((weight * expected).sum())
        influence = weight * (expected - value + self._errors[members])

        of_strata = sum_by(stratum, weight * (stratum > 0), len(self._unseen))
        of_ratings = self._rated[members] * share(of_strata, self._n_rated)[stratum]
        unseen = float((of_strata**2 * self._unseen).sum())
        # Ratings that happen to be all alike say nothing of a share this large, which may have any score.
        missed = 1 - _TAIL ** (1 / max(effective_size(of_ratings), 1))
        margins = missed * max(value - self._extremes[0], 0), missed * max(self._extremes[1] - value, 0)
        return Mean(value, group, influence, _effective_groups(group, of_ratings), unseen, margins)

    def flattery(self, releases: Iterable[Integers]) -> Mean:
        """How much better the rated dialogues of some releases look than all those that they stand for."""
        parts = [part for each in releases if len(part := each[self._stratum[each] > 0])]
        if not parts:
            return Mean.plain(np.empty(0), np.empty(0, np.int64))
        members = np.concatenate(parts)
        deviation = np.concatenate([self._predicted[part] - self._predicted[part].mean() for part in parts])
        weight = np.concatenate([np.full(len(part), 1 / self._rated[part].mean()) for part in parts])
        found = Mean.plain((self._rated[members] * weight - 1) * deviation, self._group[members])
        # Raters who happen to include no disaster would otherwise look both good and steady.
        by_chance = ((weight - 1) * deviation**2).sum() / len(members) ** 2
        return replace(found, unseen=max(float(by_chance - (found.influence**2).sum()), 0))

    def hidden_bias(self, flattery: float, most: float = _MOST_HIDDEN) -> float:
        """The error that is left in a mean if it is the score itself that decides who rates.

        The predictions then show only the share of the bias that they explain of the scores' variance.
        """
        explained = float(self._predicted[self._rated].var())
        return flattery * min(self._unexplained / (explained or math.inf), most)

    def n_rated_groups(self, members: Integers) -> int:
        return len(np.unique(self._group[members[self._rated[members]]]))
