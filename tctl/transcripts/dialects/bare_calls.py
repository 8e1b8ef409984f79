"""Calls that are written in a message's text with no tag around them, and results that are sent as words.

A text is a call if it is nothing but a call's JSON (Llama, xLAM) or a list such as [stock(item="tea")]
(Llama, ToolACE). A user's message that follows is its result if it starts with a label such as
"Observation:", or with a JSON object.
"""

import json
import re
from typing import Any

from tctl.transcripts.dialects.base import call, result
from tctl.transcripts.messages import Message, ToolCall
from tctl.transcripts.values import first

_NAME_KEYS = ("name", "toolName", "tool_name", "tool", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_ID_KEYS = ("id", "toolCallId")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, *_ID_KEYS, "toolCallType", "type", "providerMetadata", "thought"}
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s;,]*")
# Glaive puts single quotes around the JSON of the arguments.
_QUOTED_ARGUMENTS = re.compile(
    r"""^([^']*"arguments": ?)'(\{.*\})'\s*\}\s*(?:<\|endoftext\|>)?$""", re.DOTALL
)
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"?|(?<!\w)'(?:[^'\\]|\\.)*+'?|[][(){},]""", re.DOTALL)
_LISTED_CALL = re.compile(r"\s*(/?\w[^=]{0,200}?)\(((?:[\w$][^=(),]{0,80}=.*)?)\)\s*", re.DOTALL)
_RESULT_LABEL = r"(?:observation|(?:tool|function)[ _](?:response|result|output))s?"
_AS_RESULT = re.compile(rf"""\s*(?:{_RESULT_LABEL}:\s*|(?=\[?\s*\{{\s*["']))""", re.IGNORECASE)
#: For Arrow. Among prose, these may be calls or may only be shown, so they are read as words, with a warning.
CALL_IN_PROSE = (
    rf"""["'](?:{"|".join(_NAME_KEYS)})["']: ?["'][\w.-]+["'],\s*["'](?:{"|".join(_ARGUMENT_KEYS)})["']:"""
    r"""|(?:^|\n|: )[\w.]+\((?:\w+=|["'{]).*\)\s*$|(?:^|\n)Action(?: \d+)?: *[\w.]+[\[(]"""
)
#: Each such call holds one of these.
CALL_MARKS = (b":", b"(")
RESULT_AS_WORDS = rf"""(?i)^\s*(?:{_RESULT_LABEL}(?: \d+)?:|\[?\s*\{{\s*["'])"""


def find_bare_calls(messages: list[Message]) -> None:
    """Turns replies that are only calls into calls, and a user's words that answer one into its result.

    If the user answers in words of their own, the text was shown to them and called nothing.
    """
    for at, message in enumerate(messages):
        text, calls = message.text, message.calls
        if message.role != "assistant" or (calls[0].id if calls else "{" not in text and "[" not in text):
            continue
        answer = messages[at + 1] if at + 1 < len(messages) and messages[at + 1].role == "user" else None
        as_result = _AS_RESULT.match(answer.text) if answer else None
        if not calls and (as_result or not answer) and (bare := bare_calls(text)):
            message.text, message.calls = "", tuple(bare)
        if message.calls and answer and as_result:
            messages[at + 1] = result(answer.text[as_result.end() :], None)
            messages[at + 1].index = answer.index


def bare_calls(text: str) -> list[ToolCall]:
    """The calls in a text that is nothing else."""
    text = text.strip().removeprefix("```json").strip("`\n ")
    return (json_calls(text, is_sure=False) or listed_calls(text)) if text.startswith(("{", "[")) else []


def json_calls(text: str, *, is_sure: bool) -> list[ToolCall]:
    """Unless it is sure to be a call, an object needs arguments, and no key that a call would lack."""
    calls = []
    for item in _items(text) or _items(_QUOTED_ARGUMENTS.sub(r"\1\2}", text)):
        if not isinstance(item, dict):
            return []
        function = item["function"] if isinstance(item.get("function"), dict) else item
        name, keys = first(function, *_NAME_KEYS), function.keys()
        if not isinstance(name, str) or name.strip() in ("", "Final Answer"):
            return []
        if not is_sure and (keys.isdisjoint(_ARGUMENT_KEYS) or not keys <= _CALL_KEYS):
            return []
        calls.append(call(name, first(function, *_ARGUMENT_KEYS), first(item, *_ID_KEYS)))
    return calls


def _items(text: str) -> list[Any]:
    """The values in some JSON texts, without the lists and the objects that wrap calls."""
    items, end = [], 0
    while (start := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = _DECODER.raw_decode(text, start)
        except ValueError, RecursionError:
            return []
        if isinstance(value, dict):
            value = first(value, "tool_calls", "tool_call", "function_call") or value
        items += value if isinstance(value, list) else [value]
    return items


def listed_calls(text: str) -> list[ToolCall]:
    """Calls as Llama and ToolACE write them: [Find Shop(town="Ely"), hours()]. Arguments stay as written."""
    if not text.startswith("[") or not text.endswith(")]"):
        return []
    depth, start, found = 0, 1, []
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if depth == 0 or (depth == 1 and token[0] == ","):
            found.append(_LISTED_CALL.fullmatch(text, start, token.start()))
            start = token.end()
        if depth == 0:
            break
    is_whole = start == len(text) and all(found)
    return [call(one[1], one[2], None) for one in found if one] if is_whole else []
