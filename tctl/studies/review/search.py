"""From many thousand events to the few different ones that go with low scores.

The event with the strongest evidence is picked. Those that happen at the same turns are the same thing, and
are dropped. The others are tested again, allowing for whether a dialogue has had it so far. Benjamini and
Hochberg's procedure then runs over the picks alone, so a thousand phrases of one message count as one
discovery and cannot lower the bar for the rest.

A later problem cannot explain an earlier one away, since it may be its symptom. The exception is a user's
remark, such as a request, whose whole loss comes from what the bot sometimes does about it.

Each event is also tested on the scores net of the dialogues' length. Turn by turn, something that happens
once in dialogues of any length is met mostly in short ones, whose better scores would hide it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from tctl._core.runtime.interrupts import checkpoint
from tctl._util.codes import sum_by
from tctl._util.intervals import BELOW, discovery_bar
from tctl._util.types import Floats, Integers
from tctl.studies.review.candidates import RecurringEvents
from tctl.studies.review.events import FEWEST_DIALOGUES, Event, Family, Side
from tctl.studies.review.onsets import Judged, Onsets
from tctl.studies.review.wordings import any_of, best_wordings, interchangeable, log_ways

# For each of the two scores. `facts.py` takes the rest of 5%.
_FALSE_DISCOVERIES = 0.0225
_MOST_PICKS, _MOST_TRIES, _SHORTLIST = 20, 100, 600
_SAME_TURNS = 0.7
_LOG_SURE, _LOG_POSSIBLE = np.log([_FALSE_DISCOVERIES, _FALSE_DISCOVERIES * _MOST_PICKS])
# A wording is worth trying with others from this p-value.
_LOG_HINT = np.log(0.05)
_NEARLY_ALL = 0.9
# A remark is an echo if under this share of its effect is left, or under half and so few standard errors.
_LITTLE_LEFT, _CLEAR = 0.25, 2


class _Bid(NamedTuple):
    """What one or several candidates have to offer as the next pick."""

    #: The log of the p-value times the number of tests that share its part of the error.
    log_adjusted: float
    strength: float
    event: Callable[[], Event]
    withdraw: Callable[[], None]


def discoveries(candidates: RecurringEvents, known: Sequence[Event]) -> list[Event]:
    """The events that go with low scores, beyond what the `known` ones explain."""
    judged = candidates.onsets.judged
    views = [_Search(_shortlist(each)) for each in (candidates, candidates.judged_by(judged.net_of_length()))]
    for event, view in product(known, views):
        view.allow_for(event)
    picks: dict[Event, float] = {}
    for _ in range(_MOST_TRIES):
        if len(picks) == _MOST_PICKS or not (bids := [bid for view in views for bid in view.bids()]):
            break
        checkpoint()
        bid = max(bids, key=lambda bid: (bid.log_adjusted < _LOG_SURE, bid.strength))
        bid.withdraw()
        event = bid.event()
        own = Onsets.of_one(judged, event.decisions)
        if not event.is_vague and own.estimate().is_clearly(BELOW) and not _is_only_timing(own):
            picks[event] = float(np.exp(bid.log_adjusted))
            for view in views:
                view.allow_for(event)
    bar = discovery_bar(np.array([*picks.values()]), _FALSE_DISCOVERIES, 1)
    found = [
        any_of(events) if len(events) > 1 else events[0]
        for events in interchangeable(judged, [*picks])
        if min(picks[event] for event in events) <= bar
    ]
    bots = _Costs(judged)
    for event in (*known, *found):
        if event.side is Side.BOT:
            bots.add(Onsets.of_one(judged, event.decisions))
    return [event for event in found if event.side is not Side.USER or not bots.explain(event)]


def _is_only_timing(one: Onsets) -> bool:
    """If nearly all dialogues have an event, its effect compares having it early with having it late.

    It is a problem only if the few without it score better.
    """
    judged = one.judged
    lacks = np.ones(len(judged), np.bool_)
    lacks[judged.place(one.decision)[0]] = False
    if lacks.mean() > 1 - _NEARLY_ALL:
        return False
    n = np.count_nonzero(lacks)
    return bool(n < FEWEST_DIALOGUES or judged.score[lacks].sum() < _CLEAR * np.sqrt(n))


def _shortlist(candidates: RecurringEvents) -> RecurringEvents:
    """The strongest of each family, so that the phrases of one problem cannot crowd out the rest."""
    onsets = candidates.onsets
    log_p = onsets.log_chance(onsets.contrast(onsets.judged.score))
    hopeful = log_p + candidates.log_tests < _LOG_POSSIBLE
    hopeful |= (candidates.pool_size > 0) & (log_p < _LOG_HINT)
    listed = np.zeros_like(hopeful)
    for family in np.unique(candidates.family):
        own = np.flatnonzero(hopeful & (candidates.family == family))
        listed[own[np.argsort(log_p[own], kind="stable")[:_SHORTLIST]]] = True
    return candidates.take(listed)


class _Costs:
    """For some events, what each cost each dialogue beyond those before it, and from which stage."""

    def __init__(self, judged: Judged) -> None:
        self._judged = judged
        self._costs: list[tuple[Floats, Integers]] = []

    def add(self, one: Onsets) -> tuple[Floats, Integers]:
        cost, since = np.zeros(len(self._judged)), np.zeros(len(self._judged), np.int64)
        row, stage = self._judged.place(one.decision)
        cost[row], since[row] = min(self.effect_left(one), 0), stage
        self._costs.append((cost, since))
        return cost, since

    def effect_left(self, one: Onsets) -> float:
        """No more than its own effect, so that another event can explain it away and never add to it."""
        plain = one.contrast(self._judged.score).item()
        return max(plain, plain - sum(one.contrast(*cost).item() for cost in self._costs))

    def explain(self, remark: Event) -> bool:
        """Whether they account for its effect, with those that come later."""
        one = Onsets.of_one(self._judged, remark.decisions)
        row = self._judged.place(one.decision)[0]
        left = plain = one.contrast(self._judged.score).item()
        for cost, since in self._costs:
            # What nearly always follows it, as an apology does a complaint, cannot be told from it.
            is_separable = np.mean(cost[row] < 0) < _SAME_TURNS
            left -= one.contrast(cost, None if is_separable else since).item()
        return bool(left > min(_LITTLE_LEFT * plain, max(plain / 2, -_CLEAR * one.chance_error.item())))


class _Search:
    """What is left of the candidates' effects, once the picks so far are allowed for."""

    def __init__(self, candidates: RecurringEvents) -> None:
        self._candidates, self._onsets = candidates, candidates.onsets
        self._judged = self._onsets.judged
        self._plain = self._onsets.contrast(self._judged.score)
        self._left = self._plain.copy()
        self._is_open = np.ones(self._onsets.n_events, np.bool_)
        self._costs = _Costs(self._judged)

    def allow_for(self, event: Event) -> None:
        onsets, judged = self._onsets, self._judged
        cost, since = self._costs.add(Onsets.of_one(judged, event.decisions))
        explained = onsets.contrast(cost, since)
        if event.side is Side.USER:
            # The bot's words at a decision come before the reply to them.
            is_bots = np.isin(self._candidates.family, (Family.SENTENCE, Family.PHRASE))
            explained[is_bots] = onsets.contrast(cost, since + 1)[is_bots]
        self._left -= explained

        happens = np.zeros(judged.log.corpus.n_decisions, np.bool_)
        happens[event.decisions] = True
        shared = sum_by(onsets.event, happens[onsets.decision], onsets.n_events) / np.bincount(onsets.event)
        # Anything coincides with an event that fills most turns.
        by_chance = happens.mean()
        self._is_open &= shared - by_chance < _SAME_TURNS * (1 - by_chance)

    def bids(self) -> list[_Bid]:
        effect = np.maximum(self._plain, self._left)
        return [
            bid for bid in (*self._singles(effect), *self._joint(effect)) if bid.log_adjusted < _LOG_POSSIBLE
        ]

    def _singles(self, effect: Floats) -> Iterator[_Bid]:
        candidates, log_p = self._candidates, self._onsets.log_chance(effect)
        adjusted, strength = log_p + candidates.log_tests, -ndtri_exp(log_p) * candidates.clarity
        for i in np.flatnonzero(self._is_open & (effect < 0) & (adjusted < _LOG_POSSIBLE)).tolist():
            yield _Bid(adjusted[i], strength[i], partial(candidates.event, i), partial(self._close, i))

    def _close(self, candidate: int) -> None:
        self._is_open[candidate] = False

    def _joint(self, effect: Floats) -> Iterator[_Bid]:
        """Several wordings as one event. It pays for every other set that could have been tried."""
        candidates, onsets = self._candidates, self._onsets
        for pool in np.unique(candidates.pool[candidates.pool_size > 0]):
            offered = np.flatnonzero(self._is_open & (candidates.pool == pool) & (effect < 0))
            n_wordings = int(candidates.pool_size[candidates.pool == pool][0])
            members = best_wordings(onsets, effect, offered, n_wordings)
            if len(members) < 2:
                continue
            joined = Onsets.of_one(self._judged, np.sort(onsets.decision[np.isin(onsets.event, members)]))
            log_p = joined.log_chance(np.array([self._costs.effect_left(joined)])).item()
            log_p += log_ways(n_wordings, len(members))
            # A single wording pays nothing here for its being chosen, so neither does the first of these.
            strength = -ndtri_exp(min(log_p - np.log(n_wordings), -1)) * candidates.clarity[members[0]]
            event = partial(any_of, map(candidates.event, members))
            yield _Bid(log_p + candidates.log_pools, strength, event, partial(self._close, members[0]))
