"""Learns from the dialects what a shape of message means, so that the kernels need know none of them.

The dialects read the shape once, with a stand-in for each slot. Where the stand-ins turn up in the neutral
messages is the recipe. That holds for every message of the shape as long as:

- a dialect decides only by a message's keys, by the values under `_KEPT` keys, by which names are equal, and
  by what `scanned.py` checks of each text. **A dialect that looks at another key's value must list it here**;
- each stand-in comes through whole or not at all, and the dialect has not looked at earlier messages.

Otherwise the recipe is to decline, and the dialects read the conversation itself.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tctl._core.text.chat_shapes import KeyTable, Mark, Trait, Treatment
from tctl._core.text.chat_turns import Continues, Do, Fails
from tctl.errors import InputError
from tctl.transcripts.dialects import dialects_for, read_message
from tctl.transcripts.dialects.base import Piece, Transcript
from tctl.transcripts.dialects.hidden_calls import could_hold_calls
from tctl.transcripts.failures import FLAGS
from tctl.transcripts.messages import UNNAMED, Message
from tctl.transcripts.values import json_text

_KEPT: tuple[str, ...] = (
    *FLAGS,
    "role",
    "from",
    "source",
    "state",
    "outcome",
    "requestor",
    "index",
    "step",
    "recipient",
)
_KEPT += ("finish_reason", "stop_reason", "tool_result_is_error")
_ARGUMENTS = ("arguments", "args", "input", "parameters", "rawInput", "action")
_TREATMENTS: dict[str, int] = dict.fromkeys(_KEPT, Treatment.KEPT) | dict.fromkeys(_ARGUMENTS, Treatment.DATA)
_TREATMENTS |= dict.fromkeys(("response", "output", "result", "value"), Treatment.OUTPUT)
_TREATMENTS |= dict.fromkeys(("id", "name", "call_id", "tool_call_id"), Treatment.NAME)
_TREATMENTS |= {"type": Treatment.KEPT | Trait.ENDING | Trait.TAG, "kind": Treatment.KEPT | Trait.ENDING}
_TREATMENTS |= {
    key: _TREATMENTS.get(key, 0) | Trait.WRAPS for key in ("output", "result", "content", "error", "text")
}
KEYS = KeyTable(_TREATMENTS)

_SLOT = re.compile(rb'("[^"]*":)(\x05.|[\x01-\x04\x07])', re.DOTALL)
_SIGN, _NUMBER = "\ue000", "7070707"
# Texts that the dialects never parse, whatever they start with.
_NEVER_PARSED = {"arguments", "text", "thinking", "partial_json"}
_CONTENT = {"content", "message", "value"}


class Check(IntEnum):
    """What must be looked for in a slot's text."""

    NONE = 0
    AGENTS_WORDS = 1
    USERS_WORDS = 2
    RESULT = 3


#: A `Do`, three texts and an option. A text is a place among the message's slots, or is itself.
type Step = tuple[int, int | str, int | str, int | str, int]


class Recipe(NamedTuple):
    steps: list[Step]
    checks: list[Check]


class _UnsureError(Exception):
    pass


@lru_cache(maxsize=4096)
def recipe_for(shape: bytes, format: str) -> Recipe:
    slots = _Slots(shape)
    try:
        return _Writer(slots).recipe(format)
    except _UnsureError, InputError, ValueError, RecursionError:
        return Recipe([(Do.DECLINE, "", "", "", 0)], [Check.NONE] * len(slots.marks))


class _Slots:
    def __init__(self, shape: bytes) -> None:
        self.shape = shape
        found = [(key, mark[0]) for key, mark in _SLOT.findall(shape) if mark[0] < Mark.SAME]
        self.keys, self.marks = [key[1:-2].decode() for key, _ in found], [mark for _, mark in found]

    def stand_in(self, place: int, fails: bool) -> Any:
        """It changes if it is stripped, quoted, parsed or put in lower case."""
        mark, text = self.marks[place], f'{"Error:" * fails} {_SIGN}{place}"Q '
        if mark == Mark.TEXT:
            return text
        if mark == Mark.JSON_TEXT:
            return f" {json_text({'output': text})} "
        data = {text: 0, "error": 1} if fails else {text: 0}
        return data if mark == Mark.OBJECT else [data]

    def message(self, fails: bool) -> Any:
        places = iter(range(len(self.marks)))

        def filled(slot: re.Match[bytes]) -> bytes:
            if slot[2][0] == Mark.UNREADABLE:
                raise _UnsureError
            place = slot[2][1] - 48 if slot[2][0] == Mark.SAME else next(places)
            return slot[1] + msgspec.json.encode(self.stand_in(place, fails))

        text = _SLOT.sub(filled, self.shape).replace(bytes([Mark.NUMBER]), _NUMBER.encode())
        return msgspec.json.decode(text)


