"""Opens whatever `read_transcripts` was given as a series of batches of conversations."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from tctl._util.files import expanded
from tctl._util.parallel import stream
from tctl.errors import InputError
from tctl.io.columns import header_key
from tctl.io.formats.textfile import TextFile, whole_lines
from tctl.io.sources import files_in, files_to_read, format_of
from tctl.transcripts.dialects import DIALECT_FIELDS
from tctl.transcripts.records import DEFAULT_FIELD, HALVES, is_bare, records_in
from tctl.transcripts.scanned import Scanned, scanned
from tctl.transcripts.turns import ChatColumns
from tctl.transcripts.values import brief, native

_JSON_LINES, _PARQUET = {".jsonl", ".ndjson"}, {".parquet", ".pq"}
_JSON = {".json", *_JSON_LINES}
_SHEETS = {".csv", ".tsv", ".xlsx", ".xlsm", ".xls"}
_SPACE = re.compile(r"[\s\ufeff]*")
_HEAD_BYTES, _BATCH_SIZE = 1 << 20, 2000
_NESTED = re.compile(rb'[:\[]\s*"?\[\s*["{]|^\[\s*\{.*\]\s*\n\[')
_MESSAGE_KEY = re.compile(rb'"(role|from|step_id|event|kwargs|call_id|type\\*":\s*\\*"(human|ai))\\*"')
_RECORD_KEY = re.compile(
    rb'"observations"\s*:\s*\[\s*["{]|"((resource|scope)_?[sS]pans|parent_?[oO]bservation_?[iI]d|gen_ai\.[\w.]+)"\s*:'
)


class Conversations(NamedTuple):
    """Some records, each with its origin, such as "runs.jsonl, line 3, "."""

    origins: list[str]
    records: list[Any]
    #: Their turns, if the messages have been read already.
    turns: ChatColumns | None = None
    #: The positions of those that `turns` leaves out.
    unread: Sequence[int] = ()


def looks_like_transcripts(source: str) -> bool:
    """Whether a path leads to a file that starts with lists of messages, as no table's rows do."""
    path = expanded(source)
    first = next(iter(files_in(path, _formats_in(path))), None) if source else None
    if first is None or not first.is_file() or format_of(first) not in _JSON | _PARQUET:
        return False
    if format_of(first) in _PARQUET:
        rows = next(_in_parquet(first, {}, 1), Conversations([], [{}])).records
        keys = set(map(header_key, rows[0]))
        if keys & {DEFAULT_FIELD, *DIALECT_FIELDS} or keys >= set(HALVES[0]):
            return True
        head = json.dumps(rows, default=str, skipkeys=True).encode()
    else:
        # Without zero bytes, UTF-16 matches too.
        head = TextFile(first, "utf-8").start(_HEAD_BYTES).replace(b"\0", b"")
    has_halves = all(f'"{name}"'.encode() in head for name in HALVES[0])
    has_messages = _NESTED.search(head) and _MESSAGE_KEY.search(head)
    return bool(has_halves or has_messages or _RECORD_KEY.search(head))


def _formats_in(path: Path) -> set[str]:
    """A Parquet file among JSON files is likelier to hold results than more of the log."""
    return _PARQUET if path.is_dir() and not files_in(path, _JSON) and files_in(path, _PARQUET) else _JSON


