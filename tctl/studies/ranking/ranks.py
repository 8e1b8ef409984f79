"""Rank correlation."""

import math
from typing import NamedTuple, Self

import numpy as np

from tctl._core.studies import ranks as kernel
from tctl._util.types import Codes, Floats, Offsets


def _centred(values: Floats) -> tuple[Offsets, float]:
    """Twice the ranks less their mean, and the sum of their squares."""
    out = np.empty(len(values), np.int64)
    return out, kernel.centred(np.ascontiguousarray(values, np.float64), out) if len(out) else 0.0


def ranks(values: Floats) -> Floats:
    """Ranks from 0, with ties averaged. Values that differ only by rounding error tie."""
    return (_centred(values)[0] + (len(values) - 1)) / 2


class Ties(NamedTuple):
    """Values in order, with the equal ones together."""

    #: Each value's tie, numbered from the lowest.
    tie: Codes
    size: Codes

    @classmethod
    def of_predictions(cls, predicted: Floats) -> Self:
        """Those that differ only by rounding error tie."""
        return cls(*kernel.ties(np.ascontiguousarray(predicted, np.float64), False))

    @classmethod
    def of_scores(cls, scores: Floats) -> Self:
        """Only equal ones tie. Beside a vast outlier, their differences would pass for rounding error."""
        return cls(*kernel.ties(np.ascontiguousarray(scores, np.float64), True))

    def ranks(self) -> Floats:
        return np.asarray((self.size.cumsum() - (self.size + 1) / 2)[self.tie])

    def influence(self, other: Ties) -> tuple[float, Floats]:
        """Spearman's correlation, or 0 if a side is constant, and each value's influence on it."""
        influence = np.zeros(len(self.tie))
        if min(len(self.size), len(other.size)) < 2:
            return 0.0, influence
        return kernel.influence(*self, *other, influence), influence


def spearman(predicted: Floats, scores: Floats) -> float:
    """Spearman's correlation over the scored dialogues.

    It is NaN if fewer than three are scored or their scores are equal, and 0 for a constant prediction.
    """
    scored = ~np.isnan(scores)
    if not scored.any():
        return math.nan
    return kernel.correlation(predicted[scored].astype(np.float64, copy=False), *_centred(scores[scored]))
