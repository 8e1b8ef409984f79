"""The undiscounted value of a policy: what the log earned, plus the policy's held-out lead over it."""

import math
from typing import NamedTuple

import numpy as np

from tctl._util.codes import share, sum_by
from tctl._util.intervals import clustered_interval
from tctl.data.states.space import Space
from tctl.data.states.spec import States
from tctl.studies.features.decisions import Decisions, outcomes_ahead
from tctl.studies.features.gain import Gain
from tctl.studies.outcomes import Outcome
from tctl.studies.resampling.folds import Folds
from tctl.studies.scored_log import ScoredLog


class Worth(NamedTuple):
    """A mean outcome per dialogue, with its 95% interval."""

    value: float
    interval: tuple[float, float]

    def plus(self, lead: Gain | Worth) -> Worth:
        """The two errors are taken to be independent."""
        value, ends = self.value + lead.value, zip(self.interval, lead.interval, strict=True)
        below, above = (math.hypot(own - self.value, other - lead.value) for own, other in ends)
        return Worth(value, (value - below, value + above))

    def within(self, low: float, high: float) -> Worth:
        value, *ends = np.clip([self.value, *self.interval], low, high).tolist()
        return Worth(value, (ends[0], ends[1]))


def logged_worth(outcome: Outcome, rules: States, folds: Folds) -> Worth:
    """The outcome must have no dead ends under the rules."""
    space, moves = Space.learn(rules, outcome.corpus, outcome.corpus.visits())
    log = ScoredLog(outcome, moves, len(space.states), len(space.actions), folds)
    return Worth(log.logged_value, log.logged_interval)


def lead_of_blind_logger(decisions: Decisions, rules: States) -> Worth:
    """What the logged mix of actions would add if it were drawn without heed to anything beyond the state.

    A policy's lead is measured over that mix, which is not the logger where propensities vary.
    """
    corpus = decisions.corpus
    if decisions.weight is None or decisions.weight is decisions.rated:
        return Worth(0.0, (0.0, 0.0))
    space, moves = Space.learn(rules, corpus, corpus.visits())
    pair = (moves.state * np.int64(len(space.actions)) + moves.action)[corpus.steps]
    ahead, weight = outcomes_ahead(corpus, 1.0), decisions.weight
    rated = np.ones(len(pair)) if decisions.rated is None else decisions.rated
    blind, logged = (share(sum_by(pair, each * ahead), sum_by(pair, each))[pair] for each in (weight, rated))
    scale = decisions.unit / decisions.stands_for.sum()
    errors = np.add.reduceat(weight * (ahead - blind) - rated * (ahead - logged), corpus.offsets[:-1])
    lead = clustered_interval(
        scale * float((rated * (blind - logged)).sum()), scale * errors, decisions.folds.group
    )
    return Worth(lead.value, lead.ends)
