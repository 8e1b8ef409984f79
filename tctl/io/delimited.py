"""CSV and its relatives, as programs write them and as people save or type them.

Arrow parses the data. Python's csv module finds the header, and the line that a message is about.
"""

import codecs
import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from tctl.errors import InputError
from tctl.io.columns import Request, Source

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50
_BLOCK_BYTES = 1 << 22


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """A possibly compressed file as text, with U+FFFD for bytes that do not decode."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    codec = "utf-8-sig" if codec == "utf-8" else codec
    return io.TextIOWrapper(pa.input_stream(path), codec, errors="replace", newline="")


def open_delimited(path: Path, request: Request, encoding: str) -> Source:
    """The header is the first row that holds the requested columns, and it shows the separator."""
    candidates = [
        (request.count_in(cells), -first_line, len(cells), last_line, separator, cells)
        for separator in _SEPARATORS
        for first_line, last_line, cells in islice(_rows(path, encoding, separator), _MAX_TITLE_ROWS)
        if cells is not None
    ]
    if not candidates:
        raise InputError(f"{path} is empty. A log needs a header and one row per decision.")
    n_found, _, _, header_line, separator, header = max(candidates, key=lambda candidate: candidate[:3])
    if n_found < len(request.required) and any("\ufffd" in cell or "\0" in cell for cell in header):
        raise InputError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding (--encoding)."
        )
    file = _Delimited(path, encoding, separator, header_line, len(header))
    positions = request.locate(header, f"{path}, line {header_line}")
    return Source(file.batches(positions), file.place, decimal_comma=separator == ";")


def _rows(
    path: Path, encoding: str, separator: str, *, after_line: int = 0, strict: bool = False
) -> Iterator[tuple[int, int, list[str] | None]]:
    """Each row's first and last line and its cells, or None for cells that cannot be parsed."""
    try:
        with open_text(path, encoding) as file:
            reader = csv.reader(islice(file, after_line, None), delimiter=separator, strict=strict)
            while True:
                first_line = after_line + reader.line_num + 1
                try:
                    cells = next(reader)
                except StopIteration:
                    return
                except csv.Error as error:
                    cells = [] if "field limit" in str(error) else None  # type: ignore[assignment]
                yield first_line, after_line + reader.line_num, cells
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the file and its encoding.") from None


@dataclass
class _Delimited:
    path: Path
    encoding: str
    separator: str
    header_line: int
    n_columns: int

    def batches(self, positions: dict[str, int]) -> Iterator[dict[str, Any]]:
        wanted = sorted({str(position) for position in positions.values()})
        n_rows = 0
        try:
            with arrow_csv.open_csv(
                self.path,
                arrow_csv.ReadOptions(
                    skip_rows=self.header_line,
                    column_names=[str(position) for position in range(self.n_columns)],
                    block_size=_BLOCK_BYTES,
                    encoding=self.encoding,
                    use_threads=False,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=lambda row: "skip" if self._blank(row.text) else "error",
                ),
                # Inferring types would make 007 and 7 one id, and take the label NA for a missing value.
                arrow_csv.ConvertOptions(
                    include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())
                ),
            ) as reader:
                for batch in reader:
                    n_rows += batch.num_rows
                    yield {name: batch[str(position)] for name, position in positions.items()}
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_rows()
            if any(self._data_rows()):
                raise InputError(
                    f"{self.path} cannot be read ({error}). Check the file and its encoding."
                ) from None
        # Arrow lets a stray quote swallow the rows after it, which shows as more lines than rows.
        if any(b'"' in block for block in self._blocks()):
            n_lines = sum(block.count(b"\n") or block.count(b"\r") for block in self._blocks())
            if n_lines >= self.header_line + n_rows + self._ends_with_line_break():
                self._check_rows()

    def place(self, row: int) -> str:
        for first_line, _, _ in islice(self._data_rows(), row, None):
            return f"{self.path}, line {first_line}"
        return f"{self.path}, row {row + 1}"

    def _blank(self, text: str) -> bool:
        return not text.strip(" \t" + self.separator)

    def _blocks(self) -> Iterator[bytes]:
        with pa.input_stream(self.path) as stream:
            yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")

    def _ends_with_line_break(self) -> bool:
        return [block.endswith((b"\n", b"\r")) for block in self._blocks()][-1]

    def _data_rows(self, *, strict: bool = False) -> Iterator[tuple[int, int, list[str] | None]]:
        """The rows that Arrow counts: all but the blank ones of the wrong width."""
        for row in _rows(
            self.path, self.encoding, self.separator, after_line=self.header_line, strict=strict
        ):
            cells = row[2]
            if not cells or len(cells) == self.n_columns or not self._blank("".join(cells)):
                yield row

    def _check_rows(self) -> None:
        for first_line, last_line, cells in self._data_rows(strict=True):
            if cells is None and last_line > first_line:
                raise InputError(
                    f"{self.path}, line {first_line}: a quotation mark opens a cell and is not closed, so "
                    "the "
                    'cell swallows the next rows. Close it, and write a quotation mark inside a cell as "".'
                )
            if cells and len(cells) != self.n_columns:
                raise InputError(
                    f"{self.path}, line {first_line}: the row has {len(cells)} cells but the header has "
                    f"{self.n_columns}. Put quotes around text that holds {self.separator!r}, fill in "
                    "missing cells, or delete the row if it is a note."
                )
