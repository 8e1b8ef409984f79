"""One pass over a corpus, on every core, after which a tabular fit no longer needs the log."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tctl import _parallel
from tctl._core import survey
from tctl._core import tally as kernel
from tctl._types import Codes, Floats
from tctl.corpus import Corpus
from tctl.errors import InputError
from tctl.planning.footprint import Footprint
from tctl.planning.graph import Graph, sum_rows

# The last axis of `Tally.endings`, in the order of the kernel's struct.
DIALOGUES, SCORED, GAIN, WEIGHT, DISCOUNT, PLAIN = range(6)
_NO_SCORE_CODES = {sign * (10.0**digits - 1) for sign in (-1, 1) for digits in range(2, 7)}
# Fewer scores, as in a small split, can lie close together by chance.
_FEWEST_OTHERS = 20
_DECISIONS_PER_PIECE = 1 << 20
_DIALOGUES_TO_SHARE_SURVEY = 400_000


def survey_scores(corpus: Corpus, clip_outliers: bool) -> survey.Scores:
    """The range of the scores and their outlier fences. Refuses scores that nothing can be learnt from."""
    scores = survey.scores(corpus.score, clip_outliers)
    if not scores["n_scored"]:
        raise InputError(
            "No dialogue has a score, so there is nothing to learn from. Log them as 'score', or name "
            "their column or field with score= (--score)."
        )
    if scores["lowest"] == scores["highest"]:
        raise InputError(
            f"Every scored dialogue has the score {scores['lowest']:g}, so nothing tells better from worse. "
            "Add dialogues with other scores, or name the right column with score= (--score)."
        )
    for code in _NO_SCORE_CODES & {scores["lowest"], scores["highest"]} if clip_outliers else ():
        _refuse_if_apart(corpus.score, code)
    return scores


def _refuse_if_apart(score: Floats, code: float) -> None:
    """A code for "no score" that is too common to be clipped would outweigh all the real scores."""
    n_coded, others = np.count_nonzero(score == code), score[(score != code) & ~np.isnan(score)]
    low, high = others.min(), others.max()
    if 0 < 3 * (high - low) < max(low - code, code - high) and n_coded > 1 and len(others) >= _FEWEST_OTHERS:
        raise InputError(
            f"{n_coded:,} dialogues have the score {code:g}, and all others lie between {low:g} and "
            f"{high:g}. If it stands for 'no score', read the log with missing=[{code:g}] "
            f"(--missing={code:g}). If it is a real score, use clip_outliers=False (--keep-outliers)."
        )


def clipped_scores(corpus: Corpus, scores: survey.Scores) -> Floats:
    raised = np.where(corpus.score < scores["low_fence"], scores["low"], corpus.score)
    return np.where(raised > scores["high_fence"], scores["high"], raised)


def outlier_notes(corpus: Corpus, scores: survey.Scores) -> list[str]:
    if math.isinf(scores["low_fence"]):
        return []
    outliers = np.flatnonzero((corpus.score < scores["low_fence"]) | (corpus.score > scores["high_fence"]))
    if not len(outliers):
        return []
    named = zip(corpus.ids_of(outliers[:5]), corpus.score[outliers[:5]], strict=True)
    listed = ", ".join(f"dialogue {name!r} ({score:g})" for name, score in named)
    more = f" and {len(outliers) - 5:,} more" if len(outliers) > 5 else ""
    return [
        f"Scores far outside the rest were clipped to {scores['low']:g} or {scores['high']:g}: "
        f"{listed}{more}. If they stand for 'no score', read the log with missing= (--missing). To keep "
        "them, use clip_outliers=False (--keep-outliers)."
    ]


@dataclass(frozen=True)
class Tally:
    """The kernel's sums, by a corpus's transitions or by a graph's edges."""

    scale: kernel.Scale
    visits: Floats
    returns: Floats
    endings: Floats
    mean_score: float
    #: The standard deviation of the scores.
    spread: float

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        *,
        gamma: float = math.nan,
        floor: float = math.nan,
        monte_carlo: bool = False,
        clip_outliers: bool = True,
        n_threads: int | None = None,
    ) -> Self:
        """NaN asks for the default γ or floor."""

        def look(at_scores: int) -> Any:
            return survey_scores(corpus, clip_outliers) if at_scores else survey.lengths(corpus.offsets)

        lengths, scores = _parallel.run(look, 2, n_threads if len(corpus) > _DIALOGUES_TO_SHARE_SURVEY else 1)
        scale, powers = kernel.scale_for(lengths, scores, gamma, floor, monte_carlo)
        if powers is None:
            remedy = ', or use evaluation="model"' if monte_carlo else ""
            raise InputError(
                f"With gamma={scale['gamma']:g}, γ^(−t) overflows on dialogues of "
                f"{lengths['longest'] if monte_carlo else lengths['cap']:,} turns. Raise gamma{remedy}."
            )

        n_transitions = len(corpus.transitions)
        shapes = (
            (n_transitions, 2),
            (n_transitions if monte_carlo else 1, 2),
            (n_transitions - corpus.transitions.n_inner, len(corpus.outcomes), 6),
        )
        # Each piece has tables of its own, so it must hold many more decisions than they have entries.
        per_piece = max(_DECISIONS_PER_PIECE, 2 * sum(map(math.prod, shapes)))
        parts = _parallel.pieces(len(corpus), min(64, 2 * round(corpus.n_decisions / per_piece / 2)))

        def count(index: int) -> list[Any]:
            part, tables = parts[index], [np.zeros(shape) for shape in shapes]
            offsets = corpus.offsets[part.start : part.stop + 1]
            sums = kernel.count(
                corpus.steps, offsets, corpus.score[part], corpus.outcome[part], scale, powers, *tables
            )
            return [*sums, *tables]

        totals, *others = _parallel.run(count, len(parts), n_threads)
        for other in others:
            for i, addend in enumerate(other):
                totals[i] += addend
        gain, squares, visits, returns, endings = totals
        mean, width = scale["floor"] + gain / scores["n_scored"], scores["highest"] - scores["lowest"]
        relative = (mean - scores["lowest"]) / width
        spread = width * math.sqrt(max(0.0, squares / scores["n_scored"] - relative * relative))
        return cls(scale, visits, returns, endings, mean, spread)

    def ending_scores(self) -> Floats:
        """Each ending's mean score less the mean of all, or 0 if it has none."""
        scored, total = self.endings[..., SCORED].sum(axis=1), self.endings[..., PLAIN].sum(axis=1)
        return np.asarray((total - scored * (self.mean_score - self.scale["floor"])) / np.maximum(scored, 1))

    def footprint(self, corpus: Corpus, edge_of_transition: Codes) -> Footprint:
        n_scored, long = self.scale["scores"]["n_scored"], self.scale["lengths"]["cap"]
        return Footprint.of(corpus, edge_of_transition, self.spread, n_scored, long)

    @property
    def counts(self) -> Floats:
        return self.visits[:, 0]

    @property
    def discounted(self) -> Floats:
        """Σ γ^t over the visits in scored dialogues."""
        return self.visits[:, 1]

    def by_edge(self, graph: Graph, edge_of_transition: Codes) -> Self:
        monte_carlo = self.scale["monte_carlo"]
        ending_of_transition = edge_of_transition[-len(self.endings) :] - graph.n_inner
        return type(self)(
            self.scale,
            sum_rows(self.visits, edge_of_transition, graph.n_edges),
            sum_rows(self.returns, edge_of_transition, graph.n_edges) if monte_carlo else self.returns,
            sum_rows(self.endings, ending_of_transition, graph.n_edges - graph.n_inner),
            self.mean_score,
            self.spread,
        )
