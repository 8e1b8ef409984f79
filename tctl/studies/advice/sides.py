"""The dialogues on each side of a swap, weighted to stand for the cases that the swap would change.

A swap takes the `proposed` pair of a state in place of its `current` one.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from tctl._util.codes import rank_keys, share, stable_order, sum_by
from tctl._util.intervals import Estimate, clustered_interval
from tctl._util.types import Codes, Flags, Floats, Integers, Offsets
from tctl.mdp.visits import tally
from tctl.studies.resampling.engine import item_rng
from tctl.studies.scored_log import ScoredLog

_STANDARD_ERRORS = 3
# In lengths of the longest dialogue.
_HORIZON = 10


class Lead(NamedTuple):
    """The proposed action's mean score less the current one's."""

    estimate: Estimate
    #: Its standard error if the two actions were alike.
    chance_error: float


@dataclass(frozen=True, eq=False)
class Sides:
    log: ScoredLog
    #: Those on either side. If some were cut off it is all of them, since all bear on what those are worth.
    dialogues: Integers
    #: Their weights on the current side (row 0) and the proposed one.
    weight: Floats
    #: The `far_scores` of each side, as a column.
    far: Floats

    @cached_property
    def _group(self) -> Integers:
        folds = self.log.folds
        if folds.n_groups == len(folds.group):
            return np.arange(len(self.dialogues))
        return rank_keys(folds.group[self.dialogues].astype(np.int64), folds.n_groups)[0]

    def lead(self, log_score: Floats) -> Lead:
        """`log_score` has an entry for each dialogue of the log."""
        if not self.weight.any(axis=1).all():
            return Lead(Estimate(0.0, np.inf), np.inf)
        group, score = self._group, log_score[self.dialogues]
        pull = self.weight / self.weight.sum(axis=1, keepdims=True)
        mean, typical = (pull * score).sum(axis=1), (pull**2).sum(axis=1)
        influence = own = pull[1] * (score - mean[1]) - pull[0] * (score - mean[0])
        value = float(mean[1] - mean[0])
        if self.log.cut_offs:
            shift, borrowed = self.log.cut_offs.amendment(pull[1] - pull[0], score)
            value, influence = value + shift, own + borrowed
        both = self.weight.sum(axis=0)
        variance = np.average((score - np.average(score, weights=both)) ** 2, weights=both)
        error = float(variance * typical.sum()) ** 0.5 + 1e-9
        # Rewards add up over long dialogues, most of which are on both sides. What those share cancels.
        least_error = (
            error if self.log.paid is None else float(variance * (np.diff(pull, axis=0) ** 2).sum()) ** 0.5
        )
        estimate = clustered_interval(
            value,
            influence,
            group,
            n_groups=self.log.folds.n_groups,
            effective_groups=min(1 / (sum_by(group, side) ** 2).sum() for side in pull),
            missed=np.maximum(typical[1] * self.far[:, 1], typical[0] * self.far[::-1, 0]),
            least_error=least_error,
        )
        # Dialogues repeat one another within a group, and where they were cut off in the same state.
        repetition = (sum_by(group, influence) ** 2).sum() / max((own**2).sum(), 1e-18)
        return Lead(estimate, error * float(max(1.0, repetition)) ** 0.5)


class PlacedRows(NamedTuple):
    """Some rows of a sparse matrix with a column per place, as the kernels take them."""

    starts: Offsets
    stops: Offsets
    place: Codes
    weight: Floats

    @classmethod
    def of(cls, matrix: Any, rows: Integers) -> Self:
        starts, stops = (matrix.indptr[each].astype(np.int64) for each in (rows, rows + 1))
        return cls(starts, stops, matrix.indices.astype(np.int32, copy=False), matrix.data)


class PairVisits:
    """Which dialogues hold each pair.

    Its matrices have a row per pair and a column per *place*. Dialogues take their places fold by fold, and
    at random within a fold.
    """

    def __init__(self, log: ScoredLog, free: Flags, possible: Flags, seed: int) -> None:
        self._log, self._far = log, log.far_scores()
        #: The dialogue at each place, and the place at which each fold ends.
        self.order, self.fold_ends = _placed(log, seed), np.bincount(log.folds.fold).cumsum()
        place = np.empty_like(self.order)
        place[self.order] = np.arange(len(place))
        by_place = partial(tally, log.corpus, log.mdp.pair_of_move, log.graph.n_pairs, place, log.weight)
        #: Visits, weighted for the ratings, and also as if chance alone had chosen the action.
        self._logged = self.by_chance = self._inverse = by_place()
        #: The pairs that the logger took for reasons that the state does not show.
        self._informed = free & ~possible
        self._blind_share = np.zeros(log.graph.n_pairs)
        if log.propensities is not None:
            freedom, graph = log.propensities.freedom, log.graph
            self._informed |= free & freedom.informed
            unforced = freedom.count - freedom.forced * ~free
            self._blind_share = share(unforced * ~self._informed, graph.by_state(unforced)[graph.pair_state])
            if self._informed.any():
                self.by_chance = by_place(log.propensities.ratios())
                self._inverse = by_place(1 / log.propensities.chance)
        #: Per pair, the number of dialogues that hold it.
        self.n_dialogues = np.diff(self._logged.indptr).astype(np.float64)

    def totals(self, score: Floats) -> Floats:
        """Each pair's sum of its dialogues' scores, weighted as in `by_chance`."""
        return np.asarray(self.by_chance @ score[self.order])

    def holding(self, pairs: list[int]) -> Integers:
        """The dialogues that hold any of these pairs."""
        places = [self._logged.indices[self._entries(pair)] for pair in pairs]
        return self.order.take(places[0] if len(pairs) == 1 else np.unique(np.concatenate(places)))

    def _entries(self, pair: int, places: range | None = None) -> slice:
        """Where the matrices, which all have the same entries, keep a pair's dialogues in some places."""
        first, stop = self._logged.indptr[pair : pair + 2].tolist()
        if places is None or len(places) == len(self.order):
            return slice(first, stop)
        own = self._logged.indices[first:stop]
        return slice(*(first + own.searchsorted(np.array([places.start, places.stop], own.dtype))).tolist())

    def replaced(self, current: int, proposed: int) -> list[int]:
        """The pairs that a swap must replace together, `current` first.

        A log holds only the propensity of the action taken. So where hidden reasons chose among several
        others, it cannot tell which of them an explored action stood in for.
        """
        others = self._in_same_state(current) if self._informed[current] else ()
        return [
            current,
            *(pair for pair in others if self._informed[pair] and pair not in (current, proposed)),
        ]

    def _in_same_state(self, pair: int) -> range:
        return self._log.graph.pairs_of(int(self._log.graph.pair_state[pair]))

    def share_holding(self, pairs: list[int]) -> float:
        """The share of dialogues that hold any of these pairs, or would have if they had not been cut off."""
        log, holding, later = self._log, self.holding(pairs), 0.0
        if log.cut_offs:
            until_then, others = log.mdp.logged.copy(), log.weight / len(log.corpus)
            until_then[pairs] = others[holding] = 0
            visits = log.cut_offs.later_visits(others, until_then)
            later = float(visits[log.graph.pair_state[pairs]] @ log.mdp.logged[pairs])
        return float(log.weight[holding].sum() / len(log.corpus)) + later

    def times_replaced(self, pairs: list[int], proposed: int) -> float:
        """How often per dialogue a swap would act. It may cut a loop short, and is not trusted to add one."""
        log, mdp = self._log, self._log.mdp
        swapped = mdp.logged.copy()
        swapped[proposed] += swapped[pairs].sum()
        swapped[pairs] = 0
        horizon, state = _HORIZON * log.longest, log.graph.pair_state[proposed]
        visits = min(mdp.occupancy(policy, log.starts, horizon)[0][state] for policy in (mdp.logged, swapped))
        return float(visits * mdp.logged[pairs].sum())

    def sides(self, current: Integers, proposed: Integers) -> Sides:
        """Given a swap for each fold, the sides of each in its own fold's dialogues."""
        log, runs, start = self._log, [], 0
        by_fold = zip(current.tolist(), proposed.tolist(), self.fold_ends.tolist(), strict=True)
        for swap, folds in groupby(by_fold, itemgetter(0, 1)):
            own = range(start, max(end for *_, end in folds))
            start = own.stop
            taken, instead = (
                (self._entries(pair, own) for pair in self.replaced(*swap)),
                self._entries(swap[1], own),
            )
            runs += [(0, entries, self._logged.data[entries]) for entries in taken]
            runs.append((1, instead, self._instead(swap[0], swap[1], instead)))
        places = np.concatenate([self._logged.indices[entries] for _, entries, _ in runs], dtype=np.int64)
        column: Integers
        dialogues: Integers
        if log.cut_offs:
            column, dialogues = self.order[places], np.arange(len(log.corpus))
        else:
            column, distinct = rank_keys(places, len(log.corpus))
            dialogues = self.order[distinct]
        side = np.repeat([side for side, *_ in runs], [len(weights) for *_, weights in runs])
        weights = np.concatenate([weights for *_, weights in runs])
        weight = sum_by(side * len(dialogues) + column, weights, 2 * len(dialogues)).reshape(2, -1)
        far = np.column_stack([self._far[:, pairs].max(axis=1) for pairs in (current, proposed)])
        return Sides(log, dialogues, weight, far)

    def _instead(self, current: int, proposed: int, entries: slice) -> Floats:
        """The weights of some of the proposed pair's entries."""
        if not self._informed[current]:
            return np.asarray(self.by_chance.data[entries])
        # A decision stands for those in which a replaced action was taken: (1 − p − blind) / p of them.
        blind = self._blind_share[self._in_same_state(current)].sum() - self._blind_share[proposed]
        return np.asarray(((1 - blind) * self._inverse.data[entries] - self._logged.data[entries]).clip(0))

    def rest_on_guesses(self, current: Integers, proposed: Integers) -> Flags:
        """The swaps that change how many dialogues are of unknown worth, and gain only if it is high, or low.

        They could never be advised, and would keep the search from a state's other swaps.
        """
        scenarios, visits = self._log.scenarios, self.by_chance
        if len(scenarios) == 1:
            return np.zeros(len(current), np.bool_)
        doubt, count = scenarios[1] - scenarios[0], visits.sum(axis=1)
        unknown, *means = (self.totals(each) / count for each in (doubt / doubt.max(), *scenarios))
        variance = unknown * (1 - unknown) * (visits**2).sum(axis=1) / count**2
        error = np.sqrt(np.abs(variance[current] + variance[proposed]))
        differ = np.abs(unknown[proposed] - unknown[current]) > _STANDARD_ERRORS * error
        return np.asarray(differ & np.any([mean[proposed] <= mean[current] for mean in means], axis=0))


def _placed(log: ScoredLog, seed: int) -> Integers:
    """The dialogues are shuffled from their order by name, so that the order of the log does not matter."""
    folds, n_dialogues = log.folds, len(log.corpus)
    if folds.n_groups < n_dialogues:
        order = np.lexsort((log.corpus.lengths, log.score, folds.group))
    else:
        order = np.empty(n_dialogues, np.int64)
        order[folds.group] = np.arange(n_dialogues)
    item_rng(seed, 0).shuffle(order)
    return order[stable_order(folds.fold[order])]
