"""Folds in which to value policies on dialogues that chose neither their states nor their actions.

Each fold learns the coarse and the fine states from the other folds. Its own dialogues then give one model,
whose states refine both, so that a policy of either kind can be valued in it.

Where a fold never took a policy's action in a state, the model borrows that action's row from the coarser
state. Otherwise splitting the fold's data would hide the baseline's rarer actions, and noise would gain.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from tctl._core.mdp import counted_mdp as kernel
from tctl._util.codes import rank_rows, sum_by
from tctl._util.types import Codes, Floats, Integers, Offsets
from tctl.data.corpus import Corpus
from tctl.data.states.space import Moves
from tctl.data.states.spec import States
from tctl.mdp.corpus_mdp import CorpusMdp, count_by_part, leave_out
from tctl.mdp.counted_mdp import follow_in_each, without_dead_ends
from tctl.mdp.graph import Graph, sum_rows
from tctl.studies.resampling.folds import Folds

COARSE, FINE = 0, 1
FEWEST_GROUPS_TO_TEST = 10
# Each block costs an evaluation of both policies, so a large log gets fewer.
_MOST_BLOCKS, _BLOCKS_IF_LARGE, _LARGE_LOG = 100, 40, 500_000
_CELLS_AT_ONCE = 1 << 17
# What is left of a weighted count when all of it is taken away again.
_ROUNDING = 1e-10


def jackknife_folds(corpus: Corpus, seed: int) -> Folds:
    """Folds of many small blocks, which the jackknife leaves out one at a time."""
    n_blocks = _MOST_BLOCKS if corpus.n_decisions < _LARGE_LOG else _BLOCKS_IF_LARGE
    return Folds.of(corpus, seed, n_blocks=n_blocks)


class HeldOutFold:
    """The states that the other folds learnt, and the graph of this fold's own dialogues."""

    def __init__(
        self, corpus: Corpus, learnt: tuple[CorpusMdp, CorpusMdp], own: Floats, inside: Integers, block: Codes
    ) -> None:
        """`own` is the fold's sums per transition, `inside` its dialogues, and `block` their blocks."""
        #: The coarse and the fine MDP of the other folds, with the paper's discounted rewards.
        self.learnt = learnt
        self._corpus, self._own, self._block, self._inside = corpus, own, block, inside
        moves = [mdp.space.find_moves(corpus) for mdp in learnt]
        n_moves, n_inner = len(own), corpus.transitions.n_inner
        # Codes go up by one, because -1 stands for a state or action that the training folds never saw.
        codes = [np.concatenate([found.state, found.after[:n_inner]]) + 1 for found in moves]
        state, examples = rank_rows(codes, [mdp.graph.n_states + 1 for mdp in learnt], n_moves + n_inner)
        self.n_states, self.n_actions = len(examples), learnt[COARSE].graph.n_actions + 1
        #: Per transition of the log: its joint state, and its action.
        self.state, self.action = state[:n_moves], moves[COARSE].action + 1
        self._own_action = [found.action for found in moves]
        #: Per joint state: its coarse state and its fine one, or -1.
        self.own_state = [column[examples] - 1 for column in codes]
        after = np.concatenate([state[n_moves:], np.zeros(n_moves - n_inner, np.int32)])
        # Every move is counted twice: from its joint state, and from its coarse one, numbered after those.
        self._coarse_state = codes[COARSE][examples] + self.n_states
        twice = Moves(
            np.stack([self.state, self._coarse_state[self.state]], axis=1).ravel(),
            self.action.repeat(2),
            after.repeat(2),
            2 * n_inner,
        )
        sizes = self.n_states + learnt[COARSE].graph.n_states + 1, self.n_actions, 1
        self.graph, edges = Graph.sized(*sizes, twice, own[:, 0].repeat(2))
        self._edge_of_move, used = edges[::2].copy(), edges[::2] >= 0
        self._coarse_edge = np.full(self.graph.n_edges, -1, np.int32)
        self._coarse_edge[self._edge_of_move[used]] = edges[1::2][used]
        self._start = self.state[corpus.steps[corpus.offsets[self._inside]]]

    @classmethod
    def each(
        cls,
        corpus: Corpus,
        rules: Sequence[tuple[States, States]],
        gamma: float,
        folds: Folds,
        weight: Floats | None,
    ) -> Iterator[Self]:
        """`rules` are each fold's for the coarse states and the fine ones, and `weight` is per dialogue."""
        per_decision = None if weight is None else np.repeat(weight, corpus.lengths)
        by_fold = count_by_part(corpus, folds.fold, gamma, per_decision)
        for held_out, both in enumerate(rules):
            training, inside = leave_out(by_fold, held_out), np.flatnonzero(folds.fold == held_out)
            coarse, fine = (CorpusMdp.learn(each, corpus, training) for each in both)
            block = folds.block[inside] // np.int32(folds.n_folds)
            yield cls(corpus, (coarse, fine), by_fold[held_out], inside, block)

    def actions(self, which: int, choice: Offsets) -> Codes:
        """Each joint state's action, or -1, under a choice of pairs by COARSE or FINE state."""
        graph = self.learnt[which].graph
        # The two MDPs number their actions differently if one left an action out with its dead ends.
        joint_action = np.zeros(graph.n_actions + 1, np.int32)
        joint_action[self._own_action[which]] = self.action
        chosen = joint_action[graph.pair_action[choice]]
        return np.append(chosen, np.int32(-1)).take(self.own_state[which])

    def policy(self, actions: Codes) -> Offsets:
        """Each joint state's pair, and its stand-in."""
        rows = np.arange(self.n_states), self._coarse_state
        return np.stack([self.graph.find_pairs(states, actions) for states in rows], axis=1, dtype=np.int64)

    def ecr(self, gamma: float, weight: Floats | None) -> float:
        """This fold's part of the held-out ECR of the paper's policy for the fine states."""
        policy = self.policy(self.actions(FINE, self.learnt[FINE].plan(gamma).policy))
        model = self.model(self._own)
        (values,) = follow_in_each(self.graph, model, gamma, policy, temper=True)
        weight = np.ones(len(self._start)) if weight is None else weight[self._inside]
        # A dialogue that was cut off may start in a state that has no value here.
        valued = weight * (self.graph.by_state(self.graph.by_pair(model[0, :, 0]))[self._start] > 0)
        mean = (values[self._start] * valued).sum() / (valued.sum() or 1)
        return float(mean * weight.sum() / len(self._corpus))

    def model(self, by_move: Floats) -> Floats:
        """From the fold's sums by transition to a batch of one model."""
        return self._without_dead_ends(self._by_edge(by_move))

    def _by_edge(self, by_move: Floats) -> Floats:
        return self._with_coarse_rows(sum_rows(by_move, self._edge_of_move, self.graph.n_edges)[None])

    def _without_dead_ends(self, sums: Floats) -> Floats:
        return without_dead_ends(self.graph, sums) if self._corpus.n_truncated else sums

    def _with_coarse_rows(self, sums: Floats) -> Floats:
        # No coarse edge has a coarse edge of its own, so each model can be added to itself.
        for model in sums:
            kernel.add_rows(model, self._coarse_edge, model)
        return sums

    def starts(self, stands_for: Floats) -> Floats:
        """The weight of the dialogues that start in each state, with a row per block."""
        cells, n_blocks = self._block * np.int64(self.n_states) + self._start, int(self._block.max()) + 1
        return sum_by(cells, stands_for[self._inside], n_blocks * self.n_states).reshape(n_blocks, -1)

    def jackknife(
        self, log: Corpus, weight: Floats | None, by_move: Floats, starts: Floats
    ) -> Iterator[tuple[Floats, Floats]]:
        """Batches of undiscounted models and their starts: the whole fold's, then those without each block.

        `log` may differ from the corpus in its outcomes. `weight` is per decision, and `by_move` is the
        fold's sums of both.
        """
        all_starts, at_once = starts.sum(axis=0, keepdims=True), max(1, _CELLS_AT_ONCE // self.graph.n_edges)
        whole = self._by_edge(by_move)
        yield self._without_dead_ends(whole), all_starts
        for done in range(0, len(starts), at_once):
            part = np.where(self._block < done + at_once, self._block - done, -1)
            left_out = count_by_part(
                log, part, 1.0, weight, self._edge_of_move, self.graph.n_edges, self._inside
            )
            sums = whole - self._with_coarse_rows(left_out)
            sums *= sums[..., :1] > _ROUNDING * whole[..., :1]
            yield self._without_dead_ends(sums), all_starts - starts[done : done + at_once]
