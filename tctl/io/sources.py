"""Opens whatever `read` was given as a series of `Source`s."""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tctl._labels import spelling
from tctl.errors import InputError
from tctl.io.columns import Request, Source
from tctl.io.delimited import open_delimited, open_text

BATCH_ROWS = 1 << 17
_PARQUET = {".parquet", ".pq"}
_JSON_LINES = {".jsonl", ".ndjson"}
_LOGS = _PARQUET | _JSON_LINES | {".csv", ".tsv"}
_COMPRESSED = {".gz", ".bz2", ".zst"}


def open_sources(source: Any, request: Request, encoding: str) -> Iterator[Source]:
    if isinstance(source, Source):
        yield source
    elif isinstance(source, (str, os.PathLike)):
        path = Path(source).expanduser()
        for file in _files_in(path) if path.is_dir() else [path]:
            yield _open_file(file, request, encoding)
    elif isinstance(source, (list, tuple)) and source and isinstance(source[0], Mapping):
        yield _open_records(source, request, "the rows", lambda row: f"row {row} (from 0)")
    elif isinstance(source, (list, tuple)):
        for part in source:
            yield from open_sources(part, request, encoding)
    else:
        yield _open_frame(source, request, "the table", lambda row: f"the table, row {row} (from 0)")


def _format(path: Path) -> str:
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()


def _files_in(folder: Path) -> list[Path]:
    files = [path for path in folder.rglob("[!._]*") if path.is_file() and _format(path) in _LOGS]
    if not files:
        raise InputError(f"{folder} holds no log: no file ends in {', '.join(sorted(_LOGS))}.")
    return sorted(files)


def _open_file(path: Path, request: Request, encoding: str) -> Source:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path.")
    if _format(path) in _PARQUET:
        return Source(_parquet_batches(path, request), lambda row: f"{path}, row {row + 1}")
    if _format(path) in _JSON_LINES | {".json"}:
        return _open_json_lines(path, request, encoding)
    if _format(path) in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    return open_delimited(path, request, encoding)


def _parquet_batches(path: Path, request: Request) -> Iterator[dict[str, Any]]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            header = file.schema_arrow.names
            stored = {name: header[i] for name, i in request.locate(header, str(path)).items()}
            for batch in file.iter_batches(BATCH_ROWS, columns=list(set(stored.values()))):
                yield {name: batch[column] for name, column in stored.items()}
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None


def _open_json_lines(path: Path, request: Request, encoding: str) -> Source:
    # Arrow's reader is not used: it refuses a field that is a number in one row and text in another,
    # and rewrites ids that look like dates.
    records, lines = [], []
    with open_text(path, encoding) as file:
        for number, line in _numbered(file, path):
            try:
                # Numbers keep the spelling that they were logged with.
                record = json.loads(line, parse_float=str, parse_int=str)
            except (ValueError, RecursionError) as error:
                record = getattr(error, "msg", error)
            if not isinstance(record, dict):
                raise InputError(f"{path}, line {number}: not a JSON object. Write one object per line.")
            records.append(record)
            lines.append(number)
    return _open_records(records, request, str(path), lambda row: f"{path}, line {lines[row]}")


def _numbered(file: io.TextIOWrapper, path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file, 1):
        if "\ufffd" in line or "\0" in line:
            raise InputError(
                f"{path}, line {number}: not {file.encoding} text. Name its encoding (--encoding)."
            )
        if not line.isspace():
            yield number, line


def _open_records(
    records: Sequence[Mapping[str, Any]], request: Request, where: str, place: Callable[[int], str]
) -> Source:
    header = list(dict.fromkeys(key for record in records for key in record))
    wanted = [header[i] for i in request.locate(header, where).values()]
    return _open_frame(
        {key: [record.get(key) for record in records] for key in wanted}, request, where, place
    )


def _open_frame(frame: Any, request: Request, where: str, place: Callable[[int], str]) -> Source:
    if hasattr(frame, "reset_index") and any(
        name not in (None, *frame.columns) for name in frame.index.names
    ):
        frame = frame.reset_index(allow_duplicates=True)
    if isinstance(frame, Mapping):
        header = list(frame)
        if any(isinstance(column, str) or not hasattr(column, "__len__") for column in frame.values()):
            raise InputError(
                "A dict of columns needs a list of values per column. Put a single row in a list."
            )
    elif hasattr(frame, "iloc") or hasattr(frame, "get_column") or hasattr(frame, "column_names"):
        header = list(getattr(frame, "column_names", None) or frame.columns)
    elif hasattr(frame, "__arrow_c_stream__"):
        frame = pa.table(frame)
        header = frame.column_names
    else:
        raise InputError(
            f"Cannot read a log from a {type(frame).__name__}. Pass a path, a pandas, polars or Arrow "
            "table, a dict of columns or a list of row dicts."
        )
    columns = {name: _to_arrow(frame[header[i]]) for name, i in request.locate(header, where).items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = {name: len(column) for name, column in columns.items()}
        raise InputError(f"{where}: the columns must be equally long, but their lengths are {lengths}.")
    batches = pa.table(columns).to_batches(BATCH_ROWS)
    return Source(({name: batch[name] for name in columns} for batch in batches), place)


def _to_arrow(column: Any) -> Any:
    try:
        if hasattr(column, "__arrow_c_stream__"):
            return pa.chunked_array(column)
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Numbers and text in one column.
        return pa.array([spelling(value) for value in column], pa.string())
