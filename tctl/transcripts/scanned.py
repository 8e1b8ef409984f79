"""The quick way through JSON files, in any dialect.

One kernel splits each message into a shape and slots, `recipes.py` says what each shape means, and another
kernel follows the recipes. It gives what the dialects, `walk` and `TurnCollector` give, or else declines: a
conversation if it is unusual, and the whole text if it is not plainly a series of conversations.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, count
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tctl._core.runtime.interrupts import checkpoint
from tctl._core.text.chat_shapes import UNUSUAL, ShapeScanner
from tctl._core.text.chat_turns import Finding, TurnBuilder
from tctl._core.text.chosen_texts import gather, with_any_stem, with_any_word
from tctl._util.types import Codes, Flags, Integers, Offsets
from tctl.data.chat_features import FEATURES, MOST_ERRORS, MOST_TOOLS, NO_TOOL, tool_label
from tctl.data.content import REPLY, Content
from tctl.transcripts import fields
from tctl.transcripts.decisions import action_of
from tctl.transcripts.dialects import DIALECT_FIELDS, tags, unpaired
from tctl.transcripts.failures import STEMS, WORDING_BYTES, reports_failure
from tctl.transcripts.messages import Message, Role
from tctl.transcripts.recipes import KEYS, Check, Recipe, recipe_for
from tctl.transcripts.records import DEFAULT_FIELD
from tctl.transcripts.turns import ChatColumns, call_lists, coded_labels
from tctl.transcripts.values import json_text, label

_MOST_BYTES = 2**31 - 64
# Beyond this, a copy of the messages in memory would cost more than the time that it saves.
_MOST_BYTES_WRITTEN = 1 << 27
_INPUTS = ("none", "tool", "tool_error", "user")
# Learning a recipe costs as much as reading this many messages.
_MESSAGES_PER_RECIPE, _FREE_RECIPES = 8, 256


class Scanned(NamedTuple):
    #: The conversations. Only those declined keep their messages.
    records: list[dict[str, Any]]
    #: Those declined have no decision in it.
    turns: ChatColumns
    declined: list[int]
    #: Per conversation, its piece of the text and its line there, from 0. Per piece, its line breaks.
    pieces: list[int]
    lines: list[int]
    n_lines: list[int]


class Scratch(threading.local):
    """Each thread's memory for a scanner, kept from block to block. Fresh pages would take a tenth longer."""

    def __init__(self) -> None:
        self._buffers: dict[int, Any] = {}

    def lender(self) -> Callable[[int], Any]:
        """Lends all its buffers again."""
        places = count()

        def lend(size: int) -> Any:
            if len(self._buffers.get(place := next(places), b"")) < size:
                self._buffers[place] = pa.allocate_buffer(size + min(size, 1 << 23))
            return memoryview(self._buffers[place])[:size]

        return lend


def scanned(
    pieces: Sequence[memoryview], messages: str, format: str, by_line: bool, scratch: Scratch | None = None
) -> Scanned | None:
    """The conversations in some pieces of JSON Lines, or in some whole JSON files."""
    ends = list(accumulate(map(len, pieces)))
    if not 0 < ends[-1] < _MOST_BYTES:
        return None
    text = pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
    names = [messages, *DIALECT_FIELDS] if messages == DEFAULT_FIELD else [messages]
    for at, name in enumerate(names):
        scanner = ShapeScanner(text, KEYS, (scratch or Scratch()).lender())
        if scanner.scan(name.encode(errors="replace"), by_line, ends):
            try:
                return _read(scanner, text, ends, names[: at + 1], format)
            except ValueError, RecursionError:
                # The general reader says what is wrong, and where.
                return None
    return None


def scanned_objects(chats: Iterable[list[Any]], format: str) -> Scanned | None:
    """Lists of messages. Writing them as JSON takes a small part of the time that the dialects would."""
    text, encoder = bytearray(b"["), msgspec.json.Encoder()
    for chat in chats:
        try:
            encoder.encode_into({"m": chat}, text, -1)
        except TypeError, ValueError, OverflowError, RecursionError:
            return None
        text += b","
        if len(text) > _MOST_BYTES_WRITTEN:
            return None
    text[-1:] = b"]"
    return scanned([memoryview(text)], "m", format, False)


