"""One file per way of logging messages, and the choice among them.

The choice is made for each message and each part, since logs mix them: LangChain passes on Anthropic's
blocks, and a history for the Responses API begins with chat messages.
"""

from functools import lru_cache
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.dialects import (
    anthropic,
    atif,
    gemini,
    langchain,
    openai_chat,
    openai_responses,
    otel,
    rasa,
    sharegpt,
    vercel,
)
from tctl.transcripts.dialects.bare_calls import find_bare_calls
from tctl.transcripts.dialects.base import Dialect, Transcript
from tctl.transcripts.dialects.plain import plain_message
from tctl.transcripts.messages import Message, pair
from tctl.transcripts.values import as_object, brief, parsed, word

# OpenAI's chat comes last, since it takes any message with a role.
_MODULES = (langchain, vercel, anthropic, openai_responses, gemini, otel, sharegpt, atif, rasa, openai_chat)
DIALECTS: dict[str, Dialect] = {module.DIALECT.name: module.DIALECT for module in _MODULES}
DIALECT_FIELDS = sorted({dialect.field for dialect in DIALECTS.values()} - {Dialect.field})
_ALL = tuple(DIALECTS.values())


def message_list(messages: Any) -> list[Any]:
    if type(listed := messages) is list or isinstance(listed := parsed(messages), list):
        return listed
    if isinstance(listed, str) and listed.lstrip().startswith("["):
        raise InputError(
            f"the messages are {brief(listed)}, which is not valid JSON. Was the text cut short?"
        )
    raise InputError(f"the messages are {brief(listed)}. Give a list with an object per message.")


def neutral(logged: list[Any], format: str = "auto", start: int = 0) -> list[Message]:
    """The messages from `start` on, with each call's result filled in."""
    messages = unpaired(logged, format, start)
    for message in messages:
        if message.role == "tool":
            pair(messages)
            break
    return messages


def unpaired(logged: list[Any], format: str = "auto", start: int = 0) -> list[Message]:
    may_be_plain, messages = format in ("auto", "openai"), []
    for index in range(start, len(logged)):
        if not may_be_plain or (plain := plain_message(logged[index], index)) is None:
            break
        messages.append(plain)
    else:
        return messages
    transcript = Transcript(dialects_for(format))
    transcript.messages = messages
    try:
        for transcript.index, message in enumerate(logged[index:], index):
            if may_be_plain and (plain := plain_message(message, transcript.index)):
                messages.append(plain)
            else:
                read_message(message, transcript, format)
    except InputError as error:
        raise InputError(f"message {transcript.index}: {error}") from None
    except RecursionError:
        raise InputError(
            f"message {transcript.index}: its content is nested too deeply. Flatten it."
        ) from None
    find_bare_calls(messages)
    return messages


def dialects_for(format: str) -> tuple[Dialect, ...]:
    """Those whose parts a message may hold. LangChain's content is in its provider's dialect."""
    return _ALL if format in ("auto", "langchain") else (DIALECTS[format],)


def read_message(message: Any, transcript: Transcript, format: str) -> None:
    message = as_object(message if type(message) is dict else langchain.spelt_out(message))
    kind = word(message["type"]) if "type" in message else ""
    _dialect_for(tuple(message), kind, format).read(message, transcript)


def dialect_of(message: Any) -> Dialect | None:
    """The dialect of a value that is a message."""
    if not isinstance(message := parsed(message), dict):
        return None
    return _recognised(tuple(as_object(message)), word(message.get("type")))


@lru_cache(maxsize=1024)
def _recognised(keys: tuple[str, ...], kind: str) -> Dialect | None:
    return next((dialect for dialect in _ALL if dialect.recognises(frozenset(keys), kind)), None)


@lru_cache(maxsize=1024)
def _dialect_for(keys: tuple[str, ...], kind: str, format: str) -> Dialect:
    found, named = _recognised(keys, kind), DIALECTS.get(format)
    # Read as any other dialect, these would lose the calls that they keep under keys of their own.
    is_ordinary = "role" in keys and found not in (langchain.DIALECT, vercel.DIALECT)
    is_own = named and (found is named or ("role" not in keys and named.recognises(frozenset(keys), kind)))
    if named and (is_own or (named.has_roles and is_ordinary)):
        return named
    if found is None:
        raise InputError(
            f"it is in no known format: it has {f'the type {kind[:60]!r} and ' * bool(kind)}the keys "
            f"{brief(list(keys))}. Give it a 'role' and a 'content'."
        )
    if named:
        raise InputError(
            f"it is in the format {found.name!r}, not {format!r}. Correct or leave out format= (--format)."
        )
    return found
