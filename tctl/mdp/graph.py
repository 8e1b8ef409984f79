"""Which transitions a log holds, in a model's codes. Its size follows the transitions seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tctl._core.mdp import counted_mdp
from tctl._util import archive
from tctl._util.codes import rank_used_rows, sum_by
from tctl._util.types import Codes, Floats, Integers, Offsets
from tctl.data.states.space import Moves, Space


@dataclass(frozen=True, eq=False)
class Graph:
    """A pair is a state and an action logged in it. An edge leads from a pair to a state or a final state.

    Pairs are sorted by state and action. The inner edges come first and the endings after them, each sorted
    by pair and destination.
    """

    n_states: int
    n_actions: int
    n_finals: int
    pair_state: Codes
    pair_action: Codes
    inner_pair: Codes
    successor: Codes
    ending_pair: Codes
    ending_final: Codes

    @classmethod
    def of(cls, space: Space, moves: Moves, visits: Floats) -> tuple[Self, Codes]:
        """The graph of the moves that have visits, and each move's edge, or -1."""
        return cls.sized(len(space.states), len(space.actions), len(space.finals), moves, visits)

    @classmethod
    def sized(
        cls, n_states: int, n_actions: int, n_finals: int, moves: Moves, visits: Floats
    ) -> tuple[Self, Codes]:
        """The same for codes that no `Space` names."""
        state, action, after, cut = moves
        visits = visits.astype(np.float64, copy=False)
        pair, pairs = rank_used_rows([state, action], [n_states, n_actions], visits)
        inner, inners = rank_used_rows([pair[:cut], after[:cut]], [len(pairs), n_states], visits[:cut])
        ending, endings = rank_used_rows([pair[cut:], after[cut:]], [len(pairs), n_finals], visits[cut:])
        edge_of_move = np.concatenate([inner, ending + (ending >= 0) * np.int32(len(inners))])
        endings += cut
        arrays = state[pairs], action[pairs], pair[inners], after[inners], pair[endings], after[endings]
        return cls(n_states, n_actions, n_finals, *arrays), edge_of_move

    @property
    def n_pairs(self) -> int:
        return len(self.pair_state)

    @property
    def n_inner(self) -> int:
        return len(self.successor)

    @property
    def n_edges(self) -> int:
        return len(self.successor) + len(self.ending_final)

    @cached_property
    def first_pair(self) -> Offsets:
        return _starts(self.pair_state, self.n_states)

    @cached_property
    def first_successor(self) -> Offsets:
        return _starts(self.inner_pair, self.n_pairs)

    @cached_property
    def edge_pair(self) -> Codes:
        return np.concatenate([self.inner_pair, self.ending_pair])

    @cached_property
    def source(self) -> Codes:
        """Per edge, the state that it leaves."""
        return self.pair_state[self.edge_pair]

    @cached_property
    def destination(self) -> Codes:
        """Per edge, the state that it leads to, or `n_states` for an ending."""
        return np.append(self.successor, np.full(len(self.ending_pair), self.n_states, np.int32))

    @cached_property
    def without_actions(self) -> tuple[Graph, Codes]:
        """The graph with one pair per state and one final state, and each edge's edge in it."""
        none = np.zeros(self.n_edges, np.int32)
        after = np.append(self.successor, none[self.n_inner :])
        moves = Moves(self.source, none, after, self.n_inner)
        return Graph.sized(self.n_states, 1, 1, moves, np.ones(self.n_edges))

    def by_pair(self, per_edge: Floats) -> Floats:
        """Sum a number per edge over each pair's edges."""
        return sum_by(self.edge_pair, per_edge, self.n_pairs)

    def by_state(self, per_pair: Floats) -> Floats:
        """Sum a number per pair over each state's pairs."""
        return sum_by(self.pair_state, per_pair, self.n_states)

    def in_own_state(self, per_pair: Floats) -> Floats:
        """For each pair, the sum over all pairs of its state."""
        return self.by_state(per_pair)[self.pair_state]

    def labels(self, space: Space, pairs: Integers) -> dict[str, list[str]]:
        """The state and action of some pairs, as columns of labels."""
        return space.states.decode(self.pair_state[pairs]) | space.actions.decode(self.pair_action[pairs])

    def find_pairs(self, state: Integers, action: Integers) -> Integers:
        """Each (state, action)'s pair, or -1 if it was never logged."""
        return _find(self.pair_state, self.pair_action, self.n_actions, state, action)

    def find_endings(self, pair: Integers, final: Integers) -> Integers:
        """Each (pair, final state)'s position among the endings, or -1."""
        return _find(self.ending_pair, self.ending_final, self.n_finals, pair, final)

    def find_edges(self, moves: Moves) -> Codes:
        """Each move's edge, or -1."""
        pair, cut = self.find_pairs(moves.state, moves.action), moves.n_inner
        endings = self.find_endings(pair[cut:], moves.after[cut:])
        edges = np.full(len(pair), -1, np.int32)
        edges[cut:] = np.where(endings < 0, -1, endings + self.n_inner)
        if self.n_inner:
            edges[:cut] = _find(self.inner_pair, self.successor, self.n_states, pair[:cut], moves.after[:cut])
        return edges

    def pairs_of(self, state: int) -> range:
        """A state's pairs. One that was never logged, -1, has none."""
        return range(self.first_pair.item(state), self.first_pair.item(state + 1)) if state >= 0 else range(0)

    def pairs_among(self, state: int, actions: list[int]) -> list[int]:
        """The pairs of those actions that were logged in the state, in order."""
        return sorted({self.find_pair(state, action) for action in actions} - {-1})

    @cached_property
    def _pair_index(self) -> dict[tuple[int, int], int]:
        pairs = zip(self.pair_state.tolist(), self.pair_action.tolist(), strict=True)
        return {pair: i for i, pair in enumerate(pairs)}

    def find_pair(self, state: int, action: int) -> int:
        """`find_pairs` for one, fast enough for a live call."""
        return self._pair_index.get((state, action), -1)

    def policy_from_tree(self, tree: archive.Tree) -> Offsets:
        policy = archive.array(tree, "policy", np.int64, self.n_states, below=self.n_pairs)
        archive.require(np.array_equal(self.pair_state[policy], np.arange(self.n_states)), "policy")
        return policy

    def to_tree(self) -> archive.Tree:
        names = ("pair_state", "pair_action", "inner_pair", "successor", "ending_pair", "ending_final")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_tree(cls, tree: archive.Tree, space: Space) -> Self:
        n_states, n_actions, n_finals = len(space.states), len(space.actions), len(space.finals)

        def sorted_rows(first: str, n_first: int, second: str, n_second: int) -> tuple[Codes, Codes]:
            major = archive.array(tree, first, np.int32, None, below=n_first)
            minor = archive.array(tree, second, np.int32, len(major), below=n_second)
            archive.require(np.all(np.diff(_key(major, minor, n_second)) > 0), first)
            return major, minor

        pairs = sorted_rows("pair_state", n_states, "pair_action", n_actions)
        inner = sorted_rows("inner_pair", len(pairs[0]), "successor", n_states)
        endings = sorted_rows("ending_pair", len(pairs[0]), "ending_final", n_finals)
        archive.require(len(endings[0]), "ending_pair")
        graph = cls(n_states, n_actions, n_finals, *pairs, *inner, *endings)
        # Nothing is in a model unless a transition put it there, and the solvers count on that.
        for codes, size in (
            *((graph.pair_state, n_states), (graph.pair_action, n_actions)),
            *((graph.edge_pair, graph.n_pairs), (graph.ending_final, n_finals)),
        ):
            archive.require(np.bincount(codes, minlength=size).all(), "the graph")
        return graph

    def counts_from_tree(self, tree: archive.Tree) -> Floats:
        counts = archive.array(tree, "edge_count", np.float64, self.n_edges, below=2**53)
        archive.require(np.all(counts >= 1), "edge_count")
        return counts


def sum_rows(rows: Floats, target: Codes, n_targets: int) -> Floats:
    """Add up the rows that have the same target, leaving out those whose target is negative."""
    out = np.zeros((n_targets, *rows.shape[1:]))
    counted_mdp.add_rows(rows.reshape(len(rows), -1), target, out.reshape(n_targets, -1))
    return out


def _starts(owner: Codes, n_owners: int) -> Offsets:
    starts = np.zeros(n_owners + 1, np.int64)
    np.bincount(owner, minlength=n_owners).cumsum(out=starts[1:])
    return starts


def _key(major: Integers, minor: Integers, n_minor: int) -> Integers:
    return major.astype(np.int64) * n_minor + minor


def _find(
    major: Codes, minor: Codes, n_minor: int, wanted_major: Integers, wanted_minor: Integers
) -> Integers:
    known, wanted = _key(major, minor, n_minor), _key(wanted_major, wanted_minor, n_minor)
    position = np.minimum(known.searchsorted(wanted), len(known) - 1)
    return np.where((known[position] == wanted) & (wanted_minor >= 0), position, -1)