def _read(
    scanner: ShapeScanner, text: memoryview, ends: list[int], names: list[str], format: str
) -> Scanned | None:
    """The messages are in the last of `names`. The others would go before it."""
    shapes, (*rivals, name) = scanner.distinct_shapes(), names
    if not 0 < len(shapes) <= _FREE_RECIPES + len(scanner.messages) // _MESSAGES_PER_RECIPE:
        return None
    _as_texts(text, np.array([0, len(text)], np.int64)).validate(full=True)
    records = msgspec.json.Decoder().decode_lines(scanner.others.data)
    if rivals and any(fields.may_be_among(set().union(*records), rival) for rival in rivals):
        return None
    built = _built(scanner, [recipe_for(shape, format) for shape in shapes])
    if not built or not (turns := _turns(built, scanner)):
        return None
    lines, starts, stops, _ = scanner.records.T
    declined = np.flatnonzero(built.records[:, 2]).tolist()
    for index in declined:
        records[index] = msgspec.json.decode(text[starts[index] : stops[index]])
        if rivals and not fields.is_chat(records[index][name]):
            return None
    pieces = np.searchsorted(ends, starts, "right").tolist()
    return Scanned(records, turns, declined, pieces, lines.tolist(), scanner.n_lines)


def _as_texts(text: Any, offsets: Offsets) -> Any:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))


def _built(scanner: ShapeScanner, recipes: list[Recipe]) -> TurnBuilder | None:
    constants = {"": 0}

    def coded(text: int | str) -> int:
        return text if isinstance(text, int) else ~constants.setdefault(text, len(constants))

    steps = [(do, *map(coded, texts), option) for recipe in recipes for do, *texts, option in recipe.steps]
    held, n_slots = [text.encode() for text in constants], scanner.n_slots
    ends, n_texts = scanner.offsets[n_slots] + np.cumsum(list(map(len, held))), n_slots + len(held)
    if not steps or n_texts > len(scanner.firsts) or ends[-1] >= len(scanner.texts):
        return None
    scanner.texts[scanner.offsets[n_slots] : ends[-1]] = np.frombuffer(b"".join(held), np.uint8)
    scanner.offsets[n_slots + 1 : n_texts + 1], scanner.firsts[n_slots:n_texts] = ends, 0

    shape, first_slot = scanner.messages.T
    sizes = np.array([len(recipe.checks) for recipe in recipes])
    checks = np.array([check for recipe in recipes for check in recipe.checks], np.uint8)
    places = np.repeat((np.cumsum(sizes) - sizes)[shape] - first_slot, sizes[shape]) + np.arange(n_slots)
    builder = TurnBuilder(scanner, n_texts, _findings(scanner, checks[places], n_texts))
    starts = np.cumsum([0, *(len(recipe.steps) for recipe in recipes)], dtype=np.int32)
    builder.build(scanner.records[:, 3].copy(), scanner.messages, starts, np.array(steps, np.int32))
    return builder


def _findings(scanner: ShapeScanner, checks: Any, n_texts: int) -> Any:
    """Asks the dialects about the few texts that a quick search cannot clear."""
    memory, firsts = (scanner.texts, scanner.offsets), scanner.firsts
    findings = np.zeros(n_texts, np.uint8)

    def start_with(slots: Offsets, wanted: bytes) -> Flags:
        table = np.zeros(256, np.bool_)
        table[list(wanted)] = True
        return table[firsts[slots]]

    def find(finding: Finding, slots: Offsets, test: Callable[[str], bool]) -> None:
        if len(slots):
            coded, verdicts = _taken(scanner, slots.astype(np.int32)).dictionary_encode(), []
            for text in coded.dictionary.to_pylist():
                checkpoint()
                verdicts.append(test(text))
            findings[slots[np.array(verdicts)[coded.indices.to_numpy()]]] = finding

    agents, users, results = (np.flatnonzero(checks == int(check)) for check in list(Check)[1:])
    stems, is_json = "".join(STEMS).encode(), start_with(results, b'{["%c' % UNUSUAL)
    for some, reach in (results[is_json], _MOST_BYTES), (results[~is_json], WORDING_BYTES):
        find(Finding.WORDED_AS_FAILURE, some[with_any_stem(*memory, some, stems, reach)], reports_failure)
    agents = agents[start_with(agents, b"{[`") | with_any_word(*memory, agents, map(str.encode, tags.MARKS))]
    odd, is_call = Finding.MORE_THAN_WORDS, with_any_word(*memory, agents, [b"<tool_call>"])
    findings[agents[is_call]] = odd
    find(odd, agents[~is_call], lambda text: not _is_words("assistant", text))
    find(odd, users[start_with(users, b"[")], lambda text: not _is_words("user", text))
    tagged = np.concatenate([some[start_with(some, b"<")] for some in (users, results)])
    findings[tagged[with_any_word(*memory, tagged, [tags.RESULT_TAG.encode()])]] = odd
    unusual = np.flatnonzero(firsts[: len(checks)] == UNUSUAL)
    find(odd, unusual, lambda text: json_text(msgspec.json.decode(text)) != text)
    return findings


