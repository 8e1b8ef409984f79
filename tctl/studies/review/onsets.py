"""The effect of an event on the score.

The dialogues in which it first happens at a turn are compared with those that reached that turn without it.
The turns are then averaged with Mantel and Haenszel's weights. To compare dialogues of equal final length
would hide the problems that make dialogues long.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr, logsumexp

from tctl._core.content.onsets import add_onsets
from tctl._core.runtime.interrupts import checkpoint
from tctl._util.codes import share, sum_by
from tctl._util.intervals import Estimate, clustered_interval, effective_size
from tctl._util.types import Flags, Floats, Integers
from tctl.studies.review.events import STAGE_STARTS, Timeline

_TILTS = -np.geomspace(1e-3, 30, 120)
_LEVELS = 256


class Judged:
    """Some dialogues, with a score for each."""

    def __init__(self, log: Timeline, group: Integers, score: Floats) -> None:
        """`group` and `score` are for the whole log, and a NaN leaves a dialogue out."""
        self.log, self.has = log, ~np.isnan(score)
        self._every_group = group
        self.group = np.unique(group[self.has], return_inverse=True)[1]
        centred = score[self.has] - score[self.has].mean()
        width = np.ptp(centred) or 1.0
        self.unit = float(width * (centred / width).std()) or 1.0
        #: In `unit`s from the mean.
        self.score = centred / self.unit
        #: How many stages each dialogue reached.
        self.reach = STAGE_STARTS.searchsorted(log.corpus.lengths[self.has])
        self._row = np.cumsum(self.has, dtype=np.int32) - 1

    def __len__(self) -> int:
        return len(self.score)

    def net_of_length(self) -> Judged:
        """The same dialogues, with what their scores owe to their length taken out."""
        length = np.log(self.log.corpus.lengths[self.has])
        powers = np.vander(length - length.mean(), 3)
        left = np.full(len(self.has), np.nan)
        left[self.has] = (self.score - powers @ np.linalg.lstsq(powers, self.score)[0]).round(9)
        return Judged(self.log, self._every_group, left)

    def place(self, decisions: Integers) -> tuple[Integers, Integers]:
        """The row and the stage of some decisions of these dialogues."""
        return self._row[self.log.dialogue[decisions]], self.log.stage[decisions]

    def firsts(self, decisions: Integers) -> Integers:
        firsts = self.log.firsts(decisions)
        return firsts[self.has[self.log.dialogue[firsts]]]

    @cached_property
    def likeness(self) -> float:
        """The correlation of two scores from one group."""
        sizes = np.bincount(self.group)
        products = (sum_by(self.group, self.score) ** 2).sum() - (self.score**2).sum()
        return float(np.clip(products / max((sizes * (sizes - 1)).sum(), 1), 0, 1))

    @cached_property
    def tail(self) -> tuple[Floats, Floats]:
        """Some shortfalls of a mean score, and the factors by which to shrink their z-scores.

        Where scores are skewed, a few very low ones are far likelier than the normal curve says. The factor
        gives the saddlepoint approximation's tail, or the normal one where that is heavier.
        """
        counts, edges = np.histogram(self.score, _LEVELS)
        totals = sum_by(edges[1:-1].searchsorted(self.score, "right"), self.score, _LEVELS)
        levels, counts = totals[counts > 0] / counts[counts > 0], counts[counts > 0]
        tilted = _TILTS[:, None] * levels + np.log(counts / len(self))
        cumulant = logsumexp(tilted, axis=1)
        means = np.exp(tilted - cumulant[:, None]) @ levels
        factor = np.sqrt(2 * np.maximum(_TILTS * means - cumulant, 0)) / np.maximum(-means, 1e-12)
        return -means, np.minimum(factor, 1)


@dataclass(frozen=True, eq=False)
class Onsets:
    """For many events, the first decision at which each happens in each dialogue that has it."""

    judged: Judged
    n_events: int
    #: In order.
    event: Integers
    decision: Integers

    @classmethod
    def of_one(cls, judged: Judged, decisions: Integers) -> Self:
        firsts = judged.firsts(decisions)
        return cls(judged, 1, np.zeros(len(firsts), np.int32), firsts)

    def take(self, kept: Flags) -> Self:
        chosen = kept[self.event]
        number = np.cumsum(kept, dtype=np.int32) - 1
        return type(self)(self.judged, int(kept.sum()), number[self.event[chosen]], self.decision[chosen])

    def decisions_of(self, event: int) -> Integers:
        return self.decision[slice(*self.event.searchsorted(np.array([event, event + 1], np.int32)))]

    @cached_property
    def _place(self) -> tuple[Integers, Integers]:
        return self.judged.place(self.decision)

    def _totals(self, values: Floats, since: Integers | None = None) -> tuple[Floats, Floats]:
        """By event and stage, the sums over those that first have it there, and those still without it.

        A dialogue's value counts only from the stage `since`.
        """
        checkpoint()
        reach = self.judged.reach
        since = np.zeros_like(reach) if since is None else since
        width = int(reach.max()) + 1
        cases, changes = np.zeros((self.n_events, width)), np.zeros((self.n_events, width))
        add_onsets(self.event, *self._place, since, reach, values, cases, changes)
        present = np.cumsum(sum_by(since, values, width) - sum_by(reach, values, width))
        return cases, np.subtract(present, np.cumsum(changes, axis=1, out=changes), out=changes)

    @cached_property
    def _counts(self) -> tuple[Floats, Floats]:
        return self._totals(np.ones(len(self.judged)))

    @cached_property
    def _part(self) -> Floats:
        """By event and stage, the share of the dialogues compared that have it."""
        cases, controls = self._counts
        return share(cases, cases + controls)

    @cached_property
    def weight(self) -> Floats:
        """Per event, about the number of its dialogues that had others to be compared with."""
        return np.asarray((self._part * self._counts[1]).sum(axis=1))

    def contrast(self, values: Floats, since: Integers | None = None) -> Floats:
        cases, controls = self._totals(values, since)
        return share((cases - self._part * (cases + controls)).sum(axis=1), self.weight)

    @cached_property
    def _by_group(self) -> sparse.csr_array[np.float64]:
        checkpoint()
        group = self.judged.group.astype(np.int32)
        bounds = self.event.searchsorted(np.arange(self.n_events + 1, dtype=np.int32))
        cells = np.ones(len(self.event)), group[self._place[0]], bounds
        counts = sparse.csr_array(cells, (self.n_events, group.max() + 1))
        counts.sum_duplicates()
        return counts

    @property
    def n_groups(self) -> Integers:
        return np.diff(self._by_group.indptr)

    @cached_property
    def chance_error(self) -> Floats:
        """The standard error if the event has no effect. It grows as the event keeps to a few groups."""
        judged, sizes = self.judged, np.bincount(self.judged.group)
        # Long dialogues may vary more than the rest.
        n, total, squares = (
            sum_by(judged.reach, judged.score**power)[:0:-1].cumsum()[::-1] for power in range(3)
        )
        spread = np.append(np.maximum(squares / n - (total / n) ** 2, 1), 1)
        variance = share((self._part * self._counts[1]) @ spread, self.weight**2)

        rate = self._by_group.sum(axis=1) / len(judged)
        lumps = (
            self._by_group.power(2).sum(axis=1)
            - 2 * rate * (self._by_group @ sizes)
            + rate**2 * (sizes @ sizes)
        )
        lumpiness = np.maximum(share(lumps, len(judged) * rate * (1 - rate)), 1)
        return np.where(variance > 0, np.sqrt(variance * (1 + judged.likeness * (lumpiness - 1))), np.inf)

    def log_chance(self, effect: Floats) -> Floats:
        """Per event, the log of the chance of an effect this low, if it has none."""
        return np.asarray(log_ndtr(effect / self.chance_error * np.interp(-effect, *self.judged.tail)))

    def estimate(self, unseen: float = 0.0) -> Estimate:
        """Of the only event, with an interval by group. `unseen` is a further, relative error."""
        judged, (row, stage) = self.judged, self._place
        effect, part, weight = self.contrast(judged.score).item(), self._part[0], self.weight.item()
        if not weight:
            return Estimate(np.nan, np.nan)
        usual = share(self._totals(judged.score)[1][0], self._counts[1][0])
        # A dialogue is a control at each stage until it ends or has the event.
        until = judged.reach.copy()
        until[row] = stage
        influence = (
            np.append(0, np.cumsum(part * usual))[until] - np.append(0, np.cumsum(part))[until] * judged.score
        )
        influence[row] += (1 - part[stage]) * (judged.score[row] - usual[stage] - effect)
        return clustered_interval(
            effect,
            influence / weight,
            judged.group,
            effective_groups=effective_size(self._by_group.data),
            unseen=(unseen * effect) ** 2,
            least_error=self.chance_error.item(),
        )
