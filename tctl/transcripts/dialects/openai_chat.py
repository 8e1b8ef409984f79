"""OpenAI's Chat Completions, whose `role` and content most other dialects share."""

import re
from collections.abc import Callable
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.dialects.base import Dialect, Mark, Piece, Transcript, call, result, role_of
from tctl.transcripts.dialects.hidden_calls import refuse_hidden_call
from tctl.transcripts.dialects.tags import calls_in, results_in, sure_calls
from tctl.transcripts.failures import verdict
from tctl.transcripts.messages import Message, ToolCall
from tctl.transcripts.values import Object, first, inner, json_text, native, objects, parsed, word

CONTENT_KEYS = ("content", "parts", "contents", "blocks", "text", "message", "refusal")
CALL_KEYS = ("tool_calls", "toolCalls", "function_call", "functionCall")
ID_KEYS = ("tool_call_id", "toolCallId", "id")
_PART_KIND = re.compile(r"(input_|output_)?text|tool[_-](use|call|result|invocation)|step-start")


def read(message: Object, transcript: Transcript) -> None:
    read_with(calls_of(message), message, transcript)


def read_with(
    calls: list[ToolCall], message: Object, transcript: Transcript, continues: bool = False
) -> None:
    """A message with a role, given the calls that it keeps outside its content."""
    role = role_of(message.get("role"))
    content = message["content"] if "content" in message else first(message, *CONTENT_KEYS)
    if "parts" in message and native(message["parts"]):
        # Where there are both, the content only repeats the text of the parts.
        content = message["parts"]
    if role == "tool":
        if results := _results(message, content, transcript):
            transcript.add("user", results)
    elif role == "user":
        transcript.add(role, _split(transcript.pieces(_unpacked(content)), results_in))
    elif role == "assistant":
        transcript.add(role, _decision(calls, message, content, transcript), continues=continues)
    elif role == "call":
        text = content if isinstance(content, str) else json_text(content)
        is_parallel = any(before.calls for before in transcript.so_far()[-1:])
        transcript.add("assistant", calls or sure_calls(text), continues=is_parallel)
    else:
        transcript.add(role, [])


def _decision(calls: list[ToolCall], message: Object, content: Any, transcript: Transcript) -> list[Piece]:
    said = inner(message, "audio").get("transcript") if content is None else content
    pieces = transcript.pieces(said if calls else _unpacked(said))
    if ToolCall not in map(type, pieces):
        pieces = pieces + calls if calls else _split(pieces, calls_in)
        if not calls and ToolCall not in map(type, pieces):
            refuse_hidden_call(message, content, transcript.follows_result())
    elif calls:
        # A framework may give a call as a part too, which after streaming lacks its arguments.
        listed = {(one.id, one.name) for one in calls}
        pieces = [one for one in pieces if not isinstance(one, ToolCall) or (one.id, one.name) not in listed]
        pieces += calls
    return pieces


def _unpacked(content: Any) -> Any:
    """A database may hold a message's parts as JSON text."""
    if type(content) is str and content.startswith("[") and isinstance(parts := parsed(content), list):
        kinds = [word(part.get("type")) if isinstance(part, dict) else "" for part in parts]
        if all(kinds) and any(map(_PART_KIND.fullmatch, kinds)):
            return parts
    return content


def calls_of(message: Object) -> list[ToolCall]:
    for key in CALL_KEYS:
        if key in message and (items := objects(message[key])):
            return _calls(items)
    return []


def _calls(items: list[Object]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    streamed: dict[int, ToolCall] = {}
    for item in items:
        function = inner(item, "function", "custom") or item
        name = first(function, "name", "function", "toolName", "tool_name")
        arguments, index = first(function, "arguments", "args", "input", "parameters"), item.get("index")
        if not name and isinstance(index, int) and index in streamed and isinstance(arguments, str):
            # A stream names the tool once, and sends its arguments in fragments.
            streamed[index].arguments = streamed[index].arguments.removeprefix("{}") + arguments or "{}"
            continue
        if "custom" in item:
            arguments = {"input": arguments}
        calls.append(call(name, arguments, first(item, *ID_KEYS, "call_id")))
        if isinstance(index, int):
            streamed[index] = calls[-1]
    return calls


def _results(message: Object, content: object, transcript: Transcript) -> list[Piece]:
    if message.get("requestor") == "user":
        # In tau2-bench the user has tools too, and what they return is part of the user's turn.
        return []
    flag = verdict(message)
    if isinstance(content, str):
        pieces = results_in(content)
    else:
        try:
            pieces = transcript.pieces(content)
        except InputError:
            # A tool's data may have any keys.
            pieces = []
    if results := [piece for piece in pieces if isinstance(piece, Message)]:
        for one in results:
            one.failed |= bool(flag)
        return [*results]
    if Mark.APPROVAL in pieces:
        return []
    return [result(content, first(message, *ID_KEYS), message.get("name"), flag)]


def _split(pieces: list[Piece], split: Callable[[str], list[Piece]]) -> list[Piece]:
    parts: list[Piece] = []
    for piece in pieces:
        parts += split(piece) if isinstance(piece, str) else [piece]
    return parts


DIALECT = Dialect("openai", lambda keys, kind: "role" in keys, read)
