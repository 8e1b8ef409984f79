"""The distinct rows of some columns that a model knows, and how raw values find them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem, itemgetter
from typing import Any, Self

import numpy as np

from tctl._util import archive
from tctl._util.codes import rank_rows, rank_used_rows
from tctl._util.memo import Memo
from tctl._util.types import Codes, Flags, Floats, Integers, State
from tctl.data.labels import LabelRows
from tctl.data.states.column_encoder import ColumnEncoder
from tctl.errors import InputError

POOLED_LABEL = "(rare)"
_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class RowEncoder:
    """Distinct rows of coded labels, in sorted order. A row's position is its code.

    If `pooled`, one more code after the last row stands for every other row. Otherwise those get -1, which
    indexes the last entry of an array: tables by code keep their value for unseen rows there.
    """

    encoders: tuple[ColumnEncoder, ...]
    rows: Integers
    pooled: bool = False

    @classmethod
    def learn(
        cls,
        encoders: Sequence[ColumnEncoder],
        columns: Sequence[Integers],
        visits: Floats,
        min_count: int = 1,
    ) -> tuple[Self, Codes]:
        """Number the rows of coded `columns` that have visits. Also returns each row's code."""
        codes, examples = rank_used_rows(columns, [len(encoder.labels) for encoder in encoders], visits)
        pooled = False
        if min_count > 1:
            used = visits.nonzero()[0]
            common = np.bincount(codes[used], visits[used]) >= min_count
            examples, pooled = examples[common], not common.all()
            codes[used] = np.where(common, np.cumsum(common) - 1, len(examples))[codes[used]]
        rows = np.empty((len(examples), len(encoders)), np.int32)
        for i, column in enumerate(columns):
            rows[:, i] = column[examples]
        return cls(tuple(encoders), rows, pooled), codes

    def __len__(self) -> int:
        return len(self.rows) + self.pooled

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(encoder.labels.name for encoder in self.encoders)

    @cached_property
    def _otherwise(self) -> int:
        return len(self.rows) if self.pooled else -1

    def code_columns(self, logged: LabelRows, rows: Integers, names: Sequence[str] = ()) -> list[Codes]:
        """Some of a log's rows as this model's label codes, -1 for a new label. Columns match by name,
        or else are the `names` given."""
        columns, picked, logged_names = [], _by_column(logged.codes, rows), logged.names
        for encoder, name in zip(self.encoders, names or self.names, strict=True):
            if name not in logged_names:
                raise InputError(
                    f"The model needs the state column {name!r}, but the log was read with "
                    f"state={list(logged.names)}. Read it with state={list(self.names)}."
                )
            position = logged_names.index(name)
            labels, codes = logged.columns[position], picked[position]
            as_learnt = labels is encoder.labels and not encoder.merged
            columns.append(codes if as_learnt else encoder.codes(labels, codes).take(codes))
        return columns

    def find_rows(self, logged: LabelRows, rows: Integers, names: Sequence[str] = ()) -> Codes:
        """The codes of some of a log's rows, which may repeat."""
        distinct = np.bincount(rows, minlength=len(logged)).nonzero()[0]
        known = len(self.rows)
        columns = self.code_columns(logged, distinct, names)
        together = [np.concatenate([self.rows[:, i], column]) + 1 for i, column in enumerate(columns)]
        sizes = [len(encoder.labels) + 1 for encoder in self.encoders]
        ranks, examples = rank_rows(together, sizes, known + len(distinct))
        code_of_rank = np.full(len(examples), self._otherwise, np.int32)
        code_of_rank[ranks[:known]] = np.arange(known)
        code_of_row = np.empty(len(logged), np.int32)
        code_of_row[distinct] = code_of_rank[ranks[known:]]
        return code_of_row[rows]

    def new_labels(self, logged: LabelRows, rows: Integers, names: Sequence[str] = ()) -> dict[str, Flags]:
        """By column, which of some of a log's rows hold a label that is new. Pooling hides none."""
        columns = zip(self.encoders, self.code_columns(logged, rows, names), strict=True)
        return {encoder.labels.name: encoder.is_new(codes) for encoder, codes in columns}

    def code_values(self, state: Any) -> tuple[int, ...]:
        """A dict of raw values as this model's label codes."""
        try:
            values = self._values_of(state)
        except LookupError, TypeError:
            raise InputError(
                f"A state must be a dict with the keys {list(self.names)}, not {state!r}."
            ) from None
        try:
            return tuple(map(getitem, self._memos, values, strict=True))
        except TypeError:  # A value has no hash.
            return tuple(map(ColumnEncoder.code, self.encoders, values, strict=True))

    def find_codes(self, codes: tuple[int, ...]) -> int:
        """The code of a row of label codes."""
        return self._index.get(codes, self._otherwise)

    def find(self, state: State | None) -> int:
        """The code of a dict of raw values."""
        return self.find_codes(self.code_values(state))

    def find_label(self, label: str) -> int:
        """`find`, where there is one column."""
        return self.find_codes((self._memos[0][label],))

    def memo_key(self) -> Callable[[Any], Any]:
        """A quick function of a dict of raw values, by which to remember what holds for its labels.

        It gives the values themselves, but the bin of a number, since numbers seldom repeat.
        """
        plain = [encoder.labels.name for encoder in self.encoders if encoder.edges is None]
        values = itemgetter(*plain) if plain else lambda _: ()
        binned = [
            (encoder.labels.name, encoder.code, memo)
            for encoder, memo in zip(self.encoders, self._memos, strict=True)
            if encoder.edges is not None
        ]

        def with_bins(state: Any) -> Any:
            key = values(state)
            for name, code, memo in binned:
                value = state[name]
                key = key, code(value) if isinstance(value, float) else memo[value]
            return key

        return with_bins if binned else values

    @cached_property
    def _values_of(self) -> Callable[[Any], Sequence[Any]]:
        names = self.names
        return itemgetter(*names) if len(names) > 1 else lambda state: [state[name] for name in names]

    @cached_property
    def _memos(self) -> list[Memo]:
        return [Memo(encoder.code) for encoder in self.encoders]

    @cached_property
    def _index(self) -> dict[tuple[int, ...], int]:
        # A list per row would keep the garbage collector busy for longer than all the rest takes.
        rows = zip(*self.rows.T.tolist(), strict=True) if self.encoders else [()] * len(self.rows)
        return {row: code for code, row in enumerate(rows)}

    def __reduce__(self) -> tuple[Any, ...]:
        # What a live agent asked about is not part of the model.
        return RowEncoder, (self.encoders, self.rows, self.pooled)

    def decode(self, codes: Integers) -> dict[str, list[str]]:
        """The labels of some codes, by column name."""
        table = {}
        for i, encoder in enumerate(self.encoders):
            spellings = np.array([*encoder.labels.spellings, POOLED_LABEL], object)
            table[encoder.labels.name] = spellings[np.append(self.rows[:, i], np.int32(-1))[codes]].tolist()
        return table

    def to_tree(self) -> archive.Tree:
        return {
            "rules": [encoder.to_tree() for encoder in self.encoders],
            "rows": self.rows,
            "pooled": self.pooled,
        }

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        encoders = tuple(map(ColumnEncoder.from_tree, tree["rules"]))
        sizes = [len(encoder.labels) for encoder in encoders]
        rows = archive.array(tree, "rows", np.int32, None, len(encoders), below=sizes)
        archive.require(encoders or len(rows) <= 1, "rows")
        return cls(encoders, rows, bool(tree["pooled"]))


def _by_column(table: Integers, rows: Integers) -> Codes:
    """Some rows of a table, transposed. A block at a time stays in the cache."""
    columns = np.empty((table.shape[1], len(rows)), np.int32)
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        columns[:, block] = table.take(rows[block], axis=0).T
    return columns
