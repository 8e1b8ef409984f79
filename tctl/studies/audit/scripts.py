"""Dialogues as plain objects that are easy to edit, and the way back to a corpus or to chat messages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from tctl._util.types import Codes, Floats, Integers
from tctl.data.content import is_agents
from tctl.data.corpus import Corpus
from tctl.data.labels import LabelRows, Labels
from tctl.data.recode import distinct_rows, link

#: The `row` of a turn that was made up.
MADE_UP = -1

#: A state or an action, as a label per column.
type LabelRow = tuple[str, ...]
#: A tool call, with the fields of `call_type`.
type Call = Mapping[str, Any]


class ScriptTurn(NamedTuple):
    """One decision, and all that answered it."""

    action: LabelRow
    after: LabelRow
    text: Mapping[str, str | None]
    calls: Sequence[Call]
    #: The decision of the corpus whose numbers it has.
    row: int

    @property
    def said(self) -> str:
        """The agent's own words. In a table they may be in columns such as bot_text."""
        return "\n".join(words for name, words in self.text.items() if words and is_agents(name))

    @property
    def heard(self) -> str | None:
        """What the user said next, if anything."""
        return _heard(self.text)

    @property
    def answer(self) -> str:
        """What the tools and the user said."""
        return "\n".join(filter(None, [*(call["result"] for call in self.calls), self.heard]))


def _heard(text: Mapping[str, str | None]) -> str | None:
    """In a table, the user's words may be in columns of any name."""
    said = [words for name, words in text.items() if not is_agents(name) and words is not None]
    return "\n".join(said) if said else None


class Script(NamedTuple):
    """A dialogue that ends after its last turn."""

    #: The dialogue of the corpus that it is, or was made from.
    source: int
    start: LabelRow
    opening: str | None
    turns: Sequence[ScriptTurn]

    def with_turns(self, turns: Sequence[ScriptTurn]) -> Script:
        return Script(self.source, self.start, self.opening, turns)

    def before(self, turn: int) -> LabelRow:
        """The state in which a turn is taken."""
        return self.turns[turn - 1].after if turn else self.start

    def messages(self) -> list[dict[str, Any]]:
        """In OpenAI's chat format."""
        messages = [] if self.opening is None else [{"role": "user", "content": self.opening}]
        ids = (f"call_{number}" for number in count())
        for turn in self.turns:
            messages += _messages(turn, ids)
        return messages


def _messages(turn: ScriptTurn, ids: Iterator[str]) -> list[dict[str, Any]]:
    decision: dict[str, Any] = {"role": "assistant", "content": turn.said}
    messages = [decision]
    for call, call_id in zip(turn.calls, ids, strict=False):
        function = {"name": call["name"], "arguments": call["arguments"]}
        decision.setdefault("tool_calls", []).append(
            {"id": call_id, "type": "function", "function": function}
        )
        if call["result"] is not None:
            result = {
                "role": "tool",
                "tool_call_id": call_id,
                "name": call["name"],
                "content": call["result"],
            }
            messages.append(result | {"is_error": True} if call["failed"] else result)
    if (said := turn.heard) is not None:
        messages.append({"role": "user", "content": said})
    return messages


def is_chat(corpus: Corpus) -> bool:
    """Whether it was read from messages or utterances, so that any turn may go unanswered."""
    return corpus.layout.is_transcripts or corpus.layout.events is not None


def scripts_of(corpus: Corpus) -> list[Script]:
    """Every dialogue of a corpus that is small, and has none that was cut off."""
    moves, steps, content = corpus.transitions, corpus.steps, corpus.content
    texts = {name: column.to_pylist() for name, column in content.text.items()}
    calls = [()] * len(steps) if content.calls is None else content.calls.to_pylist()
    actions = _spelt(corpus.actions, moves.action[steps])
    turns = [
        ScriptTurn(actions[row], after, {name: texts[name][row] for name in texts}, calls[row] or (), row)
        for row, after in enumerate(_spelt(corpus.states, moves.next_state[steps]))
    ]
    starts = _spelt(corpus.states, moves.state[steps[corpus.offsets[:-1]]])
    openings = {name: column.to_pylist() for name, column in content.opening_text.items()}
    return [
        Script(i, starts[i], _heard({name: openings[name][i] for name in openings}), turns[first:stop])
        for i, (first, stop) in enumerate(pairwise(corpus.offsets.tolist()))
    ]


def _spelt(table: LabelRows, rows: Integers) -> list[LabelRow]:
    used, position = np.unique(rows, return_inverse=True)
    spelt = list(zip(*table.decode(used).values(), strict=True)) or [()] * len(used)
    return [spelt[i] for i in position.tolist()]


def as_corpus(scripts: Sequence[Script], source: Corpus) -> Corpus:
    """Scripts that were made from `source`. They keep their ids and groups, and have no outcome."""
    turns = [turn for script in scripts for turn in script.turns]
    offsets = np.cumsum([0, *(len(script.turns) for script in scripts)], dtype=np.int64)
    states, codes = _coded(source.states, [*(turn.after for turn in turns), *(s.start for s in scripts)])
    after, starts = np.split(codes, [len(turns)])
    before = np.roll(after, 1)
    before[offsets[:-1]] = starts
    ends = np.zeros(len(turns), np.bool_)
    ends[offsets[1:] - 1] = True
    actions, action = _coded(source.actions, [turn.action for turn in turns])
    transitions, steps = link(before, action, after, ends)

    rows = np.array([turn.row for turn in turns])

    def carried(column: Floats, blank: float) -> Floats:
        return np.where(rows == MADE_UP, blank, column[rows])

    # A reward need not cope with a gap in a column that never has one.
    def numbers(column: Floats) -> Floats:
        return carried(column, float(np.median(column)))

    def texts(name: str) -> list[str | None]:
        blank = None if is_chat(source) or source.content.text[name].null_count else ""
        return [blank if (text := turn.text.get(name)) is None else text for turn in turns]

    has_calls = source.content.calls is not None or any(turn.calls for turn in turns)
    originals = source.take([script.source for script in scripts])
    content = replace(originals.content, text={}, numbers={}, calls=None)
    if dict(source.content.per_decision()):
        content = content.extended(
            text={name: texts(name) for name in source.content.text},
            numbers={name: numbers(column) for name, column in source.content.numbers.items()},
            calls=[list(turn.calls) for turn in turns] if has_calls else None,
            hidden=None,
            keep=None,
        )
    return replace(
        originals,
        states=states,
        actions=actions,
        transitions=transitions,
        steps=steps,
        offsets=offsets,
        score=np.full(len(scripts), np.nan),
        outcome=np.zeros(len(scripts), np.uint8),
        turn=None,
        reward=None if source.reward is None else carried(source.reward, 0.0),
        propensity=None,
        content=content,
    )


def _coded(like: LabelRows, rows: Sequence[LabelRow]) -> tuple[LabelRows, Codes]:
    """A table with the columns of another, and each row's place in it."""
    seen: dict[LabelRow, int] = {}
    place = np.array([seen.setdefault(row, len(seen)) for row in rows])
    columns = [
        Labels.of(column.name, values, column.case)
        for column, values in zip(like.columns, zip(*seen, strict=True), strict=True)
    ]
    table, row = distinct_rows([labels for labels, _ in columns], [codes for _, codes in columns], len(seen))
    return table, row[place]
