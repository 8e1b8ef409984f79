"""Opens whatever `read` was given as a series of `Source`s."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tctl.errors import InputError
from tctl.io.columns import Request, Source
from tctl.io.delimited import open_delimited
from tctl.io.frames import open_frame, open_records
from tctl.io.textfile import COMPRESSIONS, TextFile

_PARQUET = {".parquet", ".pq"}
_JSON_LINES = {".jsonl", ".ndjson"}
_WORKBOOKS = {".xlsx", ".xlsm"}
_LOGS = _PARQUET | _JSON_LINES | _WORKBOOKS | {".csv", ".tsv"}


def open_sources(source: Any, request: Request, encoding: str) -> Iterator[Source]:
    if isinstance(source, Source):
        yield source
    elif isinstance(source, (str, os.PathLike)):
        path = Path(source).expanduser()
        for file in files_in(path, _LOGS):
            yield _open_file(file, request, encoding)
    elif isinstance(source, (list, tuple)) and source and isinstance(source[0], Mapping):
        yield open_records(source, request, "the rows", lambda row: f"row {row} (from 0)")
    elif isinstance(source, (list, tuple)):
        for part in source:
            yield from open_sources(part, request, encoding)
    else:
        yield open_frame(source, request)


def format_of(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def files_in(folder: Path, formats: set[str]) -> list[Path]:
    """A file itself, or a folder's logs without the checkpoints, locks and unfinished parts beside them."""
    if not folder.is_dir():
        return [folder]
    files = [
        path
        for path in folder.rglob("*")
        if format_of(path) in formats
        and path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} holds no log: no file ends in {', '.join(sorted(formats))}.")
    # By number too, so that a dialogue cut in two by part-9 and part-10 keeps its order.
    return sorted(files, key=lambda path: (re.sub(r"[0-9]+", lambda n: n[0].zfill(20), str(path)), path))


def _open_file(path: Path, request: Request, encoding: str) -> Source:
    if not path.exists():
        raise InputError(f"{path}: there is no such file. Check the path.")
    kind = format_of(path)
    if kind in _PARQUET:
        from tctl.io.parquet import open_parquet

        return open_parquet(path, request)
    if kind in _WORKBOOKS:
        from tctl.io.workbook import open_workbook

        return open_workbook(path, request)
    if kind in _JSON_LINES | {".json"}:
        from tctl.io.json_lines import open_json

        return open_json(TextFile(path, encoding), request)
    if kind in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: cannot read {kind} workbooks. Save the sheet as xlsx or CSV.")
    return open_delimited(TextFile(path, encoding), request)
