"""What a finer state is worth on dialogues that chose neither its rules nor its policy.

Each fold learns the states and both policies from the other folds. Its own dialogues then give one model,
whose states refine those of both policies, and both are valued in it.

Where a fold never took a policy's action in a state, the model borrows that action's row from the coarser
state. Otherwise splitting the fold's data would hide the baseline's rarer actions, and noise would gain.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tctl._codes import rank_rows
from tctl._core import counted, payoffs
from tctl._types import Codes, Floats, Integers, Offsets
from tctl.corpus import Corpus
from tctl.planning.graph import Graph
from tctl.planning.mdp import Counts, first_steps, tally
from tctl.states.space import Moves
from tctl.states.spec import States
from tctl.studies.folds import count_groups, group_folds, groups_by_name

FEWEST_GROUPS_TO_TEST = 10
_FOLDS = 5
# Each block costs an evaluation of both policies, so a large log gets fewer.
_MOST_BLOCKS, _BLOCKS_IF_LARGE, _LARGE_LOG = 100, 40, 500_000
_CELLS_AT_ONCE = 1 << 17
_THIN = 5


@dataclass(frozen=True, eq=False)
class Blocks:
    """Whole groups dealt into blocks, which the jackknife leaves out one at a time.

    Block b belongs to fold b % n_folds.
    """

    of_dialogue: Codes
    n_blocks: int
    n_folds: int
    n_groups: int

    @classmethod
    def of(cls, corpus: Corpus, seed: int) -> Self:
        n_groups = count_groups(groups_by_name(corpus))
        n_blocks = min(n_groups, _MOST_BLOCKS if corpus.n_decisions < _LARGE_LOG else _BLOCKS_IF_LARGE)
        return cls(
            group_folds(corpus, n_blocks, seed).astype(np.int32), n_blocks, min(_FOLDS, n_blocks), n_groups
        )

    @property
    def can_test(self) -> bool:
        return self.n_groups >= FEWEST_GROUPS_TO_TEST

    @property
    def degrees_of_freedom(self) -> int:
        return self.n_blocks - self.n_folds


@dataclass(frozen=True)
class HeldOut:
    #: The finer policy's value, on the outcome as it is.
    ecr: float
    #: Its lead over the baseline's policy, on centred scores.
    gain: float
    #: NaN with too few groups.
    standard_error: float


def cross_fit(corpus: Corpus, baseline: States, finer: States, gamma: float, blocks: Blocks) -> HeldOut:
    # With scores that are all high, the policy that ends soonest would win, whatever it did.
    centre = float(corpus.score.mean())
    corpus = replace(corpus, score=corpus.score - centre)
    place, fold = np.divmod(blocks.of_dialogue, np.int32(blocks.n_folds))
    by_fold, first = tally(corpus, gamma, fold), first_steps(corpus)
    ecr = gain = variance = 0.0
    for held_out in range(blocks.n_folds):
        training = sum(sums for i, sums in enumerate(by_fold) if i != held_out)
        coarse, fine = (Counts.learn(rules, corpus, np.asarray(training)) for rules in (baseline, finer))
        inside = fold == held_out
        model = _Model(
            corpus, gamma, coarse, fine, by_fold[held_out, :, 0], np.where(inside, place, -1), first
        )
        policies = [model.policy(which, _well_logged(counts)) for which, counts in enumerate((coarse, fine))]
        before, after = (model.ecr(policy) for policy in policies)
        without_block = model.leads_without_each_block(*policies)
        share = np.count_nonzero(inside) / len(corpus)
        gain += share * (after - before)
        variance += share**2 * (len(without_block) - 1) * without_block.var()
        uncentred = model.policy(1, _raised(fine.graph, fine.sums, gamma * centre))
        ecr += share * model.ecr(uncentred, bonus=gamma * centre, temper=True)
    # The policies stay fixed in the jackknife, yet each group also helped to choose the other folds'. When
    # a feature is noise, that doubles the variance.
    return HeldOut(float(ecr), float(gain), math.sqrt(2 * variance) if blocks.can_test else math.nan)


class _Model:
    """The MDP of one held-out fold, and of that fold without each of its blocks."""

    def __init__(
        self,
        corpus: Corpus,
        gamma: float,
        coarse: Counts,
        fine: Counts,
        visits: Floats,
        block: Codes,
        first: Integers,
    ) -> None:
        self._corpus, self._gamma, self._learnt, self._block = corpus, gamma, (coarse, fine), block
        moves = [counts.space.find_moves(corpus) for counts in self._learnt]
        n_moves, n_inner = len(visits), corpus.transitions.n_inner
        # Codes go up by one, because -1 stands for a state or action that the training folds never saw.
        codes = [np.concatenate([found.state, found.after[:n_inner]]) + 1 for found in moves]
        state, examples = rank_rows(codes, [c.graph.n_states + 1 for c in self._learnt], n_moves + n_inner)
        self._own_state = [column[examples] - 1 for column in codes]
        after = np.concatenate([state[n_moves:], np.zeros(n_moves - n_inner, np.int32)])
        # Every move is counted twice: from its joint state, and from its coarse one, numbered after those.
        self._coarse_state = codes[0][examples] + len(examples)
        action, source = moves[0].action + 1, state[:n_moves]
        twice = Moves(
            np.stack([source, self._coarse_state[source]], axis=1).ravel(),
            action.repeat(2),
            after.repeat(2),
            2 * n_inner,
        )
        sizes = len(examples) + coarse.graph.n_states + 1, coarse.graph.n_actions + 1, 1
        self._graph, edges = Graph.sized(*sizes, twice, visits.repeat(2))
        self._layout, self._edges = counted.Layout(self._graph), (edges[::2].copy(), edges[1::2].copy())

        inside, n_blocks = block >= 0, int(block.max()) + 1
        self._sums = self._tally(np.minimum(block, 0))
        cells = block[inside].astype(np.int64) * len(examples) + state[first[inside]]
        self._starts = np.bincount(cells, minlength=n_blocks * len(examples)).reshape(n_blocks, -1)

    def policy(self, which: int, training: Floats) -> Offsets:
        """The best coarse (0) or fine (1) policy by `training`: each state's pair, and its stand-in."""
        learnt = self._learnt[which]
        choice = learnt.plan(self._gamma, training)[0]
        action = np.append(learnt.graph.pair_action[choice] + 1, np.int32(-1))[self._own_state[which]]
        rows = np.arange(len(action)), self._coarse_state
        return np.stack([self._graph.find_pairs(states, action) for states in rows], axis=1, dtype=np.int64)

    def ecr(self, policy: Offsets, *, bonus: float = 0.0, temper: bool = False) -> float:
        """A policy's value in the whole fold, where every ending earns `bonus` more."""
        sums = _raised(self._graph, self._sums, bonus)
        return float(self._ecrs(policy, sums, self._starts.sum(axis=0, keepdims=True), temper)[0])

    def leads_without_each_block(self, behind: Offsets, ahead: Offsets) -> Floats:
        at_once, leads = max(1, _CELLS_AT_ONCE // self._graph.n_edges), []
        other_starts = self._starts.sum(axis=0) - self._starts
        for done in range(0, len(other_starts), at_once):
            sums = self._tally(np.where(self._block < done + at_once, self._block - done, -1))
            np.subtract(self._sums, sums, out=sums)
            starts = other_starts[done : done + at_once]
            leads.append(self._ecrs(ahead, sums, starts) - self._ecrs(behind, sums, starts))
        return np.concatenate(leads)

    def _tally(self, part: Codes) -> Floats:
        sums = tally(self._corpus, self._gamma, part, self._edges[0], self._graph.n_edges)
        return tally(self._corpus, self._gamma, part, self._edges[1], out=sums)

    def _ecrs(self, policy: Offsets, sums: Floats, starts: Integers, temper: bool = False) -> Floats:
        values = payoffs.follow(self._layout, sums, self._gamma, policy, temper)
        return np.asarray((values * starts).sum(axis=1) / np.maximum(starts.sum(axis=1), 1))


def _well_logged(counts: Counts) -> Floats:
    """The sums without the thinly logged actions of each state that has others.

    One lucky visit can hand a whole baseline state to a poor action. Any split of that state, even by noise,
    would limit the harm and so seem to help.
    """
    graph = counts.graph
    enough = graph.by_pair(counts.sums[:, 0]) > _THIN
    kept = enough | (graph.by_state(enough.astype(np.float64)) == 0)[graph.pair_state]
    return np.where(kept[graph.edge_pair, None], counts.sums, 0.0)


def _raised(graph: Graph, sums: Floats, bonus: float) -> Floats:
    """Sums by edge in which every ending earns `bonus` more."""
    raised = sums.copy()
    raised[..., graph.n_inner :, 1] += bonus * sums[..., graph.n_inner :, 0]
    return raised
