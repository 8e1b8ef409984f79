"""Opens whatever `read` was given as a series of `Source`s."""

import os
import re
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tctl._util.files import expanded
from tctl._util.limits import MAX_ROW_BYTES
from tctl._util.progress import progress
from tctl.errors import InputError, TctlWarning
from tctl.io.columns import Batch, Loader, Request, Source, header_key
from tctl.io.formats.delimited import open_delimited
from tctl.io.formats.frames import open_frame, open_records
from tctl.io.formats.textfile import ARCHIVES, COMPRESSIONS, TextFile

_PARQUET = {".parquet", ".pq"}
_JSON_LINES = {".jsonl", ".ndjson"}
_WORKBOOKS = {".xlsx", ".xlsm"}
_LOGS = _PARQUET | _JSON_LINES | _WORKBOOKS | {".csv", ".tsv"}
_OTHER_WORKBOOKS = {".xls", ".xlsb", ".ods", ".numbers"}
_LOG_LIKE = _LOGS | _OTHER_WORKBOOKS | ARCHIVES | {".json", ".txt", ".tab", ".feather", ".arrow"}


def open_sources(source: Any, request: Request, encoding: str, seen: set[str]) -> Generator[Source]:
    """Close it when done, since it may be showing the progress."""
    if isinstance(source, Source):
        yield source
    elif isinstance(source, (str, os.PathLike)):
        path, sizes = expanded(source), {f: f.stat().st_size for f in files_to_read(source, _LOGS, seen)}
        with progress(path.name, sum(sizes.values()) or None, delay=0.5) as advance:
            for file, size in sizes.items():
                opened = _open_partition(file, file.relative_to(path).parts[:-1], request, encoding)
                yield replace(opened, loaders=_counted(opened, size, advance))
    elif isinstance(source, (list, tuple)) and source and isinstance(source[0], Mapping):
        yield open_records(source, request, "the rows", lambda row: f"row {row} (from 0)")
    elif isinstance(source, (list, tuple)):
        for part in source:
            yield from open_sources(part, request, encoding, seen)
    else:
        yield open_frame(source, request)


def _counted(source: Source, n_bytes: int, advance: Callable[[int], None]) -> Iterator[Loader]:
    told = 0
    for load in source.loaders:
        done = int(n_bytes * source.share_read())
        advance(done - told)
        told = done
        yield load
    advance(n_bytes - told)


def name_of(source: Any, otherwise: str) -> str:
    return str(source) if isinstance(source, (str, os.PathLike)) else otherwise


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
        and not any(part.startswith((".", "_", "~$")) for part in path.parts[len(folder.parts) :])
    ]
    # By number too, so that a dialogue cut in two by part-9 and part-10 keeps its order.
    return sorted(files, key=lambda path: (re.sub(r"[0-9]+", lambda n: n[0].zfill(20), str(path)), path))


def files_to_read(source: str | os.PathLike[str], formats: set[str], seen: set[str]) -> list[Path]:
    """The files at a path, none of which may be among those `seen`, to which they are added."""
    if source == "":
        raise InputError("The log's path is empty. Name a file or a folder.")
    path = expanded(source)
    if not path.exists():
        raise InputError(f"{path}: there is no such file. Check the path.")
    if path.name.startswith("~$") and path.is_file():
        raise InputError(
            f"{path} is the lock file that Office keeps beside an open workbook. Give the workbook itself, "
            "whose name has no ~$."
        )
    found = files_in(path, _LOG_LIKE)
    files = [file for file in found if file == path or format_of(file) in formats]
    endings = ", ".join(sorted(formats))
    if not files:
        raise InputError(f"{path} holds no log: no file ends in {endings}.")
    if others := set(found).difference(files):
        warnings.warn(
            f"Left out {len(others):,} of the files in {path}, such as {min(others)}, because only those "
            f"that end in {endings} are read. If they are logs, list the files or convert them.",
            TctlWarning,
            stacklevel=2,
        )
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise InputError(f"{file} is in the log twice, which would repeat its dialogues. Give it once.")
        seen.add(real)
    return files


def partition_cells(folders: tuple[str, ...]) -> dict[str, str]:
    """The values that folders such as task=7 give, as Hive writes them."""
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {key: unquote(text).replace("__HIVE_DEFAULT_PARTITION__", "") for key, text in pairs}


def _open_partition(path: Path, folders: tuple[str, ...], request: Request, encoding: str) -> Source:
    """A file whose folders, such as group=ann, may give columns that it lacks."""
    if not folders:
        return _open_file(path, request, encoding)
    given = {header_key(key): value for key, value in partition_cells(folders).items()}
    # A folder such as reward=shaped is likelier to name an experiment.
    unnamed = {role for role in ("reward", "propensity") if request.optional.get(role) == role}
    cells = {
        name: given[header_key(name)]
        for name in request.wanted
        if header_key(name) in given and name not in unnamed | request.guessed
    }
    if not cells:
        return _open_file(path, request, encoding)
    if cells.keys() >= request.required.keys():
        raise InputError(
            f"{path}: its folders give every column that is needed. Store one of them in the files."
        )
    source = _open_file(path, replace(request, elsewhere=request.elsewhere.union(cells)), encoding)

    def filled(load: Loader) -> Batch:
        batch = load()
        n_rows = len(next(iter(batch.values())))
        # The file's own column comes first.
        return {name: pa.repeat(value, n_rows) for name, value in cells.items()} | batch

    loaders = (partial(filled, load) for load in source.loaders)
    return replace(source, loaders=loaders, partition=tuple(cells.values()))


def _open_file(path: Path, request: Request, encoding: str) -> Source:
    kind = format_of(path)
    if kind in _PARQUET:
        from tctl.io.formats.parquet import open_parquet

        return open_parquet(path, request)
    if kind in _WORKBOOKS:
        from tctl.io.formats.workbook import open_workbook

        return open_workbook(path, request)
    if kind in _JSON_LINES | {".json"}:
        from tctl.io.formats.json_lines import open_json

        return open_json(TextFile(path, encoding), request)
    if kind in _OTHER_WORKBOOKS:
        raise InputError(f"{path}: cannot read {kind} workbooks. Save the sheet as xlsx or CSV.")
    return open_delimited(TextFile(path, encoding, MAX_ROW_BYTES), request)
