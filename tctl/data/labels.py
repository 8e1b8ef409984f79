"""When two values are one label, and tables of coded labels."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Self

import numpy as np

from tctl._util.codes import rank_sorted
from tctl._util.types import Action, Case, Codes, Floats, Integers
from tctl.errors import InputError

# No leading zeros: 007 is a name, not the number 7. No bare exponent either: 1e5 may be a hash.
_DECIMAL = re.compile(r"(-?)(0?|[1-9][0-9]*)(\.[0-9]+)")
# With a last 0 or three decimals, a comma is likelier to part a list or thousands.
_DECIMAL_COMMA = re.compile(r"-?(?:0|[1-9][0-9]*),(?![0-9]{3}$)[0-9]*[1-9]")
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{1,2}")
# East Asian keyboards type ASCII in full width, and pasted text brings no-break spaces. Other compatibility
# forms, such as ², mean something else.
_HALF_WIDTH = {0xFF01 + i: 0x21 + i for i in range(94)} | dict.fromkeys([0x3000, 0xA0, 0x202F], 0x20)
_FULL_WIDTH = re.compile(f"[{''.join(map(chr, _HALF_WIDTH))}]")
_TRUTH = {"true": "1", "false": "0"}
# Each line of folded text that `label_key` may respell, and few others. It leaves 0.25 alone.
_RESPELT = re.compile(
    r"^(?!-?[0-9]++\.[0-9]++(?<!0)$)(?:true$|false$|-0$|-?[0-9]*+(?:[.,]|e[+-]).*)", re.MULTILINE
)
_OUTCOMES = {"yes": "1", "y": "1", "no": "0", "n": "0"}
# How R, pandas, spreadsheets and databases write a missing number or flag. State labels never use this.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")


def spelling(value: object, *, whole_numbers: bool = False) -> str:
    """A raw value as the text that a log would hold. Missing values are empty.

    With `whole_numbers`, 7.0 is "7", as an id must be. A float too large to be exact keeps an exponent.
    """
    if isinstance(value, Enum):
        return spelling(value.value)
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, (float, np.floating)) and math.isnan(value):
        return ""
    if whole_numbers and isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 2**53 else f"{value:.16e}"
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return value.decode().strip() if isinstance(value, bytes) else str(value).strip()


def label_key(value: object, case: Case = "keep") -> str:
    """What a label is compared by: spaces, Unicode form and the way a number is written do not count."""
    text = value.strip() if type(value) is str else spelling(value)
    if not text.isascii():
        text = _in_one_form(text)
    if text[:1] in "-.0123456789" and text[-1:].isdigit():
        if _EXPONENT.fullmatch(text):
            text = np.format_float_positional(float(text), trim="-")
        elif _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        elif parts := _DECIMAL.fullmatch(text):
            text = parts[1] + (parts[2] or "0") + parts[3].rstrip("0").rstrip(".")
        text = "0" if text == "-0" else text
    folded = text.casefold()
    return _TRUTH.get(folded, folded if case == "merge" else text)


def _label_keys(texts: Sequence[str], case: Case) -> Sequence[str]:
    """The `label_key` of each spelling. One search finds the few that need more than folding."""
    lines = "\n".join(texts)
    if lines.count("\n") >= len(texts):
        return [label_key(text, case) for text in texts]
    plain = lines if lines.isascii() else _in_one_form(lines)
    folded = plain.casefold()
    keys = folded.split("\n") if case == "merge" else texts if plain == lines else plain.split("\n")
    if respelt := set(_RESPELT.findall(folded)):
        pairs = zip(texts, keys, strict=True)
        return [label_key(text, case) if key.casefold() in respelt else key for text, key in pairs]
    return keys


def _in_one_form(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_HALF_WIDTH) if _FULL_WIDTH.search(text) else text)


def are_missing_words(spellings: Sequence[str]) -> list[bool]:
    return list(map(set(MISSING_WORDS).__contains__, _label_keys(spellings, "merge")))


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return float(label_key(text))
    return math.nan


def outcome_key(value: object) -> str:
    """What a completion flag is compared by: "1", "0", another word in lower case, or "" for no flag."""
    key = label_key(value, "merge")
    return "" if key in MISSING_WORDS else _OUTCOMES.get(key, key)


def truth_of(value: object) -> bool | None:
    """A yes or no as people spell it, with a missing one as no. None if it is neither."""
    key = outcome_key(value)
    return True if key in ("1", "t") else False if key in ("", "0", "f", "none") else None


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
        texts = [value.strip() if type(value) is str else spelling(value) for value in values]
        keys = _label_keys(texts, case)
        order = np.fromiter(sorted(range(len(keys)), key=keys.__getitem__), np.intp, len(keys))
        codes, is_first = rank_sorted(np.array(keys, object)[order], order)
        labels = cls(name, tuple(np.array(texts, object)[order[is_first]].tolist()), case)
        may_clash = case == "error" and (joined := "".join(keys)) != joined.casefold()
        if may_clash and len(set(map(str.casefold, keys))) < len(labels):
            for key, code in labels._index.items():
                if (twin := labels._by_folded_key[key.casefold()]) != code:
                    raise case_clash(name, labels.spellings[code], labels.spellings[twin])
        return labels, codes

    def __len__(self) -> int:
        return len(self.spellings)

    @cached_property
    def numbers(self) -> Floats:
        """Each label as a number. It is NaN for a missing one, and for one of the `words`."""
        try:
            return np.array([text or "nan" for text in self.spellings], np.float64)
        except ValueError:
            return np.array(list(map(_number, self.spellings)), np.float64)

    @cached_property
    def words(self) -> list[str]:
        """The labels that are neither a number nor a way to write a missing one."""
        unknown = self.decode(np.flatnonzero(np.isnan(self.numbers)))
        return [text for text in unknown if text.casefold() not in MISSING_WORDS]

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(
            zip(_label_keys(list(map(spelling, self.spellings)), self.case), range(len(self)), strict=True)
        )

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


def as_states(columns: Mapping[str, list[str]], n_rows: int) -> list[dict[str, str]]:
    """Decoded columns as a dict per row. There may be no column."""
    rows = zip(*columns.values(), strict=True) if columns else [()] * n_rows
    return [dict(zip(columns, row, strict=True)) for row in rows]


def as_actions(columns: Mapping[str, list[str]]) -> list[Action]:
    """Decoded columns as a label per row, or a tuple of labels if there are several."""
    first, *others = columns.values()
    return list(zip(first, *others, strict=True) if others else first)


def action_text(action: Action) -> str:
    return action if isinstance(action, str) else " + ".join(action)
