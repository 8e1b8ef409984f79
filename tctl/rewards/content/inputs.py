"""What a content model reads of a log, and how that reaches the kernels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tctl._core.content.listener import Listener
from tctl._core.content.logged import CallColumns, ContentLog
from tctl._core.content.words import TextColumn, name_hash
from tctl._util import archive
from tctl._util.types import Floats, Offsets
from tctl.data.chat_features import FEATURES
from tctl.data.content import is_agents
from tctl.data.corpus import Corpus
from tctl.data.labels import spelling
from tctl.data.states.row_encoder import RowEncoder
from tctl.data.states.space import Space, checked_states, for_logged_columns
from tctl.data.states.spec import States
from tctl.errors import InputError

# Each text column takes a few megabytes of weights.
MOST_TEXTS, MOST_NUMBERS = 32, 10_000
# Of the readers' default features, the first tells who had the last word, which is as much the agent's choice
# as its prose is. The others sum up the calls, and a repeated call would change them.
_OF_CALLS = FEATURES[1:]


@dataclass(frozen=True, eq=False)
class Inputs:
    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    #: Per number: its mean, spread, lowest and highest.
    number_scales: Floats
    #: Only their columns are used. They hold no rows.
    states: RowEncoder
    actions: RowEncoder
    #: Sorted hashes of the tools that training saw succeed, and of the groups that recur in it.
    tools: Offsets
    tasks: Offsets

    @classmethod
    def learn(cls, corpus: Corpus, states: States | None, agent_text: bool, notes: list[str]) -> Self:
        content, states = corpus.content, for_logged_columns(states, corpus)
        texts = tuple(sorted(name for name in content.text if agent_text or not is_agents(name)))
        if len(texts) > MOST_TEXTS or len(content.numbers) > MOST_NUMBERS:
            raise InputError(f"Read at most {MOST_TEXTS} text columns and {MOST_NUMBERS:,} numeric ones.")
        scales = {name: _scale(values) for name, values in sorted(content.numbers.items())}
        scales = {name: scale for name, scale in scales.items() if scale}

        space, _ = Space.learn(states, corpus, corpus.visits())
        notes += space.notes(states, corpus)
        columns = {column.labels.name: column for column in space.states.encoders + space.finals.encoders}
        if corpus.layout.has_default_features and checked_states(states, corpus).features is None:
            unread = _OF_CALLS if agent_text else FEATURES
            columns = {name: column for name, column in columns.items() if name not in unread}

        tools = _tools(corpus)
        tasks, n_runs = np.unique(_task_hashes(corpus) if len(tools) else [], return_counts=True)
        return cls(
            texts,
            tuple(scales),
            np.reshape([*scales.values()], (-1, 4)),
            _without_rows(*columns.values()),
            _without_rows(*space.actions.encoders),
            tools,
            tasks[(n_runs > 1) & (tasks > 0)].astype(np.int64),
        )

    def listener(self) -> Listener:
        n_actions = len(self.actions.names)
        n_labels = n_actions + len(self.states.names)
        return Listener(len(self.texts), n_actions, n_labels, self.tools, self.number_scales)

    def task_of(self, group: object) -> int:
        """What stands for a group in the kernels, or 0 if it has no weights of its own."""
        hashed = 0 if group is None else _group_hash(spelling(group, whole_numbers=True))
        return hashed if hashed and hashed in self.tasks else 0

    def log_of(self, corpus: Corpus) -> ContentLog:
        content = corpus.content
        for argument, names, logged in (
            ("text", self.texts, content.text),
            ("numbers", self.numbers, content.numbers),
        ):
            if missing := [name for name in names if name not in logged]:
                raise InputError(
                    f"The model reads the {argument} {list(names)}, but the log was read without "
                    f"{missing[0]!r}. Read it with the model's read_options."
                )
        tasks = _task_hashes(corpus) if len(self.tasks) else np.zeros(len(corpus), np.int64)
        openings = (content.opening_text.get(name) for name in self.texts)
        return ContentLog(
            corpus.offsets,
            corpus.steps.astype(np.uint32),
            self._labels(corpus),
            np.where(np.isin(tasks, self.tasks), tasks, 0).astype(np.uint32),
            [TextColumn(content.text[name]) for name in self.texts],
            [None if column is None else TextColumn(column) for column in openings],
            None if content.calls is None else _call_columns(content.calls),
            self._table(content.numbers, corpus.n_decisions),
            self._table(content.opening_numbers, len(corpus)),
        )

    def _labels(self, corpus: Corpus) -> Any:
        """Per transition, the codes of its action and next state."""
        moves, names = corpus.transitions, corpus.actions.names
        if len(names) != len(self.actions.names):
            raise InputError(f"Read the log with action={list(self.actions.names)}, as the model's was.")
        in_order = () if set(names) == set(self.actions.names) else names
        columns = self.actions.code_columns(corpus.actions, moves.action, in_order)
        columns += self.states.code_columns(corpus.states, moves.next_state)
        return np.column_stack(columns).astype(np.int32)

    def _table(self, columns: Any, n_rows: int) -> Floats:
        table = np.empty((n_rows, len(self.numbers)))
        for i, name in enumerate(self.numbers):
            table[:, i] = columns.get(name, np.nan)
        return table

    def to_tree(self) -> archive.Tree:
        return vars(self) | {"states": self.states.to_tree(), "actions": self.actions.to_tree()}

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        texts, numbers = archive.texts(tree, "texts"), archive.texts(tree, "numbers")
        archive.require(len(texts) <= MOST_TEXTS and len(numbers) <= MOST_NUMBERS, "inputs")
        scales = archive.array(tree, "number_scales", np.float64, len(numbers), 4)
        mean, spread, lowest, highest = scales.T
        archive.require(np.all((lowest <= mean) & (mean <= highest)), "number_scales")
        archive.require(np.all((spread > 0) & (highest / 2e9 - lowest / 2e9 <= spread)), "number_scales")
        states, actions = RowEncoder.from_tree(tree["states"]), RowEncoder.from_tree(tree["actions"])
        archive.require(actions.encoders, "actions")
        tools, tasks = (archive.array(tree, name, np.int64, None, below=2**32) for name in ("tools", "tasks"))
        return cls(texts, numbers, scales, states, actions, tools, tasks)


def _without_rows(*columns: Any) -> RowEncoder:
    return RowEncoder(columns, np.empty((0, len(columns)), np.int32))


def _scale(values: Floats) -> tuple[float, float, float, float] | None:
    """None for a column that never varies."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return None
    # Numbers of any size are allowed, and their squares could overflow.
    size, lowest, highest = float(np.abs(known).max()), float(known.min()), float(known.max())
    mean = min(max(size * float((known / size).mean()), lowest), highest)
    return mean, size * float((known / size).std()), lowest, highest


