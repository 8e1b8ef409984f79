"""Refuses a reply that may keep a call somewhere that no dialect reads."""

import re
from functools import lru_cache
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.values import Object, first, is_set, native, parsed, word

_CALL = r"(tool|function)[ _-]?(call|use|invocation|request)s?"
_CALL_KEY = re.compile(rf"{_CALL}(_chunks)?|(tool|function)[ _-]?(name|args|input)|recipient", re.IGNORECASE)
_LIST_KEY = re.compile(r"(call|use|invocation|request)s?", re.IGNORECASE)
_CALL_KIND = re.compile(_CALL, re.IGNORECASE)
_MOST_DEPTH = 4


@lru_cache(maxsize=1024)
def could_hold_calls(key: object) -> bool:
    return bool(_CALL_KEY.fullmatch(str(key)) or _LIST_KEY.fullmatch(str(key)))


def refuse_hidden_call(reply: Object, content: Any, follows_result: bool) -> None:
    """After a result, calls deep in a reply's other fields only repeat those that were read."""
    for key, value in reply.items():
        if value is content or (type(value) is str and key != "type" and not could_hold_calls(key)):
            continue
        is_named = could_hold_calls(key) and _names_call(key, parsed(value))
        is_typed = key == "type" and _CALL_KIND.fullmatch(word(value))
        if is_named or is_typed or (not follows_result and _holds_call(value, _MOST_DEPTH)):
            raise InputError(
                f"{key!r} could hold a tool call, but not in a known form. Convert it to 'tool_calls', or "
                "leave out format= (--format) if it is set."
            )
    if _CALL_KIND.fullmatch(word(first(reply, "finish_reason", "stop_reason"))):
        raise InputError("its 'finish_reason' says that it called a tool, but it has no call. Log the call.")


def _names_call(key: str, value: Any) -> bool:
    if key == "recipient":
        # Harmony addresses a call to its tool. Elsewhere this is a person.
        return word(value).startswith(("functions.", "browser", "python"))
    if isinstance(value, str):
        return is_set(value) and not _LIST_KEY.fullmatch(key) and word(value) not in ("auto", "true")
    return isinstance(value, (list, dict)) and bool(value)


def _holds_call(value: Any, depth: int) -> bool:
    """Whether a key or a type says so."""
    if not depth or not may_nest(value):
        return False
    if isinstance(value := native(value), list):
        return any(_holds_call(item, depth - 1) for item in value)
    if not isinstance(value, dict):
        return False
    if value.get("name") is not None and any(value.get(key) is not None for key in ("args", "arguments")):
        return True
    for key, item in value.items():
        if _CALL_KIND.fullmatch(name := str(key)) and isinstance(item, (list, dict)) and item:
            return True
        if name.endswith(("type", "kind")) and _CALL_KIND.fullmatch(word(item)):
            return True
        if _holds_call(item, depth - 1):
            return True
    return False


def may_nest(value: object) -> bool:
    return value is not None and not isinstance(value, (str, int, float))
