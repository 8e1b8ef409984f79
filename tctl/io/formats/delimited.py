"""CSV and its relatives, as programs write them and as people save or type them.

A kernel splits the data. Python's csv module finds the header, and the line that a message is about.
"""

import csv
import heapq
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, tee
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from tctl._core.text.csv_cells import split_cells
from tctl._core.text.quotes import whole_rows
from tctl.errors import InputError
from tctl.io.columns import MAX_TITLE_ROWS, BadRowError, Batch, Loader, Request, Source
from tctl.io.formats.textfile import TextFile
from tctl.io.roles import of_kind

_SEPARATORS = ",;\t|"


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]
    separator: str


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    # Python refuses very long cells, whose text does not matter here.
    short = (line if len(line) < 2000 else re.sub(r'[^,;\t|"\r\n]{500,}', "…", line) for line in lines)
    reader = csv.reader(short, delimiter=separator, skipinitialspace=True)
    while True:
        first_line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = []
        yield _Row(first_line, reader.line_num, cells, separator)


def open_delimited(file: TextFile, request: Request) -> Source:
    """The header is the first row that holds the requested columns, and it shows the separator."""
    top = file.first_lines(2 * MAX_TITLE_ROWS)
    if not "".join(top).strip():
        raise InputError(f"{file.path} is empty. A log needs a header and one row per decision.")
    readings = (islice(_rows(top, separator), MAX_TITLE_ROWS) for separator in _SEPARATORS)
    rows, again = tee(heapq.merge(*readings, key=lambda row: (row.first_line, -len(row.cells))))
    header = next(islice(again, request.best_header(row.cells for row in rows), None))
    if request.count_in(header.cells) < len(request.required):
        if top[0].startswith(("PAR1", "PK\3\4", "\x1f\udc8b", "{", "[")):
            raise InputError(
                f"{file.path} is not CSV text, and only a file's name shows another format. Give a file "
                "whose name ends in .parquet, .xlsx, .jsonl, .json or .csv.gz."
            )
        if re.search("[\0\udc80-\udcff]", top[0] + "".join(header.cells)):
            raise file.wrong_encoding()
    positions = request.locate(header.cells, f"{file.path}, line {header.last_line}")
    if header.first_line > 1:
        near = list(_rows(top, header.separator))
        request.refuse_data_above(
            [row.cells for row in near],
            near.index(header),
            lambda i: f"{file.path}, line {near[i].first_line}",
        )
    n_bytes = len("".join(top[: header.last_line]).encode(errors="surrogateescape"))
    # Other cells are trimmed anyway, but what was said keeps its spaces unless the header shows padding.
    is_padded = header.separator + " " in top[header.last_line - 1]
    body = _Body(
        file, header, positions, set(of_kind("text", request.optional).values() if is_padded else ())
    )
    return Source(
        body.loaders(n_bytes), body.place, header.separator == ";", share_read=lambda: file.share_read
    )


def _fail(error: BadRowError) -> Batch:
    raise error


def _end(offsets: Any) -> int:
    """Where a column's bytes end. Its buffer has room to spare."""
    return memoryview(offsets).cast("i")[-1]


@dataclass
class _Body:
    file: TextFile
    header: _Row
    positions: dict[str, int]
    padded: set[str]

    def loaders(self, skip: int) -> Iterator[Loader]:
        def cut(text: memoryview, is_last: bool) -> int:
            end, swallows = whole_rows(text, ord(self.header.separator), len(self.header.cells), is_last)
            if swallows and not end:
                raise BadRowError(
                    0,
                    "a quotation mark opens a cell and is not closed on its line, so the cell swallows the "
                    'next rows. Close it, and write a quotation mark inside a cell as "".',
                )
            return end

        try:
            yield from (partial(self._load, block) for block in self.file.blocks(cut, skip))
        except BadRowError as error:
            # It takes its turn behind the blocks before it, whose rows give its line.
            yield partial(_fail, error)

    def _load(self, block: memoryview) -> Batch:
        kept = sorted(set(self.positions.values()))
        separator, width = ord(self.header.separator), len(self.header.cells)
        n_rows, wrong_width, buffers = split_cells(block, separator, width, kept, pa.allocate_buffer)
        if wrong_width:
            raise self._misfit(block, n_rows, wrong_width)
        # Inferring types would make 007 and 7 one id, and take the label NA for a missing value.
        columns = {
            position: pa.Array.from_buffers(pa.binary(), n_rows, [None, offsets, data[: _end(offsets)]])
            for position, (offsets, data) in zip(kept, buffers, strict=True)
        }
        batch = {name: columns[position] for name, position in self.positions.items()}
        return batch | {
            name: compute.replace_substring_regex(batch[name], "^ +", "")
            for name in self.padded & batch.keys()
        }

    def _misfit(self, block: memoryview, index: int, width: int) -> BadRowError:
        lines = io.StringIO(str(block, "utf-8", "replace"), newline="")
        widths = [len(row.cells) for row in self._counted(lines)]
        if len(widths) > 1 and set(widths) - {0} == {len(self.header.cells) + 1}:
            return BadRowError(
                0,
                "every row has one cell more than the header, as when R writes row names. Add a name for "
                "that column to the header, or write the file with row.names=FALSE.",
            )
        return BadRowError(
            index,
            f"the row has {width} cells but the header has {len(self.header.cells)}. Put quotes around text "
            f"that holds {self.header.separator!r}, fill in missing cells, or delete the row if it is a "
            "note.",
        )

    def _is_blank(self, text: str) -> bool:
        return not text.strip(' \t"' + self.header.separator)

    def _counted(self, lines: Iterable[str]) -> Iterator[_Row]:
        """The rows that reach a batch: all but the blank ones of the wrong width."""
        for row in _rows(lines, self.header.separator):
            if len(row.cells) in (0, len(self.header.cells)) or not self._is_blank("".join(row.cells)):
                yield row

    def place(self, index: int) -> str:
        rows = self._counted(islice(self.file.lines(), self.header.last_line, None))
        for row in islice(rows, index, None):
            return f"{self.file.path}, line {self.header.last_line + row.first_line}"
        return f"{self.file.path}, row {index + 1}"
