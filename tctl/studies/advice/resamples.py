"""Each state's best swap in the whole log, and in bootstrap samples of it.

A large log's groups are dealt at random into *bundles*, which are drawn in their place. Bundles are as
independent as groups, and a sample then costs the same however long the log.
"""

import numpy as np

from tctl._core.studies import swaps as kernel
from tctl._util.codes import rank_keys, sum_by
from tctl._util.types import Floats, Offsets
from tctl.mdp.counted_mdp import CountedMdp, without_dead_ends
from tctl.mdp.visits import tally
from tctl.studies.advice.search import Chooser
from tctl.studies.advice.sides import PairVisits, PlacedRows
from tctl.studies.resampling.engine import item_rng
from tctl.studies.scored_log import ScoredLog

_MOST_BUNDLES = 500


class Resamples:
    def __init__(self, log: ScoredLog, visits: PairVisits, chooser: Chooser, seed: int) -> None:
        from scipy import sparse

        self._chooser, self._seed, self._graph = chooser, seed, log.graph
        self._has_cuts, bundle = bool(log.cut_offs), log.folds.group
        self._n_bundles = min(log.folds.n_groups, _MOST_BUNDLES)
        if self._n_bundles < log.folds.n_groups:
            bundle = item_rng(seed, 1).permutation(log.folds.n_groups)[bundle] % self._n_bundles

        # Matrices with a column per bundle.
        self._edges = tally(log.corpus, log.mdp.edge_of_move, log.graph.n_edges, bundle, log.weight)
        n_cells = log.graph.n_pairs * self._n_bundles
        cell, cells = rank_keys(log.last_pair * np.int64(self._n_bundles) + bundle, n_cells)
        endings = sum_by(cell, log.ending_weight * log.score), np.divmod(cells, self._n_bundles)
        self._earned = sparse.csr_array(endings, shape=(log.graph.n_pairs, self._n_bundles))
        by_place = bundle[visits.order].astype(np.int32), log.score[visits.order]
        sums, *where = kernel.bundled_sums(
            *PlacedRows.of(visits.by_chance, chooser.pairs), *by_place, self._n_bundles
        )
        shape = len(chooser.pairs), self._n_bundles
        self._sums = [sparse.csr_array((each.copy(), *where), shape=shape) for each in sums.T]

    def in_log(self) -> Offsets:
        """Each state's swap."""
        return np.asarray(self._best(np.ones((self._n_bundles, 1)))[0])

    def in_samples(self, samples: range) -> Offsets:
        """The same for each of some bootstrap samples."""
        n = self._n_bundles
        drawn = (item_rng(self._seed, 2 * sample + 3).integers(n, size=n) for sample in samples)
        return self._best(
            np.column_stack([np.bincount(each, minlength=n) for each in drawn]).astype(np.float64)
        )

    def _best(self, times: Floats) -> Offsets:
        """A row of swaps for each column of how many times each bundle is logged."""
        found, matrices = [], (self._edges, self._earned, *self._sums)
        for edge_count, *sums in zip(*((matrix @ times).T for matrix in matrices), strict=True):
            mdp = CountedMdp(self._graph, edge_count)
            if self._has_cuts:
                mdp = CountedMdp(self._graph, without_dead_ends(self._graph, mdp.sums)[:, 0])
            found.append(self._chooser.choose(mdp, *(each[:, None] for each in sums))[:, 0])
        return np.array(found)
