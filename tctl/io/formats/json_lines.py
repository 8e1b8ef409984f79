"""JSON Lines, and a JSON array of rows.

Arrow parses a block whose lines keep the keys and types of its first ones. Python, which is several times
slower, parses the others, such as those where a field is a number in one row and text in another.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import json as arrow_json

from tctl.errors import InputError
from tctl.io.columns import BadRowError, Batch, Place, Request, Source
from tctl.io.formats.frames import columns_of, has_twins, keys_of, open_records
from tctl.io.formats.textfile import TextFile, whole_lines
from tctl.io.roles import kind_of

_SAMPLE_LINES, _SAMPLE_BYTES = 100, 1 << 18
_PEEK_BYTES = 1 << 14
_DECODER = msgspec.json.Decoder(dict[str, Any])


def open_json(file: TextFile, request: Request) -> Source:
    def place(row: int) -> str:
        return f"{file.path}, line {next(islice(_filled_lines(file), row, None), (row + 1,))[0]}"

    start = file.start(_PEEK_BYTES).lstrip()
    if b"\0" in start[:4]:
        raise file.wrong_encoding()
    if start.startswith(b"["):
        return _open_array(file, request)
    if not start and not any(_filled_lines(file)):
        raise InputError(f"{file.path} is empty. A log needs one row per decision.")
    loaders = (partial(_load, block, request, str(file.path)) for block in file.blocks(whole_lines))
    source = Source(loaders, place, share_read=lambda: file.share_read)
    try:
        _require_columns(file, request)
    except BadRowError as error:
        raise Place(source, 0).error(error) from None
    return source


def _filled_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(file.lines(), 1) if line.strip(" \t\r\n"))


def _open_array(file: TextFile, request: Request) -> Source:
    text = file.whole()
    try:
        records = _array(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is not a JSON array ({error}). Write one object per line.") from None
    return open_records(records, request, str(file.path), lambda row: f"{file.path}, object {row + 1}")


def _array(text: bytes) -> Any:
    """Decoded a row at a time, since Ctrl-C would have to wait for one call that decoded them all."""
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return [_DECODER.decode(row) for row in msgspec.json.decode(text, type=list[msgspec.Raw])]
    return json.loads(text.decode(errors="surrogateescape"), object_hook=lambda row: row)


def _require_columns(file: TextFile, request: Request) -> None:
    """A row may leave keys out, so a required one is missing only if no row has it."""
    keys: dict[str, Any] = {}
    for index, (_, line) in enumerate(_filled_lines(file)):
        n_keys = len(keys)
        keys.update(_record(line.encode(errors="surrogateescape"), index))
        if len(keys) > n_keys and request.count_in(list(keys)) == len(request.required):
            return
    request.locate(list(keys), str(file.path))


def _load(block: memoryview, request: Request, where: str) -> Batch:
    with suppress(pa.ArrowException, UnicodeError):
        if batch := _load_with_arrow(block, request, where):
            return batch
    records = _records(block)
    blank = dict.fromkeys(request.required, pa.nulls(len(records)))
    return blank | columns_of(records, request, where, strict=False)


def _load_with_arrow(block: memoryview, request: Request, where: str) -> Batch | None:
    # Python is as quick on lines that are too long to fill the sample.
    sample = _records(block[: whole_lines(block[:_SAMPLE_BYTES], False)], _SAMPLE_LINES)
    header = keys_of(sample)
    if len(sample) < _SAMPLE_LINES or has_twins(header):
        return None
    keys = {name: header[i] for name, i in request.locate(header, where, strict=False).items()}
    if not keys.keys() >= {request.dialogue, *request.required}:
        return None
    types = {key: pa.infer_type([record.get(key) for record in sample]) for key in header}
    types |= {key: pa.string() for key, kind in types.items() if pa.types.is_null(kind)}
    for role, name in request.optional.items():
        if name in keys and kind_of(role) in (
            "score",
            "pre",
            "post",
            "reward",
            "propensity",
            "numbers",
            "hidden",
        ):
            types[keys[name]] = pa.float64()
    table = arrow_json.read_json(
        pa.py_buffer(block),
        arrow_json.ReadOptions(use_threads=False, block_size=min(len(block) + 1, 1 << 30)),
        # A key that the first lines lack may be a column that is wanted, or another spelling of one.
        arrow_json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="error"),
    )
    # Arrow does not check that the text is UTF-8.
    table.validate(full=True)
    # Python tells a blank row from one with other keys.
    return None if table[keys[request.dialogue]].null_count else {n: table[key] for n, key in keys.items()}


def _records(block: memoryview, limit: int | None = None) -> list[dict[str, Any]]:
    lines = filter(None, (line.strip(b" \t") for line in bytes(block).splitlines()))
    return [_record(line, index) for index, line in enumerate(islice(lines, limit))]


def _record(line: bytes, index: int) -> dict[str, Any]:
    try:
        return _DECODER.decode(line)
    except msgspec.DecodeError, ValueError, RecursionError:
        pass
    try:
        # Python's own parser also takes the NaN that it writes.
        if isinstance(record := json.loads(line.decode()), dict):
            return record
        cause = ""
    except UnicodeError:
        raise BadRowError(index, "not UTF-8 text. Name the file's encoding (--encoding).") from None
    except (ValueError, RecursionError) as error:
        cause = f" ({getattr(error, 'msg', 'too large')})"
    raise BadRowError(index, f"not a JSON object{cause}. Write one object per line.")
