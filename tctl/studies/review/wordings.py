"""One problem may have several wordings, with no word in common.

Each way in which users put a complaint may be too rare to show by itself. So rare remarks with like effects
are also tested as one event. A bot's wordings are common enough to be found one by one. They are joined if
they cost about the same, and users say the same things before and after them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tctl._util.types import Floats, Integers
from tctl.data.content import is_agents
from tctl.data.sentences import Sentences
from tctl.studies.review.events import Event, Side, Timeline
from tctl.studies.review.onsets import Judged, Onsets
from tctl.studies.review.speech import saying

_MOST_WORDINGS, _MOST_TRIED, _NAMED = 12, 60, 4
# Two wordings of one complaint are seldom in the same dialogue.
_MOST_SHARED = 0.4
# Effects are alike within so many standard errors, or this share of the larger.
_LIKE_ERRORS, _LIKE_SHARE = 3, 1 / 3
_SAME_SETTING, _MOST_READ = 0.8, 500

#: For the users' words before an event (False) and after it (True), how much commoner than usual each is.
type _Setting = Mapping[tuple[bool, int], int]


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

    decisions = np.sort(np.concatenate([event.decisions for event in events]))
    key_words = tuple(remark.wording for remark in remarks)
    return Event(description, decisions, quote, side=events[0].side, key_words=key_words)


def interchangeable(judged: Judged, events: Sequence[Event]) -> list[list[Event]]:
    """The events in order, with the bot's wordings of one message together."""
    said = [event for event in events if event.remark and event.side is Side.BOT]
    if len(said) < 2:
        return [[event] for event in events]
    log = judged.log
    usual = _words_around(log, np.arange(log.corpus.n_decisions))
    settings = {event: _words_around(log, log.firsts(event.decisions)) - usual for event in said}
    onsets = {event: Onsets.of_one(judged, event.decisions) for event in said}

    def are_alike(*pair: Event) -> bool:
        if len({event.remark.column if event in said and event.remark else event for event in pair}) > 1:
            return False
        effects = [onsets[event].contrast(judged.score).item() for event in pair]
        error = math.hypot(*(onsets[event].chance_error.item() for event in pair))
        one, other = (settings[event] for event in pair)
        replies = ({key: count for key, count in each.items() if key[0]} for each in (one, other))
        return bool(
            np.ptp(effects) < max(_LIKE_ERRORS * error, -_LIKE_SHARE * min(effects))
            and min(_cosine(one, other), _cosine(*replies)) > _SAME_SETTING
        )

    sets: list[list[Event]] = []
    for event in events:
        if like := next((each for each in sets if are_alike(each[0], event)), None):
            like.append(event)
        else:
            sets.append([event])
    return sets


def _words_around(log: Timeline, decisions: Integers) -> Counter[tuple[bool, int]]:
    """How often each word is in `_MOST_READ` of the users' messages before and after some decisions."""
    content, counts = log.corpus.content, Counter[tuple[bool, int]]()
    decisions = decisions[np.random.default_rng(0).integers(len(decisions), size=_MOST_READ)]
    is_first = log.corpus.positions[decisions] == 0
    for name, text in content.text.items():
        if is_agents(name):
            continue
        parts = [(True, text.take(decisions)), (False, text.take(decisions[~is_first] - 1))]
        if (opening := content.opening_text.get(name)) is not None:
            parts.append((False, opening.take(log.dialogue[decisions[is_first]])))
        for is_reply, messages in parts:
            if len(messages):
                words = Sentences(messages, decisions, 1).words
                counts.update((is_reply, word) for word in words[words > 0].tolist())
    return counts


def _cosine(one: _Setting, other: _Setting) -> float:
    product = sum(count * other.get(word, 0) for word, count in one.items())
    return product / (math.hypot(*one.values()) * math.hypot(*other.values()) or 1)
