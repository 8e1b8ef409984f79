"""Each state's held-out lead, with the log's own scores and with shuffled ones.

A *deal* shuffles the scores once, and then moves them on by one place at a time. Each such rotation is as
random as the deal, and the dialogues' places are random too, so rotations are as good as separate shuffles.
But a dialogue's scores in all of them lie side by side, and are summed in one pass.
"""

import numpy as np

from tctl._core.studies import swaps as kernel
from tctl._util.codes import share, stable_order
from tctl._util.types import Floats, Offsets
from tctl.studies.advice.search import Chooser
from tctl.studies.advice.sides import PairVisits, PlacedRows
from tctl.studies.resampling.engine import item_rng
from tctl.studies.scored_log import ScoredLog

_CELLS_AT_ONCE, _MOST_ROTATIONS = 1 << 21, 100
# Rotations never give a dialogue the same score twice, which would show if a deal went far round.
_PLACES_PER_ROTATION = 4


class Shuffles:
    """Results have a row per searched state."""

    def __init__(self, log: ScoredLog, visits: PairVisits, chooser: Chooser, seed: int) -> None:
        self._chooser, self._seed, self._training = chooser, seed, log.training
        order, self._fold_ends = visits.order, visits.fold_ends
        self._score, self._visits = log.score[order], PlacedRows.of(visits.by_chance, chooser.pairs)
        last_pair = log.last_pair[order]
        places, sizes = stable_order(last_pair), np.bincount(last_pair, minlength=log.graph.n_pairs)
        weight = log.ending_weight[order][places]
        self._endings = PlacedRows(sizes.cumsum() - sizes, sizes.cumsum(), places.astype(np.int32), weight)
        ones, squared = np.ones(len(order)), self._visits._replace(weight=self._visits.weight**2)
        self._count, self._squared_weights = (
            self._by_fold(rows, ones, 1)[0] for rows in (self._visits, squared)
        )
        most = min(_MOST_ROTATIONS, len(order) // _PLACES_PER_ROTATION, _CELLS_AT_ONCE // log.graph.n_edges)
        #: The shuffles in one deal.
        self.n_rotations = max(most, 1)

    def as_logged(self) -> tuple[Floats, Offsets]:
        """Each state's held-out lead in standard errors, and a row of swaps for each fold."""
        strength, chosen = self._held_out(self._score, 1)
        return strength[:, 0], chosen[..., 0]

    def largest_leads(self, deal: int) -> Floats:
        """For each shuffle of a deal, the largest held-out lead of any state."""
        scores = item_rng(self._seed, 2 * deal + 2).permutation(self._score)
        return np.asarray(self._held_out(scores, self.n_rotations)[0].max(axis=0))

    def _held_out(self, scores: Floats, n_rotations: int) -> tuple[Floats, Offsets]:
        chooser = self._chooser
        earned = self._by_fold(self._endings, scores, n_rotations)[0]
        total, squares = self._by_fold(self._visits, scores, n_rotations)
        others = [sums.sum(axis=0) - sums for sums in (earned, self._count, total, squares)]
        chosen = np.array([chooser.choose(*fold) for fold in zip(self._training, *others, strict=True)])

        def by_side(sums: Floats) -> Floats:
            return np.array(
                [np.take_along_axis(sums, side[chosen], axis=1).sum(axis=0) for side in chooser.sides]
            )

        count, squared_weights, total, squares = map(
            by_side, (self._count, self._squared_weights, total, squares)
        )
        mean, both = share(total, count), count.sum(axis=0)
        variance = np.maximum(share(squares.sum(axis=0), both) - share(total.sum(axis=0), both) ** 2, 0)
        error = np.sqrt(variance * share(squared_weights, count**2).sum(axis=0)) + 1e-9
        return (mean[1] - mean[0]) * count.all(axis=0) / error, chosen

    def _by_fold(self, rows: PlacedRows, scores: Floats, n_rotations: int) -> Floats:
        """The sums of the scores and of their squares, by fold, row and rotation."""
        return kernel.rotated_sums(*rows, self._fold_ends, scores, n_rotations)
