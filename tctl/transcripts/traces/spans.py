"""The neutral span that every trace export is read into, and the messages in a model's input and output."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from tctl.errors import InputError
from tctl.transcripts.dialects import dialect_of, unpaired
from tctl.transcripts.dialects.bare_calls import bare_calls
from tctl.transcripts.dialects.openai_chat import CALL_KEYS
from tctl.transcripts.messages import Message
from tctl.transcripts.values import Object, as_object, brief, first, json_text, parsed, word

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WRAPPERS = ("messages", "contents", "input", "prompt", "output", "message", "content", "kwargs", "args")
_ALTERNATIVES = ("choices", "candidates", "generations")
_DEFINITION_KEYS = ("function", "parameters", "input_schema", "function_declarations")
_HIDDEN_CALL = re.compile(
    r"""(?:tool|function)_?(?:calls?|use)['"]?[:=] ?(?:\[ ?[\w{]|\{ ?['"]|\w+\()""", re.I
)
_MOST_WRAPPERS = 8


@dataclass(kw_only=True, eq=False)
class Span:
    id: str
    parent: str = ""
    kind: Literal["model", "tool", "other"] = "other"
    name: str = ""
    #: In nanoseconds.
    start: int = 0
    end: int = 0
    input: Any = None
    output: Any = None
    failed: bool = False
    #: The call that a tool's span answers, if it says.
    call_id: str = ""


@dataclass(kw_only=True)
class Trace:
    """A trace, or as much of it as one record of an export holds."""

    id: str
    spans: list[Span] = field(default_factory=list)
    #: What `score=` and the like may name.
    fields: Object = field(default_factory=dict)
    #: Each with its name.
    scores: list[tuple[str, Any]] = field(default_factory=list)


def nanoseconds(time: Any) -> int:
    """A count of them, an ISO time or a datetime. Only their order matters."""
    try:
        if isinstance(time, str) and not time.isdecimal():
            time = datetime.fromisoformat(time)
        if isinstance(time, datetime):
            return 1000 * ((time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1))
        return int(time or 0)
    except ValueError, TypeError, OverflowError:
        raise InputError(f"a span's time is {brief(time)}. Give an ISO time or a whole number.") from None


def read_entries(logged: list[Any], tools: Container[str], start: int = 0) -> list[Message]:
    """Each message's index is its place in `logged`. `tools` were called earlier."""
    entries = [_corrected(as_object(entry), tools) for entry in logged[start:]]
    places = [place for place, entry in enumerate(entries, start) if entry]
    messages = unpaired([entry for entry in entries if entry])
    for message in messages:
        message.index = places[message.index]
    return messages


def entries_of(value: Any, role: str) -> list[Any]:
    """The logged messages in a model's input, with the role "user", or in its output."""
    logged = _unwrapped(value, role, 0)
    if logged is None and role == "assistant":
        # Plain text, or a structured answer.
        text = held if isinstance(held := parsed(value), str) else json_text(held)
        if not bare_calls(text) and (hidden := _HIDDEN_CALL.search(text)):
            raise InputError(
                f"the output has {hidden[0]!r}, which could be a tool call, but not in a known form. Record "
                "the model's messages as JSON."
            )
        logged = [{"role": role, "content": text}]
    return logged or []


def holds_messages(value: Any) -> bool:
    """Whether there is more in it than text."""
    return bool(_unwrapped(value, "", 0))


def _unwrapped(value: Any, role: str, depth: int) -> list[Any] | None:
    """The messages in a request or a response of any provider. None if it is neither."""
    if (value := parsed(value)) is None or value == []:
        return []
    if isinstance(value, str):
        return [{"role": role, "content": value}] if role == "user" else None
    if depth == _MOST_WRAPPERS or not isinstance(value, list | dict):
        return None
    if isinstance(value, list):
        if any(map(dialect_of, value)) and (role != "assistant" or not bare_calls(json_text(value))):
            return value
        if all(isinstance(part, dict) and "type" in part for part in value) and _is_content(value):
            return [{"role": role, "content": value}] if role else None
        return _unwrapped(value[0], role, depth + 1)
    if dialect_of(value := as_object(value)):
        return [value]
    if options := parsed(first(value, *_ALTERNATIVES)):
        # Gemini's SDK may have run some tools itself.
        earlier = _unwrapped(value.get("automatic_function_calling_history"), role, depth + 1) or []
        answer = _unwrapped(options, role, depth + 1)
        return None if answer is None else [*earlier, *answer]
    if role == "assistant" and not value.keys().isdisjoint(CALL_KEYS):
        return [{"role": role} | value]
    for key in _WRAPPERS:
        # A bare "content" is too common a key to be taken for a prompt.
        speaker = "" if (key, role) == ("content", "user") else role
        if key in value and (found := _unwrapped(value[key], speaker, depth + 1)):
            return found
    if role == "assistant" and isinstance(text := first(value, "content", "text", "completion"), str):
        return [{"role": role} | value | {"content": text}]
    return None


def _is_content(parts: list[Object]) -> bool:
    return any(re.search("text|tool|thinking|reasoning", word(part["type"])) for part in parts)


def _corrected(entry: Object, tools: Container[str]) -> Object | None:
    """Tracers give the role "tool" to tools' definitions and to calls, and give a result its tool's name."""
    role, content = entry.get("role"), entry.get("content")
    if isinstance(role, str) and role in tools and role not in ("user", "assistant"):
        return entry | {"role": "tool", "name": role}
    if role == "tool" and "tool_call_id" not in entry:
        if isinstance(content, dict) and not content.keys().isdisjoint(_DEFINITION_KEYS):
            return None
        if isinstance(content, str) and bare_calls(content):
            return entry | {"role": "assistant"}
    return entry