@dataclass(frozen=True)
class Opener:
    messages: str
    encoding: str
    format: str
    #: Whether nothing is wanted of the messages but what `scanned` gives.
    may_scan: bool
    n_threads: int | None

    def open(self, source: Any, seen: set[str]) -> Iterator[Conversations]:
        if isinstance(source, (str, os.PathLike)):
            root = expanded(source)
            for file in files_to_read(source, _formats_in(root), seen):
                yield from self._in_file(file, file.relative_to(root).parts[:-1])
        elif isinstance(source, Mapping) or is_bare(source, self.messages):
            yield from _batches(("", record) for record in records_in(source, self.messages))
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            # Arrow would refuse a column whose messages differ in shape.
            named = [name for name in source.index.names if name is not None and name not in source.columns]
            yield from self.open((source.reset_index(named) if named else source).to_dict("records"), seen)
        elif hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
            for batch in pa.table(source).to_batches(_BATCH_SIZE):
                yield from _batches(("", record) for record in _rows(batch))
        elif isinstance(source, Iterable) and not isinstance(source, (bytes, io.IOBase)):
            if is_bare(listed := native(source), self.messages):
                source = [listed]
            for are_paths, items in groupby(source, _is_path):
                if are_paths:
                    yield from (batch for path in items for batch in self.open(path, seen))
                else:
                    yield from _batches(("", item) for item in items)
        else:
            raise InputError(
                f"Cannot read transcripts from {brief(source)}. Pass a path or a list of conversations."
            )

    def _in_file(self, path: Path, folders: tuple[str, ...]) -> Iterator[Conversations]:
        kind = format_of(path)
        if kind in _SHEETS:
            raise InputError(f"{path} is not JSON or Parquet. Load it, with pandas say, and pass the table.")
        if kind in _PARQUET:
            pairs = (folder.partition("=") for folder in folders)
            given = {
                key: unquote(text).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, text in pairs if text
            }
            yield from _in_parquet(path, given, _BATCH_SIZE)
            return
        file, by_line = TextFile(path, self.encoding), kind in _JSON_LINES

        def scan(block: memoryview) -> Scanned | memoryview:
            return (self.may_scan and scanned(block, self.messages, self.format, by_line)) or block

        line = 1
        with closing(
            stream(scan, file.blocks(whole_lines) if by_line else [memoryview(file.whole())], self.n_threads)
        ) as blocks:
            for block in blocks:
                if isinstance(block, Scanned):
                    name, lines = str(path), (block.lines + line).tolist()
                    origins = (
                        [f"{name}, line {at}, " for at in lines] if by_line else [f"{name}, "] * len(lines)
                    )
                    yield Conversations(origins, block.records, block.turns, block.declined)
                    line += block.n_lines
                elif b"\0" in bytes(block[:4]):
                    raise file.wrong_encoding()
                else:
                    texts = bytes(block).split(b"\n") if by_line else [bytes(block)]
                    yield from _batches(self._in_texts(texts, file, line if by_line else 0))
                    line += len(texts) - 1

    def _in_texts(self, texts: list[bytes], file: TextFile, first_line: int) -> Iterator[tuple[str, Any]]:
        """The conversations in some lines of a file, or with line 0 in all of it."""
        path = str(file.path)
        for line, text in enumerate(texts, first_line):
            try:
                values = [(f"{path}, line {line}, " if line else f"{path}, ", msgspec.json.decode(text))]
            except ValueError, RecursionError:
                try:
                    values = _parse_leniently(text.decode(), path, line)
                except UnicodeError:
                    raise file.wrong_encoding() from None
            for origin, value in values:
                for record in records_in(value, self.messages):
                    yield origin, record


def _is_path(item: object) -> bool:
    return isinstance(item, os.PathLike) or (
        isinstance(item, str) and not re.match(r'\s*(\[\s*)?\{\s*"', item)
    )


def _batches(placed: Iterator[tuple[str, Any]]) -> Iterator[Conversations]:
    while some := list(islice(placed, _BATCH_SIZE)):
        yield Conversations([origin for origin, _ in some], [record for _, record in some])


def _in_parquet(path: Path, partitions: dict[str, str], batch_size: int) -> Iterator[Conversations]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            row = 0
            for batch in file.iter_batches(batch_size):
                origins = [f"{path}, row {row + i + 1}, " for i in range(len(batch))]
                yield Conversations(origins, [partitions | record for record in _rows(batch)])
                row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None


def _rows(batch: Any) -> list[dict[str, Any]]:
    return list(batch.to_pylist(maps_as_pydicts="lossy"))


def _parse_leniently(text: str, path: str, line: int) -> list[tuple[str, Any]]:
    """Python's parser names a fault's line, and reads the NaN and the half emoji that Python writes."""
    decoder, values = json.JSONDecoder(strict=False), []
    number, counted, end = line or 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            remedy = "Write one whole conversation per line, or name the file .json if they span lines."
            raise InputError(
                f"{path}, line {line or error.lineno}, column {error.colno}: not JSON ({error.msg}). "
                + (remedy if line else "Correct it, or export the file again as JSON or JSON Lines.")
            ) from None
        except ValueError, RecursionError:
            raise InputError(
                f"{path}, line {number}: a value is nested too deeply, or a number is too long. Remove it."
            ) from None
        values.append((f"{path}, line {number}, ", value))
    return values if line or len(values) != 1 else [(f"{path}, ", values[0][1])]
