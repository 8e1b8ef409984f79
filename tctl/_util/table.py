"""Tabular results, which print as text, show in a notebook, and convert to other libraries' frames."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from tctl._util.blocks import Block
from tctl._util.render_html import for_notebook
from tctl._util.render_text import as_text
from tctl._util.words import plural

_ROWS_SHOWN = 40


class Result:
    """Whatever has a `table`, for programs, and `blocks`, for people."""

    __slots__ = ()

    def table(self) -> Table:
        """The figures, as a `Table`."""
        raise NotImplementedError

    def blocks(self) -> list[Block]:
        """The result in words and tables, which `print`, notebooks, commands and reports all show."""
        table, remarks = self.table(), self._remarks()
        if remarks and not len(table):
            return [*remarks]
        n_more = len(table) - _ROWS_SHOWN
        more = [f"and {plural(n_more, 'more row')}"] if n_more > 0 else []
        return [table[:_ROWS_SHOWN].to_dict(), *more, *remarks]

    def _remarks(self) -> Sequence[str]:
        """Sentences to show below the table, for a result too small to need `blocks` of its own."""
        return ()

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return for_notebook(self.blocks())

    def to_arrow(self) -> Any:
        """The table, as a `pyarrow.Table`."""
        return self.table().to_arrow()

    def to_pandas(self) -> Any:
        """The table, as a pandas frame."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """The table, as a Polars frame."""
        import polars

        return polars.from_arrow(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


class Table(Result):
    """Named columns of equal length, which print, show in a notebook and convert to a frame.

    `table["name"]` is a column, `table[0]` a row and `table[:5]` a table. Iterating gives the rows, as dicts.
    A log's column that has the name of a result column is called `log.NAME`.

    Args:
        columns: the values of each column, by name.

    Example:
        >>> import tctl
        >>> table = tctl.Table({"action": ["ask", "close"], "visits": [12, 3]})
        >>> table[0]
        {'action': 'ask', 'visits': 12}
        >>> table["visits"]
        [12, 3]
    """

    def __init__(self, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> None:
        self._columns = dict(columns)

    @classmethod
    def by_label(cls, labels: Mapping[str, Any], **results: Sequence[Any] | NDArray[Any]) -> Table:
        """Columns of the user's labels, then results.

        Args:
            labels: the user's columns.
            results: our columns.
        """
        return cls.around({}, labels, results)

    @classmethod
    def around(cls, first: dict[str, Any], labels: Mapping[str, Any], last: dict[str, Any]) -> Table:
        """The user's columns between some of ours.

        Args:
            first, last: our columns.
            labels: the user's columns. One that has the name of one of ours gets the prefix "log.".
        """
        theirs = {f"log.{name}" if name in first | last else name: labels[name] for name in labels}
        return cls(first | theirs | last)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return list(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __getitem__(self, key: str | int | slice) -> Any:
        if isinstance(key, str):
            return self._columns[key]
        if isinstance(key, slice):
            return Table({name: column[key] for name, column in self._columns.items()})
        return next(iter(self[range(len(self))[key] :][:1]))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = self.to_dict()
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

    def to_dict(self) -> dict[str, list[Any]]:
        """A plain list per column."""
        return {
            name: column.tolist() if hasattr(column, "tolist") else list(column)
            for name, column in self._columns.items()
        }

    def to_arrow(self) -> Any:
        """The columns, as a `pyarrow.Table`."""
        import pyarrow

        arrow = pyarrow.table(self._columns)
        # Numbers come in arrays, so a column that shows no type is one of labels.
        typed = [f.with_type(pyarrow.string()) if pyarrow.types.is_null(f.type) else f for f in arrow.schema]
        return arrow if typed == list(arrow.schema) else arrow.cast(pyarrow.schema(typed))

    def table(self) -> Table:
        """The table itself."""
        return self
