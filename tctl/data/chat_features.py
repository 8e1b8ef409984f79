"""The default features of transcripts and event logs. `transcript_features` says what each one means."""

from tctl.data.content import REPLY

FEATURES = ("last_input", "last_tool", "tool_errors", "tools_used")
NO_TOOL = "(none)"
MOST_ERRORS, MOST_TOOLS = 2, 3


def tool_label(name: str) -> str:
    """A tool's name, which must not be taken for a plain reply or for several tools."""
    return f"{name}()" if name == REPLY or "+" in name else name
