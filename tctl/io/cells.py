"""Turns Arrow columns of any type into text or numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._labels import MISSING_WORDS, label_key
from tctl._types import Floats

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf(?:inity)?")
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}%s[0-9]{3}"


class BadCellError(Exception):
    """The cell at `index` of a column is unusable. The caller knows which line that is."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def plain(column: Any) -> Any:
    """The column as fixed-width numbers or as bytes with 32-bit offsets, with no nulls."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary_decode() if _is_number(kind.value_type) else _decode_text(column))
    if pa.types.is_floating(kind):
        return column.fill_null(np.nan) if column.null_count else column
    if pa.types.is_integer(kind) and not column.null_count:
        return column
    if pa.types.is_nested(kind):
        raise BadCellError(0, f"holds {kind} values. Give each field a column of its own.")
    if kind not in (pa.string(), pa.binary()):
        # A slice of a huge column must be copied before its offsets fit in 32 bits.
        column = pa.concat_arrays([column]).cast(pa.string())
    return column.fill_null("") if column.null_count else column


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _decode_text(column: Any) -> Any:
    return column.dictionary.cast(pa.string()).take(column.indices)


def memory(column: Any) -> tuple[NDArray[np.uint8], NDArray[np.int32] | int]:
    """A plain column's bytes and cell boundaries, for `RowCoder`."""
    buffers, start = column.buffers(), column.offset
    data = np.frombuffer(buffers[-1] or b"", np.uint8)
    if _is_number(column.type):
        width: int = column.type.byte_width
        return data[start * width : (start + len(column)) * width], width
    return data, np.frombuffer(buffers[1], np.int32, len(column) + 1, 4 * start)


def text(column: Any) -> Any:
    """A plain column as trimmed text."""
    if pa.types.is_floating(column.type):
        return compute.if_else(compute.is_nan(column), "", column.cast(pa.string()))
    try:
        return compute.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowInvalid:
        cells = column.to_pylist()
        index = next(i for i, cell in enumerate(cells) if cell.decode(errors="ignore").encode() != cell)
        raise BadCellError(
            index, "is not UTF-8 text. Name the file's encoding (--encoding cp1252, say)."
        ) from None


def numbers(column: Any, *, missing: Sequence[float | str] = (), decimal_comma: bool = False) -> Floats:
    """A plain column as finite numbers, with NaN for missing values."""
    values: Floats
    try:
        values = column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        values = _parse(text(column), {label_key(code, "merge") for code in missing}, decimal_comma)
    codes = [float(key) for code in missing if _NUMBER.fullmatch(key := label_key(code, "merge"))]
    if codes:
        values = np.where(np.isin(values, codes), np.nan, values)
    if np.isinf(values).any():
        raise BadCellError(
            int(np.isinf(values).argmax()), "is infinite. Correct it, or leave the cell empty."
        )
    return values


def _parse(cells: Any, missing_words: set[str], decimal_comma: bool) -> Floats:
    try:
        filled: Floats = compute.if_else(compute.equal(cells, ""), "nan", cells).cast(pa.float64()).to_numpy()
        return filled
    except pa.ArrowInvalid:
        encoded = cells.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    # With semicolons the comma is the decimal mark, and a point is in doubt only if commas occur too.
    doubtful = "," if not decimal_comma else r"\." if any("," in cell for cell in distinct) else "(?!)"
    grouped = re.compile(_THOUSANDS % doubtful)
    values = np.empty(len(distinct))
    for i, cell in enumerate(distinct):
        key = label_key(cell, "merge")
        number = key.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if key in MISSING_WORDS or key in missing_words:
            values[i] = np.nan
        elif _NUMBER.fullmatch(number) and not grouped.fullmatch(cell):
            values[i] = float(number)
        else:
            problem = (
                "could have a decimal mark or a thousands separator. Write numbers as 1234 or 1.234."
                if grouped.fullmatch(cell)
                else "is not a number. Correct it, leave the cell empty, or declare it missing (--missing)."
            )
            raise BadCellError(compute.index(cells, cell).as_py(), f"{cell[:60]!r} {problem}")
    return values.take(np.asarray(encoded.indices))


def with_decimal_points(cells: Any) -> Any:
    """Text in which each number with a decimal comma has a point instead."""
    return compute.replace_substring_regex(cells, r"^(-?[0-9]+),([0-9]+)$", r"\1.\2")
