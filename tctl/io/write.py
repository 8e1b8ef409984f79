"""Writes tables. CSV is for spreadsheets and terminals, so it keeps text inert; the others keep it exact."""

import json
import math
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import compute, csv

from tctl._archive import replacing
from tctl._table import UNPRINTABLE, Table, printable
from tctl._types import FilePath
from tctl.errors import InputError

_FORMULA = r"^\s*[=+\-@]"
_PLAIN_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def format_of(path: FilePath) -> str:
    """The format that a file's name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(
            f"{path}: cannot write {suffix} files. End the name in .csv, .tsv, .json, .jsonl or .parquet."
        )
    return "csv" if suffix in ("", ".txt") else suffix[1:]


def save_table(table: Table, path: FilePath) -> None:
    kind = format_of(path)
    with replacing(path) as file:
        write_table(table, file, kind)


def write_table(table: Table, file: IO[bytes], kind: str) -> None:
    arrow = table.to_arrow()
    if kind == "parquet":
        from pyarrow import parquet

        parquet.write_table(arrow, file)
    elif kind in ("json", "jsonl"):
        opening, between, closing = ("[", ",\n", "]\n") if kind == "json" else ("", "\n", "\n")
        file.write(opening.encode())
        for i, batch in enumerate(arrow.to_batches(1 << 16)):
            file.write((between * (i > 0) + between.join(map(to_json, batch.to_pylist()))).encode())
        file.write(closing.encode())
    else:
        _write_delimited(arrow, file, "\t" if kind == "tsv" else ",")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, (list, tuple, Table)):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent)


def _write_delimited(arrow: Any, file: IO[bytes], separator: str) -> None:
    columns = [_inert(column) if column.type == pa.string() else column for column in arrow.columns]
    header = [_inert(pa.array([name])) for name in arrow.column_names]
    for part in (header, columns):
        # Arrow quotes all text or none. A spreadsheet may split on a semicolon too.
        special = any(column.type == pa.string() and _any_match(column, '[",;]') for column in part)
        quoting = "needed" if special else "none"
        options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
        csv.write_csv(pa.table(part, names=arrow.column_names), file, options)


def _any_match(text: Any, pattern: str) -> bool:
    return bool(compute.any(compute.match_substring_regex(text.unique(), pattern)).as_py())


def _inert(text: Any) -> Any:
    """Text that no spreadsheet takes for a formula and no terminal for a command."""
    if not _any_match(text, f"{_FORMULA}|{UNPRINTABLE}"):
        return text
    distinct = text.unique().drop_null()
    safe = pa.array([printable(cell) for cell in distinct.to_pylist()], pa.string())
    formula = compute.and_not(*(compute.match_substring_regex(safe, p) for p in (_FORMULA, _PLAIN_NUMBER)))
    safe = compute.if_else(formula, compute.binary_join_element_wise("'", safe, ""), safe)
    return safe.take(compute.index_in(text, distinct))
