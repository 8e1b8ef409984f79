"""Numbers the distinct rows of integer columns, and sums by those numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._core.corpus import distinct_rows
from tctl._core.runtime.interrupts import checkpoint
from tctl._util.types import Codes, Flags, Floats, Integers, Offsets


def narrowest(n_codes: int) -> np.dtype[np.unsignedinteger]:
    """The smallest unsigned integer type that holds codes below `n_codes`."""
    return np.dtype(np.uint8 if n_codes <= 1 << 8 else np.uint16 if n_codes <= 1 << 16 else np.uint32)


def rank_rows(columns: Sequence[Integers], sizes: Sequence[int], n_rows: int) -> tuple[Codes, Integers]:
    """Number the distinct rows in sorted order. Returns each row's number, and one row per number.

    Column i holds codes below sizes[i].
    """
    checkpoint()
    if found := distinct_rows.number(columns, sizes, n_rows, None):
        return found
    key: Integers = np.zeros(n_rows, np.int64)
    span = 1
    for column, size in zip(columns, sizes, strict=True):
        if span * size >= 1 << 62:
            ranks, distinct = rank_keys(key, span)
            key, span = ranks.astype(np.int64), len(distinct)
        key *= size
        key += column
        span *= size
    ranks, distinct = rank_keys(key, span)
    del key
    example = np.empty(len(distinct), np.intp)
    example[ranks] = np.arange(n_rows)
    return ranks, example


def rank_used_rows(
    columns: Sequence[Integers], sizes: Sequence[int], visits: Floats
) -> tuple[Codes, Integers]:
    """`rank_rows` of the rows that have visits. The others may hold any codes, and get -1."""
    if found := distinct_rows.number(columns, sizes, len(visits), visits):
        return found
    used, ranks = visits.nonzero()[0], np.full(len(visits), -1, np.int32)
    ranks[used], examples = rank_rows([column[used] for column in columns], sizes, len(used))
    return ranks, used[examples]


def stable_order(codes: Integers) -> Integers:
    """A stable argsort of codes from 0 up, several times as fast as NumPy's of wide integers."""
    if codes.max(initial=0) < 1 << 16:
        return np.argsort(codes.astype(np.uint16), kind="stable")
    return np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF


def ranges(starts: Integers, sizes: Integers) -> Offsets:
    """range(start, start + size) for each pair, end to end."""
    positions: Offsets = np.repeat(starts - (sizes.cumsum(dtype=np.int64) - sizes), sizes)
    positions += np.arange(len(positions))
    return positions


def sum_by(codes: Integers, weights: Floats | Integers | Flags, n_codes: int = 0) -> Floats:
    """The total weight of each code."""
    return np.bincount(codes, weights, n_codes).astype(np.float64, copy=False)


def share(part: Floats, whole: Floats) -> Floats:
    """part / whole, or 0 where the whole is 0."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))


def look_up(known: Integers, entries: NDArray[Any], keys: Integers, otherwise: float) -> NDArray[Any]:
    """Each key's entry in a table by the `known` keys, which are sorted. Only `keys` may hold -1."""
    span = int(known[-1]) + 1
    if span > 4 * len(keys):
        position = np.minimum(known.searchsorted(keys), len(known) - 1)
        return np.where(known[position] == keys, entries[position], otherwise)
    # The last entry serves both the key -1 and those beyond the span.
    direct = np.full(span + 1, otherwise, entries.dtype)
    direct[known] = entries
    return direct[np.minimum(keys, span)]


def rank_keys(key: Integers, span: int) -> tuple[Codes, Integers]:
    """Each key's rank, and the distinct keys in order. `key` holds int64s below `span`, and is used up."""
    if span > 4 * len(key) + 4096:
        if int(span) << (bits := len(key).bit_length()) < 1 << 63:
            # Sorting keys that carry their positions is much faster than argsort.
            key <<= bits
            key |= np.arange(len(key))
            key.sort()
            order = key & ((1 << bits) - 1)
            key >>= bits
        else:
            order = key.argsort()
            key.sort()
        ranks, is_first = rank_sorted(key, order)
        del order
        return ranks, key[is_first]
    present = np.zeros(span, np.bool_)
    present[key] = True
    distinct = present.nonzero()[0]
    rank_of_key = np.empty(span, np.int32)
    rank_of_key[distinct] = np.arange(len(distinct))
    return rank_of_key.take(key), distinct


def rank_sorted(ordered: NDArray[Any], order: Integers) -> tuple[Codes, Flags]:
    """Each value's rank, given values[order] in sorted order, and which of those is the first of its kind."""
    is_first, ranks = np.zeros(len(order), np.bool_), np.empty(len(order), np.int32)
    is_first[1:] = ordered[1:] != ordered[:-1]
    ranks[order] = is_first.cumsum(dtype=np.int32)
    is_first[:1] = True
    return ranks, is_first