def _flags(column: Any) -> Any:
    return column.fill_null(False).to_numpy(zero_copy_only=False).view(np.uint8)


def _call_columns(lists: Any) -> CallColumns:
    calls = dict(zip(lists.type.value_type.names, lists.values.flatten(), strict=True))
    names, arguments, results = (TextColumn(calls[name]) for name in ("name", "arguments", "result"))
    is_late = _flags(calls["delay"].cast("bool"))
    return CallColumns(lists.offsets.to_numpy(), names, arguments, results, _flags(calls["failed"]), is_late)


def _tools(corpus: Corpus) -> Offsets:
    if corpus.content.calls is None:
        return np.empty(0, np.int64)
    calls = corpus.content.calls.flatten()
    names = calls.field("name").filter(_flags(calls.field("failed")) == 0).unique()
    return np.unique(np.array([name_hash(name or "") for name in names.to_pylist()], np.int64))


def _group_hash(label: str) -> int:
    """Unlike a tool's name, a group's label is taken to the letter."""
    return name_hash(label.encode(errors="replace").hex()) if label else 0


def _task_hashes(corpus: Corpus) -> Offsets:
    if corpus.group is None:
        return np.zeros(len(corpus), np.int64)
    used, position = np.unique(corpus.group, return_inverse=True)
    labels = used if corpus.groups is None else corpus.groups.take(used)
    return np.array([_group_hash(spelling(label)) for label in labels.tolist()], np.int64)[position]
