"""Dialogues as the sparse rows of a regression."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tctl._core.content import products
from tctl._core.content.listener import Block
from tctl._core.content.logged import ContentLog
from tctl._core.content.words import N_BUCKETS
from tctl._util import parallel
from tctl._util.progress import progress
from tctl._util.types import Codes, Floats, Offsets
from tctl.rewards.content.inputs import Inputs

#: A column for each of several regressions on the same rows.
type Lanes = NDArray[np.float32]

_DECISIONS_PER_PIECE, _BYTES_PER_DECISION = 2048, 1024
# A thread's share of a pass has a gradient of its own, which must be worth clearing and adding up.
_MOST_SHARES, _ENTRIES_PER_SHARE = 16, 1 << 23
_LEAST_TO_SHARE = 1 << 18
# A task has few runs, so what one of them did counts. Any other term must be in two rows.
_TASK_BLOCKS = (Block.TASK_TOOLS, Block.TASK_ARGUMENTS, Block.TASK_CALLS)
# Per speaker, of words and pairs. Rarer ones mostly share a bucket, and would crowd the cache.
_MOST_WORDS = 1 << 15


class _Piece(NamedTuple):
    rows: slice
    offsets: Offsets
    columns: NDArray[np.uint32]
    amounts: NDArray[np.float32]


def _cut_by_effort(log: ContentLog, dialogues: Offsets, lengths: Offsets) -> list[slice]:
    """Runs of dialogues that each make a piece of work."""
    effort = np.maximum(lengths, log.sizes(dialogues) // _BYTES_PER_DECISION)
    piece = (effort.cumsum() - effort) // _DECISIONS_PER_PIECE
    bounds = [0, *(np.flatnonzero(np.diff(piece)) + 1).tolist(), len(lengths)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _read[T](
    read: Callable[[slice], T], log: ContentLog, dialogues: Offsets, lengths: Offsets, n_threads: int | None
) -> list[T]:
    cuts = _cut_by_effort(log, dialogues, lengths)
    with progress("Reading the content", len(cuts), delay=1) as advance:

        def of_piece(i: int) -> T:
            found = read(cuts[i])
            advance(1)
            return found

        return parallel.run(of_piece, len(cuts), n_threads)


def traced(
    inputs: Inputs, log: ContentLog, dialogues: Offsets, lengths: Offsets, table: Lanes, n_threads: int | None
) -> Floats:
    """The products with a table of weights after each decision of some dialogues."""

    def read(cut: slice) -> Floats:
        return log.trace(inputs.listener(), dialogues[cut], table)

    return np.concatenate(_read(read, log, dialogues, lengths, n_threads))


def _common_keys(counts: Codes) -> Offsets:
    """The keys that are in enough rows to get a weight."""
    keys = []
    for block, of_block in enumerate(counts.reshape(-1, N_BUCKETS)):
        buckets = np.flatnonzero(of_block >= (1 if block in _TASK_BLOCKS else 2))
        if block >= Block.RESULT_WORDS and len(buckets) > _MOST_WORDS:
            buckets = np.flatnonzero(of_block > np.partition(of_block[buckets], -_MOST_WORDS)[-_MOST_WORDS])
        if block >= Block.ARGUMENTS:
            # The common ones then share a few lines of the cache, which speeds every pass.
            buckets = buckets[np.argsort(-np.log2(of_block[buckets]).astype(np.int8), kind="stable")]
        keys.append(block * N_BUCKETS + buckets)
    return np.concatenate(keys)


@dataclass(frozen=True, eq=False)
class SparseRows:
    #: Per column, its block × `N_BUCKETS` + its bucket. The signals come first, in order.
    keys: Offsets
    n_rows: int
    shares: list[list[_Piece]]
    n_threads: int | None

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        log: ContentLog,
        dialogues: Offsets,
        lengths: Offsets,
        closings: Offsets,
        n_threads: int | None,
    ) -> Self:
        """A row for the first `lengths` decisions of each of some dialogues, as in `ContentLog.features`."""

        def read(cut: slice) -> _Piece:
            return _Piece(cut, *log.features(inputs.listener(), dialogues[cut], lengths[cut], closings[cut]))

        pieces = _read(read, log, dialogues, lengths, n_threads)
        counts = np.zeros(inputs.listener().n_blocks * N_BUCKETS, np.int32)
        parallel.run(lambda i: products.tally(pieces[i].offsets, pieces[i].columns, counts), len(pieces), 1)
        keys = _common_keys(counts)
        column_of_key = counts
        column_of_key.fill(0)
        column_of_key[keys] = np.arange(1, len(keys) + 1)
        parallel.run(lambda i: products.renumber(*pieces[i][1:], column_of_key), len(pieces), n_threads)

        n_entries = sum(int(piece.offsets[-1]) for piece in pieces)
        n_shares = min(2 * (1 + n_entries // (2 * _ENTRIES_PER_SHARE)), _MOST_SHARES, len(pieces))
        n_shares = n_shares if n_entries >= _LEAST_TO_SHARE else 1
        return cls(keys, len(dialogues), [pieces[i::n_shares] for i in range(n_shares)], n_threads)

    def _summed(self, add: Callable[[_Piece, Any], None], width: int, dtype: type) -> Any:
        def of_share(i: int) -> Any:
            total: Any = np.zeros((len(self.keys), width), dtype)
            parallel.run(lambda j: add(self.shares[i][j], total), len(self.shares[i]), 1)
            return total

        first, *others = parallel.run(of_share, len(self.shares), self.n_threads)
        for other in others:
            first += other
        return first

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean and variance."""
        sums = self._summed(lambda piece, total: products.add_moments(*piece[1:], total), 2, np.float64)
        mean, square = sums.T / self.n_rows
        return mean, np.maximum(square - mean**2, 0)

    def times(self, weights: Lanes) -> Lanes:
        found = np.empty((self.n_rows, products.N_LANES), np.float32)
        self._summed(
            lambda piece, _: products.multiply(*piece[1:], weights, found[piece.rows]), 0, np.float32
        )
        return found

    def gradient(self, weights: Lanes, targets: Lanes, importance: Lanes) -> Lanes:
        """Xᵀ·errors, where errors = importance × (X·weights − targets). They replace the targets."""

        def add(piece: _Piece, total: Lanes) -> None:
            products.add_gradient(*piece[1:], weights, targets[piece.rows], importance[piece.rows], total)

        gradient: Lanes = self._summed(add, products.N_LANES, np.float32)
        return gradient
