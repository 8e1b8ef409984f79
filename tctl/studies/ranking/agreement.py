"""How well predictions rank dialogues, with each group's influence on that, from which intervals follow."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tctl._util import parallel
from tctl._util.codes import rank_keys, sum_by
from tctl._util.intervals import Estimate, clustered_interval
from tctl._util.types import Floats, Integers
from tctl.studies.ranking.ranks import Ties

_FEWEST_GROUPS = 3
_WORTH_A_THREAD = 20_000


@dataclass(frozen=True)
class Agreement:
    """A rank correlation, or the difference of two, and the total influence of each group on it."""

    value: float
    influence: Floats
    #: For a correlation, its standard deviation over shuffles of the scores.
    chance_error: float = 0.0

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.influence - other.influence)

    @cached_property
    def _estimate(self) -> Estimate:
        return clustered_interval(self.value, self.influence, symmetric=True)

    def interval(
        self, confidence: float = 0.95, widest: float = 1.0, luck: float = 1.0
    ) -> tuple[float, float]:
        """The interval by group, widened to `luck` times what chance allows, and kept within ±`widest`."""
        if len(self.influence) < _FEWEST_GROUPS:
            return math.nan, math.nan
        estimate = replace(self._estimate, confidence=confidence)
        low, high = estimate.ends
        by_chance = float(estimate.quantile) * luck * self.chance_error
        low = min(low, _least_correlation(self.value, by_chance))
        high = max(high, -_least_correlation(-self.value, by_chance))
        return max(low, -widest), min(high, widest)

    def beats_chance(self, confidence: float) -> bool:
        # Each pair of dialogues counts twice, once as each predicts the other, which can double the variance.
        return self.interval(confidence, luck=math.sqrt(2))[0] > 0


#: Where there are no scores to rank.
UNKNOWN = Agreement(math.nan, np.zeros(0))


def _least_correlation(seen: float, by_chance: float) -> float:
    """The lowest truth from which `seen` is within by_chance·(1 − truth²), as in Wilson's interval.

    Influences alone are too sure of a small log: a few dialogues in the right order have none.
    """
    return 2 * (seen - by_chance) / (1 + math.sqrt(max(1 - 4 * by_chance * (seen - by_chance), 0)))


def _correlation(products: Floats, our_squares: Floats, their_squares: Floats) -> tuple[float, Floats]:
    """A correlation from terms that sum to its three moments, and each term's influence."""
    ours, theirs = our_squares.sum(), their_squares.sum()
    if not ours > 0:
        return 0.0, np.zeros(len(products))
    scaled = products / math.sqrt(ours * theirs)
    return float(scaled.sum()), scaled - scaled.sum() * (our_squares / ours + their_squares / theirs) / 2


def across_groups(
    predictions: Floats, scores: Floats, fold: Integers, group: Integers, n_threads: int | None = 1
) -> list[Agreement]:
    """For each row of predictions, the mean over the folds of Spearman's correlation.

    Each group lies in one fold. Dialogues with a negative fold are left out.
    """
    sizes = np.bincount(fold + 1)[1:]
    folds, sizes = sizes.nonzero()[0], sizes[sizes > 0]
    if not len(folds):
        return [UNKNOWN] * len(predictions)
    n_groups = int(group.max()) + 1

    def of_fold(index: int) -> list[tuple[float, Floats]]:
        inside = np.flatnonzero(fold == folds[index])
        theirs = Ties.of_scores(scores[inside])
        found = [Ties.of_predictions(predicted[inside]).influence(theirs) for predicted in predictions]
        if n_groups == len(group):
            return found
        own_group, _ = rank_keys(group[inside].astype(np.int64), n_groups)
        return [(value, sum_by(own_group, influence)) for value, influence in found]

    by_fold = parallel.run(of_fold, len(folds), n_threads if len(fold) > _WORTH_A_THREAD else 1)
    chance_error = math.sqrt((1 / (sizes - 1)).sum()) / len(folds)
    agreements = []
    for found in zip(*by_fold, strict=True):
        values, by_group = (
            np.array([value for value, _ in found]),
            np.concatenate([each for _, each in found]),
        )
        # Each fold's influences are measured from its own correlation, which uses up one of its groups.
        if spare := len(by_group) - len(folds):
            by_group *= math.sqrt((len(by_group) - 1) / spare) / len(folds)
        else:
            by_group = values / len(folds)
        by_group -= by_group.mean()
        agreements.append(Agreement(float(values.mean()), by_group, chance_error))
    return agreements


def within_groups(
    predictions: Floats, scores: Floats, group: Integers, n_threads: int | None = 1
) -> list[Agreement] | None:
    """For each row of predictions, the correlation of ranks taken inside each group.

    Only the groups whose scores differ count, and without any the result is None.
    """
    if not len(scores):
        return None
    size = np.bincount(group)
    middle = size.cumsum() - (size + 1) / 2

    def relative_ranks(ties: Ties) -> Floats:
        """Ranks within each group, less their mean, as a share of its size."""
        key = group.astype(np.int64) * len(ties.size) + ties.tie
        tie, _ = rank_keys(key, len(size) * len(ties.size))
        relative: Floats = (Ties(tie, np.bincount(tie).astype(np.int32)).ranks() - middle[group]) / size[
            group
        ]
        return relative

    their_ranks = relative_ranks(Ties.of_scores(scores))
    theirs = sum_by(group, their_ranks**2)
    if not (varied := theirs > 0).any():
        return None
    theirs = theirs[varied]

    def of_row(row: int) -> Agreement:
        our_ranks = relative_ranks(Ties.of_predictions(predictions[row]))
        products, ours = (sum_by(group, our_ranks * ranks)[varied] for ranks in (their_ranks, our_ranks))
        # Predictions that tie in these groups may differ in others, so they get any ranking's chance error.
        spread = ours if ours.any() else theirs
        shuffled = (spread * theirs / (size[varied] - 1)).sum() / (spread.sum() * theirs.sum())
        return Agreement(*_correlation(products, ours, theirs), math.sqrt(shuffled))

    return parallel.run(of_row, len(predictions), n_threads if len(scores) > _WORTH_A_THREAD else 1)
