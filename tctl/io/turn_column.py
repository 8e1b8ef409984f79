"""A column that orders rows: numbers or times, both of which stay exact."""

import re
from bisect import bisect_left
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._util.types import Flags
from tctl.data.labels import MISSING_WORDS
from tctl.io import cells
from tctl.io.columns import BadRowError
from tctl.io.short_dates import SHORT_DATES, STARTS_SHORT, packed

NUMBERS, ZONED, LOCAL = "numbers", "times with a zone", "times without a zone"
_DATE = re.compile(r"\s*[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}")
_ZONE = re.compile(r"[0-9][T ][0-9].*[Z+-]")
# From the spellings of databases, Java and log files to the one that Arrow parses.
_RESPELLINGS = (
    (r"^([0-9]{4})/([0-9]{1,2})/", r"\1-\2-"),
    (r"^([0-9]{4})-([0-9])-", r"\1-0\2-"),
    (r"^([0-9]{4}-[0-9]{2})-([0-9])( |$)", r"\1-0\2\3"),
    (r" ([0-9]:)", r" 0\1"),
    (r",", "."),
    (r"\[.*\]$", ""),
    (r" ?(UTC|GMT|Z)$", "Z"),
    (r" (?:UTC|GMT)?([+-][0-9:]+)$", r"\1"),
)
_REMEDY = "Write a number, or an ISO time such as 2026-03-01T09:00:07Z."


class TurnColumn(NamedTuple):
    #: Whole numbers have the narrowest type that holds them, and times a type that knows their unit.
    values: NDArray[Any]
    #: The rows with no value, if there are any.
    gaps: Flags | None = None
    #: Values of different kinds cannot be put in order.
    kind: str = NUMBERS


def turn_column(column: Any, decimal_comma: bool) -> TurnColumn:
    if not cells.is_text(column) or _DATE.match(_first(column)):
        return _parsed(cells.decoded(column), decimal_comma)
    # Turn numbers repeat, so each is parsed once.
    codes, rows = cells.distinct([column])
    with cells.some_rows(column, rows) as distinct:
        values, gaps, kind = _parsed(distinct, decimal_comma)
    return TurnColumn(values.take(codes), None if gaps is None else gaps.take(codes), kind)


def _first(column: Any) -> str:
    cell = column[0].as_py()
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _parsed(column: Any, decimal_comma: bool) -> TurnColumn:
    if (whole := _whole_numbers(column)) is not None:
        return TurnColumn(whole)
    if cells.is_text(column):
        column = cells.text(column)
        gaps = np.asarray(compute.binary_length(column)) <= max(map(len, MISSING_WORDS))
        gaps[gaps] = cells.among(column.filter(gaps), MISSING_WORDS)
    else:
        gaps = np.asarray(column.is_null(nan_is_null=True))
    if gaps.all():
        return TurnColumn(np.zeros(len(gaps), np.bool_), gaps, "")
    if not gaps.any():
        values, kind = _filled(column, decimal_comma)
        return TurnColumn(values, None, kind)
    # NaN for the gaps would make floats of whole numbers, and round the large ones.
    rows = np.flatnonzero(~gaps)
    with cells.some_rows(column, rows) as filled:
        values, kind = _filled(filled, decimal_comma)
    return TurnColumn(values.take(np.cumsum(~gaps) - 1), gaps, kind)


def _filled(column: Any, decimal_comma: bool) -> tuple[NDArray[Any], str]:
    if pa.types.is_timestamp(column.type):
        return column.to_numpy(), ZONED if column.type.tz else LOCAL
    if pa.types.is_duration(column.type):
        return column.to_numpy(), "durations"
    if cells.is_text(column) and _DATE.match(column[0].as_py()):
        return _times(column)
    if cells.is_text(column) and STARTS_SHORT.match(column[0].as_py()):
        return packed(column), SHORT_DATES
    whole = _whole_numbers(column)
    return cells.floats(column, (), decimal_comma, _REMEDY) if whole is None else whole, NUMBERS


def _whole_numbers(column: Any) -> Any:
    """In the narrowest type that holds them, or None unless every cell is one."""
    if column.null_count or pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        return None
    for wide in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            # A cast that fails is slow, and the first cell usually shows that it will.
            column[:1].cast(wide)
            values = column.cast(wide).to_numpy()
            reach = max(int(values.max()), -int(values.min()))
            return values.astype(np.min_scalar_type(-reach - 1)) if reach < 2**31 else values
    return None


def _times(texts: Any) -> tuple[NDArray[Any], str]:
    """In nanoseconds. All must have a zone if the first has one, and none otherwise."""
    is_zoned = _has_zone(texts[:1])
    unit, kind = pa.timestamp("ns", "UTC" if is_zoned else None), ZONED if is_zoned else LOCAL

    def cast(column: Any) -> Any:
        with suppress(pa.ArrowInvalid):
            return column.cast(unit).to_numpy()
        return None

    if cast(texts[:1]) is not None and (times := cast(texts)) is not None:
        return times, kind
    plain = _respelt(texts)
    if (times := cast(plain)) is not None:
        return times, kind
    row = bisect_left(range(len(plain)), True, key=lambda last: cast(plain[: last + 1]) is None)
    problem = f"is no time between 1678 and 2261, to the nanosecond. {_REMEDY}"
    if _DATE.match(texts[row].as_py()) and _has_zone(texts[row : row + 1]) != is_zoned:
        problem = f"cannot be ordered among {kind}, such as {texts[0].as_py()!r}. Give every time its zone."
    raise BadRowError(row, f"the value {texts[row].as_py()[:60]!r} {problem}")


def _has_zone(one: Any) -> bool:
    text = one[0].as_py().upper()
    return bool(_ZONE.search(text)) or text.endswith(("UTC", "GMT"))


def _respelt(texts: Any) -> Any:
    texts = compute.ascii_upper(texts)
    for old, new in _RESPELLINGS:
        texts = compute.replace_substring_regex(texts, old, new)
    return texts


def as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Times as counts of their unit, in the same memory."""
    return values.view(np.int64) if values.dtype.kind in "Mm" else values
