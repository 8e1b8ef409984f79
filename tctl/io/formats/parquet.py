"""A Parquet file, as a stream of batches."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tctl.errors import InputError
from tctl.io import cells
from tctl.io.columns import Batch, Loader, Request, Source
from tctl.io.formats import frames


def open_parquet(path: Path, request: Request) -> Source:
    share_read = 0.0

    def loaders() -> Iterator[Loader]:
        nonlocal share_read
        for batch, share in _batches(path, request):
            share_read = share
            yield batch.copy

    return Source(loaders(), lambda row: f"{path}, row {row + 1}", share_read=lambda: share_read)


def _batches(path: Path, request: Request) -> Iterator[tuple[Batch, float]]:
    """Each batch, and the share of the rows that has been read with it."""
    try:
        with parquet.ParquetFile(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
            flat = {column.path for column in file.schema}
        ranges = {name: index for name, index in _ranges(schema).items() if len(index) == metadata.num_rows}
        header = [*schema.names, *ranges]
        stored = {name: header[i] for name, i in request.locate(header, str(path)).items()}
        for name, column in stored.items():
            if column not in ranges and b"pandas.period" in (schema.field(column).metadata or {}).values():
                raise InputError(f"{path}, column {name!r}: {cells.PANDAS_ONLY}")
        # Labels are stored as codes already, and decoding them would only make more work.
        labels = [stored[name] for name in (*request.state, *request.action) if stored.get(name) in flat]
        with parquet.ParquetFile(
            path, metadata=metadata, read_dictionary=labels, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            wanted, start = list(set(stored.values()).difference(ranges)), 0
            for batch in file.iter_batches(frames.BATCH_ROWS, columns=wanted, use_threads=False):
                rows = slice(start, start := start + len(batch))
                columns = {
                    name: pa.array(ranges[column][rows], pa.int64()) if column in ranges else batch[column]
                    for name, column in stored.items()
                }
                yield columns, start / max(metadata.num_rows, 1)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None


def _ranges(schema: Any) -> dict[str, range]:
    """pandas stores an evenly spaced index as a note, with no column."""
    try:
        notes = [note for note in schema.pandas_metadata["index_columns"] if isinstance(note, dict)]
        named = [note for note in notes if note["name"] not in (None, *schema.names)]
        return {str(note["name"]): range(note["start"], note["stop"], note["step"]) for note in named}
    except TypeError, KeyError, ValueError:
        return {}
