"""Finds the fields of conversations, and makes cells of them."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tctl._util.types import Floats
from tctl.data.labels import label_key
from tctl.errors import InputError
from tctl.io import cells
from tctl.io.columns import BadRowError, header_key
from tctl.transcripts.dialects import dialect_of
from tctl.transcripts.values import label, parsed

ABSENT = object()


def field(record: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT. A key may itself hold dots, and a number indexes a list."""
    if type(record) is not dict:
        if isinstance(record := parsed(record), list):
            record = {str(index): item for index, item in enumerate(record)}
        elif not isinstance(record, dict):
            return ABSENT
    if path in record:
        return record[path]
    keys = _first_keys(path)
    if not record.keys().isdisjoint(keys):
        for key, rest in keys.items():
            if key in record and (value := field(record[key], rest) if rest else record[key]) is not ABSENT:
                return value
    return ABSENT


@lru_cache(maxsize=256)
def _first_keys(path: str) -> dict[str, str]:
    """Each key with which a path may start, as given and then in its usual spellings, and the rest."""
    keys = {key: path[len(key) + 1 :] for key in accumulate(path.split("."), "{}.{}".format)}
    for key, rest in list(keys.items()):
        for gap, case in product("_ -", (str.lower, str.capitalize, str.title, str.upper)):
            keys.setdefault(case(header_key(key).replace("_", gap)), rest)
    return keys


def field_names(record: Any) -> list[str]:
    """For a message: those at the top, and those one level down."""
    inner = [f"{key}.{sub}"[:60] for key in record if isinstance(record[key], dict) for sub in record[key]]
    return [str(key)[:60] for key in record] + inner


def no_such_field(record: Any, role: str, path: str) -> str:
    """The remedy for a field that `record` lacks."""
    names = field_names(record)
    close = difflib.get_close_matches(path, names, 1)
    if role == "messages":
        close = [name for name in names if is_chat(field(record, name))] or close
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Name the right one with {role}= (--{role}). The fields are {names[:40]}."


def is_chat(value: Any) -> bool:
    """Whether a value is a list of messages."""
    return isinstance(value := parsed(value), list) and bool(value) and dialect_of(value[0]) is not None


def may_be_among(keys: set[str], path: str) -> bool:
    """Whether records with these keys could have a field."""
    return not keys.isdisjoint(_first_keys(path))


def column(records: Sequence[Mapping[str, Any]], path: str, is_id: bool) -> list[str] | None:
    """A field of each record as text, or None if no record has it."""
    values = [record[path] if path in record else field(record, path) for record in records]
    kinds = set(map(type, values))
    if kinds == {str} and "".join(values).isascii():
        return list(map(str.strip, values))
    if kinds <= {int, bool}:
        return list(map(str, values))
    # msgspec spells fractions five times as fast as `str`, but NaN and infinity as null.
    if kinds <= {int, float} and not is_id and "null" not in (listed := msgspec.json.encode(values).decode()):
        return listed[1:-1].split(",")
    if all(value is ABSENT for value in values):
        return None
    texts: list[str] = []
    try:
        for value in values:
            if type(value) is float and value == value and not is_id:
                texts.append(str(value))
            else:
                texts.append("" if value is ABSENT else _id(value, path) if is_id else label(value, path))
    except InputError as error:
        raise BadRowError(len(texts), str(error)) from None
    return texts


def _id(value: object, path: str) -> str:
    # pandas writes whole numbers as 1.0 once a column has a gap.
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= 2**53:
            raise InputError(f"{path!r} is a number so long that it was rounded. Write ids as text.")
        value = int(value)
    return label(value, path)


def numbers_of(texts: list[str], name: str, missing: Sequence[object], place: Callable[[int], str]) -> Floats:
    """Cells as `read` takes a score, with yes and no as 1 and 0 too."""
    keys = {label_key(code, "merge") for code in missing}
    try:
        return np.array(cells.measures(pa.array(texts, pa.string()), keys, False))
    except BadRowError as error:
        raise InputError(f"{place(error.index)}, field {name!r}: {error.problem}") from None
