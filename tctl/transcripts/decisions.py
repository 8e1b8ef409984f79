"""From messages to decisions: an action per assistant message, and the state before it."""

from collections.abc import Iterable
from typing import Any

from tctl.data.chat_features import MOST_ERRORS, MOST_TOOLS, NO_TOOL, tool_label
from tctl.data.content import REPLY
from tctl.errors import one_of
from tctl.transcripts.dialects import DIALECTS
from tctl.transcripts.messages import Message

#: The values of FEATURES, then the action, which is empty for the state after the last message.
type Row = tuple[str, str, int, int, str]
START: Row = ("none", NO_TOOL, 0, 0, "")


def walk(
    messages: list[Message], end: int, before: Row = START, used: tuple[str, ...] = ()
) -> tuple[list[int], list[Row], tuple[str, ...]]:
    """An index and a row for each decision and for the `end`, and the first few tools used.

    To resume at a decision, give its row and the tools used before it.
    """
    last_input, last_tool, errors, n_used, _ = before
    turns: list[int] = []
    rows: list[Row] = []
    for message in messages:
        if message.role == "assistant":
            tools = [tool_label(call.name) for call in message.calls] if message.calls else ()
            action = tools[0] if len(tools) == 1 else action_of(tools) if tools else message.act or REPLY
            turns.append(message.index)
            rows.append((last_input, last_tool, errors, n_used, action))
            last_input = "none"
            for last_tool in tools:
                if n_used < MOST_TOOLS and last_tool not in used:
                    used, n_used = (*used, last_tool), n_used + 1
        elif message.role == "user":
            last_input = "user"
        elif message.failed:
            last_input, errors = "tool_error", errors + (errors < MOST_ERRORS)
        elif last_input != "tool_error":
            last_input = "tool"
    turns.append(end)
    rows.append((last_input, last_tool, errors, n_used, ""))
    return turns, rows, used


def default_state(row: Row) -> dict[str, Any]:
    return {"last_input": row[0], "last_tool": row[1], "tool_errors": row[2], "tools_used": row[3]}


def action_of(tools: Iterable[str]) -> str:
    return "+".join(sorted(set(tools)))


def check_format(format: object, others: Iterable[str] = ()) -> str:
    return one_of("format", format, ["auto", *sorted(DIALECTS), *others])
