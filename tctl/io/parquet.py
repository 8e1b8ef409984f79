"""A Parquet file, as a stream of batches."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from tctl.errors import InputError
from tctl.io import frames
from tctl.io.columns import Batch, Request, Source


def open_parquet(path: Path, request: Request) -> Source:
    return Source(_batches(path, request), lambda row: f"{path}, row {row + 1}")


def _batches(path: Path, request: Request) -> Iterator[Batch]:
    try:
        with parquet.ParquetFile(path) as file:
            metadata, header = file.metadata, file.schema_arrow.names
            flat = {column.path for column in file.schema}
        stored = {name: header[i] for name, i in request.locate(header, str(path)).items()}
        # Labels are stored as codes already, and decoding them would only make more work.
        labels = [stored[name] for name in (*request.state, *request.action) if stored[name] in flat]
        with parquet.ParquetFile(
            path, metadata=metadata, read_dictionary=labels, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            wanted = list(set(stored.values()))
            for batch in file.iter_batches(frames.BATCH_ROWS, columns=wanted, use_threads=False):
                yield {name: batch[column] for name, column in stored.items()}
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None
