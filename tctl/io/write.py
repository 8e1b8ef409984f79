"""Writes tables. CSV is for spreadsheets and terminals, so it keeps text inert; the others keep it exact.

Arrow cannot write JSON, and its CSV puts quotes around all text. So each column is turned into text here,
once per distinct value, and a kernel gathers the cells into lines. A column that is a dictionary
already saves finding those values, and is written as any other.
"""

import json
import math
import re
import string
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tctl._core.text.joined_cells import joined_cells
from tctl._util.files import replacing
from tctl._util.parallel import stream
from tctl._util.progress import progress
from tctl._util.table import Table
from tctl._util.types import FilePath
from tctl._util.words import UNPRINTABLE, printable
from tctl.errors import InputError
from tctl.io import cells

_ROWS_AT_ONCE, _ROW_GROUP = 1 << 17, 1 << 20
_MOST_LABELS = 1 << 14
_WORD_BYTES = (string.ascii_letters + string.digits + "_-./:").encode()
_FORMULA_MARKS = "=+@＝＋－＠"
_PLAIN_NUMBER = r" *[+-]?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?(?:$|;)"
# Where the list separator is a semicolon, a spreadsheet starts a cell after one, even within quotes.
_FORMULA = re.compile(rf'(^|;)(?=[\s\ufeff"]*[-{_FORMULA_MARKS}])(?!{_PLAIN_NUMBER})')
# Text that matches neither of these is written as it is.
_SPECIAL_IN_CSV = rf'[",;{_FORMULA_MARKS}]|{UNPRINTABLE}|^[\s\pZ\x{{FEFF}}]*-'
_SPECIAL_IN_JSON = r'[^ -~]|["\\]'


def format_of(path: FilePath) -> str:
    """The format that a file's name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(
            f"{path}: cannot write {suffix} files. End the name in .csv, .tsv, .json, .jsonl or .parquet."
        )
    return "csv" if suffix in ("", ".txt") else suffix[1:]


def save_table(table: Table, path: FilePath, n_threads: int | None = None) -> None:
    kind = format_of(path)
    with replacing(path) as file:
        write_table(table, file, kind, n_threads)


def write_table(table: Table, file: IO[bytes], kind: str, n_threads: int | None = None) -> None:
    arrow = table.to_arrow()
    # On a terminal the rows themselves show the progress.
    with progress("Writing", len(arrow), delay=math.inf if file.isatty() else 0.5) as advance:

        def in_batches[T](convert: Callable[[Any], T], n_rows: int = _ROWS_AT_ONCE) -> Iterator[T]:
            batches = [batch for batch in arrow.to_batches(n_rows) if len(batch)]
            with closing(stream(convert, batches, n_threads)) as results:
                for batch, result in zip(batches, results, strict=True):
                    yield result
                    advance(len(batch))

        if kind == "parquet":
            _write_parquet(arrow, file, in_batches)
        elif kind in ("csv", "tsv"):
            lines = partial(_csv_lines, separator="\t" if kind == "tsv" else ",")
            file.write(lines(pa.record_batch([[name] for name in arrow.column_names], arrow.column_names)))
            file.writelines(in_batches(lines))
        elif kind == "jsonl":
            file.writelines(in_batches(partial(_json_lines, start="", end="\n")))
        else:
            file.write(b"[")
            for number, text in enumerate(in_batches(partial(_json_lines, start=",\n", end=""))):
                file.write(text if number else text[2:])
            file.write(b"]\n")


def _write_parquet(table: Any, file: IO[bytes], in_batches: Callable[..., Iterator[Any]]) -> None:
    from pyarrow import parquet

    def is_coded(column: Any) -> bool:
        return bool(pa.types.is_dictionary(column.type))

    # Parquet would store the whole dictionary with every group of rows, and takes only one of text as it is.
    texts = [name for name in table.column_names if _value_type(table[name]) == pa.string()]
    ids = [
        name
        for name in texts
        if is_coded(table[name]) and any(len(part.dictionary) > _MOST_LABELS for part in table[name].chunks)
    ]

    def as_stored(batch: Any) -> Any:
        columns = {name: batch[name] for name in batch.column_names}
        for name, column in columns.items():
            if is_coded(column) and (name in ids or name not in texts):
                columns[name] = column.cast(column.type.value_type)
        return pa.table(columns)

    with parquet.ParquetWriter(
        file,
        as_stored(table[:0]).schema,
        use_dictionary=[name for name in table.column_names if name not in ids],
        # The least and the greatest of some labels would take a third of the time, and tell a reader little.
        write_statistics=[name for name in table.column_names if name not in texts],
        # Without Arrow's own note of the types, a coded column is read back as plain text.
        store_schema=False,
    ) as writer:
        for rows in in_batches(as_stored, _ROW_GROUP):
            writer.write_table(rows)


def _value_type(column: Any) -> Any:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, (list, tuple, Table)):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent)


def _csv_lines(batch: Any, separator: str) -> memoryview:
    ends = [*[separator] * (batch.num_columns - 1), "\n"]
    return _lines(batch, _csv_cells, [""] * batch.num_columns, ends)


def _json_lines(batch: Any, start: str, end: str) -> memoryview:
    keys = [f"{', ' if i else start + '{'}{json.dumps(name)}: " for i, name in enumerate(batch.column_names)]
    return _lines(batch, _json_cells, keys, [*[""] * (batch.num_columns - 1), "}" + end])


def _lines(batch: Any, to_cells: Callable[[Any], Any], starts: list[str], ends: list[str]) -> memoryview:
    """The rows end to end, with each cell between its column's start and end."""
    texts: list[Any] = []
    picks = np.empty((batch.num_columns, len(batch)), np.int32)
    for i, column in enumerate(map(cells.comparable, batch.columns)):
        codes, lowest, values = _coded(column)
        np.subtract(codes, np.int64(lowest - sum(map(len, texts))), out=picks[i], casting="unsafe")
        texts.append(_joined(starts[i], to_cells(values), ends[i]).cast(pa.large_string()))
    _, offsets, data = pa.concat_arrays(texts).buffers()
    bounds = np.frombuffer(offsets, np.int64, sum(map(len, texts)) + 1)
    return joined_cells(np.frombuffer(data, np.uint8), bounds, picks, pa.allocate_buffer)


