"""A log's scored dialogues as paths through a graph, with their groups and folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._cached import cached_property
from tctl._types import Codes, Floats, Integers
from tctl.corpus import Corpus
from tctl.planning.chain import Chain
from tctl.planning.choices import is_randomised
from tctl.planning.footprint import has_propensities
from tctl.planning.graph import Graph
from tctl.planning.mdp import first_steps, tally
from tctl.states.space import Moves
from tctl.studies.folds import group_folds, groups_by_name

N_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Paths:
    """Final states play no part: a dialogue's last decision earns its score."""

    corpus: Corpus
    chain: Chain
    edge_of_move: Codes
    #: Per dialogue. Scores are in standard deviations from their mean.
    score: Floats
    group: Integers
    fold: Codes
    mean: float
    unit: float

    @classmethod
    def of(cls, corpus: Corpus, n_states: int, n_actions: int, moves: Moves, seed: int) -> Self:
        visits = corpus.visits()
        after = np.where(np.arange(len(visits)) < moves.n_inner, moves.after, np.int32(0))
        graph, edge_of_move = Graph.sized(n_states, n_actions, 1, moves._replace(after=after), visits)
        chain = Chain(graph, np.bincount(edge_of_move + 1, visits)[1:].astype(np.float64))
        mean, width = float(corpus.score.mean()), float(np.ptp(corpus.score))
        unit = width * float(((corpus.score - mean) / width).std())
        fold = group_folds(corpus, N_FOLDS, seed).astype(np.int32)
        return cls(
            corpus,
            chain,
            edge_of_move,
            (corpus.score - mean) / unit,
            groups_by_name(corpus),
            fold,
            mean,
            unit,
        )

    @property
    def graph(self) -> Graph:
        return self.chain.graph

    @property
    def n_groups(self) -> int:
        return int(self.group.max()) + 1

    @cached_property
    def pair_of_move(self) -> Codes:
        return self.graph.edge_pair[self.edge_of_move]

    @cached_property
    def pair(self) -> Codes:
        """Per decision."""
        return self.pair_of_move[self.corpus.steps]

    @cached_property
    def dialogue(self) -> Codes:
        """Per decision."""
        return np.repeat(np.arange(len(self.corpus), dtype=np.int32), self.corpus.lengths)

    @cached_property
    def start(self) -> Codes:
        """Each dialogue's first state."""
        return self.graph.pair_state[self.pair_of_move[first_steps(self.corpus)]]

    @cached_property
    def last_pair(self) -> Codes:
        return self.pair_of_move[self.corpus.steps[self.corpus.offsets[1:] - 1]]

    @cached_property
    def training(self) -> list[Chain]:
        """For each fold, the MDP of the other folds."""
        counts = tally(self.corpus, 1.0, self.fold, self.edge_of_move, self.graph.n_edges)[..., 0]
        return [Chain(self.graph, self.chain.edge_count - held_out) for held_out in counts]

    def randomised(self, declared: bool | None) -> bool:
        return is_randomised(declared, has_propensities(self.corpus), self.chain)
