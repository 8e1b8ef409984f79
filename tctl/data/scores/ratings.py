"""What a log's scores say of all its dialogues, when some kinds of dialogue are rated more often than others.

A rated dialogue stands for the unrated ones of its kind. A kind of ending that is almost never rated has
nothing to stand for it. A reward takes it to be worse than any other, and a comparison must hold whatever it
is worth.

The log cannot show whether being rated depends on the score itself, among dialogues that look alike. It is
taken not to.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tctl._core.corpus import score_stats
from tctl._util.types import Flags, Floats
from tctl.data.corpus import Corpus
from tctl.data.scores.checks import checked_scores
from tctl.data.scores.rated_kinds import CERTAIN, rated_kinds
from tctl.data.scores.unrated import Unrated, weighting_notes

# In ranges of the real scores, below the lowest: those who would have scored worst are the ones missing.
_STAND_IN_BELOW, _AT_WORST_BELOW = 0.25, 1.0


@dataclass(frozen=True, eq=False)
class Ratings:
    #: Per dialogue, with the stand-ins. NaN where there is neither.
    score: Floats
    #: The range and number of those.
    extent: score_stats.Scores
    notes: tuple[str, ...]
    #: Per dialogue, with a mean of 1 over those that have a `score`, and 0 elsewhere. None if all are alike.
    weight: Floats | None = None
    #: The dialogues whose ending is almost never rated, and whose `score` is a stand-in. None if none is.
    stand_in: Flags | None = None
    #: Those endings in words, to follow "dialogues in which".
    unrated_endings: str = ""

    @classmethod
    def of(cls, corpus: Corpus, clip_outliers: bool | None) -> Self:
        score, extent, notes = checked_scores(corpus, clip_outliers)
        return cls(score, extent, tuple(notes)).for_missing(corpus, CERTAIN)

    def for_missing(self, corpus: Corpus, level: float) -> Self:
        """These scores, with the weights and stand-ins that the gaps among them call for.

        `level` is the chance of weighting scores that are missing at random.
        """
        if self.extent["n_scored"] == len(corpus) - corpus.n_truncated:
            return self
        if corpus.n_truncated:
            return self._with_cut_offs_aside(corpus, level)
        rated = ~np.isnan(self.score)
        kinds = rated_kinds(corpus, rated, level)
        if len(kinds) == 1:
            return self
        never = [kind for kind in kinds if kind.certain and kind.is_seldom_rated(rated.mean())]
        usual = [kind for kind in kinds if not any(kind is other for other in never)]
        weight = rated.astype(np.float64)
        for kind in usual:
            weight[kind.dialogues] *= len(kind.dialogues) / kind.n_rated
        notes = [*self.notes, *weighting_notes(corpus, usual, rated)]

        stand_in, endings = np.zeros(len(corpus), np.bool_), ""
        if never:
            unrated = Unrated.of(corpus, never, rated)
            stand_in, endings = unrated.reached & ~rated, unrated.endings
            notes += unrated.notes
            # Those who were asked stand for those who could have been.
            weight *= 1 + unrated.n_not_sampled / weight.sum()
        score, extent = self.score, self.extent
        if stand_in.any():
            lowest = extent["lowest"] - _STAND_IN_BELOW * (extent["highest"] - extent["lowest"])
            score, weight = np.where(stand_in, lowest, score), weight + stand_in
            extent = score_stats.scores(score)
            notes.append(
                f"Dialogues in which {endings} are almost never rated. Rewards and means take them to score "
                f"{lowest:.3g}, below the lowest score, and advice and verdicts must hold whatever they are "
                "worth. If you know what that is, give them that score in the log."
            )
        weight *= extent["n_scored"] / weight.sum()
        return type(self)(score, extent, tuple(notes), weight, stand_in if endings else None, endings)

    def _with_cut_offs_aside(self, corpus: Corpus, level: float) -> Self:
        """Nobody could have rated a dialogue that has not ended, so no rating stands for it."""
        ended = ~corpus.truncated
        found = self.take(ended).for_missing(corpus.take(ended), level)
        arrays: dict[str, Any] = {}
        for name, blank in (("score", np.nan), ("weight", 0.0), ("stand_in", False)):
            if (values := getattr(found, name)) is not None:
                arrays[name] = np.full(len(corpus), blank)
                arrays[name][ended] = values
        return replace(found, **arrays)

    def take(self, dialogues: Flags) -> Self:
        """Those of some dialogues, among which are all that have a `score`."""
        arrays: dict[str, Any] = {
            name: each[dialogues] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, **arrays)

    @property
    def n_rated(self) -> int:
        """The scores that are not stand-ins."""
        return self.extent["n_scored"] - (0 if self.stand_in is None else int(self.stand_in.sum()))

    def moments(self) -> tuple[float, float]:
        """The weighted mean and standard deviation of the scores."""
        known = ~np.isnan(self.score)
        score, weight = self.score[known], None if self.weight is None else self.weight[known]
        mean, width = float(np.average(score, weights=weight)), float(np.ptp(score))
        # Scores of any size are allowed, and their squares could overflow.
        return mean, width * float(np.average(((score - mean) / width) ** 2, weights=weight)) ** 0.5

    def standard_scores(self) -> Floats:
        mean, unit = self.moments()
        return (self.score - mean) / unit

    @property
    def shifts(self) -> tuple[float, ...]:
        """The least and the most that may have to be added to a stand-in, or just 0 if there is none.

        An ending that nobody rates may be as good as the best, or much worse than the worst that was rated.
        """
        span = self.extent["highest"] - self.extent["lowest"]
        lowered = span * (_STAND_IN_BELOW - _AT_WORST_BELOW) / (1 + _STAND_IN_BELOW)
        return (0.0,) if self.stand_in is None else (lowered, span)

    def scenarios(self) -> list[Floats]:
        """The scores at each of `shifts`. A comparison holds only if it holds in all."""
        if self.stand_in is None:
            return [self.score]
        return [self.score + shift * self.stand_in for shift in self.shifts]
