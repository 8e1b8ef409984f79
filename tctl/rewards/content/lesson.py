"""A training log as the parts of a fit share it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tctl._core.content.logged import ContentLog
from tctl._core.content.products import N_LANES
from tctl._util.types import Flags, Floats, Offsets
from tctl.data.corpus import Corpus
from tctl.data.scores.ratings import Ratings
from tctl.rewards.content.inputs import Inputs
from tctl.rewards.content.rows import Lanes, SparseRows, traced


@dataclass(frozen=True, eq=False)
class Lesson:
    corpus: Corpus
    inputs: Inputs
    ratings: Ratings
    n_threads: int | None

    @cached_property
    def log(self) -> ContentLog:
        return self.inputs.log_of(self.corpus)

    @cached_property
    def scores(self) -> Floats:
        """Standard scores, and 0 where there is none."""
        return np.nan_to_num(self.ratings.standard_scores())

    @cached_property
    def weight(self) -> Floats:
        """What each dialogue's score counts for, and 0 where there is none."""
        ratings = self.ratings
        return ~np.isnan(ratings.score) * (1.0 if ratings.weight is None else ratings.weight)

    def rows(self, dialogues: Offsets, lengths: Offsets, closings: Offsets) -> SparseRows:
        return SparseRows.of(self.inputs, self.log, dialogues, lengths, closings, self.n_threads)

    def trace(self, dialogues: Offsets, table: Lanes) -> Floats:
        return traced(self.inputs, self.log, dialogues, self.corpus.lengths[dialogues], table, self.n_threads)

    def sample(self, among: Flags, most: int) -> tuple[Offsets, Offsets]:
        """Some dialogues, and for each the lane that is not to see it. Lane 0 sees everything."""
        dialogues = self._order[among[self._order]]
        sample = np.random.default_rng(0).choice(dialogues, min(most, len(dialogues)), replace=False)
        return sample, 1 + np.arange(len(sample)) % (N_LANES - 1)

    @cached_property
    def _order(self) -> Offsets:
        """By what the dialogues hold, so that their order in the log does not decide a sample."""
        import pyarrow.compute as pc

        corpus = self.corpus
        marks = corpus.steps.astype(np.uint64)
        for name in self.inputs.texts:
            sizes = pc.binary_length(corpus.content.text[name]).fill_null(0).to_numpy()
            marks = marks * np.uint64(1_000_003) + sizes.astype(np.uint64)
        marks = (marks + corpus.positions.astype(np.uint64) * np.uint64(0x9E3779B9)) ** 3
        return np.lexsort((corpus.score, np.add.reduceat(marks, corpus.offsets[:-1])))
