"""What `evaluate` and `advise` work on: a log's scores in standard units, its counted MDP and its folds."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tctl._util.codes import share, sum_by
from tctl._util.intervals import clustered_interval, effective_size
from tctl._util.types import Codes, Floats
from tctl.data.corpus import Corpus
from tctl.data.scores.tails import FAR, far_scores
from tctl.data.states.space import Moves
from tctl.mdp.corpus_mdp import CorpusMdp, count_by_part
from tctl.mdp.counted_mdp import CountedMdp
from tctl.mdp.propensities import Propensities, has_propensities
from tctl.studies.cut_offs import CutOffs
from tctl.studies.outcomes import Outcome, beyond_turn
from tctl.studies.resampling.folds import Folds

# Lengths whose standard deviation is under this share of their mean follow a plan that no model learns.
_STEADY = 0.3
_ROUNDING = 1e-9


class ScoredLog:
    """Final states play no part. With per-turn rewards, a dialogue's score is their sum.

    Its last decision earns whatever part of the score has not been `paid`.
    """

    def __init__(self, outcome: Outcome, moves: Moves, n_states: int, n_actions: int, folds: Folds) -> None:
        """The outcome must have no dead ends among these `moves`."""
        corpus, weight = outcome.corpus, outcome.ratings.weight
        self.outcome, self.corpus, self.folds = outcome, corpus, folds
        #: Per dialogue, how many it stands for. They average 1.
        self.weight = np.ones(len(corpus)) if weight is None else weight
        self._is_weighted, self.truncated = weight is not None, corpus.truncated
        visits = corpus.visits(weight)
        self.mdp = CorpusMdp.of(corpus, moves, n_states, n_actions, visits)
        #: Per decision, in `unit`s, or None.
        self.paid: Floats | None = None
        self._rewarded: Floats | float = 0.0
        if corpus.reward is None:
            self.centre, self.unit = outcome.ratings.moments()
        else:
            self._rewarded = totals = np.add.reduceat(corpus.reward, corpus.offsets[:-1])
            ended = totals[~self.truncated]
            self.centre, self.unit = float(ended.mean()), float(ended.std()) or 1.0
            self.paid = _paid(corpus, corpus.reward) / self.unit
        self.graph, self.cut_offs = self.mdp.graph, CutOffs(self.mdp, self.weight, self.paid)

        #: Per dialogue, in `unit`s from the `centre`. One that was cut off has the value of its last state.
        self.score = self._standard(corpus.score)
        #: A comparison must hold with each of these in place of `score`.
        self.scenarios = [self._standard(score) for score in outcome.scenarios] or [self.score]

    def _standard(self, score: Floats) -> Floats:
        return self.cut_offs.completed((score + self._rewarded - self.centre) / self.unit)

    def paying(self, paid: Floats | None) -> Self:
        """The same log with other parts of the score paid. None suits numbers that are no sums of rewards."""
        log = copy(self)
        log.paid, log.cut_offs = paid, CutOffs(self.mdp, self.weight, paid)
        return log

    def mean_of(self, score: Floats) -> tuple[float, Floats]:
        """The logged behaviour's mean of a number per dialogue, and each dialogue's influence on it."""
        pull, completed = self.weight / len(score), self.cut_offs.completed(score)
        mean = float(np.average(completed, weights=self.weight))
        shift, influence = self.cut_offs.amendment(pull, score)
        return mean + shift, pull * (completed - mean) + influence

    @cached_property
    def logged_value(self) -> float:
        """The logged behaviour's mean score, in the scores' own unit."""
        return self.centre + (self.unit * self.mean_of(self.score)[0] if self.cut_offs else 0.0)

    @cached_property
    def logged_interval(self) -> tuple[float, float]:
        """Its 95% interval, which spans all `readings` and `scenarios`."""
        group = self.folds.group
        n_groups = effective_size(sum_by(group, self.weight))
        means = (log.mean_of(score) for log in self.readings for score in self.scenarios)
        ends = [
            end for mean in means for end in clustered_interval(*mean, group, effective_groups=n_groups).ends
        ]
        return self.centre + self.unit * min(ends), self.centre + self.unit * max(ends)

    @property
    def readings(self) -> list[Self]:
        """This log, and under a turn limit one in which the unseen turns are worth what the seen ones were.

        A cut-off dialogue is valued like those that ended, and so as if it were as short as they are. Nothing
        shows whether that is right, or whether each further turn moves the score, so an interval spans both.
        """
        if not self.outcome.has_turn_limit:
            return [self]
        dead_ends, pair, lengths = self.outcome.dead_ends, self.last_pair, self.corpus.lengths
        weight = self.ending_weight if dead_ends is None else self.ending_weight * ~dead_ends
        # The slope of score on length, among dialogues that end alike.
        extra = lengths - share(sum_by(pair, weight * lengths), sum_by(pair, weight))[pair]
        if (spread := (weight * extra**2).sum()) < _ROUNDING:
            return [self]
        per_turn = (weight * extra * self.score).sum() / spread
        return [self, self.paying(np.full(self.corpus.n_decisions, per_turn))]

    @property
    def mean_length(self) -> float:
        """With the decisions that cut-off dialogues would still have taken."""
        later = self.cut_offs.later_visits(self.weight / len(self.corpus), self.mdp.logged)
        return float(np.average(self.corpus.lengths, weights=self.weight) + later.sum())

    @cached_property
    def longest(self) -> int:
        """The most decisions in a dialogue."""
        return int(self.corpus.lengths.max())

    @cached_property
    def starts(self) -> Floats:
        """The share of the dialogues that start in each state."""
        return sum_by(self.mdp.start, self.weight, self.graph.n_states) / len(self.corpus)

    @property
    def last_pair(self) -> Codes:
        return self.cut_offs.last_pair

    @cached_property
    def ending_weight(self) -> Floats:
        """The weight with which each dialogue's last pair earns its score: 0 if it was cut off."""
        return self.weight * ~self.truncated

    def earned_by_fold(self, score: Floats) -> Floats:
        """Each pair's total reward, earned where it was paid, with a row per fold."""
        n_pairs, fold = self.graph.n_pairs, self.folds.fold
        cell, at_end = fold * np.int64(n_pairs) + self.last_pair, self.weight * self.cut_offs.at_end(score)
        earned = sum_by(cell, at_end, self.folds.n_folds * n_pairs).reshape(-1, n_pairs)
        if self.paid is not None:
            paid = replace(self.corpus, score=np.zeros(len(fold)), reward=self.paid)
            earned += count_by_part(paid, fold, 1.0, self._decision_weight, self.mdp.pair_of_move, n_pairs)[
                ..., 1
            ]
        return earned

    @property
    def _decision_weight(self) -> Floats | None:
        return np.repeat(self.weight, self.corpus.lengths) if self._is_weighted else None

    @cached_property
    def training(self) -> list[CountedMdp]:
        """For each fold, the MDP of the other folds."""
        return self.mdp.without_each_fold(self.folds.fold, self._decision_weight)

    @cached_property
    def pair_count(self) -> Floats:
        """Unlike the MDP's, it is not weighted."""
        if not self._is_weighted:
            return self.mdp.pair_count
        return sum_by(self.mdp.pair_of_move, self.corpus.visits(), self.graph.n_pairs)

    @cached_property
    def propensities(self) -> Propensities | None:
        if not has_propensities(self.corpus):
            return None
        return Propensities.of(self.corpus, self.graph, self.mdp.pair_of_move, self.outcome.ratings.weight)

    def far_scores(self, beyond: float = FAR) -> Floats:
        """How far below (row 0) and above the mean each pair's action ever scored, or 0 if never far."""
        action = self.graph.pair_action
        found = far_scores(
            self.corpus, self.score, action[self.mdp.pair_of_move], self.graph.n_actions, beyond
        )
        return found[:, action]


def _paid(corpus: Corpus, reward: Floats) -> Floats:
    """Where lengths are steady, each turn's usual reward is held back until the end.

    A model ends dialogues at random, so it would turn the level of the rewards into noise.
    """
    lengths = corpus.lengths[~corpus.truncated]
    return beyond_turn(reward, corpus) if lengths.std() < _STEADY * lengths.mean() else reward
