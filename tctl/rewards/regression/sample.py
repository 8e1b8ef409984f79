"""Scored dialogues to check a regression on: all of them, or as many of a large log's as a check needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._core.corpus import steps
from tctl._util.codes import rank_keys
from tctl._util.types import Floats, Integers, Offsets, Steps
from tctl.rewards.regression.training import Training

# A sample stops growing once it has both.
_ENOUGH_DIALOGUES, _ENOUGH_TURNS = 10_000, 100_000


@dataclass(frozen=True)
class Sample:
    score: Floats
    #: The corpus's transitions that the dialogues take, and each turn's position among those.
    transitions: Integers
    steps: Steps
    offsets: Offsets

    @classmethod
    def of(cls, training: Training, size: int | None = None) -> Self:
        """`size` is the most dialogues, for a check that needs fewer than usual."""
        corpus, scored, lengths = training.corpus, training.scored, training.lengths
        size = size or max(_ENOUGH_DIALOGUES, int(_ENOUGH_TURNS / training.mean_scored_length))
        if size < len(scored) <= _ENOUGH_DIALOGUES:
            # Up to this size, the order of a log changes no result.
            paths, marks = np.empty(len(corpus)), np.random.default_rng(0).random(len(corpus.transitions))
            steps.sum_returns(corpus.steps, corpus.offsets, marks, 0 * marks, 0.999, paths)
            scored = scored[np.lexsort((training.score[scored], paths[scored]))]
        if len(scored) > size:
            scored = np.sort(np.random.default_rng(0).choice(scored, size, replace=False))
        offsets = np.append(0, lengths[scored].cumsum())
        taken = np.empty(offsets[-1], corpus.steps.dtype)
        steps.gather(corpus.steps, corpus.offsets[scored], offsets, taken)
        position, transitions = rank_keys(taken.astype(np.int64), len(corpus.transitions))
        return cls(training.score[scored], transitions, position.astype(taken.dtype), offsets)

    def by_dialogue(self, per_transition: Floats) -> Floats:
        """Sums a number for each of `transitions` over each dialogue's turns."""
        sums = np.empty(len(self.score))
        steps.sum_returns(self.steps, self.offsets, per_transition, np.zeros(len(per_transition)), 1.0, sums)
        return sums

    def by_transition(self, per_dialogue: Floats) -> Floats:
        """Sums a number for each dialogue over the turns that take each of `transitions`."""
        sums = np.zeros(len(self.transitions))
        steps.sum_by_step(self.steps, self.offsets, per_dialogue, sums)
        return sums

    def residuals(self, earned: Floats) -> Floats:
        """The errors of a model in which each of `transitions` earns so much, less their mean."""
        residuals = self.score - self.by_dialogue(earned)
        return np.asarray(residuals - residuals.mean())
