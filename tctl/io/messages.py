"""What chat messages in OpenAI's format mean: an action per assistant message, and the state before it."""

import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

import msgspec

from tctl._labels import spelling
from tctl.errors import InputError

FEATURES = ("last_input", "last_tool", "tool_errors", "tools_used")
REPLY = "reply"

Features: TypeAlias = Callable[[list[Any]], Mapping[str, Any]]
#: The values of FEATURES, then the action, which is empty for the state after the last message.
Row: TypeAlias = tuple[str, str, int, int, str]
START: Row = ("none", "(none)", 0, 0, "")

_MOST_ERRORS, _MOST_TOOLS = 2, 3
_ROLES = ("assistant", "user", "tool", "function", "system", "developer")
_FOREIGN_PART = re.compile(r"tool[_-]?(use|call|result)|function[_-]?(call|response)", re.IGNORECASE)
_ERROR_TEXT = re.compile(
    r"\W{0,8}(?:(?i:(?:(?:an|tool) )?(?:error|exception)\b(?!['\"]?[:=] ?(?:none|null|false|0\b|''|\"\"))"
    r"|failed\b(?!['\"]?: ?0\b)|traceback \()|[\w.]{1,60}(?:Error|Exception)[:(])"
)
_CONVERT = "Convert the log to OpenAI's chat format."


class _Function(TypedDict, total=False):
    name: Any


class _Call(_Function, total=False):
    function: _Function
    custom: _Function


class Message(TypedDict, total=False):
    """Every field that `walk` reads. A parser may skip the rest."""

    role: Any
    content: Any
    tool_calls: list[_Call] | None
    function_call: Any
    is_error: Any
    status: Any


class _Result(TypedDict, total=False):
    error: Any
    is_error: Any
    isError: Any
    success: Any
    ok: Any
    status: Any


_decode_result = msgspec.json.Decoder(_Result).decode


def walk(
    messages: Sequence[Any], start: int = 0, before: Row = START, used: tuple[str, ...] = ()
) -> tuple[list[int], list[Row], tuple[str, ...]]:
    """An index and a row for each assistant message and for the end, and the first few tools used.

    To resume at message `start`, give its row and the tools used before it.
    """
    last_input, last_tool, errors, n_used, _ = before
    turns: list[int] = []
    rows: list[Row] = []
    try:
        for index in range(start, len(messages)):
            message = messages[index]
            if type(message) is not dict:
                message = _as_dict(message)
            role, content = message.get("role"), message.get("content")
            if type(role) is not str or role not in _ROLES:
                role = _tidy_role(role)
            if type(content) is list and role != "tool":
                _refuse_foreign(content)
            if role == "assistant":
                turns.append(index)
                if calls := message.get("tool_calls") or message.get("function_call"):
                    action, tools = _called(calls)
                    rows.append((last_input, last_tool, errors, n_used, action))
                    for last_tool in tools:
                        if n_used < _MOST_TOOLS and last_tool not in used:
                            used, n_used = (*used, last_tool), n_used + 1
                else:
                    rows.append((last_input, last_tool, errors, n_used, REPLY))
                last_input = "none"
            elif role == "user":
                last_input = "user"
            elif role == "tool" or role == "function":
                if message.get("is_error") or message.get("status") == "error" or _is_error(content):
                    last_input, errors = "tool_error", min(errors + 1, _MOST_ERRORS)
                elif last_input != "tool_error":
                    last_input = "tool"
    except InputError as error:
        raise InputError(f"message {index}: {error}") from None
    turns.append(len(messages))
    rows.append((last_input, last_tool, errors, n_used, ""))
    return turns, rows, used


def transcript_features(messages: Sequence[Any]) -> dict[str, Any]:
    """The default state after `messages`, for a feature function of your own to build on."""
    return dict(zip(FEATURES, walk(message_list(messages))[1][-1], strict=False))


def message_list(messages: Any) -> list[Any]:
    if isinstance(messages, list):
        return messages
    if isinstance(messages, tuple) or getattr(messages, "ndim", 0) == 1:
        return list(messages)
    raise InputError(f"the messages are {brief(messages)}. Give a list with an object per message.")


