"""When two values are one label, and tables of coded labels."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._cached import cached_property
from tctl._core.interrupts import checkpoint
from tctl._types import Case, Codes, Floats, Integers
from tctl.errors import InputError

# No leading zeros: 007 is a name, not the number 7. No bare exponent either: 1e5 may be a hash.
_DECIMAL = re.compile(r"(-?)(0?|[1-9][0-9]*)(\.[0-9]+)")
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{1,2}")
# East Asian keyboards type ASCII in full width. Other compatibility forms, such as ², mean something else.
_HALF_WIDTH = {0xFF01 + i: 0x21 + i for i in range(94)} | {0x3000: 0x20}
_TRUTH = {"true": "1", "false": "0"}
_OUTCOMES = {"yes": "1", "y": "1", "no": "0", "n": "0"}
# How R, pandas, spreadsheets and databases write a missing number or flag. State labels never use this.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")


def spelling(value: object) -> str:
    """A raw value as the text that a log would hold. Missing values are empty."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, (float, np.floating)) and math.isnan(value):
        return ""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return value.decode().strip() if isinstance(value, bytes) else str(value).strip()


def label_key(value: object, case: Case = "keep") -> str:
    """What a label is compared by: spaces, Unicode form and the way a number is written do not count."""
    text = value.strip() if type(value) is str else spelling(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_HALF_WIDTH))
    if text[:1] in "-.0123456789" and text[-1:].isdigit():
        if _EXPONENT.fullmatch(text):
            text = np.format_float_positional(float(text), trim="-")
        elif parts := _DECIMAL.fullmatch(text):
            text = parts[1] + (parts[2] or "0") + parts[3].rstrip("0").rstrip(".")
        text = "0" if text == "-0" else text
    folded = text.casefold()
    return _TRUTH.get(folded, folded if case == "merge" else text)


def outcome_key(value: object) -> str:
    """What a completion flag is compared by: "1", "0", another word in lower case, or "" for no flag."""
    key = label_key(value, "merge")
    return "" if key in MISSING_WORDS else _OUTCOMES.get(key, key)


def column_names(argument: str, names: object) -> tuple[str, ...]:
    """One column name or several, as a tuple."""
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise InputError(f"{argument}= must be a list of different column names, not {names!r}.")
    return listed


def case_clash(column: str, one: str, other: str) -> InputError:
    return InputError(
        f"Column {column!r} has the labels {one!r} and {other!r}, which differ only in letter case. "
        'Read the log with case="merge" (--case merge) if they are one label, or "keep" if they are two.'
    )


@dataclass(frozen=True)
class Labels:
    """The distinct labels of one column, in sorted order of their keys. A label's position is its code."""

    name: str
    spellings: tuple[str, ...]
    case: Case = "error"

    @classmethod
    def of(cls, name: str, values: Iterable[object], case: Case = "error") -> tuple[Self, Codes]:
        """The labels among `values`, each as first spelt, and the code of each value."""
        texts = [spelling(value) for value in values]
        keys = [label_key(text, case) for text in texts]
        index = {key: code for code, key in enumerate(sorted(set(keys)))}
        codes = np.fromiter(map(index.__getitem__, keys), np.int32, len(keys))
        first = np.empty(len(index), np.intp)
        first[codes[::-1]] = np.arange(len(codes))[::-1]
        labels = cls(name, tuple(map(texts.__getitem__, first.tolist())), case)
        labels.__dict__["_index"] = index
        if case == "error" and len(set(map(str.casefold, index))) < len(index):
            for key, code in index.items():
                if (twin := labels._by_folded_key[key.casefold()]) != code:
                    raise case_clash(name, labels.spellings[code], labels.spellings[twin])
        return labels, codes

    def __len__(self) -> int:
        return len(self.spellings)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label_key(text, self.case): code for code, text in enumerate(self.spellings)}

    @cached_property
    def _by_folded_key(self) -> dict[str, int]:
        return {key.casefold(): code for key, code in self._index.items()}

    def code(self, value: object, *, case: Case = "error") -> int:
        """The code of a raw value, or -1. `case` decides only if these labels leave letter case open."""
        key = label_key(value, self.case)
        code = self._index.get(key, -1)
        if code < 0 and self.case == "error" and case != "keep":
            code = self._by_folded_key.get(key.casefold(), -1)
            if code >= 0 and case == "error":
                raise case_clash(self.name, self.spellings[code], spelling(value))
        return code

    def take(self, codes: Integers) -> Self:
        return type(self)(self.name, tuple(map(self.spellings.__getitem__, codes.tolist())), self.case)

    def decode(self, codes: Integers) -> list[str]:
        return list(map(self.spellings.__getitem__, codes.tolist()))


@dataclass(frozen=True, eq=False)
class LabelRows:
    """Rows of labels, such as the states or the actions of a log: a code per row and column."""

    columns: tuple[Labels, ...]
    codes: Integers

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def column(self, name: str) -> tuple[Labels, Integers]:
        position = self.names.index(name)
        return self.columns[position], self.codes[:, position]

    def decode(self, rows: Integers) -> dict[str, list[str]]:
        """The labels of some rows, by column name."""
        return {column.name: column.decode(self.codes[rows, i]) for i, column in enumerate(self.columns)}


def narrowest(n_codes: int) -> np.dtype[np.unsignedinteger]:
    """The smallest unsigned integer type that holds codes below `n_codes`."""
    return np.dtype(np.uint8 if n_codes <= 1 << 8 else np.uint16 if n_codes <= 1 << 16 else np.uint32)


def rank_rows(columns: Sequence[Integers], sizes: Sequence[int], n_rows: int) -> tuple[Codes, Integers]:
    """Number the distinct rows in sorted order. Returns each row's number, and one row per number.

    Column i holds codes below sizes[i].
    """
    checkpoint()
    key: Integers = np.zeros(n_rows, np.int64)
    span = 1
    for column, size in zip(columns, sizes, strict=True):
        if span * size >= 1 << 62:
            ranks, span = _rank(key, span)
            key = ranks.astype(np.int64)
        key *= size
        key += column
        span *= size
    ranks, n_distinct = _rank(key, span)
    example = np.empty(n_distinct, np.intp)
    example[ranks] = np.arange(n_rows)
    return ranks, example


def sum_by(codes: Integers, weights: Floats, n_codes: int = 0) -> Floats:
    """The total weight of each code."""
    return np.bincount(codes, weights, n_codes).astype(np.float64, copy=False)


def _rank(key: Integers, span: int) -> tuple[Codes, int]:
    if span > 8 * len(key) + 4096:
        distinct, ranks = np.unique(key, return_inverse=True)
        return ranks.astype(np.int32), len(distinct)
    present = np.zeros(span, np.bool_)
    present[key] = True
    distinct = present.nonzero()[0]
    rank_of_key = np.empty(span, np.int32)
    rank_of_key[distinct] = np.arange(len(distinct))
    return rank_of_key[key], len(distinct)
