"""Opens whatever `read_transcripts` was given as a series of batches of conversations."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tctl._util.files import expanded
from tctl._util.parallel import stream
from tctl._util.progress import progress
from tctl.errors import InputError
from tctl.io.columns import header_key
from tctl.io.formats.textfile import COMPRESSIONS, TextFile, whole_lines
from tctl.io.sources import files_in, files_to_read, format_of, partition_cells
from tctl.transcripts.dialects import DIALECT_FIELDS
from tctl.transcripts.records import DEFAULT_FIELD, HALVES, is_bare, records_in
from tctl.transcripts.scanned import Scanned, Scratch, scanned
from tctl.transcripts.turns import ChatColumns
from tctl.transcripts.values import brief, native

_JSON_LINES, _PARQUET = {".jsonl", ".ndjson"}, {".parquet", ".pq"}
_JSON = {".json", *_JSON_LINES}
_SHEETS = {".csv", ".tsv", ".xlsx", ".xlsm", ".xls"}
_SPACE = re.compile(r"[\s\ufeff]*")
_HEAD_BYTES, _BATCH_SIZE = 1 << 20, 2000
# Small files are read together, until they come to this.
_BLOCK_BYTES = 1 << 21
_NESTED = re.compile(rb'[:\[]\s*"?\[\s*["{]|^\[\s*\{.*\]\s*\n\[')
_MESSAGE_KEY = re.compile(rb'"(role|from|step_id|event|kwargs|call_id|type\\*":\s*\\*"(human|ai))\\*"')
_RECORD_KEY = re.compile(
    rb'"observations"\s*:\s*\[\s*["{]|"((resource|scope)_?[sS]pans|parent_?[oO]bservation_?[iI]d|gen_ai\.[\w.]+)"\s*:'
)


#: Some files, or parts of files.
type _Block = list[tuple[TextFile, memoryview]]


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
    return _PARQUET if path.is_dir() and files_in(path, _PARQUET) and not files_in(path, _JSON) else _JSON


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
            yield from self._in_paths([source], seen)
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
                    yield from self._in_paths(items, seen)
                else:
                    yield from _batches(("", item) for item in items)
        else:
            raise InputError(
                f"Cannot read transcripts from {brief(source)}. Pass a path or a list of conversations."
            )

    def _in_paths(self, sources: Iterable[Any], seen: set[str]) -> Iterator[Conversations]:
        root_of = {
            file: root
            for source in sources
            for root in [expanded(source)]
            for file in files_to_read(source, _formats_in(root), seen)
        }
        for kind, alike in groupby(root_of, format_of):
            files = list(alike)
            if kind in _SHEETS:
                raise InputError(
                    f"{files[0]} is not JSON or Parquet. Load it, with pandas say, and pass the table."
                )
            if kind in _PARQUET:
                for file in files:
                    folders = file.relative_to(root_of[file]).parts[:-1]
                    yield from _in_parquet(file, partition_cells(folders), _BATCH_SIZE)
            else:
                yield from self._in_json(files, kind in _JSON_LINES)

    def _in_json(self, paths: list[Path], by_line: bool) -> Iterator[Conversations]:
        def scan(block: _Block) -> tuple[_Block, Scanned | None]:
            texts = [text for _, text in block]
            return block, scanned(
                texts, self.messages, self.format, by_line, scratch
            ) if self.may_scan else None

        scratch = Scratch()
        blocks = _blocks((TextFile(path, self.encoding) for path in paths), by_line)
        next_line: dict[TextFile, int] = {}
        with (
            progress("Reading transcripts", _size_of(paths), delay=1) as advance,
            closing(stream(scan, blocks, self.n_threads)) as results,
        ):
            for block, found in results:
                if found:
                    yield _placed(found, block, next_line if by_line else None)
                else:
                    yield from _batches(self._in_block(block, next_line if by_line else None))
                advance(sum(len(text) for _, text in block))

    def _in_block(self, block: _Block, next_line: dict[TextFile, int] | None) -> Iterator[tuple[str, Any]]:
        for file, text in block:
            if b"\0" in bytes(text[:4]):
                raise file.wrong_encoding()
            if next_line is None:
                yield from self._in_array(text, file) or self._in_texts([bytes(text)], file, 0)
            else:
                lines, first = bytes(text).split(b"\n"), next_line.get(file, 1)
                next_line[file] = first + len(lines) - 1
                yield from self._in_texts(lines, file, first)

    def _in_array(self, text: memoryview, file: TextFile) -> Iterator[tuple[str, Any]] | None:
        """A long list of conversations, parsed one by one to save memory and to let Ctrl-C in."""
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw]) if len(text) > _BLOCK_BYTES else []
        except ValueError, RecursionError:
            return None
        values = (_values_in(bytes(item), file, 0)[0] for item in items)
        if (first := next(values, None)) is None or is_bare([first[1]], self.messages):
            return None
        return chain([first], values)

    def _in_texts(self, texts: list[bytes], file: TextFile, first_line: int) -> Iterator[tuple[str, Any]]:
        """The conversations in some lines of a file, or with line 0 in all of it."""
        for line, text in enumerate(texts, first_line):
            for origin, value in _values_in(text, file, line):
                for record in records_in(value, self.messages):
                    yield origin, record


def _values_in(text: bytes, file: TextFile, line: int) -> list[tuple[str, Any]]:
    """Each with its origin."""
    try:
        return [(f"{file.path}, line {line}, " if line else f"{file.path}, ", msgspec.json.decode(text))]
    except ValueError, RecursionError:
        try:
            return _parse_leniently(text.decode(), str(file.path), line)
        except UnicodeError:
            raise file.wrong_encoding() from None


def _blocks(files: Iterable[TextFile], by_line: bool) -> Iterator[_Block]:
    block: _Block = []
    size = 0
    for file in files:
        for text in file.blocks(whole_lines) if by_line else [memoryview(file.whole())]:
            is_large = len(text) >= _BLOCK_BYTES // 4
            if block and (is_large or size >= _BLOCK_BYTES):
                yield block
                block, size = [], 0
            if is_large:
                yield [(file, text)]
            else:
                # A copy, since a short text may lie in a long buffer.
                block.append((file, memoryview(bytes(text))))
                size += len(text)
    if block:
        yield block


def _placed(found: Scanned, block: _Block, next_line: dict[TextFile, int] | None) -> Conversations:
    names = [str(file.path) for file, _ in block]
    if next_line is None:
        origins = [f"{names[piece]}, " for piece in found.pieces]
    else:
        firsts = []
        for (file, _), n_lines in zip(block, found.n_lines, strict=True):
            firsts.append(next_line.get(file, 1))
            next_line[file] = firsts[-1] + n_lines
        places = zip(found.pieces, found.lines, strict=True)
        origins = [f"{names[piece]}, line {firsts[piece] + line}, " for piece, line in places]
    return Conversations(origins, found.records, found.turns, found.declined)


def _size_of(paths: list[Path]) -> int | None:
    """The bytes of text, if the files tell."""
    is_packed = any(path.suffix.lower() in COMPRESSIONS for path in paths)
    return None if is_packed else sum(path.stat().st_size for path in paths) or None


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
