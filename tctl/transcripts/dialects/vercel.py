"""The Vercel AI SDK: its model messages, and its UI messages, each of which holds a whole run of steps.

Each step is a decision, and all of a message's decisions have its index.
"""

from tctl.transcripts.dialects import openai_chat
from tctl.transcripts.dialects.base import Dialect, Mark, PartReader, Piece, Transcript, call, nothing, result
from tctl.transcripts.failures import verdict
from tctl.transcripts.messages import Message, ToolCall
from tctl.transcripts.values import Object, first, inner, native, objects, word

_FAILURES = {"error-text", "error-json", "execution-denied", "output-error", "output-denied"}
_OUTPUTS = {"text", "json", "content", *_FAILURES}


def read(message: Object, transcript: Transcript) -> None:
    if not native(message.get("parts")) and (invocations := objects(message.get("toolInvocations"))):
        # Before version 4.2 a message had no parts, and its text came after its calls.
        parts = [{"type": "tool-invocation", "toolInvocation": one} for one in invocations]
        message = message | {"parts": [*parts, message.get("content")]}
    openai_chat.read_with([], message, transcript)


def part(keys: frozenset[str], kind: str) -> PartReader | None:
    if kind == "step-start":
        return lambda part: [Mark.NEXT_STEP]
    if kind.startswith("data-"):
        return nothing
    if kind.startswith("tool-approval-") and "state" not in keys:
        return lambda part: [Mark.APPROVAL]
    if kind == "tool-invocation" and "toolInvocation" in keys:
        return lambda part: _invocation(inner(part, "toolInvocation"), "")
    if kind == "dynamic-tool":
        return lambda part: _invocation(part, "")
    if kind.startswith("tool-") and "state" in keys:
        return lambda part: _invocation(part, part["type"].partition("-")[2])
    if kind == "tool-call":
        return lambda part: [_call(part, "")]
    if kind in ("tool-result", "tool-error"):
        return lambda part: [_result(part, kind == "tool-error")]
    return None


def _invocation(part: Object, tool: str) -> list[Piece]:
    """A call that carries its own result, and in version 4 the number of its step."""
    made, state = _call(part, tool), word(part.get("state"))
    pieces: list[Piece] = [int(step), made] if isinstance(step := part.get("step"), int) else [made]
    if state in ("result", "output-available") or state in _FAILURES:
        pieces += [Mark.WITH_CALL, _result(part, state in _FAILURES)]
    return pieces


def _call(part: Object, tool: str) -> ToolCall:
    arguments = first(part, "input", "args", "rawInput")
    return call(part.get("toolName", tool), arguments, part.get("toolCallId"))


def _result(part: Object, failed: bool) -> Message:
    content = native(first(part, "errorText", "output", "result", "error"))
    if "state" not in part and isinstance(content, dict) and (kind := word(content.get("type"))) in _OUTPUTS:
        content, failed = content.get("value", content.get("reason")), kind in _FAILURES
    return result(content, part.get("toolCallId"), part.get("toolName"), failed or verdict(part))


DIALECT = Dialect("vercel", lambda keys, kind: {"role", "toolInvocations"} <= keys, read, part)
