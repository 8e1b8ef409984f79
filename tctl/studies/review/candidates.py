"""The events that recur among some dialogues, and how many tests they make."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tctl._core.runtime.interrupts import checkpoint
from tctl._util.codes import sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.studies.review.events import FEWEST_DIALOGUES, MIXER, Event, Sightings, fewest_dialogues
from tctl.studies.review.onsets import Judged, Onsets

FEWEST_GROUPS = 3
# One wording among several is something that under this share of the users say.
_RARE = 0.07


class EventSource(Protocol):
    def sightings(self, searched: Flags) -> Iterable[Sightings]: ...


@dataclass(frozen=True, eq=False)
class RecurringEvents:
    """The arrays have an entry per event of `onsets`."""

    onsets: Onsets
    #: The `Sightings.event` that makes each, and the sighting to give it.
    maker: NDArray[np.object_]
    sighting: Integers
    family: Integers
    clarity: Floats
    #: The log of the number by which to multiply a p-value.
    log_tests: Floats
    #: Which wordings it may be joined with, and their number. That is 0 if it is not a wording.
    pool: Integers
    pool_size: Integers
    #: As `log_tests`, for the best set of a pool's wordings.
    log_pools: float

    @classmethod
    def of(cls, judged: Judged, sources: Iterable[EventSource]) -> Self:
        searched = judged.has[judged.log.dialogue]
        makers: list[Callable[[int], Event]] = []
        nothing: Integers = np.empty(0, np.int64)
        listed, kinds, counts = [(nothing, nothing, nothing)], [], []
        for pool, found in enumerate(found for source in sources for found in source.sightings(searched)):
            checkpoint()
            listed.append(_recurring(judged, found))
            makers.append(found.event)
            kinds.append((found.family, found.clarity, pool, found.are_wordings))
            counts.append(len(listed[-1][0]))
        family, clarity, pools, are_wordings = np.reshape(kinds, (-1, 4)).repeat(counts, axis=0).T
        family, pools = family.astype(np.int64), pools.astype(np.int64)
        n_onsets, decision, sighting = map(np.concatenate, zip(*listed, strict=True))
        del listed

        onsets = Onsets(
            judged, len(n_onsets), np.arange(len(n_onsets), dtype=np.int32).repeat(n_onsets), decision
        )
        testable = (onsets.n_groups >= FEWEST_GROUPS) & (onsets.weight >= FEWEST_DIALOGUES / 2)
        is_wording = testable & (are_wordings > 0) & (n_onsets < _RARE * len(judged))
        family_sizes, pool_sizes = sum_by(family, testable), sum_by(pools, is_wording).astype(np.int64)
        n_pools = int(np.count_nonzero(pool_sizes > 1))
        # The sets of wordings are one more family.
        n_families = max(int(np.count_nonzero(family_sizes)) + bool(n_pools), 1)
        return cls(
            onsets=onsets,
            maker=np.array(makers, object).repeat(counts),
            sighting=sighting,
            family=family,
            clarity=clarity,
            log_tests=np.where(testable, np.log(np.maximum(family_sizes[family], 1) * n_families), np.inf),
            pool=np.where(is_wording, pools, -1),
            pool_size=pool_sizes[pools] * is_wording,
            log_pools=float(np.log(max(n_pools, 1) * n_families)),
        )

    @property
    def n_tested(self) -> int:
        return int(np.isfinite(self.log_tests).sum())

    def event(self, i: int) -> Event:
        """It takes a pass over the log, so only the picks are made."""
        event: Event = self.maker[i](int(self.sighting[i]))
        return event

    def judged_by(self, judged: Judged) -> Self:
        """With other scores for the same dialogues."""
        return replace(self, onsets=replace(self.onsets, judged=judged))

    def take(self, kept: Flags) -> Self:
        arrays: dict[str, Any] = {
            name: value[kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, onsets=self.onsets.take(kept), **arrays)


def _recurring(judged: Judged, found: Sightings) -> tuple[Integers, Integers, Integers]:
    """For the events that recur: each one's number of onsets, their decisions, and a sighting of each."""
    # Sorting keys that carry their positions is much faster than argsort.
    positions = np.uint64((1 << len(found.key).bit_length()) - 1)
    packed = found.key.astype(np.uint64) * MIXER & ~positions | np.arange(len(found.key), dtype=np.uint64)
    packed.sort()
    order, key = (packed & positions).astype(np.int64), packed & ~positions
    is_new = key != np.roll(key, 1)
    is_new[:1] = True
    dialogue = judged.log.dialogue[found.decision][order]
    is_onset = is_new | (dialogue != np.roll(dialogue, 1))
    order, is_new = order[is_onset], is_new[is_onset]
    counts = np.diff(np.flatnonzero(is_new), append=len(order))
    recurs = counts >= fewest_dialogues(len(judged))
    return counts[recurs], found.decision[order[np.repeat(recurs, counts)]], order[is_new][recurs]
