"""What the additive reward and PARADISE share: the fit around their regressions, and its tables."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tctl._util.table import Table
from tctl._util.types import State
from tctl.data.corpus import Corpus
from tctl.data.states.spec import States
from tctl.errors import InputError, truth
from tctl.policies.greedy import GreedyPolicy
from tctl.rewards.discrete.counts import CountedLog
from tctl.rewards.discrete.formula import turns_of
from tctl.rewards.discrete.model import DiscreteModel
from tctl.rewards.discrete.reward import Reward
from tctl.rewards.regression.effects import ALWAYS, CONTINUING, ENDING, Effect, earnings
from tctl.rewards.regression.quitting import guarded
from tctl.rewards.regression.reward import Plan, RegressionReward
from tctl.rewards.regression.training import Training


@dataclass(eq=False, repr=False, kw_only=True)
class RegressionModel(DiscreteModel):
    """A model that explains a score as the worth of the ending less the cost of each turn."""

    clip_outliers: bool | None = None
    strict: bool = False

    _reward_type = RegressionReward

    @abstractmethod
    def _regress(self, training: Training) -> list[Effect]:
        """The effects, in standard deviations of the score. Every endless loop must cost something."""

    def _learn(self, corpus: Corpus, states: States | None) -> tuple[Reward, list[str]]:
        log = CountedLog.of(
            corpus, states, gamma=1.0, clip_outliers=self.clip_outliers, n_threads=self.n_threads
        )
        strict = truth("strict", self.strict)
        space, moves, counts = log.mdp.space, log.mdp.moves, log.visits
        scores = log.scale["scores"]
        score_range = scores["highest"] - scores["lowest"]
        if score_range < 1e-290:
            raise InputError("The scores underflow. Multiply them by a constant.")
        score = log.ratings.score - log.mean_score
        score /= score_range
        spread = float((score if scores["n_scored"] == len(score) else score[~np.isnan(score)]).std())
        score /= spread
        scale = (log.mean_score, spread * score_range) if log.ratings.score is corpus.score else None

        continuing, endings = turns_of(space, corpus, moves, with_labels=True)
        training = Training(
            corpus, space, continuing, endings, counts, score, log.weights, log.ratings.stand_in, scale
        )
        notes = list(log.ratings.notes)
        effects = _in_score_units(
            guarded(training, self._regress(training), strict, notes), spread * score_range
        )

        earned = earnings(effects, continuing, endings)
        intercept = log.mean_score - float((earned * log.discounted).sum()) / scores["n_scored"]
        earned[moves.n_inner :] += intercept

        # A turn's worth of reward shaping's default discount, on a typical score above its default floor.
        impatience = (1 - log.auto_gamma) * (log.mean_score - scores["lowest"])
        logged, weighted = (
            log.mdp.recounted(np.column_stack([visits, visits * earned]))
            for visits in (counts, log.weighted.visits[:, 0])
        )
        plan = Plan.of(logged, weighted, impatience, log.fingerprint)
        return RegressionReward(space, intercept, effects, plan), notes

    @property
    def _format_version(self) -> int:
        return max(super()._format_version, 4 if self._fitted.params.get("strict") else 0)

    @classmethod
    def _params_to_saved(cls, params: dict[str, Any]) -> dict[str, Any]:
        # Releases from before `strict` open the file unless it is set.
        kept = {name: value for name, value in params.items() if name != "strict" or value}
        return super()._params_to_saved(kept | ({"strict": True} if "strict" in kept else {}))

    @property
    def _regression(self) -> RegressionReward:
        reward: RegressionReward = self.learnt
        return reward

    @property
    def greedy_policy(self) -> GreedyPolicy:
        return self._regression.greedy_policy()

    @property
    def intercept(self) -> float:
        """The score of a dialogue with an average ending, before its turns are paid for."""
        return self._regression.intercept

    def value(self, state: State) -> float:
        """The planner's value of a state under its best policy, leaving out the turns already paid for.

        It is optimistic, and may exceed every logged score, so compare states by it but forecast nothing.

        Args:
            state: A dict of raw values by column.
        """
        return float(self._regression.plan.value[self._regression.space.states.find(state)])

    def worth_table(self) -> Table:
        """What each final-state value and last action adds to the score, beside an average ending.

        A row's `kind` is `final` (a label of the final state), `last_state` (a label before the last action),
        `last_action`, or for PARADISE `final_state`. A row with 0 `dialogues` prices an ending never logged.
        """
        return self._effect_table(ENDING, "worth", "dialogues")

    def cost_table(self) -> Table:
        """What each kind of turn takes from the score. A turn pays for every row that describes it.

        A negative cost is value that the turn adds. Costs are associations: an action that is taken when
        things go badly looks costly, whether or not it does harm.

        Every turn pays the kinds `turn`, `action`, `state_and_action` and `pair_and_action`, by the labels
        before it. One that continues the dialogue also pays `next` and `next_and_action`, by the labels after
        it, `unchanged` if the state stayed the same, and `loop`, a toll that few models have.
        """
        return self._effect_table(ALWAYS + CONTINUING, "cost", "turns")

    def _effect_table(self, kinds: Sequence[str], amount: str, count: str) -> Table:
        """Those that move the log's scores most come first."""
        effects = [effect for effect in self._regression.effects if effect.kind in kinds]
        parts = [effect.describe(self._regression.space) for effect in effects]
        amounts = np.concatenate([[], *(effect.amounts for effect in effects)])
        counts = np.concatenate([[], *(effect.counts for effect in effects)])
        order = np.argsort(-np.abs(amounts) * counts, kind="stable")
        order = order[amounts[order] != 0] if amount == "cost" else order
        columns = {
            name: [cell for part in parts for cell in part[name]]
            for name in ("kind", "feature", "label", "action")
        }
        labels = {name: [cells[i] for i in order] for name, cells in columns.items()}
        return Table({**labels, amount: amounts[order], count: counts[order].astype(np.int64)})


def _in_score_units(effects: Sequence[Effect], unit: float) -> list[Effect]:
    """The same model, up to its intercept, in the form that reads best: worths average 0, and whatever all
    turns pay is in the cost of a turn. Where turns add value, it is what a typical turn pays, so that those
    which add it stand out."""
    of_turns = [effect for effect in effects if effect.kind not in (*ENDING, "loop")]
    base = {effect: float(effect.amounts.min()) for effect in of_turns}
    if sum(base.values()) < 0:
        base = {effect: _typical_cost(effect) for effect in of_turns}
    shared = sum(base.values())
    readable = []
    for effect in effects:
        amounts = effect.amounts - (effect.usual if effect.kind in ENDING else base.get(effect, 0))
        readable.append(replace(effect, amounts=unit * (amounts + shared * (effect.kind == "turn"))))
    return readable


def _typical_cost(effect: Effect) -> float:
    """A little above the median, so that of two equally common kinds of turn the better shows as a gain."""
    order = np.argsort(effect.amounts)
    return float(effect.amounts[order[effect.counts[order].cumsum().searchsorted(0.6 * effect.counts.sum())]])
