"""The first step of every discrete fit: one pass over the log, on every core, and the MDP that it gives."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tctl._core.corpus import score_stats
from tctl._core.shaping import counts as kernel
from tctl._util import parallel
from tctl._util.sharing import once
from tctl._util.types import Floats
from tctl.data.corpus import Corpus
from tctl.data.scores.ratings import Ratings
from tctl.data.states.spec import States
from tctl.errors import InputError
from tctl.mdp.corpus_mdp import CorpusMdp
from tctl.mdp.graph import sum_rows
from tctl.mdp.path_weights import path_weights
from tctl.policies.pair_scores import Deferred, PairScores
from tctl.policies.training_fingerprint import TrainingFingerprint

# The last axis of `ScoreSums.endings`: the fields of the kernel's `Ending`.
DIALOGUES, SCORED, NUMERATOR, DENOMINATOR, DISCOUNT, GAIN, MASS = _ENDING_FIELDS = range(7)
_DECISIONS_PER_PIECE = 1 << 20
_DIALOGUES_WORTH_A_THREAD = 400_000


class ScoreSums(NamedTuple):
    """The tables of the kernel's `Counts`, and the mean and standard deviation of the scores."""

    visits: Floats
    returns: Floats
    endings: Floats
    mean_score: float
    spread: float


@dataclass(frozen=True, eq=False)
class CountedLog:
    """What a fit needs of its training log."""

    mdp: CorpusMdp
    ratings: Ratings
    scale: kernel.Scale
    #: Per dialogue, the weights of its path and of its score, or None if all are alike.
    weights: Floats | None
    #: By transition: with the log's own paths, and as if chance alone had chosen them. They are usually one.
    logged: ScoreSums
    weighted: ScoreSums
    fingerprint: TrainingFingerprint

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        states: States | None,
        *,
        gamma: float = math.nan,
        floor: float = math.nan,
        monte_carlo: bool = False,
        clip_outliers: bool | None = None,
        n_threads: int | None = None,
    ) -> Self:
        """Count a corpus that has been through `trim_dead_ends`. NaN asks for the default γ or floor."""
        rules = corpus, repr(states), repr(clip_outliers)
        lengths, ratings = once(
            (Ratings, *rules), lambda: _lengths_and_ratings(corpus, clip_outliers, n_threads)
        )
        scale, powers = kernel.scale_for(lengths, ratings.extent, gamma, floor, monte_carlo)
        if powers is None:
            remedy = ', or use evaluation="model"' if monte_carlo else ""
            raise InputError(
                f"With gamma={scale['gamma']:g}, γ^(−t) overflows on dialogues of "
                f"{lengths['longest'] if monte_carlo else lengths['cap']:,} turns. Raise gamma{remedy}."
            )

        key = _count, *rules, scale["gamma"], scale["floor"], monte_carlo
        return once(key, lambda: cls._counted(corpus, states, ratings, scale, powers, rules, n_threads))

    @classmethod
    def _counted(
        cls,
        corpus: Corpus,
        states: States | None,
        ratings: Ratings,
        scale: kernel.Scale,
        powers: Floats,
        rules: tuple[Any, ...],
        n_threads: int | None,
    ) -> Self:
        weights = _weights(ratings, None)
        logged = weighted = _count(corpus, ratings.score, weights, scale, powers, n_threads)

        def learn() -> tuple[CorpusMdp, Floats | None]:
            mdp = CorpusMdp.learn(states, corpus, logged.visits[:, 0].copy())
            return mdp, path_weights(corpus, mdp.graph, mdp.edge_of_move, ratings)

        # Neither depends on the discount.
        mdp, path_weight = once((CorpusMdp, *rules), learn)
        if path_weight is not None:
            weights = _weights(ratings, path_weight)
            weighted = _count(corpus, ratings.score, weights, scale, powers, n_threads)
        pair_scores = Deferred(partial(PairScores.of, corpus, mdp.graph, mdp.edge_of_move, ratings))
        n_scored, long = ratings.extent["n_scored"], scale["lengths"]["cap"]
        fingerprint = TrainingFingerprint.of(
            corpus, mdp.edge_of_move, logged.spread, n_scored, long, pair_scores
        )
        return cls(mdp, ratings, scale, weights, logged, weighted, fingerprint)

    @property
    def mean_score(self) -> float:
        return self.weighted.mean_score

    @property
    def auto_gamma(self) -> float:
        """The discount that reward shaping would choose."""
        return kernel.auto_gamma(self.scale["lengths"])

    @property
    def visits(self) -> Floats:
        """Per transition, as logged."""
        return self.logged.visits[:, 0]

    @property
    def discounted(self) -> Floats:
        """Per transition, Σ γ^t over its visits in scored dialogues."""
        return self.weighted.visits[:, 1]

    def by_edge(self, sums: ScoreSums) -> ScoreSums:
        """Sums by transition, added up by the edges of the MDP."""
        graph, edge = self.mdp.graph, self.mdp.edge_of_move
        ending = edge[self.mdp.moves.n_inner :] - graph.n_inner
        return ScoreSums(
            sum_rows(sums.visits, edge, graph.n_edges),
            sum_rows(sums.returns, edge, graph.n_edges) if self.scale["monte_carlo"] else sums.returns,
            sum_rows(sums.endings, ending, graph.n_edges - graph.n_inner),
            sums.mean_score,
            sums.spread,
        )