def _is_words(role: Role, text: str) -> bool:
    """Whether the dialects find nothing else in it."""
    return unpaired([{"role": role, "content": text}]) == [Message(role, text)]


def _taken(scanner: ShapeScanner, chosen: Codes) -> Any:
    offsets, texts = gather(scanner.texts, scanner.offsets, chosen, pa.allocate_buffer)
    is_there = pa.py_buffer(np.packbits(chosen >= 0, bitorder="little")) if (chosen < 0).any() else None
    return pa.LargeStringArray.from_buffers(len(chosen), pa.py_buffer(offsets), texts, is_there)


def _turns(built: TurnBuilder, scanner: ShapeScanner) -> ChatColumns | None:
    taken = partial(_taken, scanner)
    lengths, opening, _ = built.records.T
    positions, agent, user, n_calls = built.decisions.T.copy()
    name, arguments, result, failed, _ = built.calls.T
    names, failed = taken(name), failed > 0
    coded = names.dictionary_encode()
    tools = coded.dictionary.to_pylist()
    if any(label(tool, "name") != tool for tool in tools):
        return None
    calls = [names, taken(arguments), taken(result), pa.array(failed), pa.array(0 * name)]

    # A row's state comes from the decision before it, and row 0 of a conversation has the opening instead.
    starts = np.cumsum(lengths) - lengths
    caller = np.repeat(np.arange(len(n_calls)), n_calls)
    owner = np.repeat(np.arange(len(lengths)), lengths)
    first_rows, later_rows = starts + np.arange(len(lengths)), np.arange(len(owner)) + owner + 1
    tool = coded.indices.to_numpy().astype(np.int64)

    def per_decision(counted: Any) -> Integers:
        return np.bincount(caller[counted], minlength=len(n_calls))

    def so_far(counts: Integers) -> Integers:
        totals = np.append(0, np.cumsum(counts))
        within: Integers = totals[1:] - totals[starts][owner]
        return within

    def by_row(first: Any, after: Any) -> Codes:
        rows = np.empty(len(lengths) + len(owner), np.int32)
        rows[first_rows], rows[later_rows] = first, after
        return rows

    def counts(after: Integers, most: int) -> Any:
        return coded_labels(range(most + 1), by_row(0, np.minimum(after, most)))

    errors = per_decision(failed)
    last_input = np.where(user >= 0, 3, np.where(errors > 0, 2, per_decision(result >= 0) > 0))
    last_tool = np.where(so_far(n_calls) > 0, np.append(0, tool + 1)[np.cumsum(n_calls)], 0)
    first_uses = np.unique(owner[caller] * len(tools) + tool, return_index=True)[1]
    labels = list(map(tool_label, tools))
    states = (
        coded_labels(_INPUTS, by_row(3 * (opening >= 0), last_input)),
        coded_labels([NO_TOOL, *labels], by_row(0, last_tool)),
        counts(so_far(errors), MOST_ERRORS),
        counts(so_far(per_decision(first_uses)), MOST_TOOLS),
    )
    actions, action = _actions(labels, tool, n_calls)
    return ChatColumns(
        lengths=lengths.astype(np.int64),
        unanswered=(lengths > 0) & (np.append(1, last_input)[starts + lengths] == 0),
        positions=positions,
        states=dict(zip(FEATURES, states, strict=True)),
        actions=coded_labels(actions, np.insert(action, starts + lengths, 0)),
        content=Content(
            text={"agent": taken(agent), "user": taken(user)},
            calls=call_lists(n_calls, calls),
            opening_text={"user": taken(opening)},
        ),
    )


def _actions(labels: list[str], tool: Integers, n_calls: Codes) -> tuple[list[str], Integers]:
    """The actions, of which the first is none, and each decision's."""
    offsets = tool.itemsize * np.append(0, np.cumsum(n_calls, dtype=np.int64))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(tool)]
    called = pa.Array.from_buffers(pa.large_binary(), len(n_calls), buffers).dictionary_encode()
    actions = [
        action_of(map(labels.__getitem__, memoryview(codes).cast("q"))) if codes else REPLY
        for codes in called.dictionary.to_pylist()
    ]
    return ["", *actions], called.indices.to_numpy() + 1
