"""LangChain's messages: the objects, and what `model_dump`, `dumpd` and `messages_to_dict` make of them."""

from typing import Any

from tctl.transcripts.dialects import openai_chat
from tctl.transcripts.dialects.base import Dialect, PartReader, Piece, Transcript, call, result
from tctl.transcripts.failures import verdict
from tctl.transcripts.messages import UNNAMED, ToolCall
from tctl.transcripts.values import Object, first, inner, native, objects, word

_KINDS = {"human", "ai", "system", "tool", "function", "chat", "remove"}


def recognises(keys: frozenset[str], kind: str) -> bool:
    if "role" in keys:
        return "additional_kwargs" in keys
    return _short(kind) in _KINDS or (kind == "constructor" and "kwargs" in keys)


def spelt_out(message: Any) -> Any:
    """LangChain also takes a pair, such as ("user", "Hi"), for a message."""
    is_pair = isinstance(message, (tuple, list)) and len(message) == 2 and isinstance(message[0], str)
    return {"role": message[0], "content": message[1]} if is_pair else message


def _short(kind: str) -> str:
    """The kind of a message from its `type` or its class, such as AIMessageChunk."""
    return kind.removesuffix("chunk").removesuffix("message")


def read(entry: Object, transcript: Transcript) -> None:
    message, kind = _unwrapped(entry)
    if kind == "remove":
        return
    calls = openai_chat.calls_of(message)
    if "invalid_tool_calls" in message:
        calls += map(_unfinished, objects(message["invalid_tool_calls"]))
    # The provider's own form of the calls is all that older versions have.
    if not calls and (older := inner(message, "additional_kwargs")):
        calls = openai_chat.calls_of(older)
    continues = transcript.is_more_of(message.get("id")) and kind.endswith("chunk")
    openai_chat.read_with(
        calls, message if "role" in message else {"role": _short(kind)} | message, transcript, continues
    )


def _unwrapped(entry: Object) -> tuple[Object, str]:
    kind = word(entry.get("type"))
    if kind == "constructor" and isinstance(path := native(entry.get("id")), list) and path:
        kind = word(path[-1])
    return (entry if "content" in entry else inner(entry, "kwargs", "data") or entry), kind


def part(keys: frozenset[str], kind: str) -> PartReader | None:
    """Its tool_call and server_tool_call blocks are as OpenTelemetry's."""
    if kind in ("tool_call_chunk", "server_tool_call_chunk", "invalid_tool_call"):
        return lambda block: [_unfinished(block)]
    return _result if kind == "server_tool_result" else None


def _unfinished(made: Object) -> ToolCall:
    return call(made.get("name") or UNNAMED, made.get("args"), made.get("id"))


def _result(block: Object) -> list[Piece]:
    return [result(block.get("output"), first(block, "tool_call_id", "id"), None, verdict(block))]


DIALECT = Dialect("langchain", recognises, read, part)
