"""The policy of a selected state, which can be saved, opened and asked online."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from tctl._util import archive
from tctl._util.codes import sum_by
from tctl._util.types import FilePath, Floats
from tctl.data.corpus import Corpus
from tctl.data.layout import Layout
from tctl.data.states.row_encoder import RowEncoder
from tctl.data.states.space import Space
from tctl.data.states.spec import States
from tctl.mdp.corpus_mdp import CorpusMdp
from tctl.mdp.graph import Graph
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.pair_scores import Deferred
from tctl.policies.training_fingerprint import TrainingFingerprint
from tctl.rewards import registry
from tctl.studies.features.decisions import Decisions
from tctl.studies.features.gain import GainStudy
from tctl.studies.features.levels import Bins, narrowed


@dataclass(frozen=True, eq=False, repr=False)
class SelectedPolicy(GreedyPolicy):
    """The policy whose value `select_features` reports, learnt on the whole log. It takes raw values.

    Example:
        >>> import tctl
        >>> lessons = tctl.simulate.tutor(200, real=["certainty"])
        >>> tctl.select_features(lessons, state=[], candidates=["certainty"]).policy.save("policy.tctl")
        >>> tctl.load("policy.tctl").act({"certainty": "neutral"})
        'feedback'
    """

    name: ClassVar[str] = "selected_policy"
    layout: Layout = field(default_factory=Layout)

    @property
    def read_options(self) -> dict[str, Any]:
        """The arguments with which `tctl.read` loads another log like the one this policy was learnt on."""
        return self.layout.read_options(self.space.features, self.space.actions.names)

    @property
    def outcome_options(self) -> dict[str, Any]:
        """The further arguments that load such a log's scores, flags, groups and propensities."""
        return dict(self.layout.outcomes)

    def save(self, path: FilePath) -> None:
        """Write one file that `tctl.load` opens.

        Args:
            path: Where to write. An existing file is replaced only by a complete one.
        """
        parts = {name: getattr(self, name).to_tree() for name in ("space", "graph", "fingerprint", "layout")}
        arrays = {"policy": self.choice, "q": self.q, "pair_count": self.pair_count}
        archive.write(path, {"method": self.name} | parts | arrays, version=3)

    @classmethod
    def _from_tree(cls, tree: archive.Tree) -> Self:
        space = Space.from_tree(tree["space"])
        graph = Graph.from_tree(tree["graph"], space)
        return cls(
            space,
            graph,
            graph.policy_from_tree(tree),
            archive.array(tree, "q", np.float64, graph.n_pairs),
            archive.array(tree, "pair_count", np.float64, graph.n_pairs, below=2**53),
            fingerprint=TrainingFingerprint.from_tree(tree["fingerprint"], graph),
            layout=Layout.from_tree(tree["layout"]),
        )


registry.add(SelectedPolicy)


def learn_policy(corpus: Corpus, decisions: Decisions | None, rules: States, cuts: Bins) -> SelectedPolicy:
    """It is planned on the free `decisions`. A state that has none keeps its commonest action."""
    names = rules.features or ()
    corpus = narrowed(corpus, names, [cuts])
    merit = np.zeros(len(corpus.transitions))
    if decisions is not None:
        free = narrowed(decisions.corpus, names, [cuts])
        planned, best = GainStudy(decisions, free, rules).plan_on_all(rules)
        moves = planned.space.find_moves(corpus)
        # Ranks keep the order of Q. They also let the plan break its own ties, and stay finite.
        order = np.lexsort((best.q, np.isin(np.arange(len(best.q)), best.policy)))
        rank = np.append(np.where(np.isfinite(best.q), 1 + order.argsort(), 0), 0)
        merit = rank[planned.graph.find_pairs(moves.state, moves.action)].astype(np.float64)

    space = Space.learn(rules, corpus, corpus.visits())[0]
    policy = _best_by(merit, space, corpus)
    if space.states.pooled:
        policy = _best_by(merit, _with_exceptions(policy, corpus, rules.min_count), corpus)
    return policy


def _best_by(merit: Floats, space: Space, corpus: Corpus) -> SelectedPolicy:
    """`merit` is per transition."""
    mdp = CorpusMdp.of(corpus, space.find_moves(corpus), len(space.states), len(space.actions))
    graph, counted, q = mdp.graph, mdp.edge_of_move >= 0, np.zeros(mdp.graph.n_pairs)
    np.maximum.at(q, mdp.pair_of_move[counted], merit[counted])
    choice = np.lexsort((-mdp.pair_count, -q, graph.pair_state))[graph.first_pair[:-1]]
    fingerprint = TrainingFingerprint.of(corpus, mdp.edge_of_move, 0.0, corpus.n_scored, 1, Deferred(None))
    return SelectedPolicy(
        space, graph, choice, q, mdp.pair_count, fingerprint=fingerprint, layout=corpus.layout
    )


def _with_exceptions(policy: SelectedPolicy, corpus: Corpus, min_count: int) -> Space:
    """The policy's states, where a rare one stands alone if the log never took the pooled action in it."""
    space, logged, visits = policy.space, corpus.transitions, corpus.visits()
    moves, encoders = space.find_moves(corpus), space.states.encoders
    columns = space.states.code_columns(corpus.states, logged.state)
    _, state = RowEncoder.learn(encoders, columns, visits)
    follows = moves.action == policy.graph.pair_action[policy.choice][moves.state]
    never = sum_by(state + 1, visits * follows)[state + 1] == 0
    states, _ = RowEncoder.learn(encoders, columns, np.where(never, min_count, 1) * visits, min_count)
    return replace(space, states=states)
