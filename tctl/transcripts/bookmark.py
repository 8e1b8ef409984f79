"""Reads only the new part of a conversation that keeps growing."""

from typing import Any

import msgspec

from tctl.errors import InputError
from tctl.transcripts.decisions import START, Row, walk
from tctl.transcripts.dialects import neutral
from tctl.transcripts.messages import Message


class Bookmark(msgspec.Struct, gc=False):
    """Where to resume: at the latest assistant message, which may still be streaming in."""

    n_messages: int
    n_decisions: int
    row: Row
    used: tuple[str, ...]
    #: The ids of earlier calls whose results may lie after the bookmark.
    waiting: frozenset[str]


BEGINNING = Bookmark(0, 0, START, (), frozenset())


class RunningChat:
    """A conversation as it was last read."""

    def __init__(self, format: str) -> None:
        self._format = format
        self.logged: list[Any] = []
        #: Of the whole conversation, as `walk` gives them.
        self.turns: list[int] = []
        self.rows: list[Row] = []
        #: Where the last reading began, the messages from there on, and where the next may begin.
        self.start = self.bookmark = BEGINNING
        self.messages: list[Message] = []

    def read_on(self, logged: list[Any]) -> None:
        """From the bookmark if all before it is as it was, and otherwise from the beginning."""
        start, self.bookmark = self.bookmark, BEGINNING
        self.logged[start.n_messages :] = logged[start.n_messages :]
        if start is BEGINNING or (messages := self._resumed(logged, start)) is None:
            start, self.logged[:] = BEGINNING, logged
            messages = neutral(logged, self._format)
        turns, rows, used = walk(messages, len(logged), start.row, start.used)
        self.turns[start.n_decisions :], self.rows[start.n_decisions :] = turns, rows
        self.start, self.bookmark, self.messages = start, start, messages
        # One logged message may hold several decisions, and one decision may run on from the last.
        if len(rows) > 1 and (turn := turns[-2]) > start.n_messages:
            row, waiting = rows[at := turns.index(turn)], start.waiting
            for message in messages:
                for call in message.calls:
                    if (call.result is None or call.delay) and message.index < turn:
                        waiting |= {call.id}
            if row[0] != "none":
                self.bookmark = Bookmark(turn, start.n_decisions + at, row, used[: row[3]], waiting)

    def _resumed(self, logged: list[Any], start: Bookmark) -> list[Message] | None:
        try:
            # Lists compare their items by identity first, so this reads no message that is still the same.
            if self.logged != logged:
                return None
            messages = neutral(logged, self._format, start.n_messages)
        except InputError, ValueError, TypeError:
            # A result whose call is before the bookmark, or other messages that hold arrays or NA, as
            # pandas' do. Any true fault is met again from the beginning.
            return None
        if start.waiting and any(one.role == "tool" and one.call_id in start.waiting for one in messages):
            return None
        # The message at the bookmark may have been taken back.
        is_there = messages and messages[0].role == "assistant" and messages[0].index == start.n_messages
        return messages if is_there else None
