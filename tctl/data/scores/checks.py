"""Whether a log's scores can be learnt from, and the clipping that a user may ask for.

Nothing is clipped by default, since a rare large loss or sale often matters most. A code for "no score", such
as −99, would outweigh the real ones but could be a real loss, so it is refused until the user says which.
"""

import math

import numpy as np

from tctl._core.corpus import score_stats
from tctl._util.types import Floats
from tctl.data.corpus import Corpus
from tctl.errors import InputError, NoScoresError, truth

_NO_SCORE_CODES = [sign * (10.0**digits - 1) for sign in (-1, 1) for digits in range(2, 10)]
# A score is far from others if it lies this many times their range outside it. The excess over 3 keeps a
# rating that is exactly on the fence inside it, however the scale is rounded.
_FAR = 3 + 1e-9


def checked_scores(
    corpus: Corpus, clip_outliers: bool | None
) -> tuple[Floats, score_stats.Scores, list[str]]:
    """The scores to use, their range, and notes. Only `clip_outliers=False` vouches for a score of −99."""
    score, notes = corpus.score, list[str]()
    if clip_outliers is not None and truth("clip_outliers", clip_outliers):
        score, notes = _clipped(corpus)
    found = score_stats.scores(score)
    if not found["n_scored"]:
        raise NoScoresError(
            "No dialogue has a score, so there is nothing to learn from. Log them as 'score', or name "
            "their column or field with score= (--score)."
        )
    if found["lowest"] == found["highest"]:
        raise InputError(
            f"Every scored dialogue has the score {found['lowest']:g}, so nothing tells better from worse. "
            "Add dialogues with other scores, or name the right column with score= (--score)."
        )
    if not math.isfinite((abs(found["lowest"]) + abs(found["highest"])) * corpus.n_decisions):
        raise InputError("The scores overflow. Divide them by a constant.")
    if clip_outliers is None or clip_outliers:
        refuse_codes(corpus, score, found)
    return score, found, notes


def refuse_codes(corpus: Corpus, score: Floats, extent: score_stats.Scores) -> None:
    for code in {extent["lowest"], extent["highest"]}.intersection(_NO_SCORE_CODES):
        _refuse_if_apart(corpus, score, code)


def _refuse_if_apart(corpus: Corpus, score: Floats, code: float) -> None:
    """It may stand for "no score", and would then outweigh the real ones. Or it may be a real loss."""
    others = score[~np.isin(score, _NO_SCORE_CODES) & ~np.isnan(score)]
    if not len(others):
        return
    low, high = others.min(), others.max()
    # Marks near 90 may include a 99, however close together they lie.
    reach = max(_FAR * (high - low), max(-low, high))
    if code < 0 <= low or max(low - code, code - high) > reach:
        coded = np.flatnonzero(score == code)
        first = f"{corpus.ids_of(coded[:1])[0]!r}"
        which = f"Dialogue {first} has" if len(coded) == 1 else f"{len(coded):,} dialogues have"
        raise InputError(
            f"{which} the score {code:.0f}, far from the rest, which lie between {low:g} and {high:g}. If it "
            f"stands for 'no score', read the log with missing=[{code:.0f}] (--missing={code:.0f}). If it is "
            "a real score, use clip_outliers=False (--keep-outliers)."
        )


def _clipped(corpus: Corpus) -> tuple[Floats, list[str]]:
    """Scores far outside the 1st and 99th percentiles become those. The extremes themselves never count."""
    score = corpus.score
    known = np.sort(score[~np.isnan(score)])
    if (n := len(known)) < 4:
        return score, []
    low, high = known[max(math.ceil(n / 100) - 1, 1)], known[min(math.ceil(n * 99 / 100) - 1, n - 2)]
    with np.errstate(over="ignore"):
        outliers = np.flatnonzero((score < low - _FAR * (high - low)) | (score > high + _FAR * (high - low)))
    if low == high or not len(outliers):
        return score, []
    named = zip(corpus.ids_of(outliers[:5]), score[outliers[:5]], strict=True)
    listed = ", ".join(f"dialogue {name!r} ({value:g})" for name, value in named)
    more = f" and {len(outliers) - 5:,} more" if len(outliers) > 5 else ""
    clipped = score.copy()
    clipped[outliers] = score[outliers].clip(low, high)
    return clipped, [
        f"Scores far outside the rest were clipped to {low:g} or {high:g}: {listed}{more}. If they stand "
        "for 'no score', read the log with missing= (--missing)."
    ]
