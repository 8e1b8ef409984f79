"""Streams a log's rows into two codes each, so that text is examined once per distinct row.

A row's "heading" is its dialogue-level cells (id, score, flag, group), and its "move" is its state and
action cells. Both repeat a great deal.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tctl._core.rows import RowCoder
from tctl._labels import narrowest
from tctl._types import Floats, Integers
from tctl.errors import InputError
from tctl.io import cells
from tctl.io.columns import Request, Source

_HEADING_TEXT = ("completed", "group")
_HEADING_NUMBERS = ("score", "pre", "post")
_ROW_NUMBERS = ("turn", "reward", "propensity")


class DistinctRows:
    """The distinct rows of some columns, cleaned, and the code of every row of the log."""

    def __init__(self) -> None:
        self._coder = RowCoder()
        self._types: list[Any] = []
        self._first_code = self._n_distinct = 0
        self._codes: list[Integers] = []
        self._columns: dict[str, list[Any]] = {}

    def add(self, columns: Mapping[str, Any], clean: Callable[[str, Any, Integers], Any]) -> None:
        # The coder compares bytes, which mean something else when a later file has other types.
        if (types := [column.type for column in columns.values()]) != self._types:
            self._coder, self._types, self._first_code = RowCoder(), types, self._n_distinct
        n_rows = len(next(iter(columns.values())))
        codes, new_rows = self._coder.code([cells.memory(column) for column in columns.values()], n_rows)
        self._n_distinct += len(new_rows)
        self._codes.append((codes + self._first_code).astype(narrowest(self._n_distinct)))
        if len(new_rows):
            for key, column in columns.items():
                self._columns.setdefault(key, []).append(clean(key, column.take(new_rows), new_rows))

    def finish(self) -> tuple[Integers, dict[str, Any]]:
        codes, self._codes, self._coder = np.concatenate(self._codes), [], RowCoder()
        return codes, {key: pa.chunked_array(parts) for key, parts in self._columns.items()}


@dataclass
class Scan:
    """A whole log, in file order."""

    headings: DistinctRows = field(default_factory=DistinctRows)
    moves: DistinctRows = field(default_factory=DistinctRows)
    row_numbers: dict[str, list[NDArray[Any]]] = field(default_factory=dict)
    n_rows: int = 0
    _starts: list[int] = field(default_factory=list)
    _places: list[Callable[[int], str]] = field(default_factory=list)
    _names: list[str] | None = None

    def place(self, row: int) -> str:
        part = bisect_right(self._starts, row) - 1
        return self._places[part](int(row) - self._starts[part])

    def add_source(self, source: Source, request: Request) -> None:
        self._starts.append(self.n_rows)
        self._places.append(source.place)
        for batch in _read_ahead(source.batches):
            if len(batch[request.dialogue]):
                self._add_batch(batch, request, source.decimal_comma)

    def _add_batch(self, batch: dict[str, Any], request: Request, decimal_comma: bool) -> None:
        self._names = self._names or list(batch)
        if differing := sorted(set(batch) ^ set(self._names)):
            raise InputError(
                f"{self.place(self.n_rows)}: the column {differing[0]!r} is in only some of the files. "
                "Add it to the others, or ignore it by setting its argument to None."
            )
        roles = {"dialogue": request.dialogue} | {r: n for r, n in request.optional.items() if n in batch}
        if "turn" in roles and pa.types.is_timestamp(batch[roles["turn"]].type):
            batch[roles["turn"]] = batch[roles["turn"]].cast(pa.int64())
        for name, column in batch.items():
            with self._explained(name):
                batch[name] = cells.plain(column)

        def clean_heading(role: str, column: Any, rows: Integers) -> Any:
            with self._explained(roles[role], rows, role):
                if role in _HEADING_NUMBERS:
                    return pa.array(
                        cells.numbers(column, missing=request.missing, decimal_comma=decimal_comma)
                    )
                return cells.text(column)

        def clean_move(name: str, column: Any, rows: Integers) -> Any:
            with self._explained(name, rows):
                return cells.with_decimal_points(cells.text(column)) if decimal_comma else cells.text(column)

        heading_roles = [role for role in ("dialogue", *_HEADING_TEXT, *_HEADING_NUMBERS) if role in roles]
        self.headings.add({role: batch[roles[role]] for role in heading_roles}, clean_heading)
        self.moves.add({name: batch[name] for name in (*request.state, *request.action)}, clean_move)
        for role in roles.keys() & _ROW_NUMBERS:
            with self._explained(roles[role], role=role):
                values = cells.numbers(batch[roles[role]], decimal_comma=decimal_comma)
            self.row_numbers.setdefault(role, []).append(_compact(values) if role == "turn" else values)
        self.n_rows += len(batch[request.dialogue])

    @contextmanager
    def _explained(self, name: str, rows: Integers | None = None, role: str = "") -> Iterator[None]:
        try:
            yield
        except cells.BadCellError as error:
            row = self.n_rows + int(error.index if rows is None else rows[error.index])
            other_use = f" If the column means something else, pass {role}=None (--{role} '')."
            advice = other_use if role in (*_ROW_NUMBERS, "pre", "post") else ""
            raise InputError(f"{self.place(row)}, column {name!r}: the value {error}{advice}") from None
        except pa.ArrowException as error:
            raise InputError(
                f"Column {name!r} cannot be read ({error}). Store it as text or numbers."
            ) from None


def scan(sources: Iterator[Source], request: Request) -> Scan:
    log = Scan()
    for source in sources:
        log.add_source(source, request)
    if not log.n_rows:
        raise InputError("The log has no rows. It needs one row per decision, under the header.")
    return log


def _read_ahead(batches: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The same batches, each parsed on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as parser:
        coming = parser.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = parser.submit(next, batches, None)
            yield batch


def _compact(turns: Floats) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        small = turns.astype(np.int16)
    return small if np.array_equal(small, turns) else turns
