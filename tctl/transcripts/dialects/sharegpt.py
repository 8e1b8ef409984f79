"""ShareGPT, with the roles that LLaMA-Factory adds for tools.

Calls in a row, each under a role such as function_call, are one decision.
"""

from tctl.transcripts.dialects import openai_chat
from tctl.transcripts.dialects.base import Dialect, Transcript
from tctl.transcripts.values import Object, word

_OTHER_BOTS = ("chatgpt", "bard", "bing")


def read(entry: Object, transcript: Transcript) -> None:
    message = entry.copy()
    speaker = message.pop("from")
    message["role"] = "assistant" if word(speaker) in _OTHER_BOTS else speaker
    if "value" in message:
        message["content"] = message.pop("value")
    openai_chat.read(message, transcript)


DIALECT = Dialect(
    "sharegpt",
    lambda keys, kind: "from" in keys and "role" not in keys,
    read,
    has_roles=False,
    field="conversations",
)
