"""A Parquet file, a few row groups at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tctl.errors import InputError
from tctl.io import frames
from tctl.io.columns import Batch, Part, Request, Source

# A larger row group is streamed by one thread, instead of being loaded whole by any.
_MOST_CELLS_AT_ONCE = 10_000_000


def open_parquet(path: Path, request: Request) -> Source:
    return Source(_parts(path, request), lambda row: f"{path}, row {row + 1}")


def _parts(path: Path, request: Request) -> Iterator[Part]:
    @contextmanager
    def opened(**options: Any) -> Iterator[Any]:
        try:
            with parquet.ParquetFile(path, **options) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None

    with opened() as file:
        metadata, header = file.metadata, file.schema_arrow.names
        flat = {column.path for column in file.schema}
    stored = {name: header[i] for name, i in request.locate(header, str(path)).items()}
    wanted = {"columns": list(set(stored.values())), "use_threads": False}
    labels = [stored[name] for name in (*request.state, *request.action) if stored[name] in flat]
    reopened = partial(opened, metadata=metadata, read_dictionary=labels)

    def renamed(table: Any) -> Batch:
        return {name: table[column] for name, column in stored.items()}

    def load(groups: list[int]) -> Batch:
        with reopened() as file:
            return renamed(file.read_row_groups(groups, **wanted))

    groups, n_rows = [], 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        n_rows += metadata.row_group(group).num_rows
        if n_rows * len(stored) > _MOST_CELLS_AT_ONCE:
            with reopened(buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(frames.BATCH_ROWS, groups, **wanted):
                    yield renamed(batch)
        elif n_rows >= frames.BATCH_ROWS // 4 or group == metadata.num_row_groups - 1:
            yield partial(load, groups)
        else:
            continue
        groups, n_rows = [], 0
