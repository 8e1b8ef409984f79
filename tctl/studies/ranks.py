"""Rank correlation."""

import math

import numpy as np

from tctl._types import Floats


def ranks(values: Floats) -> Floats:
    """Ranks from 0, with ties averaged. Values that differ only by rounding error tie."""
    order = np.argsort(values)
    rising = np.diff(values[order]) > 1e-12 * np.abs(values).max()
    starts = np.flatnonzero(np.concatenate([[True], rising, [True]]))
    out = np.empty(len(values))
    out[order] = np.repeat((starts[:-1] + starts[1:] - 1) / 2, np.diff(starts))
    return out


def spearman(predicted: Floats, scores: Floats) -> float:
    """Spearman's correlation over the scored dialogues.

    It is NaN if fewer than three are scored or their scores are equal, and 0 for a constant prediction.
    """
    scored = ~np.isnan(scores)
    n = np.count_nonzero(scored)
    if n < 3:
        return math.nan
    ours, theirs = (ranks(values[scored]) - (n - 1) / 2 for values in (predicted, scores))
    if not theirs.any():
        return math.nan
    return (
        float((ours * theirs).sum() / math.sqrt((ours**2).sum() * (theirs**2).sum())) if ours.any() else 0.0
    )