class _Probe(Transcript):
    """Takes one message, with nothing known of those before it."""

    def __init__(self, format: str) -> None:
        super().__init__(dialects_for(format))
        self.stream: str | None = None
        self.role, self.continues = "", False

    def is_more_of(self, stream: object) -> bool:
        self.stream = stream if isinstance(stream, str) else None
        return self.stream is not None

    def follows_result(self) -> bool:
        # The stricter reading.
        return False

    def so_far(self) -> list[Message]:
        raise _UnsureError

    def pieces(self, content: Any) -> list[Piece]:
        parts = content if isinstance(content, list) else [content]
        # Any key of real data could make a part of it.
        if any(_SIGN in key for part in parts if isinstance(part, dict) for key in part):
            raise _UnsureError
        return super().pieces(content)

    def add(self, role: str, pieces: Sequence[Piece], *, continues: bool = False) -> None:
        if continues and any(isinstance(one, (int, Message)) for one in pieces[:-1]):
            raise _UnsureError
        self.role, self.continues = role, continues
        super().add(role, pieces)
        if continues and [one.role for one in self.messages] not in (["assistant"], ["assistant", "tool"]):
            raise _UnsureError
        if continues and any(isinstance(one, str) and one.isspace() for one in pieces):
            raise _UnsureError


class _Writer:
    """Writes the recipe of one shape."""

    def __init__(self, slots: _Slots) -> None:
        self._slots, self._used = slots, set[int]()
        self._steps: list[Step] = []
        self._checks = [Check.NONE] * len(slots.marks)
        stand_ins = (slots.stand_in(place, False) for place in range(len(slots.marks)))
        self._places = {one if type(one) is str else json_text(one): i for i, one in enumerate(stand_ins)}

    def recipe(self, format: str) -> Recipe:
        slots = self._slots
        if _SIGN.encode() in slots.shape:
            raise _UnsureError
        probe, failing = _Probe(format), _Probe(format)
        read_message(slots.message(False), probe, format)
        if any(message.role == "tool" for message in probe.messages):
            read_message(slots.message(True), failing, format)
        continues = Continues.ALWAYS if probe.stream is None else Continues.IN_STREAM
        if probe.stream is not None:
            self._steps.append((Do.STREAM, self._text(probe.stream), "", "", 0))
        for message, worded in zip(probe.messages, failing.messages or probe.messages, strict=True):
            if message.role == "user":
                self._say(Do.HEAR, message.text, Check.USERS_WORDS)
            elif message.role == "assistant":
                self._decide(message, continues if probe.continues else Continues.NEVER)
            else:
                fails = Fails.YES if message.failed else Fails.BY_WORDING if worded.failed else Fails.NO
                self._say(Do.ANSWER, message.text, Check.RESULT, message.call_id, message.tool, fails)
        self._refuse_what_may_matter(any(message.calls for message in probe.messages), probe.role)
        return Recipe(self._steps, self._checks)

    def _decide(self, message: Message, continues: Continues) -> None:
        # Beside a call, the dialects look for no other in the text.
        has_call = any(call.name != UNNAMED for call in message.calls)
        self._say(Do.DECIDE, message.text, Check.NONE if has_call else Check.AGENTS_WORDS, option=continues)
        for call in message.calls:
            # Names are stripped, so `scanned.py` checks that none needs it.
            name = self._text(
                f" {call.name} " if f" {call.name} " in self._places else call.name, may_be_json=False
            )
            self._steps.append((Do.CALL, self._text(call.arguments), self._text(call.id), name, 0))

    def _say(self, do: Do, text: str, check: Check, id: str = "", name: str = "", option: int = 0) -> None:
        first, *more = lines = [self._text(line) for line in (text.split("\n") if _SIGN in text else [text])]
        for line in lines:
            if isinstance(line, int):
                self._checks[line] = check
            elif line.strip() and do != Do.ANSWER:
                raise _UnsureError
        self._steps.append((do, first, self._text(id), self._text(name), option))
        self._steps += [(Do.ADD_LINE, line, "", "", 0) for line in more]

    def _text(self, text: str, may_be_json: bool = True) -> int | str:
        if (place := self._places.get(text)) is None:
            if _SIGN in text or _NUMBER in text:
                raise _UnsureError
            return text
        if may_be_json:
            self._used.add(place)
        return place

    def _refuse_what_may_matter(self, has_calls: bool, role: str) -> None:
        """The dialects may look into data, or into a text that is JSON, though they keep none of it."""
        if role == "assistant" and not has_calls and any(map(could_hold_calls, self._slots.keys)):
            raise _UnsureError
        for place, (key, mark) in enumerate(zip(self._slots.keys, self._slots.marks, strict=True)):
            if mark == Mark.JSON_TEXT:
                is_safe = (
                    key in _NEVER_PARSED or place in self._used or (role == "system" and key in _CONTENT)
                )
            else:
                is_safe = mark == Mark.TEXT or place in self._used or (has_calls and key in _ARGUMENTS)
            if not is_safe:
                raise _UnsureError
