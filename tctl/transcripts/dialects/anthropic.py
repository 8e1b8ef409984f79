"""Anthropic's Messages API, with the same blocks as Claude Code wraps them and as Bedrock spells them.

The blocks of a streamed message, logged one by one, are one decision. A sub-agent's messages are left out.
"""

from tctl.transcripts.dialects import openai_chat
from tctl.transcripts.dialects.base import (
    Dialect,
    PartReader,
    Piece,
    Transcript,
    call,
    nothing,
    result,
    spoken,
)
from tctl.transcripts.failures import verdict
from tctl.transcripts.values import Object, as_object, inner, native, word

_ABOUT_TOOLS = {"tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing"}


def recognises(keys: frozenset[str], kind: str) -> bool:
    if "role" in keys:
        return kind == "message" and "model" in keys and keys.isdisjoint(openai_chat.CALL_KEYS)
    is_note = kind in ("system", "result", "summary") and not keys.isdisjoint(("subtype", "leafUuid"))
    return is_note or (kind in ("user", "assistant") and "message" in keys)


def read(entry: Object, transcript: Transcript) -> None:
    if "role" not in entry and "message" not in entry:
        return
    # A sub-agent's messages are the workings of the tool that started it.
    if entry.get("isSidechain") is True or entry.get("parent_tool_use_id"):
        return
    message = entry if "role" in entry else inner(entry, "message")
    # A streamed message is logged once per block, each time with the same id.
    openai_chat.read_with([], message, transcript, transcript.is_more_of(message.get("id")))


def part(keys: frozenset[str], kind: str) -> PartReader | None:
    if kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
        return lambda block: [call(block.get("name"), block.get("input"), block.get("id"))]
    if kind.endswith("tool_result") and "tool_call_id" not in keys:
        return _result
    if "toolUse" in keys or "toolResult" in keys:
        return _of_bedrock
    return nothing if kind in _ABOUT_TOOLS else None


def _result(block: Object) -> list[Piece]:
    content = native(block.get("content"))
    is_error = isinstance(content, dict) and word(content.get("type")).endswith("_error")
    return [result(content, block.get("tool_use_id"), None, is_error or verdict(block))]


def _of_bedrock(block: Object) -> list[Piece]:
    if answer := inner(block, "toolResult"):
        return [result(answer.get("content"), answer.get("toolUseId"), None, verdict(answer))]
    if use := as_object(block.get("toolUse", {})):
        return [call(use.get("name"), use.get("input"), use.get("toolUseId"))]
    return spoken(block)


DIALECT = Dialect("anthropic", recognises, read, part)
