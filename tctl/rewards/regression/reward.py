"""From a regression's effects to a per-turn reward and a policy, by planning in the counted MDP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._util import archive
from tctl._util.types import Floats, Offsets
from tctl.data.states.space import Space
from tctl.errors import finite_number
from tctl.mdp.counted_mdp import UNDISCOUNTED, CountedMdp
from tctl.mdp.graph import Graph
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.safe import Evidence
from tctl.policies.training_fingerprint import TrainingFingerprint
from tctl.rewards.discrete.formula import NEXT_STATE, STATE, Formula, LookUp, Turns, total
from tctl.rewards.discrete.reward import Reward
from tctl.rewards.regression.effects import Effect, costs, worths


@dataclass(frozen=True, eq=False)
class Plan:
    """The best that a policy can do in the counted MDP, under a model's effects."""

    mdp: CountedMdp
    #: Per pair, the expected worth of the ending less the cost of the turn.
    pair_reward: Floats
    #: What the policy charges for each turn on top of its cost.
    impatience: float
    #: The best policy's value, per state and then for one never seen.
    value: Floats
    #: Per pair and per state, with the extra charge.
    q: Floats
    policy: Offsets
    fingerprint: TrainingFingerprint

    @classmethod
    def of(
        cls, logged: CountedMdp, mdp: CountedMdp, impatience: float, fingerprint: TrainingFingerprint
    ) -> Self:
        """It plans in `mdp`, which is weighted as the fit was. The totals are what the effects pay."""
        graph, (counts, earned) = mdp.graph, mdp.sums.T
        # Every policy earns one ending. Left in, a high level of the scores would drown the costs.
        endings = counts * (np.arange(graph.n_edges) >= graph.n_inner)
        level = earned[graph.n_inner :].sum() / endings.sum()
        centred = graph.by_pair(earned - level * endings) / mdp.pair_count
        value = mdp.plan(1.0, centred).values + level
        value = np.append(value, (value * mdp.visits).sum() / mdp.visits.sum())
        policy, _, q = mdp.plan(1.0, centred - impatience)
        pair_reward = graph.by_pair(logged.sums[:, 1]) / logged.pair_count
        # As it will be once it is saved and loaded.
        counted = CountedMdp(graph, logged.edge_count)
        return cls(counted, pair_reward, impatience, value, q + level, policy, fingerprint)

    def to_tree(self) -> archive.Tree:
        return {
            "graph": self.mdp.graph.to_tree(),
            "edge_count": self.mdp.edge_count,
            "pair_reward": self.pair_reward,
            "impatience": self.impatience,
            "value": self.value,
            "q": self.q,
            "policy": self.policy,
            "footprint": self.fingerprint.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: archive.Tree, space: Space) -> Self:
        graph = Graph.from_tree(tree["graph"], space)
        return cls(
            CountedMdp(graph, graph.counts_from_tree(tree)),
            archive.array(tree, "pair_reward", np.float64, graph.n_pairs),
            finite_number("impatience", tree["impatience"], least=0),
            archive.array(tree, "value", np.float64, graph.n_states + 1),
            archive.array(tree, "q", np.float64, graph.n_pairs),
            graph.policy_from_tree(tree),
            TrainingFingerprint.from_tree(tree["footprint"], graph),
        )


@dataclass(eq=False, repr=False)
class RegressionReward(Reward):
    """R(s, a, s') = −cost + V(s') − V(s), where V of an ending is the intercept plus its worth."""

    space: Space
    intercept: float
    effects: Sequence[Effect]
    plan: Plan

    gamma, offset, reads_labels = 1.0, 0.0, True

    def formula(self, done: bool) -> Formula:
        after = [LookUp(NEXT_STATE, self.plan.value)]
        if done:
            after = [*worths(self.effects), LookUp(lambda _: 0, np.array([self.intercept]))]
        return Formula([LookUp(STATE, self.plan.value)], costs(self.effects, done), after)

    def greedy_policy(self) -> GreedyPolicy:
        plan, mdp = self.plan, self.plan.mdp
        return GreedyPolicy(
            self.space, mdp.graph, plan.policy, plan.q, mdp.pair_count, None, plan.fingerprint
        )

    def evidence(self) -> Evidence:
        space, plan, graph = self.space, self.plan, self.plan.mdp.graph
        state, action = graph.pair_state[graph.ending_pair], graph.pair_action[graph.ending_pair]
        # The pooled state has no labels, and takes each term's average.
        rows = np.vstack([space.states.rows, np.full((1, len(space.states.names)), -1)])
        labels = list(rows[state].T), list(space.finals.rows[graph.ending_final].T)
        endings = Turns(state, action, graph.ending_final, *labels, np.int64(graph.n_actions))
        worth = total(worths(self.effects), endings)
        return Evidence(space, plan.mdp, worth, plan.pair_reward, UNDISCOUNTED, plan.fingerprint)

    def to_tree(self) -> archive.Tree:
        return {
            "space": self.space.to_tree(),
            "intercept": self.intercept,
            "effects": [effect.to_tree() for effect in self.effects],
            "plan": self.plan.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        space = Space.from_tree(tree["space"])
        effects = [Effect.from_tree(effect, space) for effect in tree["effects"]]
        intercept = finite_number("intercept", tree["intercept"])
        return cls(space, intercept, effects, Plan.from_tree(tree["plan"], space))
