"""Users put one complaint in many ways, which may have no word in common.

Each may be too rare to show by itself. So rare remarks with like effects are also tested as one event.
"""

import math
from collections.abc import Iterable

import numpy as np

from tctl._util.types import Floats, Integers
from tctl.studies.review.events import Event
from tctl.studies.review.onsets import Onsets
from tctl.studies.review.speech import saying

_MOST_WORDINGS, _MOST_TRIED, _NAMED = 12, 60, 4
# Two wordings of one complaint are seldom in the same dialogue.
_MOST_SHARED = 0.4


def log_ways(n_wordings: int, n_joined: int) -> float:
    """What a set's p-value is multiplied by. Each size of set gets half the error of the one before."""
    return math.log(math.comb(n_wordings, n_joined) * 2 ** (n_joined - 1))


def best_wordings(onsets: Onsets, effect: Floats, offered: Integers, n_wordings: int) -> list[int]:
    """The strongest of the `offered` events, and each other that adds more evidence than it costs."""
    judged, weight, error = onsets.judged, onsets.weight, onsets.chance_error
    members: list[int] = []
    had = np.zeros(len(judged.has), np.bool_)
    total, variance, best = 0.0, 0.0, -math.inf
    for i in offered[np.argsort(effect[offered] / error[offered], kind="stable")[:_MOST_TRIED]].tolist():
        dialogues = judged.log.dialogue[onsets.decisions_of(i)]
        if len(members) == _MOST_WORDINGS or had[dialogues].mean() > _MOST_SHARED:
            continue
        new_total, new_variance = total + weight[i] * effect[i], variance + (weight[i] * error[i]) ** 2
        evidence = new_total**2 / new_variance / 2 - log_ways(n_wordings, len(members) + 1)
        if evidence > best:
            total, variance, best = new_total, new_variance, evidence
            members.append(i)
            had[dialogues] = True
    return members


def any_of(wordings: Iterable[Event]) -> Event:
    events = sorted(wordings, key=lambda event: -len(event.decisions))
    remarks = [event.remark for event in events if event.remark]
    description = saying(remarks[0].column, [remark.wording for remark in remarks[:_NAMED]])
    if len(events) > _NAMED:
        description += f" (or {len(events) - _NAMED} more)"

    def quote(decision: int) -> str:
        said = next(event for event in events if decision in event.decisions)
        assert said.quote is not None
        return said.quote(decision)

    return Event(description, np.sort(np.concatenate([event.decisions for event in events])), quote)
