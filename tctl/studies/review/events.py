"""An event is something with a name that happens at a decision. Any may turn out to be a problem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tctl._util.cells import Phrase
from tctl._util.types import Flags, Integers
from tctl.data.corpus import Corpus

# Spreads a key over the high bits of a hash.
MIXER = np.uint64(0x9E3779B97F4A7C15)
# Late turns are few, and are compared in ever wider stages.
STAGE_STARTS = np.append(np.arange(20), np.geomspace(20, 2000, 20).astype(int))
FEWEST_DIALOGUES, _LEAST_SHARE = 5, 0.001


def fewest_dialogues(n_searched: int) -> int:
    """How many must have an event for it to be tested."""
    return max(FEWEST_DIALOGUES, math.ceil(_LEAST_SHARE * n_searched))


class Family(IntEnum):
    """Kinds of event. Each gets an equal share of the chance of a false discovery, however many it has."""

    #: Repeats, failures and extremes.
    SIGNAL = auto()
    #: Actions, tools and labels.
    STEP = auto()
    #: Arguments, results, and actions in a state.
    DETAIL = auto()
    USER_SENTENCE = auto()
    SENTENCE = auto()
    USER_PHRASE = auto()
    PHRASE = auto()


class Side(IntEnum):
    BOT = auto()
    USER = auto()


class Remark(NamedTuple):
    column: str
    wording: str


@dataclass(frozen=True, eq=False)
class Event:
    description: Phrase
    #: Where it happens, in order. A decision may be listed twice.
    decisions: Integers
    #: The words that show it at one of those decisions, or None if the decision's action does.
    quote: Callable[[int], str] | None = None
    #: For something said.
    remark: Remark | None = None
    #: Who does it, if that is known.
    side: Side | None = None
    #: Whether it is a word or a length that a few stock sentences share, and so says less than they do.
    is_vague: bool = False
    #: Words that a shortened quote must keep, if it has them.
    key_words: tuple[str, ...] = ()


class Sightings(NamedTuple):
    """Many events of one family, as a key for each time that one happens, in the order of the decisions."""

    family: Family
    decision: Integers
    key: NDArray[Any]
    #: The event of a sighting, with its decisions in the whole log.
    event: Callable[[int], Event]
    #: How much better than a bare word it explains. Of two that are the same thing, the clearer is named.
    clarity: float = 1.0
    #: Whether several of them may be one complaint in different words.
    are_wordings: bool = False


def lone(event: Event, searched: Flags) -> Sightings:
    """One event that has been found already, at the decisions that are `searched`."""
    decisions = event.decisions[searched[event.decisions]]
    return Sightings(Family.SIGNAL, decisions, np.zeros_like(decisions), lambda _: event, clarity=1.3)


@dataclass(frozen=True, eq=False)
class Timeline:
    """A corpus, with the dialogue of each decision."""

    corpus: Corpus

    @cached_property
    def dialogue(self) -> Integers:
        return np.repeat(np.arange(len(self.corpus), dtype=np.int32), self.corpus.lengths)

    @cached_property
    def stage(self) -> Integers:
        return (STAGE_STARTS.searchsorted(self.corpus.positions, "right") - 1).astype(np.uint8)

    def firsts(self, decisions: Integers) -> Integers:
        """Each dialogue's first among some decisions, which are in order."""
        return decisions[np.diff(self.dialogue[decisions], prepend=-1) > 0]

    def seen_before(self, decisions: Integers, keys: NDArray[Any]) -> Flags:
        """Whether each of some 32-bit keys, in the order of their decisions, came earlier in its dialogue."""
        paired = self.dialogue[decisions].astype(np.int64) << 32 | keys
        order = paired.argsort(kind="stable")
        again = np.zeros(len(keys), np.bool_)
        again[order[1:]] = np.diff(paired[order]) == 0
        return again