def own_state(features: Features, messages: list[Any], end: int) -> dict[str, str]:
    """What a user's function makes of the messages before `end`. It is never shown a later one."""
    state = features(messages[:end])
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise InputError(
            f"message {end}: the feature function gave {brief(state)}. Return a dict of labels by name."
        )
    try:
        return {name: label(value, name) for name, value in state.items()}
    except InputError as error:
        raise InputError(f"message {end}: the feature {error}") from None


def check_features(features: object) -> None:
    if isinstance(features, str):
        raise InputError(
            f"The states need the feature function {features!r}, and a model holds only its name. "
            "Pass the function itself as features= (--features FILE.py:FUNCTION)."
        )
    if features is not None and not callable(features):
        raise InputError(
            f"features= must be a function from the messages so far to a dict, not {brief(features)}. "
            "To choose among the default features, use state=."
        )


def label(value: object, name: str) -> str:
    """A single value as text that Arrow can hold."""
    if isinstance(value, (dict, list, set, frozenset)):
        raise InputError(f"{name!r} is {brief(value)}. It must be one number, text or true/false value.")
    text = spelling(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def brief(value: object) -> str:
    return "missing" if value is None else reprlib.repr(value)


def _as_dict(value: Any) -> Mapping[str, Any]:
    # Agents append the SDK's own message objects to their history.
    value = value.model_dump() if hasattr(value, "model_dump") else value
    if not isinstance(value, Mapping):
        raise InputError(f"found {brief(value)} in place of an object. {_CONVERT}")
    return value


def _tidy_role(role: object) -> str:
    if (tidied := role.strip().lower() if isinstance(role, str) else "") not in _ROLES:
        raise InputError(f"the role is {brief(role)}, not one of {', '.join(_ROLES)}. {_CONVERT}")
    return tidied


def _refuse_foreign(parts: list[Any]) -> None:
    """Other vendors put calls among the content, where they would pass for replies."""
    for part in parts:
        if isinstance(part, dict) and (found := _FOREIGN_PART.search(str(part.get("type") or [*part]))):
            raise InputError(
                f"the content has a {found[0]!r} part, but calls belong in 'tool_calls' and results in "
                f"'tool' messages. {_CONVERT}"
            )


def _called(calls: Any) -> tuple[str, Sequence[str]]:
    """The action of a message with calls, and its tools in order."""
    if type(calls) is not list:
        calls = calls if isinstance(calls, tuple) else [calls]
    if len(calls) == 1:
        tool = _tool(calls[0])
        return tool, (tool,)
    tools = [_tool(call) for call in calls]
    return "+".join(sorted(set(tools))), tools


def _tool(call: Any) -> str:
    if type(call) is not dict:
        call = _as_dict(call)
    function = call.get("function") or call.get("custom") or call
    name = (function if type(function) is dict else _as_dict(function)).get("name")
    if not isinstance(name, str) or not (name := name.strip()):
        raise InputError("a tool call has no name. Give it one, as {'function': {'name': 'search'}}.")
    if name == REPLY or "+" in name:
        # Not to be taken for a plain reply, or for several tools.
        name += "()"
    return name if name.isascii() else label(name, "name")


def _is_error(content: Any) -> bool:
    if isinstance(content, str):
        if not content.lstrip().startswith("{"):
            return _ERROR_TEXT.match(content) is not None
        try:
            content = _decode_result(content)
        except (ValueError, RecursionError):
            # Cut short, or a dict as Python prints it.
            return _ERROR_TEXT.match(content) is not None
    elif isinstance(content, (list, tuple)):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return any(isinstance(text, str) and _is_error(text) for text in texts)
    if not content or not isinstance(content, dict):
        return False
    return bool(
        content.get("error")
        or content.get("is_error")
        or content.get("isError")
        or content.get("success") is False
        or content.get("ok") is False
        or content.get("status") in ("error", "ERROR")
    )
