"""OpenAI's Responses API and Agents SDK, in which each call and each result is an item of its own.

A response's text and calls are one decision. A tool that OpenAI runs is a call with its result, and the
words after it are the next decision.
"""

from functools import partial

from tctl.transcripts.dialects import openai_chat
from tctl.transcripts.dialects.base import Dialect, PartReader, Piece, Transcript, call, nothing, result
from tctl.transcripts.failures import verdict
from tctl.transcripts.values import Object, first, word

_SILENT = {"reasoning", "compaction", "compaction_trigger", "configuration_update", "current_time_reminder"}
_SILENT |= {"mcp_list_tools", "reasoning_deadline"}
_OTHERS = {"program", "mcp_approval_request", "mcp_approval_response"}
_RESULTS = ("_call_output", "_call_result", "tool_search_output", "program_output")
# OpenAI runs these tools itself, so the call's item also holds its outcome.
_HOSTED = {"web_search", "file_search", "code_interpreter", "image_generation", "mcp", "hosted_tool"}


def recognises(keys: frozenset[str], kind: str) -> bool:
    # Some loggers give every item a role.
    is_item = "role" not in keys or "call_id" in keys
    return is_item and (kind in _SILENT or kind in _OTHERS or kind.endswith(("_call", *_RESULTS)))


def read(item: Object, transcript: Transcript) -> None:
    if "role" in item and not ("call_id" in item and recognises(frozenset(item), word(item.get("type")))):
        openai_chat.read_with([], item, transcript)
    elif (kind := word(item["type"])).endswith(_RESULTS):
        transcript.add("user", [_result(item, first(item, "output", "result"))])
    elif kind == "mcp_approval_response":
        if item.get("approve") is False:
            transcript.add("user", [result(item.get("reason"), item.get("approval_request_id"), None, True)])
    elif asked := item.get("approval_request_id"):
        # The request for approval was the decision.
        transcript.add("user", [_result(item | {"call_id": asked}, first(item, "output", "error"))])
    elif kind not in _SILENT:
        # A response's text and its calls are one decision.
        transcript.add("assistant", _call(item, kind), continues=True)


def part(keys: frozenset[str], kind: str) -> PartReader | None:
    """LangChain keeps a response's items as the parts of one message."""
    is_call = kind in ("function_call", "custom_tool_call") or kind.removesuffix("_call") in _HOSTED
    return partial(_call, kind=kind) if is_call else nothing if kind in _SILENT else None


def _call(item: Object, kind: str) -> list[Piece]:
    tool = kind.removesuffix("_call")
    arguments = first(item, "arguments", "action", "actions", "operation")
    if arguments is None:
        arguments = {key: item[key] for key in ("input", "queries", "code") if key in item}
    name = item.get("name", None if tool in ("function", "custom_tool") else tool)
    pieces: list[Piece] = [call(name, arguments, first(item, "call_id", "callId", "id"))]
    if tool in _HOSTED:
        pieces.append(_result(item, first(item, "output", "outputs", "results", "error")))
    return pieces


def _result(item: Object, content: object) -> Piece:
    failed = True if word(item.get("status")) == "failed" else verdict(item)
    if isinstance(content, list) and item["type"] == "shell_call_output" and len(content) == 1:
        content = content[0]
    return result(content, first(item, "call_id", "callId", "id"), item.get("name"), failed)


DIALECT = Dialect("responses", recognises, read, part)