def _lengths_and_ratings(
    corpus: Corpus, clip_outliers: bool | None, n_threads: int | None
) -> tuple[score_stats.Lengths, Ratings]:
    # A cut-off dialogue's length says when the log stopped, and not how long dialogues last.
    ended = np.append(0, corpus.lengths[~corpus.truncated].cumsum()) if corpus.n_truncated else corpus.offsets

    def look(at_scores: int) -> Any:
        return Ratings.of(corpus, clip_outliers) if at_scores else score_stats.lengths(ended)

    lengths, ratings = parallel.run(look, 2, n_threads if len(corpus) > _DIALOGUES_WORTH_A_THREAD else 1)
    return lengths, ratings


def _weights(ratings: Ratings, path_weight: Floats | None) -> Floats | None:
    """The kernel's `Weights`. Those of the scores average 1, so that their number is also their total."""
    if ratings.weight is None and path_weight is None:
        return None
    weights = np.empty((len(ratings.score), 2))
    weights[:, 0] = 1 if path_weight is None else path_weight
    weights[:, 1] = weights[:, 0] * (~np.isnan(ratings.score) if ratings.weight is None else ratings.weight)
    weights[:, 1] *= ratings.extent["n_scored"] / weights[:, 1].sum()
    return weights


def _count(
    corpus: Corpus,
    score: Floats,
    weights: Floats | None,
    scale: kernel.Scale,
    powers: Floats,
    n_threads: int | None,
) -> ScoreSums:
    n_transitions = len(corpus.transitions)
    shapes = (
        (n_transitions, 2),
        (n_transitions if scale["monte_carlo"] else 1, 2),
        (n_transitions - corpus.transitions.n_inner, len(corpus.outcomes), len(_ENDING_FIELDS)),
    )
    # Each piece has tables of its own, so it must hold many more decisions than they have entries.
    per_piece = max(_DECISIONS_PER_PIECE, 2 * sum(map(math.prod, shapes)))
    parts = parallel.pieces(len(corpus), min(64, 2 * round(corpus.n_decisions / per_piece / 2)))

    def count_piece(index: int) -> list[Any]:
        part, tables = parts[index], [np.zeros(shape) for shape in shapes]
        offsets = corpus.offsets[part.start : part.stop + 1]
        dialogues = score[part], corpus.outcome[part], None if weights is None else weights[part]
        moments = kernel.count(corpus.steps, offsets, *dialogues, scale, powers, *tables)
        return [*tables, *moments]

    totals, *others = parallel.run(count_piece, len(parts), n_threads)
    for other in others:
        for i, addend in enumerate(other):
            totals[i] += addend
    visits, returns, endings, gain, squares = totals

    scores = scale["scores"]
    mean, width = scale["floor"] + gain / scores["n_scored"], scores["highest"] - scores["lowest"]
    relative = (mean - scores["lowest"]) / width
    spread = width * math.sqrt(max(0.0, squares / scores["n_scored"] - relative * relative))
    return ScoreSums(visits, returns, endings, mean, spread)
