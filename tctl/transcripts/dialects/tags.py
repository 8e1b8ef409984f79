"""Calls and results that are written in a message's text, as open models' chat templates have them.

Qwen, Hermes, GLM and Glaive write <tool_call>, <functioncall> or <function=name>. ReAct and ToolBench write
"Action:" and then "Action Input:". The markers of other templates, such as [TOOL_CALLS], are refused.
"""

import re

from tctl.errors import InputError
from tctl.transcripts.dialects.bare_calls import json_calls, listed_calls
from tctl.transcripts.dialects.base import Piece, call, result
from tctl.transcripts.messages import UNNAMED, ToolCall

#: A text in which `calls_in` finds more than words holds one of these.
MARKS = ("<", "[TOOL_CALLS]", "[{", "Input:", "_code", "✿")
RESULT_TAG = "<tool_response>"

_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?</\1>\s*", re.DOTALL)
# A tag that prose only mentions is followed by more prose.
_CALL = re.compile(
    r"<(?:tool_call|function_?call)>(?=\n|\\n|\s*(?:[\[{<]|```|[\w.-]+\s*[\n<({]|$))"
    r"(.*?)(?:</(?:tool_call|function_?call)>|(?=<tool_call>)|$)"
    r"|(<function=[\w.-]+>.*?)(?:</function>|$)",
    re.DOTALL,
)
_REACT = re.compile(r"^Action: *+(?!Final Answer|None\b)(\S.*)\n+Action Input:", re.MULTILINE)
_NAME = re.compile(
    r"""<function=([^>\s]+)>|^\W*name['"]?\s*:\s*['"]?([^'"\n]+)|^([\w.-]+)\s*(?:[\n<({]|$)"""
    # Hermes writes Python's literals, with the name last.
    r"""|['"]name['"]\s*:\s*['"]([^'"]+)['"][\s}]*+$"""
)
_ARGUMENT = re.compile(
    r"<(?:parameter=|arg_key>)([^<>]*)(?:>|</arg_key>\s*<arg_value>)\n?([^<]*+(?:<(?!/?(?:parameter|arg_))[^<]*+)*+)"
)
_RESULT = re.compile(r"<tool_response>([^<]*+(?:<(?!/tool_response>)[^<]*+)*+)(?:</tool_response>)?")
_OTHER_CALL = re.compile(
    r"\[TOOL_CALLS\]|<\|(?:python_tag|START_ACTION|action_start)\|>|<TOOLCALL>|<start_function_call>"
    r"|<[|｜]tool[_▁]calls?(?:[_▁](?:section_)?(?:begin|start))?[|｜]?>|<(?:\w+:)?invoke name="
    r"|<(?:tool_calls|tool_use|function_calls|use_mcp_tool)>(?=\s*(?:[\[{<]|[\w.]+\())"
    r"|<\|channel\|>\w+ to=|```tool_code\n|✿FUNCTION✿|functools\[(?=\{)"
)


def may_have_tags(text: str) -> bool:
    # One character is found ten times as fast as a word.
    for mark in MARKS:  # noqa: SIM110 (a generator would double the time)
        if mark[0] in text and mark in text:
            return True
    return False


def calls_in(text: str) -> list[Piece]:
    """The words and calls in the agent's text, without its thoughts."""
    if not may_have_tags(text):
        return [text]
    text = _without_thought(text)
    pieces: list[Piece] = []
    end = 0
    for found in _CALL.finditer(text):
        pieces += [text[end : found.start()].strip(), *_tagged_calls(found[2] or found[1])]
        end = found.end()
    if pieces:
        return [*pieces, text[end:].strip()]
    if "Action Input:" in text and (action := _REACT.search(text)):
        return [text[: action.start()].strip(), call(action[1], text[action.end() :].strip(), None)]
    if other := _OTHER_CALL.search(text):
        raise InputError(
            f"the text has {other[0].strip()!r}, which marks a tool call in a template that is not known. "
            "Parse the calls into 'tool_calls'."
        )
    return [text]


def sure_calls(text: str) -> list[Piece]:
    """The same, in the text of a message whose role says that it is a call."""
    if calls := json_calls(text, is_sure=True):
        return [*calls]
    pieces = calls_in(text)
    return pieces if ToolCall in map(type, pieces) else [*_tagged_calls(_without_thought(text))]


def _without_thought(text: str) -> str:
    return text[thought.end() :] if (thought := _THOUGHT.match(text)) else text


def _tagged_calls(body: str) -> list[ToolCall]:
    """The calls in text that is known to hold one, however badly a model wrote it."""
    # Some data sets have a backslash and an n in place of each line break around a call.
    body = body.strip().removeprefix("\\n").removesuffix("\\n").removeprefix("```json").strip("`\n ")
    if calls := json_calls(body, is_sure=True) or listed_calls(body):
        return calls
    if not (named := _NAME.search(body)):
        return [call(UNNAMED, body, None)]
    arguments = {key: text.removesuffix("\n") for key, text in _ARGUMENT.findall(body)}
    rest = body if named[2] or named[4] else body[named.end(named.lastindex or 0) :].removeprefix(">")
    name = named[named.lastindex or 0].strip() or UNNAMED
    return [call(name, arguments or rest.removesuffix("</function>").strip(), None)]


def results_in(text: str) -> list[Piece]:
    """The results in the text of a user or a tool, and the words after them."""
    if "<" not in text or not text.lstrip().startswith(RESULT_TAG):
        return [text]
    parts = _RESULT.split(text)
    return [*(result(body.strip(), None) for body in parts[1::2]), "".join(parts[::2]).strip()]
