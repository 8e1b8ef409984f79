"""What a dialect is, and the transcript to which it adds the messages that it reads."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any

from tctl.errors import InputError
from tctl.transcripts.failures import reports_failure
from tctl.transcripts.messages import Message, Role, ToolCall
from tctl.transcripts.values import Object, as_object, brief, json_text, label, native, word


class Mark(Enum):
    #: Parts the decisions within one logged message.
    NEXT_STEP = 0
    #: The result after it was only stored beside its call, so more of the same decision may follow.
    WITH_CALL = 1
    #: Leave to run a tool, which is not yet its result.
    APPROVAL = 2


#: Words, a call, a tool's result, a mark, or the number of the step that made the next call.
type Piece = str | ToolCall | Message | Mark | int
type PartReader = Callable[[Object], list[Piece]]

_ROLES = dict.fromkeys(("system", "developer", "data"), "system")
_ROLES |= dict.fromkeys(("user", "human"), "user")
_ROLES |= dict.fromkeys(("assistant", "model", "ai", "agent", "bot", "gpt"), "assistant")
_ROLES |= dict.fromkeys(("tool", "function", "ipython", "observation"), "tool")
_ROLES |= dict.fromkeys(("tool_response", "function_response", "tool_result"), "tool")
_ROLES |= dict.fromkeys(("tool_call", "function_call"), "call")
_TEXT_PARTS = {"text", "input_text", "output_text", "refusal"}
_SURE_PARTS = re.compile("text|image|screenshot|audio|^(media|input_file)$|^file-")
_RESULT_PARTS = re.compile(f"{_SURE_PARTS.pattern}|^document$")
_UNSPOKEN = re.compile("reason|think|thought|summary|text-plain")
_CALL_LIKE = re.compile(r"tool|function|call|invo[ck]|action|command|(?<![a-z])use\b|^arg(ument)?s$", re.I)


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    #: Given a message's keys and its `type`, whether only this dialect writes such a message.
    recognises: Callable[[frozenset[str], str], bool]
    read: Callable[[Object, Transcript], None]
    #: Given the keys and the `type` of a part of a message's content, its reader if it is this dialect's.
    part: Callable[[frozenset[str], str], PartReader | None] = lambda keys, kind: None
    #: Whether it also has ordinary messages, with a `role` and content.
    has_roles: bool = True
    #: Where a conversation keeps its messages.
    field: str = "messages"


class Transcript:
    """The neutral messages of one conversation, so far."""

    def __init__(self, dialects: tuple[Dialect, ...]) -> None:
        self.dialects = dialects
        self.messages: list[Message] = []
        #: The position of the logged message that is being read.
        self.index = 0
        self._stream: tuple[int, object] | None = None
        #: How many of the messages are complete, in a log whose later entries may add to a decision.
        self.n_complete = 0

    # A dialect looks at earlier messages only through the next three, so that `recipes.py` can tell.

    def is_more_of(self, stream: object) -> bool:
        """Whether the logged message before this one had the same id, as the pieces of a stream have."""
        before, self._stream = self._stream, (self.index, stream) if isinstance(stream, str) else None
        return self._stream is not None and before == (self.index - 1, stream)

    def follows_result(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "tool"

    def so_far(self) -> list[Message]:
        return self.messages

    def pieces(self, content: Any) -> list[Piece]:
        """What a message's content holds. Reasoning, pictures and the like leave nothing."""
        if type(content) is str:
            return [content]
        pieces: list[Piece] = []
        for part in content if isinstance(content := native(content), list) else [content]:
            if type(part) is dict or isinstance(part := native(part), dict):
                kind = (part := as_object(part)).get("type", "")
                reader = _reader_of(self.dialects, kind if type(kind) is str else word(kind), *part)
                pieces += reader(part) if reader else self.pieces(part["parts"])
            elif part is not None:
                pieces += self.pieces(part) if isinstance(part, list) else [str(part)]
        return pieces

    def add(self, role: str, pieces: Sequence[Piece], *, continues: bool = False) -> None:
        """One logged message. With `continues`, it is more of any decision just before it."""
        if role == "system":
            return
        messages, index = self.messages, self.index
        speaker: Role = "assistant" if role == "assistant" else "user"
        count, current, step, previous = len(messages), None, None, None
        if continues and messages and messages[-1].role == role:
            current, count = messages[-1], count - 1
            index = current.index
        for piece in pieces:
            if isinstance(piece, str):
                if piece and (len(messages) == count or not piece.isspace()):
                    # Words after a result are the next decision.
                    if current is None or current is not messages[-1]:
                        messages.append(current := Message(speaker, piece, index))
                    else:
                        current.text = f"{current.text}\n{piece}" if current.text else piece
            elif isinstance(piece, ToolCall):
                if role != "assistant":
                    raise InputError(
                        f"a {role} message calls {piece.name[:60]!r}. Give it the role 'assistant' if the "
                        "agent made the call."
                    )
                if current is None:
                    messages.append(current := Message(speaker, "", index))
                current.calls += (piece,)
            elif isinstance(piece, Message):
                piece.index = index
                messages.append(piece)
                current = current if previous is Mark.WITH_CALL else None
            elif isinstance(piece, int):
                current = None if current and current.calls and piece != step else current
                step = piece
            elif piece is Mark.NEXT_STEP:
                current = None
            previous = piece
        if len(messages) == count:
            messages.append(Message(speaker, "", index))


