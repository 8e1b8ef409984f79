"""The problems of a log: found on a sample of it, then measured on all of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tctl._util.intervals import BELOW
from tctl._util.types import Flags, Floats, Integers
from tctl.data.corpus import Corpus
from tctl.studies.review.candidates import EventSource, RecurringEvents
from tctl.studies.review.events import Event, Timeline
from tctl.studies.review.facts import FactScores
from tctl.studies.review.onsets import Judged, Onsets
from tctl.studies.review.search import discoveries
from tctl.studies.review.speech import speakers
from tctl.studies.review.steps import StepsTaken
from tctl.studies.review.tools import ToolUse

MOST_PROBLEMS = 10
_MOST_SEARCHED, _WORDY_BYTES, _HUGE_BYTES = 20_000, 1200, 3000


@dataclass(frozen=True, eq=False)
class Finding:
    event: Event
    effect: float
    interval: tuple[float, float]
    #: Whether the ratings alone do not show it, so that the effect is the one that the facts predict.
    by_facts: bool
    #: Per dialogue, whether it has the event.
    dialogues: Flags
    #: Among those that ended. One that was cut off may have had it later.
    share: float


class Findings(NamedTuple):
    worst_first: list[Finding]
    n_tested: int


def find_problems(
    log: Timeline, group: Integers, facts: FactScores | None, seed: int, n_threads: int | None
) -> Findings:
    sources: list[EventSource] = [StepsTaken(log), *speakers(log, n_threads)]
    if log.corpus.content.calls is not None and len(log.corpus.content.calls.flatten()):
        sources.append(ToolUse(log, n_threads))
    by_ratings = Judged(log, group, log.corpus.score)
    found: list[Finding] = []
    n_tested, size = 0, sample_size(log.corpus, _MOST_SEARCHED, log.corpus.content.text.values())
    # The facts go first: they cover more dialogues, and so name a problem more surely.
    for stand_in in (facts, None) if facts else (None,):
        scores = stand_in.score if stand_in else log.corpus.score
        candidates = RecurringEvents.of(Judged(log, group, _sampled(scores, size, seed)), sources)
        events = discoveries(candidates, [finding.event for finding in found])
        found += filter(None, (_measured(event, by_ratings, group, stand_in) for event in events))
        n_tested = max(n_tested, candidates.n_tested)
    found.sort(key=lambda finding: finding.effect * finding.share)
    return Findings(found[:MOST_PROBLEMS], n_tested)


def sample_size(corpus: Corpus, most: int, columns: Iterable[Any]) -> int:
    """How many dialogues to work on: `most`, or down to a quarter of that where they are wordy.

    Where the `columns` that the work reads word by word are huge, it is down to a twentieth.
    """
    usual_bytes = sum(column.nbytes for _, column in corpus.content.per_decision()) / len(corpus)
    read_bytes = sum(column.nbytes for column in columns) / len(corpus)
    return int(most / max(np.clip(usual_bytes / _WORDY_BYTES, 1, 4), min(read_bytes / _HUGE_BYTES, 20)))


def _sampled(score: Floats, size: int, seed: int) -> Floats:
    """The scores of at most so many dialogues, drawn at random, and NaN for the others."""
    kept = score.copy()
    kept[np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(score)))[size:]] = np.nan
    return kept


def _measured(event: Event, judged: Judged, group: Integers, facts: FactScores | None) -> Finding | None:
    """None if the ratings contradict what the facts say."""
    log, estimate = judged.log, Onsets.of_one(judged, event.decisions).estimate()
    lowest, by_facts = judged.unit * estimate.ends[0], False
    if facts and not estimate.is_clearly(BELOW):
        judged, by_facts = Judged(log, group, facts.score), True
        estimate = Onsets.of_one(judged, event.decisions).estimate(facts.error)
    effect, low, high = (judged.unit * figure for figure in (estimate.value, *estimate.ends))
    if not estimate.is_clearly(BELOW) or effect < lowest:
        return None
    dialogues = np.zeros(len(log.corpus), np.bool_)
    dialogues[log.dialogue[event.decisions]] = True
    share = float(dialogues[~log.corpus.truncated].mean())
    return Finding(event, effect, (low, high), by_facts, dialogues, share)
