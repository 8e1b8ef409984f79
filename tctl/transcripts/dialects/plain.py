"""A short way through the commonest messages: OpenAI's chat format, to the letter and with no parts.

A live agent waits for this on every turn. It gives what `openai_chat` gives, or else declines.
"""

from functools import lru_cache
from typing import Any

from tctl.transcripts.dialects.hidden_calls import could_hold_calls, may_nest
from tctl.transcripts.dialects.openai_chat import CONTENT_KEYS
from tctl.transcripts.dialects.tags import may_have_tags
from tctl.transcripts.failures import FLAGS, reports_failure
from tctl.transcripts.messages import Message, ToolCall

_USUAL_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name"}
_TELLING_KEYS = {*CONTENT_KEYS, *FLAGS, "type", "additional_kwargs", "requestor", "audio"}
_TELLING_KEYS |= {"finish_reason", "stop_reason"}


def is_telling(key: object) -> bool:
    """Whether a further key may change how a message with a role is read."""
    return key in _TELLING_KEYS or could_hold_calls(key)


@lru_cache(maxsize=1024)
def _are_plain(keys: tuple[object, ...]) -> bool:
    return not any(is_telling(key) for key in keys if key not in ("content", "tool_calls"))


def plain_message(logged: Any, index: int) -> Message | None:
    if type(logged) is not dict or type(role := logged.get("role")) is not str:
        return None
    text = "" if (text := logged.get("content")) is None else text
    if type(text) is not str or not (_USUAL_KEYS.issuperset(logged) or _are_plain(tuple(logged))):
        return None
    if (listed := logged.get("tool_calls")) is not None:
        calls = _calls(listed) if role == "assistant" and type(listed) is list else ()
        return Message("assistant", text, index, calls) if calls else None
    if role == "tool":
        call_id, tool = logged.get("tool_call_id"), logged.get("name", "")
        if type(call_id) is not str or type(tool) is not str or text.lstrip()[:1] == "<":
            return None
        return Message("tool", text, index, (), "", call_id, tool, reports_failure(text))
    if role == "user":
        return None if text.lstrip()[:1] in ("<", "[") else Message("user", text, index)
    if role != "assistant" or may_have_tags(text) or text.lstrip()[:1] in ("{", "[", "`"):
        return None
    if (len(logged) > 2 or not text) and any(map(may_nest, logged.values())):
        return None
    return Message("assistant", text, index)


def _calls(listed: list[Any]) -> tuple[ToolCall, ...]:
    """All of them, or none if any is unusual."""
    calls = []
    for item in listed:
        if type(item) is not dict or "custom" in item or type(function := item.get("function")) is not dict:
            return ()
        name, arguments, call_id = function.get("name"), function.get("arguments"), item.get("id")
        if type(name) is not str or type(arguments) is not str or type(call_id) is not str:
            return ()
        if not name or not call_id or not name.isascii() or name != name.strip():
            return ()
        calls.append(ToolCall(name, arguments or "{}", call_id))
    return tuple(calls)
