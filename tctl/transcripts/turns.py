"""Conversations of neutral messages as columns, from which `to_corpus` makes a corpus."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tctl._util.codes import ranges
from tctl._util.types import Flags, Floats, Integers
from tctl.data.content import Content, call_type
from tctl.transcripts.messages import Message, ToolCall


@dataclass(frozen=True, kw_only=True)
class ChatColumns:
    """Some whole conversations. Each has a row per decision, and one more for its final state."""

    #: Per conversation, its number of decisions, which may be 0, and whether nothing answered the last.
    lengths: Integers
    unanswered: Flags
    #: Per decision, its place in the log.
    positions: Integers
    #: Per row, as from `coded_labels`. A final state's action is empty.
    states: Mapping[str, Any]
    actions: Any
    content: Content

    def with_replaced(self, places: Sequence[int], others: ChatColumns) -> ChatColumns:
        """With other conversations at some places."""
        order = np.arange(len(self.lengths))
        order[list(places)] = len(order) + np.arange(len(places))
        lengths = np.concatenate([self.lengths, others.lengths])
        decisions, rows = _in_order(lengths, order), _in_order(lengths + 1, order)

        def by_row(ours: Any, theirs: Any) -> Any:
            return pa.concat_arrays([ours, theirs]).take(rows)

        return ChatColumns(
            lengths=lengths[order],
            unanswered=np.concatenate([self.unanswered, others.unanswered])[order],
            positions=np.concatenate([self.positions, others.positions])[decisions],
            states={name: by_row(column, others.states[name]) for name, column in self.states.items()},
            actions=by_row(self.actions, others.actions),
            content=Content.joined([self.content, others.content]).take(order, lambda: decisions),
        )


def _in_order(sizes: Integers, order: Integers) -> Integers:
    """The positions of the items of some runs, with the runs in another order."""
    return ranges((sizes.cumsum() - sizes)[order], sizes[order])


class TurnCollector:
    """Gathers conversations one by one."""

    def __init__(self) -> None:
        self._lengths: list[int] = []
        self._unanswered: list[bool] = []
        self._code_of = _RowCodes()
        self._codes: list[int] = []
        # Per row, what the user said just before it.
        self._heard: list[str | None] = []
        self._decisions: list[Message] = []

    def add(self, messages: Sequence[Message], rows: Sequence[tuple[Any, ...]]) -> None:
        """Paired messages, and their rows from `walk`: a state's labels, then the action.

        The one row of a conversation without a decision is never read, and may be empty.
        """
        heard, said = self._heard, None
        for message in messages:
            if message.role == "assistant":
                heard.append(said)
                said = None
                self._decisions.append(message)
            elif message.role == "user":
                said = message.text if said is None else f"{said}\n{message.text}"
        heard.append(said)
        self._codes += map(self._code_of.__getitem__, rows)
        self._lengths.append(len(rows) - 1)
        self._unanswered.append(bool(messages) and messages[-1].role == "assistant")

    def finish(self, names: Sequence[str], numbers: Mapping[str, Floats]) -> ChatColumns:
        """`names` are those of the states' labels. `numbers` has, per row, what came just before it."""
        lengths, codes = np.array(self._lengths), np.array(self._codes, np.int32)
        opening = np.cumsum(lengths + 1) - lengths - 1
        later = np.delete(np.arange(len(codes)), opening)
        distinct = [row or ("",) * (len(names) + 1) for row in self._code_of]
        *labels, actions = (coded_labels(column, codes) for column in zip(*distinct, strict=True))
        heard = _texts(self._heard)
        content = Content(
            text={"agent": _texts([one.text for one in self._decisions]), "user": heard.take(later)},
            calls=_calls([one.calls for one in self._decisions]),
            numbers={name: values[later] for name, values in numbers.items()},
            opening_text={"user": heard.take(opening)},
            opening_numbers={name: values[opening] for name, values in numbers.items()},
        )
        return ChatColumns(
            lengths=lengths,
            unanswered=np.array(self._unanswered),
            positions=np.array([one.index for one in self._decisions], np.int32),
            states=dict(zip(names, labels, strict=True)),
            actions=actions,
            content=content,
        )


def coded_labels(labels: Iterable[Any], codes: Integers) -> Any:
    """A column of labels as text, with each held once."""
    texts = pa.array(list(map(str, labels)), pa.string())
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), texts, safe=False)


def call_lists(counts: Any, columns: Sequence[Any]) -> Any:
    """Calls by decision, from the number that each has and the columns of `call_type`."""
    calls = pa.StructArray.from_arrays(columns, fields=list(call_type()))
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(counts, dtype=np.int64)), calls)


def _calls(by_decision: list[tuple[ToolCall, ...]]) -> Any:
    calls = [call for made in by_decision for call in made]
    columns = [
        _texts([call.name for call in calls]),
        _texts([call.arguments for call in calls]),
        _texts([call.result for call in calls]),
        pa.array([call.failed for call in calls], pa.bool_()),
        pa.array([call.delay for call in calls], pa.int32()),
    ]
    return call_lists(list(map(len, by_decision)), columns)


def _texts(texts: Sequence[str | None]) -> Any:
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:
        # A text that was cut in the middle of an emoji.
        return pa.array(
            [text and text.encode(errors="replace").decode() for text in texts], pa.large_string()
        )


class _RowCodes(dict[Any, int]):
    """Numbers its keys as they are first looked up."""

    def __missing__(self, key: Any) -> int:
        self[key] = code = len(self)
        return code
