"""Weighted doubly robust estimation (Thomas and Brunskill 2016), undiscounted and cross-fitted.

    value = mean V(s_0) + Σ_t Σ_i w_it · (r_it + V(s_i,t+1) − Q(s_it, a_it))

w_it is dialogue i's product of policy / logged probabilities up to turn t, scaled to sum to 1 over i. A
dialogue starts with the weight of its rating, and once over keeps its last weight. Q comes from the folds
that do not hold the dialogue, so that the residuals of rare pairs are not too small. In a cut-off dialogue,
V of the last state stands for the rest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._core.studies import doubly_robust as kernel
from tctl._util.codes import share
from tctl._util.types import Flags, Floats
from tctl.data.corpus import uniform
from tctl.mdp.corpus_mdp import leave_out
from tctl.mdp.counted_mdp import CountedMdp
from tctl.studies.evaluation.target import TargetPolicy

# The log vouches for a turn while the dialogues that reach it count for this many.
_FEWEST_GOING = 10


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """In the units of the scores that it was given."""

    value: float
    #: Each dialogue's part in the value's error.
    influence: Floats
    #: Each dialogue's last weight, unscaled. Their mean should be near 1.
    weight: Floats
    #: The last turn, from 0, that the log vouches for.
    last_vouched_turn: int
    #: The value in the MDP of the whole log.
    modelled: float


@dataclass(frozen=True, eq=False)
class Model:
    """A policy in a counted MDP. It holds nothing per dialogue, so it is cheap to send to a worker."""

    mdp: CountedMdp
    policy: Floats
    #: Per pair.
    reward: Floats
    advised: Flags

    @classmethod
    def each(cls, target: TargetPolicy, score: Floats) -> list[Self]:
        """For each fold, that of the other folds. Last comes that of the whole log."""
        log = target.log
        by_fold, advised = log.earned_by_fold(score), target.advised[log.graph.pair_state]
        earned = [leave_out(by_fold, fold) for fold in range(len(by_fold) + 1)]
        return [
            cls(mdp, target.within(mdp), share(own, mdp.pair_count), advised)
            for mdp, own in zip(
                [*log.training, CountedMdp(log.graph, log.mdp.edge_count)], earned, strict=True
            )
        ]

    def values(self) -> tuple[Floats, Floats]:
        """V and Q."""
        mdp, q = self.mdp, self.mdp.q(self.policy, self.reward)
        values = mdp.graph.by_state(self.policy * q)
        # Without advice the weights stay as they are, and there is nothing for Q to correct.
        return values, np.where((mdp.pair_count > 0) & self.advised, q, values[mdp.graph.pair_state])


def doubly_robust(
    target: TargetPolicy, score: Floats, models: list[tuple[Floats, Floats]], propensity: Floats | None
) -> PolicyValue:
    """`models` are the values of `Model.each`. `propensity` is per decision, or None to use the counts."""
    log, mdp, corpus = target.log, target.log.mdp, target.log.corpus
    chance = target.chance if propensity is not None else share(target.chance, mdp.logged)
    chance = np.where(target.advised[log.graph.pair_state], chance, -1)[mdp.pair_of_move]
    modelled = np.array(
        [(mdp.ahead(values) - q[log.graph.edge_pair])[mdp.edge_of_move] for values, q in models]
    )
    corrections, size, influence, weight = kernel.weighted_sums(
        corpus.steps,
        corpus.offsets,
        log.folds.fold,
        log.weight,
        chance,
        uniform(1.0, corpus.n_decisions) if propensity is None else propensity,
        modelled,
        log.paid,
        log.cut_offs.at_end(score),
        log.longest,
    )
    started = np.array([values for values, _ in models])[log.folds.fold, mdp.start]
    value = float(np.average(started, weights=log.weight))
    influence += log.weight * (started - value) / len(corpus)
    shift, borrowed = log.cut_offs.amendment(weight / (weight.sum() or 1), score, policy=target.within(mdp))
    return PolicyValue(
        value + float(corrections.sum()) + shift,
        influence + borrowed,
        weight,
        int(np.flatnonzero(size > _FEWEST_GOING).max(initial=0)),
        float((models[-1][0] * log.starts).sum()),
    )