@lru_cache(maxsize=1024)
def _reader_of(dialects: tuple[Dialect, ...], kind: str, *keys: str) -> PartReader | None:
    """None for an object that only wraps `parts`."""
    kind = word(kind)
    for dialect in dialects:
        if reader := dialect.part(frozenset(keys), kind):
            return reader
    if not kind and "parts" in keys:
        return None
    for name in () if kind in _TEXT_PARTS else (kind, *map(str, keys)):
        if _CALL_LIKE.search(name) or (name == "input" and "name" in keys):
            return partial(_refuse, kind or name)
    return nothing if _UNSPOKEN.search(kind) else spoken if kind in _TEXT_PARTS or not kind else _own_text


def nothing(part: Object) -> list[Piece]:
    return []


def spoken(part: Object) -> list[Piece]:
    return [] if (text := _words(part)) is None else [text]


def _own_text(part: Object) -> list[Piece]:
    return [text] if isinstance(text := part.get("text"), str) else []


def _refuse(name: str, part: Object) -> list[Piece]:
    raise InputError(
        f"the content has a {name[:60]!r} part, which could be a tool call, but not in a known form. Convert "
        "it to 'tool_calls', or leave out format= (--format) if it is set."
    )


def role_of(name: object) -> str:
    """One of system, user, assistant and tool, or call for a message that is only the text of calls."""
    if type(name) is str and name in _ROLES:
        return _ROLES[name]
    if (role := _ROLES.get(word(name).replace("-", "_"))) is None:
        raise InputError(
            f"the role is {brief(name)}, not one of system, user, assistant and tool. Rename it to the one "
            "that it stands for."
        )
    return role


def call(name: object, arguments: Any, call_id: object) -> ToolCall:
    if not isinstance(name, str) or not (name := label(name, "name")):
        raise InputError("a tool call has no name. Give it one, as {'function': {'name': 'search'}}.")
    if not isinstance(arguments, str):
        arguments = "" if (arguments := native(arguments)) is None else json_text(arguments)
    return ToolCall(name, arguments or "{}", _name(call_id))


def result(content: Any, call_id: object, tool: object = None, failed: bool | None = None) -> Message:
    """A tool's result. `failed` is the format's own flag, and without one the wording decides."""
    texts = [content] if type(content) is str else _result_texts(native(content))
    if failed is None:
        failed = any(map(reports_failure, texts))
    return Message("tool", "\n".join(texts), 0, (), "", _name(call_id), _name(tool), failed)


def _result_texts(content: Any) -> list[str]:
    if content is None or isinstance(content, str):
        return [content or ""]
    parts = list(map(native, content)) if isinstance(content, list) else [content]
    if _are_content(*[word(part.get("type")) if isinstance(part, dict) else "" for part in parts]):
        return [text for part in parts if (text := _words(part)) is not None]
    if parts and all(isinstance(part, str) for part in parts):
        return parts
    if parts and all(isinstance(part, dict) and part.keys() == {"text"} for part in parts):
        return [str(part["text"]) for part in parts]
    return [json_text(content)]


@lru_cache(maxsize=64)
def _are_content(*kinds: str) -> bool:
    # A tool's own data may have a type too, such as "document".
    return all(map(_RESULT_PARTS.search, kinds)) and any(map(_SURE_PARTS.search, kinds))


def _words(part: Object) -> str | None:
    for key in ("text", "content", "refusal"):
        if isinstance(text := part.get(key), str):
            return text
        # OpenAI's Assistants API wraps the text once more.
        if isinstance(text, dict) and isinstance(text := text.get("value"), str):
            return text
    return None


def _name(value: object) -> str:
    return str(value) if isinstance(value, (str, int)) else ""
