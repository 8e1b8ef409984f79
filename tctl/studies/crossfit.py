"""What a finer state is worth on dialogues that chose neither its rules nor its policy.

Each fold learns the states and both policies from the other folds. Its own dialogues then give one model,
whose states refine those of both policies, and both are valued in it.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tctl._core import counted, payoffs
from tctl._labels import rank_rows
from tctl._types import Codes, Floats, Integers
from tctl.corpus import Corpus
from tctl.errors import InputError
from tctl.planning.graph import Graph
from tctl.planning.mdp import Counts, first_steps, tally, with_bonus
from tctl.states.space import Moves
from tctl.states.spec import States
from tctl.studies.folds import group_folds, groups_by_name

FEWEST_GROUPS_TO_TEST = 10
_FOLDS = 5
_MOST_BLOCKS = 100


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
        n_groups = int(groups_by_name(corpus).max()) + 1
        if n_groups < 2:
            raise InputError(
                "The dialogues with an outcome form one group, so none can be held out. Add other groups, or "
                "if the dialogues are independent, read the log with group=None (--group '')."
            )
        n_blocks = min(n_groups, _MOST_BLOCKS)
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
        lead = model.value(1) - model.value(0)
        share, others = np.count_nonzero(inside) / len(corpus), lead[1:]
        ecr += share * model.value(1, bonus=centre)[0]
        gain += share * lead[0]
        variance += share**2 * (len(others) - 1) * others.var()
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
        self._gamma, self._learnt = gamma, (coarse, fine)
        moves = [counts.space.find_moves(corpus) for counts in self._learnt]
        n_moves, n_inner = len(visits), corpus.transitions.n_inner
        # Codes go up by one, because -1 stands for a state or action that the training folds never saw.
        codes = [np.concatenate([found.state, found.after[:n_inner]]) + 1 for found in moves]
        state, examples = rank_rows(codes, [c.graph.n_states + 1 for c in self._learnt], n_moves + n_inner)
        self._own_state = [column[examples] - 1 for column in codes]
        after = np.concatenate([state[n_moves:], np.zeros(n_moves - n_inner, np.int32)])
        joint = Moves(state[:n_moves], moves[0].action + 1, after, n_inner)
        self._graph, edge_of_move = Graph.sized(len(examples), coarse.graph.n_actions + 1, 1, joint, visits)

        sums = tally(corpus, gamma, block, edge_of_move, self._graph.n_edges)
        inside = block >= 0
        cells = block[inside].astype(np.int64) * len(examples) + state[first[inside]]
        starts = np.bincount(cells, minlength=len(sums) * len(examples)).reshape(len(sums), -1)
        self._sums, self._starts = (
            _whole_then_without_each(sums),
            _whole_then_without_each(starts.astype(np.float64)),
        )

    def value(self, which: int, *, bonus: float | None = None) -> Floats:
        """The ECR of the coarse (0) or fine (1) policy in each model, or with a bonus in the whole one."""
        learnt, graph = self._learnt[which], self._graph
        choice = learnt.plan(self._gamma, bonus=bonus or 0.0)[0]
        action = np.append(learnt.graph.pair_action[choice] + 1, -1)[self._own_state[which]]
        policy = graph.find_pairs(np.arange(graph.n_states), action).astype(np.int64)
        sums = self._sums if bonus is None else with_bonus(graph, self._sums[:1], self._gamma * bonus)
        values, starts = (
            payoffs.follow(counted.Layout(graph), sums, self._gamma, policy),
            self._starts[: len(sums)],
        )
        return np.asarray((values * starts).sum(axis=1) / np.maximum(starts.sum(axis=1), 1))


def _whole_then_without_each(parts: Floats) -> Floats:
    whole = parts.sum(axis=0, keepdims=True)
    return np.concatenate([whole, whole - parts])