def _coded(column: Any) -> tuple[NDArray[Any], int, Any]:
    """Each cell's code, the lowest code, and the values from that one on."""
    is_coded = pa.types.is_dictionary(column.type)
    if is_coded or pa.types.is_signed_integer(column.type):
        numbers = column.indices if is_coded else column
        lowest, highest = (end.as_py() for end in compute.min_max(numbers).values())
        # Codes and turn numbers that lie close together need no search for the distinct ones.
        if lowest is not None and highest - lowest < len(column) and max(highest, -lowest) < 1 << 30:
            span = slice(lowest, highest + 1)
            values = column.dictionary[span] if is_coded else pa.array(np.arange(span.start, span.stop))
            if numbers.null_count:
                numbers = numbers.cast(pa.int32()).fill_null(span.stop)
                values = pa.concat_arrays([values, pa.nulls(1, values.type)])
            return numbers.to_numpy(), lowest, cells.comparable(values)
    codes, rows = cells.distinct([column])
    return codes, 0, cells.decoded(cells.take(column, rows))


def _joined(*parts: Any) -> Any:
    return compute.binary_join_element_wise(*parts, "")


def _csv_cells(values: Any) -> Any:
    texts = values.cast(pa.string()).fill_null("")
    return _escaped(texts, _SPECIAL_IN_CSV, _inert) if values.type == pa.string() else texts


def _json_cells(values: Any) -> Any:
    if values.type == pa.string():
        texts = _joined('"', _escaped(values, _SPECIAL_IN_JSON, lambda text: json.dumps(text)[1:-1]), '"')
    elif pa.types.is_floating(values.type):
        texts = compute.if_else(compute.is_finite(values), values, None).cast(pa.string())
        # Arrow writes 2.0 as 2, which readers would take for an integer.
        is_whole = compute.ascii_is_decimal(compute.ascii_ltrim(texts, "-"))
        texts = compute.if_else(is_whole, _joined(texts, ".0"), texts)
    else:
        texts = values.cast(pa.string())
    return texts.fill_null("null")


def _escaped(texts: Any, special: str, escape: Callable[[str], str]) -> Any:
    # Compiling the pattern takes longer than this look at the bytes, which clears most ids and labels.
    is_word = not cells.content(texts).tobytes().translate(None, _WORD_BYTES)
    if is_word and not compute.any(compute.starts_with(texts, "-")).as_py():
        return texts
    is_special = compute.match_substring_regex(texts, special).fill_null(False)
    escaped = pa.array(map(escape, texts.filter(is_special).to_pylist()), pa.string())
    return compute.replace_with_mask(texts, is_special, escaped)


def _inert(text: str) -> str:
    """Text that no spreadsheet takes for a formula and no terminal for a command."""
    text = _FORMULA.sub(r"\1'", printable(text))
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text
