"""The scores of the dialogues that took each pair: what the safe policy knows without trusting a model.

Scores are in standard deviations from their mean. Arrays have a row for each of the `shifts`.

A cut-off dialogue has no score, and to leave it out would favour whatever ends dialogues early.
So it takes the mean score of going on from its last state.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tctl._util import archive
from tctl._util.codes import share, sum_by
from tctl._util.intervals import ABOVE, Estimate
from tctl._util.types import Codes, Flags, Floats
from tctl.data.corpus import Corpus
from tctl.data.scores.ratings import Ratings
from tctl.data.scores.tails import far_scores
from tctl.mdp.counted_mdp import CountedMdp
from tctl.mdp.graph import Graph, sum_rows
from tctl.mdp.propensities import Freedom, Propensities, has_propensities
from tctl.mdp.visits import tally

# Twenty successes in a row do not show that an action cannot fail.
_LEAST_MISSED = 2.0
# The least share of a pair's dialogues that is taken to have ended, so that its limits stay finite.
_LEAST_ENDED = 1e-6
_MEANS = ("mean", "at_most", "instead", "at_least")


@dataclass(frozen=True, eq=False)
class PairScores:
    #: `Ratings.shifts`, and per ending edge the share of its dialogues that they apply to.
    shifts: Floats
    stand_ins: Floats
    #: Per pair, the effective share of its endings that were scored, or 0 if that is as usual.
    scored_share: Floats
    #: The mean score, and the 97.5% limit above it. Limits are worked out only if some pair is informed.
    mean: Floats
    at_most: Floats
    #: The mean that the pair would have in the cases where the logger took another, and the limit below it.
    instead: Floats
    at_least: Floats
    #: None without propensities.
    freedom: Freedom | None

    @classmethod
    def of(cls, corpus: Corpus, graph: Graph, edge_of_move: Codes, ratings: Ratings) -> Self:
        pair_of_move, ended = graph.edge_pair[edge_of_move], ~corpus.truncated
        last_edge = edge_of_move[corpus.steps[corpus.offsets[1:] - 1]]
        known = ~np.isnan(ratings.score)
        weight = known.astype(np.float64) if ratings.weight is None else ratings.weight
        centre, unit = ratings.moments()
        scores = np.array([np.where(known, (score - centre) / unit, 0) for score in ratings.scenarios()])
        if corpus.n_truncated:
            mdp = CountedMdp(graph, sum_rows(corpus.visits(), edge_of_move, graph.n_edges))
            for row in scores:
                row[~ended] = _from_each_state(mdp, last_edge, weight, row)[
                    graph.successor[last_edge[~ended]]
                ]
            # The scored dialogues stand for all that ended, so a cut-off one counts for less than each.
            weight = np.where(ended, weight, weight.sum() / ended.sum())

        def by_pair(per_dialogue: Floats) -> Floats:
            return sum_by(pair_of_move, corpus.visits(per_dialogue), graph.n_pairs)

        mass = by_pair(weight)
        mean = at_most = instead = at_least = np.array([share(by_pair(weight * row), mass) for row in scores])
        propensities = Propensities.of(corpus, graph, pair_of_move) if has_propensities(corpus) else None
        if propensities is not None and propensities.freedom.informed.any():
            far = far_scores(corpus, scores[0], graph.pair_action[pair_of_move], graph.n_actions)
            below, above = np.maximum(far[:, graph.pair_action], _LEAST_MISSED)
            # A dialogue that takes a pair twice is still one observation.
            visits = partial(tally, corpus, pair_of_move, graph.n_pairs, np.arange(len(corpus)), weight)
            # A score taken from the model is no observation, so limits widen as fewer dialogues ended.
            observed = np.maximum(1 - share(by_pair(weight * ~ended), mass), _LEAST_ENDED)
            means, reach = _means_and_reach(visits(), scores, above)
            at_most = means + reach / observed
            means, reach = _means_and_reach(visits(1 / propensities.chance - 1), -scores, below)
            instead, at_least = -means, -(means + reach / observed)

        stand_ins, scored_share = _how_rated(graph, last_edge[ended] - graph.n_inner, ratings.take(ended))
        freedom = None if propensities is None else propensities.freedom
        shifts = np.array(ratings.shifts) / unit
        return cls(shifts, stand_ins, scored_share, mean, at_most, instead, at_least, freedom)

    def informed_states(self, graph: Graph) -> Flags:
        """Per pair, whether the logger knew more in its state than the state shows."""
        if self.freedom is None:
            return np.zeros(graph.n_pairs, np.bool_)
        return graph.in_own_state(self.freedom.informed.astype(np.float64)) > 0

    def leads(self, graph: Graph, count: Floats) -> tuple[Floats, Floats]:
        """What each pair gains where it replaces the others, counted so, and its margin below."""

        def of_others(per_pair: Floats) -> Floats:
            return np.array([graph.in_own_state(row) - row for row in np.atleast_2d(per_pair)])

        others = of_others(count)
        lead = self.instead - share(of_others(count * self.mean), others)
        doubt = share(of_others((count * (self.at_most - self.mean)) ** 2).clip(0), others**2)
        return lead, np.sqrt(doubt + (self.instead - self.at_least) ** 2)

    def to_tree(self) -> archive.Tree:
        return vars(self) | {"freedom": self.freedom and vars(self.freedom)}

    @classmethod
    def from_tree(cls, tree: archive.Tree, graph: Graph) -> Self:
        shifts, n, free = archive.array(tree, "shifts", np.float64, None), graph.n_pairs, tree["freedom"]
        archive.require(len(shifts) in (1, 2) and np.abs(shifts).max() < 2**53, "shifts")
        means = {name: archive.array(tree, name, np.float64, len(shifts), n) for name in _MEANS}
        freedom = None
        if free is not None:
            counts = (archive.array(free, name, np.float64, n) for name in ("count", "forced", "reach"))
            freedom = Freedom(archive.array(free, "informed", np.bool_, n), *counts)
        return cls(
            shifts,
            archive.array(tree, "stand_ins", np.float64, len(graph.ending_pair), below=2),
            archive.array(tree, "scored_share", np.float64, n, below=2),
            freedom=freedom,
            **means,
        )


def _from_each_state(mdp: CountedMdp, last_edge: Codes, weight: Floats, score: Floats) -> Floats:
    """The mean score of going on from each state as the log did. The arguments are per dialogue."""
    total, mass = (sum_by(last_edge, each, mdp.graph.n_edges) for each in (weight * score, weight))
    return np.asarray(mdp.values(mdp.logged, mdp.expect(share(total, mass)))[0])


def _how_rated(graph: Graph, ending: Codes, ratings: Ratings) -> tuple[Floats, Floats]:
    """`stand_ins` and `scored_share`, from the ending and the rating of each dialogue that ended."""
    stand_ins, scored_share = np.zeros(len(graph.ending_pair)), np.zeros(graph.n_pairs)
    if ratings.stand_in is not None:
        stand_ins = sum_by(ending, ratings.stand_in.astype(np.float64)) / np.bincount(ending)
    if ratings.weight is not None:
        pair = graph.ending_pair[ending]
        ended, total, squares = (sum_by(pair, ratings.weight**k, graph.n_pairs) for k in range(3))
        scored_share = share(np.maximum(share(total**2, squares), 1), ended)
    return stand_ins, scored_share


def _means_and_reach(visits: Any, scores: Floats, missed: Floats) -> tuple[Floats, Floats]:
    """Each pair's mean score, and how far above it its limit lies, by row of scores.

    `visits` holds each dialogue's weight in a row per pair. Every pair has an entry.
    """

    def by_pair(per_entry: Floats) -> Floats:
        return np.add.reduceat(per_entry, visits.indptr[:-1])

    sizes = np.diff(visits.indptr)
    part = share(visits.data, by_pair(visits.data).repeat(sizes))
    typical = np.where(by_pair(part) > 0, by_pair(part**2), 1)
    freedom, missed_above = np.maximum(1 / typical - 1, 1), (0.0, typical * missed)
    means, reach = np.empty((2, len(scores), len(missed)))
    for row, score in enumerate(scores[:, visits.indices]):
        means[row] = by_pair(part * score)
        influence = part * (score - means[row].repeat(sizes))
        squares = influence**2
        estimate = Estimate(means[row], by_pair(squares), by_pair(squares * influence), freedom, missed_above)
        reach[row] = estimate.reach(ABOVE)
    return means, reach


class Deferred:
    """`PairScores`, worked out on first use. That takes longer than a whole fit, and most fits never need it.

    Until then it keeps the training corpus alive. A pickle holds the result instead.
    """

    def __init__(self, source: Callable[[], PairScores] | PairScores | None) -> None:
        self._source = source

    def get(self) -> PairScores | None:
        source = self._source
        if callable(source):
            source = self._source = source()
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.get(),)
