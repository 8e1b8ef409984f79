"""Where a policy leaves the logged behaviour, and whether the log can vouch for it there."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tctl._util.codes import sum_by
from tctl._util.intervals import ABOVE, clustered_interval, effective_size
from tctl._util.table import Table
from tctl._util.types import Flags, Floats
from tctl._util.words import plural
from tctl.data.labels import action_text
from tctl.policies.confounding import SOONER
from tctl.policies.safe import MIN_COUNT
from tctl.studies.evaluation.doubly_robust import PolicyValue
from tctl.studies.evaluation.target import TargetPolicy

LEAST_COVERAGE = 0.95
# What the normal approximation needs of skewed scores, and a clustered standard error of groups.
FEWEST_DIALOGUES, FEWEST_GROUPS = 50, 10
# The weights average 1 in expectation. With 50 effective dialogues, chance seldom takes them below this.
_LEAST_MEAN_WEIGHT = 0.7
# A policy should have ended its dialogues within this many times the longest that was logged.
_PATIENCE = 10
_MOST_UNFINISHED = 0.01
# Shares of the dialogues below this are left to the interval.
_NOTABLE = 0.01
# In standard deviations. A good policy's scores are steadier than the log's, so its tail begins sooner.
_UNUSUAL = 3.0
_ROUNDING = 1e-12

#: Gives the policy's mean of a number per dialogue that is no sum of its rewards.
type Valuer = Callable[[Floats], PolicyValue]


class Reliability:
    """Counts of decisions are per dialogue, as the policy would take them in the MDP of the log."""

    def __init__(self, target: TargetPolicy, estimate: PolicyValue) -> None:
        log, mdp, graph = target.log, target.log.mdp, target.log.graph
        self._target, self._log, self._estimate = target, log, estimate
        self._policy = target.within(mdp)
        self._starts = log.starts
        horizon = _PATIENCE * log.longest
        self._visits, self._unfinished = mdp.occupancy(self._policy, self._starts, horizon)
        self.length = float(self._visits.sum())

        # The decisions that the policy adds to each logged pair, and to those never logged.
        self._added = self._visits[graph.pair_state] * np.maximum(target.chance - mdp.logged, 0)
        self._unlogged = self._visits[target.unlogged_state] * target.unlogged_chance
        self._thin = log.pair_count < MIN_COUNT
        changed = float(self._added.sum() + self._unlogged.sum()) / self.length
        self.changed = changed if changed > _ROUNDING else 0.0
        self.coverage = 1 - float(self._added[self._thin].sum() + self._unlogged.sum()) / self.length
        self.size = effective_size(estimate.weight)
        self._groups = effective_size(sum_by(log.folds.group, estimate.weight))

    def interval(self, value: float, influence: Floats) -> tuple[float, float]:
        """The 95% one around a figure of the policy, in the units of `ScoredLog.score`."""
        log, group = self._log, self._log.folds.group
        low, high = clustered_interval(
            value,
            influence,
            group,
            # Satterthwaite's degrees of freedom. A few heavy dialogues leave the variance itself in doubt.
            effective_groups=min(self._groups, 1 + 2 * effective_size(sum_by(group, influence) ** 2)),
            # A few visits cannot show how much a pair's scores vary, so they vary as all scores do.
            unseen=float((self._added**2 / log.pair_count)[self._thin].sum()),
            missed=self._missed,
        ).ends
        below, above = self._estimate.value - log.score.min(), log.score.max() - self._estimate.value
        return float(low - self._unknown * max(below, 0)), float(high + self._unknown * max(above, 0))

    @cached_property
    def _unknown(self) -> float:
        """The share of the policy's dialogues that could end with any score.

        They take a step that the log never took, or outlast the dialogues that act like the policy. The log
        holds too few of those to show how badly loops end.
        """
        log, turn = self._log, self._estimate.last_vouched_turn
        if log.cut_offs:
            usual = log.mdp.occupancy(log.mdp.logged, self._starts, turn)[1]
        else:
            usual = float(np.average(log.corpus.lengths > turn, weights=log.weight))
        outlasting = max(log.mdp.occupancy(self._policy, self._starts, turn)[1] - usual, 0.0)
        return min(1.0, float(self._unlogged.sum()) + outlasting)

    @cached_property
    def _missed(self) -> Floats:
        """The influence of one more dialogue with a far score, below and above.

        It would count as those do that the policy changes, or else as one.
        """
        log = self._log
        moved = np.abs(self._estimate.weight - log.weight)
        typical = max(1.0, float((moved**3).sum() / ((moved**2).sum() or 1)))
        dropped = (self._visits[log.graph.pair_state] > 0) & (self._target.chance < log.mdp.logged)
        far = log.far_scores(_UNUSUAL)
        taken, left = (far[:, which].max(axis=1, initial=0) for which in (self._added > 0, dropped))
        return np.asarray(np.maximum(typical * taken, left[::-1]) / len(log.corpus))

    def reasons(self, overlap: float, randomised: bool, value_of: Valuer) -> Iterator[str]:
        """Why the estimate cannot be trusted, in words."""
        target, log, mean_weight = self._target, self._log, self._estimate.weight.mean()
        if overlap > 0:
            yield (
                f"It holds {'the' if overlap == 1 else 'some of the'} dialogues that the model was fitted "
                "on, which flatter its policy. Evaluate on other dialogues, or get advice from this log "
                "alone with tctl advise."
            )
        if self.coverage < LEAST_COVERAGE:
            strangers = np.setdiff1d(target.unlogged_action, log.graph.pair_action)
            never = f", and {target.actions[strangers[0]]!r} not at all" if len(strangers) else ""
            yield (
                f"{1 - self.coverage:.0%} of the policy's decisions were logged under {MIN_COUNT} times in "
                f"their state{never}. Log more dialogues, with some exploration, or use fewer state columns."
            )
        if self.size < FEWEST_DIALOGUES or self._groups < FEWEST_GROUPS:
            yield (
                f"The dialogues that act like the policy count for only {self.size:.0f} of "
                f"{len(log.corpus):,}, in {plural(round(self._groups), 'group')}. An estimate needs "
                f"{FEWEST_DIALOGUES} in {FEWEST_GROUPS} groups: log more, or try a policy closer to the "
                "logged one."
            )
        if self.size >= FEWEST_DIALOGUES and mean_weight < _LEAST_MEAN_WEIGHT:
            yield (
                f"The log has counterparts for only {mean_weight:.0%} of the policy's dialogues. Log more, "
                "with some exploration."
            )
        if self._unfinished > _MOST_UNFINISHED:
            yield (
                f"{self._unfinished:.0%} of the policy's dialogues would go on far longer than any in the "
                "log. Check it for loops."
            )
        yield from self._untried_cases()
        yield from self._unknown_endings(value_of)
        if not randomised:
            yield from self._moved_endings()

    def _untried_cases(self) -> Iterator[str]:
        propensities, graph = self._log.propensities, self._log.graph
        if propensities is None:
            return
        untried = self._added * ~(propensities.freedom.possible(graph) | self._thin)
        if untried.sum() > _NOTABLE:
            action = self._target.actions[graph.pair_action[untried.argmax()]]
            yield (
                f"The policy takes {action!r} in cases where, by the propensities, the log never could. Give "
                "it a chance there too, or add what rules it out to the state."
            )

    def _unknown_endings(self, value_of: Valuer) -> Iterator[str]:
        outcome = self._log.outcome
        if shares := self._rise(outcome.ratings.stand_in, value_of):
            yield (
                f"The policy leads to more dialogues in which {outcome.ratings.unrated_endings}: {shares}. "
                "Nothing shows what those are worth. Get some of them rated, or give them a score in the log."
            )
        if shares := self._rise(outcome.dead_ends, value_of):
            yield (
                f"The policy leads more often to states in which every dialogue was cut off: {shares}. "
                "Nothing shows how those end. Log some of them to their end."
            )

    def _rise(self, dialogues: Flags | None, value_of: Valuer) -> str | None:
        """The share of some kind of dialogue under the policy and in the log, if it clearly rises."""
        if dialogues is None:
            return None
        log, flag = self._log.paying(None), dialogues.astype(np.float64)
        (usual, influence), found = log.mean_of(flag), value_of(flag)
        rise = clustered_interval(
            found.value - usual, found.influence - influence, log.folds.group, effective_groups=self._groups
        )
        clear = rise.value > _NOTABLE and rise.is_clearly(ABOVE)
        return f"{found.value:.0%} against {usual:.0%}" if clear else None

    def _moved_endings(self) -> Iterator[str]:
        log, mdp = self._log, self._log.mdp
        more_endings = self._visits * log.graph.by_state((self._policy - mdp.logged) * mdp.ends)
        sooner, later = more_endings.clip(0).sum(), (-more_endings).clip(0).sum()
        # However few, endings that were moved forward could each have swapped the worst score for the best.
        if sooner > SOONER or 1e-9 < self._estimate.value <= sooner * np.ptp(log.score):
            yield (
                "The policy ends dialogues sooner, and the log did not choose its endings at random: they "
                "may score well only because they came on easy tasks. Try it on a random share of live "
                "dialogues."
            )
        if later > SOONER:
            yield (
                "The policy goes on where the log ended, and the log did not choose its endings at random: "
                "going on may score badly only because it happened on hard tasks. Try it on a random share "
                "of live dialogues."
            )

    def action_mix(self) -> Table:
        """Each action's share in the log and under the policy. Those that change most come first."""
        target, graph, n_actions = self._target, self._log.graph, len(self._target.actions)
        logged = sum_by(graph.pair_action, self._log.mdp.pair_count, n_actions)
        policy = sum_by(graph.pair_action, self._visits[graph.pair_state] * target.chance, n_actions)
        policy += sum_by(target.unlogged_action, self._unlogged, n_actions)
        logged, policy = logged / logged.sum(), policy / policy.sum()
        order = np.lexsort((-logged, -np.abs(policy - logged).round(6)))
        order = order[(logged + policy)[order] > 0]
        labels = [action_text(target.actions[code]) for code in order]
        return Table({"action": labels, "logged": logged[order], "policy": policy[order]})
