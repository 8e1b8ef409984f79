"""Counting the MDP of a corpus, or of some of its dialogues.

    count_moves, count_by_part    one pass over a corpus gives *sums*: (visits, total earned) per transition
    CorpusMdp.learn               from those come the states, the graph and the sums per edge
    CorpusMdp.with_sums           other sums on the same graph give the MDP of a fold or a resample

A dialogue that was cut off adds its transitions and no ending, so values bootstrap from its last state. Some
of a log's dialogues, such as a fold, may show no way from that state to an ending. Nothing then says what it
is worth, so the edges that lead into such a dead end are not counted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tctl._core.mdp import counted_mdp as kernel
from tctl._util.types import Codes, Floats, Integers
from tctl.data.corpus import Corpus
from tctl.data.cut_off import leads_to_an_ending
from tctl.data.states.space import Moves, Space
from tctl.data.states.spec import States
from tctl.errors import InputError
from tctl.mdp.counted_mdp import CountedMdp, without_dead_ends
from tctl.mdp.graph import Graph, sum_rows


def count_moves(corpus: Corpus, gamma: float = 1.0, weight: Floats | None = None) -> Floats:
    """Each transition's visits, and the total that they earned. `weight` is per decision.

    A decision earns its logged reward, if any. A dialogue's last one also earns γ·score, if there is a score.
    """
    return np.asarray(count_by_part(corpus, np.zeros(len(corpus), np.int32), gamma, weight)[0])


def count_by_part(
    corpus: Corpus,
    part: Codes,
    gamma: float = 1.0,
    weight: Floats | None = None,
    target: Codes | None = None,
    n_targets: int = 0,
    dialogues: Integers | None = None,
) -> Floats:
    """`count_moves` for each part of the dialogues, such as a fold. A negative part is left out.

    With `target`, each transition is counted as one of `n_targets`. No counted one's may be negative.
    With `dialogues`, only those are counted, and `part` has an entry for each.
    """
    if target is None:
        n_targets = len(corpus.transitions)
        target = np.arange(n_targets, dtype=np.int32)
    sums = np.zeros((part.max() + 1, n_targets, 2))
    at_end = corpus.score if gamma == 1 else gamma * corpus.score
    if corpus.n_truncated or np.isnan(at_end.sum()):
        at_end = np.where(np.isnan(at_end), 0, at_end)
    kernel.count(corpus.steps, corpus.offsets, at_end, corpus.reward, weight, dialogues, part, target, sums)
    return sums


def leave_out(by_fold: Floats, fold: int) -> Floats:
    """The sums of all folds but one. They are zeros if there is no other."""
    kept = (sums for other, sums in enumerate(by_fold) if other != fold)
    return np.asarray(sum(kept, np.zeros(by_fold.shape[1:])))


def first_steps(corpus: Corpus) -> Integers:
    return corpus.steps[corpus.offsets[:-1]]


@dataclass(frozen=True, eq=False, kw_only=True)
class CorpusMdp(CountedMdp):
    """The counted MDP of a corpus. It knows where each decision lies, so it can count them in other ways."""

    corpus: Corpus
    moves: Moves
    #: -1 for a transition that was not counted. To have none of those among the corpus's steps, count the
    #: whole of a corpus that has been through `trim_dead_ends`.
    edge_of_move: Codes
    _space: Space | None = None

    @classmethod
    def learn(cls, states: States | None, corpus: Corpus, by_move: Floats | None = None) -> Self:
        """Learn the states from `by_move`, and count it: sums per transition, or visits alone.

        The default is the visits of the whole corpus.
        """
        by_move = corpus.visits() if by_move is None else by_move
        while True:
            space, moves = Space.learn(states, corpus, _visits(by_move))
            kept = _without_dead_moves(corpus, moves, len(space.states), by_move)
            if kept is by_move:
                return cls._count(corpus, moves, Graph.of(space, moves, _visits(kept)), kept, space)
            # Fewer visits can move the edges of bins and pool more states.
            by_move = kept

    @classmethod
    def of(
        cls, corpus: Corpus, moves: Moves, n_states: int, n_actions: int, by_move: Floats | None = None
    ) -> Self:
        """The same for the caller's own codes of states and actions, with one final state and no `space`."""
        after = np.where(np.arange(len(moves.after)) < moves.n_inner, moves.after, np.int32(0))
        moves = moves._replace(after=after)
        kept = _without_dead_moves(corpus, moves, n_states, corpus.visits() if by_move is None else by_move)
        return cls._count(corpus, moves, Graph.sized(n_states, n_actions, 1, moves, _visits(kept)), kept)

    @classmethod
    def _count(
        cls,
        corpus: Corpus,
        moves: Moves,
        linked: tuple[Graph, Codes],
        by_move: Floats,
        space: Space | None = None,
    ) -> Self:
        graph, edge_of_move = linked
        count, total = _counts_and_totals(sum_rows(by_move, edge_of_move, graph.n_edges))
        return cls(graph, count, total, corpus=corpus, moves=moves, edge_of_move=edge_of_move, _space=space)

    @property
    def space(self) -> Space:
        assert self._space is not None, "Only `learn` gives a space."
        return self._space

    @cached_property
    def pair_of_move(self) -> Codes:
        """Meaningless for a transition that was not counted."""
        return self.graph.edge_pair[self.edge_of_move]

    @cached_property
    def start(self) -> Codes:
        """Each dialogue's first state."""
        return self.moves.state[first_steps(self.corpus)]

    def with_sums(self, by_edge: Floats) -> CountedMdp:
        """The MDP of other sums or counts per edge, such as a resample's."""
        if self.corpus.n_truncated:
            sums = by_edge if by_edge.ndim == 2 else CountedMdp(self.graph, by_edge).sums
            by_edge = without_dead_ends(self.graph, sums)
        return CountedMdp(self.graph, *_counts_and_totals(by_edge))

    def recounted(self, by_move: Floats) -> CountedMdp:
        """The MDP of other sums or visits per transition, on the same graph."""
        return self.with_sums(sum_rows(by_move, self.edge_of_move, self.graph.n_edges))

    def without_each_fold(self, fold: Codes, weight: Floats | None = None) -> list[CountedMdp]:
        """For each fold of the dialogues, the MDP of the others on the same graph. `weight` is per decision.

        Every step of the corpus must have an edge.
        """
        by_fold = count_by_part(self.corpus, fold, 1.0, weight, self.edge_of_move, self.graph.n_edges)
        return [self.with_sums(leave_out(by_fold, each)) for each in range(len(by_fold))]


def _visits(by_move: Floats) -> Floats:
    return by_move if by_move.ndim == 1 else by_move[:, 0]


def _counts_and_totals(by_edge: Floats) -> tuple[Floats, Floats | None]:
    return (by_edge, None) if by_edge.ndim == 1 else (by_edge[:, 0].copy(), by_edge[:, 1].copy())


def _without_dead_moves(corpus: Corpus, moves: Moves, n_states: int, by_move: Floats) -> Floats:
    """`by_move` less the transitions into dead ends. It is the same array if there are none."""
    if not corpus.n_truncated:
        return by_move
    taken = _visits(by_move) > 0
    if not taken[moves.n_inner :].any():
        raise InputError(
            "Too few dialogues ended: with some held out, all of the rest were cut off. Add dialogues that "
            "ran to their end."
        )
    dead = taken & ~leads_to_an_ending(moves, taken, n_states)
    if dead.any():
        by_move = by_move.copy()
        by_move[dead] = 0
    return by_move
