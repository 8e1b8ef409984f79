"""A corpus as a regression sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tctl._util.codes import sum_by
from tctl._util.types import Flags, Floats, Integers, Offsets
from tctl.data.corpus import Corpus
from tctl.data.states.space import Space
from tctl.rewards.discrete.formula import Turns
from tctl.rewards.regression.effects import Effect, transition_keys


@dataclass(frozen=True)
class Training:
    corpus: Corpus
    space: Space
    continuing: Turns
    endings: Turns
    #: Per transition.
    visits: Floats
    #: Per dialogue: the score in standard deviations from the mean, or NaN.
    score: Floats
    #: As in `CountedLog` and `Ratings`.
    weights: Floats | None
    stand_in: Flags | None
    #: The mean and the unit that turn the corpus's own scores into `score`. None if some were changed.
    score_scale: tuple[float, float] | None = None

    @cached_property
    def ended(self) -> Flags | slice:
        """Picks the dialogues that were not cut off. The others have neither an ending nor a true length."""
        return ~self.corpus.truncated if self.corpus.n_truncated else slice(None)

    def keys(self, kind: str, feature: int, second: int = 0) -> tuple[Offsets, slice]:
        return transition_keys(self.continuing, self.endings, kind, feature, second)

    def turns_at(self, transitions: Integers) -> tuple[Turns, Turns]:
        """Of some sorted transitions, those that continue a dialogue and those that end it."""
        cut = len(self.continuing.action)
        inner, last = np.split(transitions, [transitions.searchsorted(cut)])
        return self.continuing.take(inner), self.endings.take(last - cut)

    def effect(self, kind: str, feature: int = 0, second: int = 0) -> Effect:
        keys, transitions = self.keys(kind, feature, second)
        return Effect.seen(kind, feature, second, keys, self.visits[transitions])

    @cached_property
    def dialogues_by_outcome(self) -> Integers:
        """Of those that ended, a row per outcome: how many have no score, and how many have one."""
        cells = (2 * self.corpus.outcome + ~np.isnan(self.score))[self.ended]
        return np.bincount(cells, minlength=2 * len(self.corpus.outcomes)).reshape(-1, 2)

    @cached_property
    def success_of_outcome(self) -> Floats:
        """Each outcome as a number, in proportion to its mean score, or NaN if it is no flag."""
        counts, scored = self.dialogues_by_outcome, ~np.isnan(self.score)
        picked = slice(None) if scored.all() else scored
        value = sum_by(self.corpus.outcome[picked], self.score[picked], len(counts))
        value /= np.where(counts[:, 1], counts[:, 1], np.nan)
        # If the whole log flags only one outcome, no flag is the other.
        if np.count_nonzero(counts[1:].sum(axis=1)) != 1:
            value[0] = np.nan
        if np.isfinite(value).any() and np.nanmax(value) - np.nanmin(value) > 1e-9:
            return np.asarray(value / np.nanmax(np.abs(value)))
        return np.full(len(value), np.nan)

    def success(self) -> Floats:
        """That of each dialogue. One that was cut off has no outcome yet, whatever its flag says."""
        success = np.full(len(self.corpus), np.nan)
        success[self.ended] = self.success_of_outcome[self.corpus.outcome[self.ended]]
        return success

    @cached_property
    def lengths(self) -> Offsets:
        return self.corpus.lengths

    @cached_property
    def usual_length(self) -> float:
        """The median of the dialogues that ended."""
        up_to = np.bincount(self.lengths[self.ended]).cumsum()
        return float(up_to.searchsorted([(up_to[-1] + 1) // 2, up_to[-1] // 2 + 1]).mean())

    @cached_property
    def scored(self) -> Offsets:
        """The positions of the dialogues that have a score."""
        return np.flatnonzero(~np.isnan(self.score))

    @cached_property
    def mean_scored_length(self) -> float:
        all_scored = len(self.scored) == len(self.corpus)
        return float((self.lengths if all_scored else self.lengths[self.scored]).mean())

    @property
    def least_cost(self) -> float:
        """What a turn should cost at least: over a dialogue, one standard error of the mean score."""
        return float(1 / np.sqrt(len(self.scored)) / self.mean_scored_length)
