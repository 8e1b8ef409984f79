"""The sums of products, over dialogues, from which the additive reward's regressions are solved.

They add up over the parts of a log. So cross-validation sums each fold once, and every fit, that of the whole
log too, adds up the folds that it trains on. A fold's sums must then not depend on the fit that asks: they
have a column for each outcome and the fold's own scale of scores, which the fit converts to its own.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tctl._util import parallel
from tctl._util.blas import serial_blas
from tctl._util.codes import rank_rows
from tctl._util.sharing import once
from tctl._util.types import Codes, Flags, Floats, Offsets
from tctl.data.corpus import Corpus
from tctl.rewards.regression.training import Training

_DIALOGUES_PER_PIECE = 10_000
_MAX_PIECES = 16
_BYTES_FOR_SUMS = 1 << 28
# A smaller fold is summed in less time than its sums take to add to the others'.
_DECISIONS_PER_FOLD = 20_000
_MOST_ROWS = 2048


class _Request(NamedTuple):
    #: As from `Design.columns_by_transition`.
    columns: Codes
    n_columns: int
    #: The dialogues to sum: those that ended with one of these outcomes, and that have a score or have none.
    outcomes: Flags
    scored: bool
    usual_length: float

    def equals(self, other: _Request) -> bool:
        """The columns, which may be large, are compared last."""
        pairs: Iterable[tuple[Any, Any]] = zip(self[::-1], other[::-1], strict=True)
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)


class _Sums(NamedTuple):
    """Of the design's columns, a column for each outcome, and the score as (score − centre) / unit.

    The sums are `products` plus its transpose.
    """

    products: Floats
    centre: float = 0.0
    unit: float = 1.0


class _Asked(NamedTuple):
    request: _Request
    #: By fold.
    locks: list[threading.Lock]
    sums: dict[int, _Sums]

    @property
    def n_bytes(self) -> int:
        return self.request.columns.nbytes + 8 * len(self.locks) * self.request.n_columns**2


def products(
    training: Training,
    columns: Codes,
    n_columns: int,
    *,
    flagged: bool,
    scored: bool,
    weights: Floats | None,
    n_threads: int | None,
) -> Floats:
    """Σ weight·x·xᵀ, where x is a dialogue's counts of `columns`, then its success, a 1 and its score.

    The sum is over the dialogues that have a flag or lack one, and a score or lack one. What they lack is 0.
    Each turn adds noise of its own, so `weights` are lowered for long dialogues.
    """
    from tctl._core.regression import gram as kernel  # It loads SciPy's BLAS.

    corpus, success, size = training.corpus, training.success_of_outcome, n_columns + 3
    outcomes = np.isnan(success) != flagged
    if not training.dialogues_by_outcome[outcomes, int(scored)].any():
        return np.zeros((size, size))
    request = _Request(columns, n_columns, outcomes, scored, training.usual_length)
    folds: _Folds | None = once((_Folds, corpus), lambda: None)
    with serial_blas():
        fits_in_memory = folds is not None and 8 * len(folds.used) * size**2 < _BYTES_FOR_SUMS
        if folds is not None and fits_in_memory and weights is None and training.score_scale is not None:
            (mean, unit), parts = training.score_scale, folds.log.sums(folds.used, request, n_threads)
        else:
            dialogues = _picked(corpus, training.score, request, True)
            summed = _summed(corpus, dialogues, training.score, weights, request, n_threads)
            (mean, unit), parts = (0.0, 1.0), [_Sums(summed)]

        total, own, extra = np.zeros((size, size)), slice(n_columns), slice(n_columns, None)
        convert = np.zeros((len(success) + 1, 3))
        convert[:-1, 0], convert[:-1, 1] = np.nan_to_num(success), 1
        for part in parts:
            if scored:
                convert[:-1, 2], convert[-1, 2] = (part.centre - mean) / unit, part.unit / unit
            total[own, own] += part.products[own, own]
            total[own, extra] += (part.products[own, extra] + part.products[extra, own].T) @ convert
            total[extra, extra] += convert.T @ part.products[extra, extra] @ convert
    kernel.add_transpose(total)
    return total


@dataclass(eq=False)
class FoldedLog:
    """A log in folds, with the sums that fits have asked of each. Threads may share it."""

    corpus: Corpus
    fold: Codes
    _asked: list[_Asked] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldedLog, (self.corpus, self.fold)

    @cached_property
    def _n_folds(self) -> int:
        return int(self.fold.max()) + 1

    def share_with(self, train: Corpus, held_out: int | None = None) -> None:
        """Within `sharing`, let fits on `train` use these sums. It is the log, or all of it but one fold."""
        if self.corpus.n_decisions >= _DECISIONS_PER_FOLD * self._n_folds:
            used = [fold for fold in range(self._n_folds) if fold != held_out]
            once((_Folds, train), lambda: _Folds(self, used))

    def sums(self, folds: Sequence[int], request: _Request, n_threads: int | None) -> list[_Sums]:
        asked = self._find(request)

        def of_fold(fold: int, wait: bool) -> _Sums | None:
            if not wait and asked.locks[fold].locked():
                return None
            with asked.locks[fold]:
                if fold not in asked.sums:
                    asked.sums[fold] = self._sum(fold, request, n_threads)
            return asked.sums[fold]

        # A fold that another fit is summing is left until the rest are done.
        at_once = {fold: of_fold(fold, wait=False) for fold in folds}
        return [sums for fold in folds if (sums := at_once[fold] or of_fold(fold, wait=True))]

    def _find(self, request: _Request) -> _Asked:
        with self._lock:
            for asked in self._asked:
                if asked.request.equals(request):
                    return asked
            asked = _Asked(request, [threading.Lock() for _ in range(self._n_folds)], {})
            self._asked.append(asked)
            # Rare labels can give each fit columns of its own, which no other will ask for.
            while len(self._asked) > 1 and sum(each.n_bytes for each in self._asked) > _BYTES_FOR_SUMS:
                del self._asked[0]
            return asked

    def _sum(self, fold: int, request: _Request, n_threads: int | None) -> _Sums:
        corpus = self.corpus
        dialogues = _picked(corpus, corpus.score, request, self.fold == fold)
        score, centre, unit = np.zeros(len(corpus)), 0.0, 1.0
        if request.scored and len(own := corpus.score[dialogues]):
            centre, unit = float(own.mean()), float(np.ptp(own))
            score[dialogues] = (own - centre) / (unit or 1)
        return _Sums(_summed(corpus, dialogues, score, None, request, n_threads), centre, unit)


class _Folds(NamedTuple):
    log: FoldedLog
    used: list[int]


def _picked(corpus: Corpus, score: Floats, request: _Request, among: Flags | bool) -> Offsets:
    picked = (np.isnan(score) != request.scored) & among
    if corpus.n_truncated:
        picked &= ~corpus.truncated
    dialogues = np.flatnonzero(picked)
    return dialogues[request.outcomes[corpus.outcome[dialogues]]]


def _summed(
    corpus: Corpus,
    dialogues: Offsets,
    score: Floats,
    weights: Floats | None,
    request: _Request,
    n_threads: int | None,
) -> Floats:
    from tctl._core.regression import gram as kernel

    lengths, n_extras = corpus.offsets[1:][dialogues] - corpus.offsets[dialogues], len(corpus.outcomes) + 1
    weight = (1 if weights is None else weights[dialogues]) / (1 + lengths / request.usual_length)
    columns, n_columns = request.columns, request.n_columns
    if merged := _merged_rows(request, len(dialogues), int(lengths.sum())):
        columns, n_columns = merged.row_of_transition, len(merged.columns)
    most = min(_MAX_PIECES, _BYTES_FOR_SUMS // (8 * (n_columns + n_extras) ** 2))
    per_piece = max(_DIALOGUES_PER_PIECE, n_columns**2 // 4 if merged else 0)
    parts = parallel.pieces(len(dialogues), min(most, 2 * (len(dialogues) // (2 * per_piece))))

    def accumulate(i: int) -> Floats:
        picked, log = (dialogues[parts[i]], weight[parts[i]]), (corpus.steps, corpus.offsets, corpus.outcome)
        return kernel.accumulate(*log, score, *picked, columns, n_columns, len(corpus.outcomes))

    total, *others = parallel.run(accumulate, len(parts), n_threads)
    for other in others:
        total += other
    if merged:
        size = request.n_columns + n_extras
        targets = np.full((len(total), merged.columns.shape[1]), size, np.int32)
        targets[:n_columns] = np.where(merged.columns < request.n_columns, merged.columns, size)
        targets[n_columns:, 0] = np.arange(request.n_columns, size)
        total = kernel.spread(kernel.spread(total, targets, size).T.copy(), targets, size)
    return total


class _Rows(NamedTuple):
    #: In one column, as the kernel takes them.
    row_of_transition: Codes
    columns: Codes


def _merged_rows(request: _Request, n_dialogues: int, n_decisions: int) -> _Rows | None:
    """The distinct rows of `columns`, if it is quicker to count those and spread them over the columns after.

    A turn has one row and a dozen columns or more, so a large log of short dialogues is summed several times
    as fast.
    """
    columns, n_columns = request.columns, request.n_columns
    n_slots = columns.shape[1]
    if len(columns) > min(8 * _MOST_ROWS, n_decisions // 20) or n_decisions > 4 * n_slots * n_dialogues:
        return None
    row, examples = rank_rows(list(columns.T), [n_columns + 1] * n_slots, len(columns))
    # A decision saves about the time that ten cells of the rows' table cost.
    if len(examples) > _MOST_ROWS or len(examples) ** 2 > 10 * n_decisions:
        return None
    return _Rows(row[:, None], columns[examples])
