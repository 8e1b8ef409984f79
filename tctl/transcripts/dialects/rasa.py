"""The events of a Rasa tracker. A response is an act, any other action a call, and its slots its result."""

import re
from itertools import islice

from tctl.errors import InputError
from tctl.transcripts.dialects.base import Dialect, Transcript, call, result
from tctl.transcripts.failures import verdict
from tctl.transcripts.messages import Message
from tctl.transcripts.values import Object, first, json_text, label, word

_BOOKKEEPING = {"action_listen", "action_session_start", "action_extract_slots"}
_CALL_LIKE = re.compile("tool|function")


def read(event: Object, transcript: Transcript) -> None:
    kind, name = word(event["event"]), label(event.get("name"), "name")
    decision = _open_decision(transcript)
    if kind == "user":
        transcript.add("user", transcript.pieces(event.get("text")))
    elif kind == "bot" and decision:
        decision.text = "\n".join(filter(None, (decision.text, label(event.get("text"), "text"))))
    elif kind == "bot":
        transcript.add("assistant", transcript.pieces(event.get("text")))
    elif kind == "action" and name in _BOOKKEEPING:
        # A new session sets its slots again, and they are no action's result.
        transcript.n_complete = len(transcript.messages)
    elif kind == "action":
        # The words follow in a bot event. An end-to-end action has no name.
        is_response = not name or name.startswith("utter_")
        transcript.add("assistant", [] if is_response else [call(name, None, None)])
        transcript.messages[-1].act = name if is_response else ""
    elif kind == "action_execution_rejected":
        transcript.add("assistant", [call(name, None, None), result(None, None, name, True)])
    elif kind == "slot" and decision and decision.calls:
        value = event.get("value")
        outcome = result(value, None)
        outcome.text = json_text({name: value})
        transcript.add("user", [outcome])
    elif kind in ("tool_executed", "mcp_tool_executed"):
        outcome = result(first(event, "result", "error_message"), None, None, verdict(event))
        transcript.add("assistant", [call(event.get("tool_name"), event.get("arguments"), None), outcome])
        transcript.n_complete = len(transcript.messages)
    elif _CALL_LIKE.search(kind):
        raise InputError(
            f"the event {kind[:60]!r} could be a tool call, but not in a known form. Log it as an 'action'."
        )


def _open_decision(transcript: Transcript) -> Message | None:
    """The latest decision, unless the user has spoken since or the bot has begun to listen."""
    messages = transcript.so_far()
    open_ones = islice(reversed(messages), len(messages) - transcript.n_complete)
    latest = next((message for message in open_ones if message.role != "tool"), None)
    return latest if latest and latest.role == "assistant" else None


DIALECT = Dialect(
    "rasa", lambda keys, kind: "event" in keys and "role" not in keys, read, has_roles=False, field="events"
)
