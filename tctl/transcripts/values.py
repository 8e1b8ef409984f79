"""Values as parsers, SDKs and data frames hand them over."""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec

from tctl.data.labels import spelling
from tctl.errors import InputError

#: A JSON object without its null fields, which SDKs and Parquet files fill in for every key they know.
type Object = dict[str, Any]

_UNSET = {"", "false", "0", "0.0", "none", "null", "nan", "<na>", "[]", "{}"}


def native(value: Any) -> Any:
    """An SDK's object as a dict, an array as a list, and pandas' mark for a gap as None."""
    if value is None or type(value) in (str, dict, list):
        return value
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            value = getattr(value, method)()
            break
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, str | bytes | list) or spelling(value) else None


def parsed(value: Any) -> Any:
    """What JSON text holds, even if it was encoded twice. Any other value is only made `native`."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = _decoded(value)
        except ValueError, RecursionError:
            break
    return native(value)


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        # Slower, but it reads NaN, half an emoji and a line break inside a text.
        return json.loads(text, strict=False)


def as_object(value: Any) -> Object:
    if type(value) is not dict and not isinstance(value := parsed(value), dict):
        raise InputError(f"found {brief(value)} in place of an object. Correct it, or export the log again.")
    held: Object = value
    for item in held.values():
        if item is None:
            return {key: item for key, item in held.items() if item is not None}
    return held


def inner(holder: Object, *keys: str) -> Object:
    """The object under the first of `keys` that is there, or an empty one."""
    for key in keys:
        if key in holder:
            is_object = type(value := holder[key]) is dict or isinstance(value := parsed(value), dict)
            return as_object(value) if is_object else {}
    return {}


def objects(value: Any) -> list[Object]:
    """The objects in a list. One alone, or none, will do for a list."""
    if type(value) is not list and not isinstance(value := parsed(value), list):
        return [as_object(value)] if value else []
    return list(map(as_object, value))


def first(holder: Object, *keys: str) -> Any:
    for key in keys:
        if key in holder:
            return holder[key]
    return None


def word(value: object) -> str:
    """A role, a status or the like, as it is compared."""
    # Called on the class, this gives an enum's value and not its name.
    return str.lower(value).strip() if isinstance(value, str) else ""


def json_text(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=_encodable).decode()
    except UnicodeError:
        # Half an emoji, which only Python's own encoder escapes.
        return json.dumps(value, default=_encodable, skipkeys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{brief(value)} cannot be written as JSON ({error}). Log it as text.") from None


def _encodable(value: Any) -> Any:
    return str(value) if (plain := native(value)) is value else plain


def is_set(flag: object) -> bool:
    """Whether a field says something. pandas fills gaps with NaN, and some loggers write false as text."""
    return flag is not None and flag is not False and str(flag).strip().lower() not in _UNSET


def label(value: object, name: str) -> str:
    """A single value as text that Arrow can hold."""
    if type(value) is str and value.isascii():
        return value.strip()
    if type(value) in (int, bool):
        return str(value)
    if isinstance(value, (dict, list, set, frozenset)) or getattr(value, "ndim", 0) > 0:
        raise InputError(f"{name!r} is {brief(value)}. It must be one number, text or true/false value.")
    text = spelling(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def brief(value: object) -> str:
    return "missing" if value is None else reprlib.repr(value)
