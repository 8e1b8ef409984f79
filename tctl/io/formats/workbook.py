"""An xlsx workbook, of which one sheet holds the log. calamine reads the values."""

import posixpath
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from tctl._util.limits import MAX_SHEET_CELLS, MAX_UNPACKED_BYTES
from tctl._util.progress import progress
from tctl.data.labels import label_key, spelling
from tctl.errors import InputError
from tctl.io.columns import MAX_TITLE_ROWS, Request, Source
from tctl.io.formats.frames import open_columns

# A spreadsheet keeps 15 digits of a number.
_ROUNDED = 1e15
# A cell with a formula: its attributes, and its saved value if it has one.
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b(?:[^<>]*/>|[^<]*<[^<>]*>)\s*(?:<(?:\w+:)?v>([^<]+))?"
)
# The column and the row of a cell that holds something. One that only has a format is closed at once.
_FILLED = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)([0-9]+)["'][^<>]*(?<!/)>""")
# A sheet with no such cell is small enough, however it is filled.
_FAR = re.compile(rb"""r=["'](?:[A-Z]{2}|[A-Z][0-9]{7})""")


def open_workbook(path: Path, request: Request) -> Source:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, CellError
    except ImportError:
        raise InputError(
            f"Reading {path} needs `pip install python-calamine`. Run that, or save the sheet as CSV."
        ) from None

    def load_sheets() -> list[Any]:
        with CalamineWorkbook.from_path(path) as book:
            return [book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names]

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Save it as CSV.")
            members = _sheet_members(archive)
            for name, member in members.items():
                _check_extent(archive.read(member), f"{path}, sheet {name!r}")
            sheets = _awaited(load_sheets, path.name)
            sheet, header = _find_log(sheets, path, request)
            uncalculated = list(_uncalculated(archive, members[sheet.name]))
    except (CalamineError, OSError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again, as xlsx or CSV."
        ) from None

    def place(row: int) -> str:
        return f"{path}, sheet {sheet.name!r}, row {row + 1}"

    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    request.refuse_data_above(grid[: 2 * MAX_TITLE_ROWS], header, place)
    positions = request.locate(grid[header], place(header))
    for row, position in uncalculated:
        for name in (
            name
            for name in positions
            if positions[name] == position and name not in request.guessed and row > header
        ):
            raise InputError(
                f"{place(row)}, column {name!r}: the formula has no saved value. Open the workbook in a "
                "spreadsheet and save it."
            )
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        # Only downwards: a cell merged across columns is a banner.
        if top > header and left in positions.values():
            for cells in grid[top + 1 : bottom + 1]:
                cells[left] = grid[top][left]

    spell = lru_cache(1024, typed=True)(partial(spelling, whole_numbers=True))

    def texts(name: str) -> Iterator[str]:
        is_id = name in (request.dialogue, request.optional.get("group"))
        for row in range(header + 1, len(grid)):
            cell = grid[row][positions[name]]
            if type(cell) is str:
                yield cell.strip()
            elif isinstance(cell, CellError):
                if label_key(cell.value, "merge") not in request.missing_keys and name not in request.guessed:
                    raise InputError(
                        f"{place(row)}, column {name!r}: the cell holds the error {cell.value}. Correct it, "
                        "or declare it missing (--missing)."
                    )
                yield ""
            elif is_id and isinstance(cell, float) and cell >= _ROUNDED:
                # Written as a spreadsheet shows it, a rounded id is refused like one in a CSV file.
                yield f"{cell:.5E}"
            else:
                yield spell(cell)

    columns = {name: pa.array(list(texts(name)), pa.string()) for name in positions}
    return open_columns(columns, lambda row: place(header + 1 + row))


def _awaited[T](work: Callable[[], T], title: str) -> T:
    """work(), in a thread that Ctrl-C leaves behind, since nothing can stop calamine."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    with progress(title, delay=0.5) as advance:
        while not wait([outcome], 0.1).done:
            advance(0)
    return outcome.result()


def _find_log(sheets: list[Any], path: Path, request: Request) -> tuple[Any, int]:
    """The sheet and the row that hold the requested columns, or else the most of them."""
    found = []
    for sheet in sheets:
        if top := sheet.to_python(skip_empty_area=False, nrows=MAX_TITLE_ROWS):
            row = request.best_header(top)
            found.append((request.count_in(top[row]), sheet, row))
    if not found:
        raise InputError(f"{path} is empty. A log needs a header and one row per decision.")
    if len(logs := [sheet.name for count, sheet, _ in found if count == len(request.required)]) > 1:
        raise InputError(
            f"{path}: the sheets {logs} each hold a log. Save the one you want as a file of its own."
        )
    return max(found, key=lambda candidate: candidate[0])[1:]


def _sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """By a sheet's name, its file in the archive."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {entry.get("Id"): entry.attrib["Target"] for entry in links}
    members = {}
    for sheet in book.iterfind(".//{*}sheet"):
        if link := {key.rpartition("}")[2]: value for key, value in sheet.items()}.get("id"):
            members[sheet.attrib["name"]] = posixpath.normpath(posixpath.join("/xl", targets[link])).lstrip(
                "/"
            )
    return members


def _check_extent(xml: bytes, where: str) -> None:
    """calamine takes memory for every cell up to the farthest one, and ends the process if there is none."""
    if not _FAR.search(xml):
        return
    columns, n_rows = set(), 0
    for cell in _FILLED.finditer(xml):
        columns.add(cell[1])
        n_rows = max(n_rows, int(cell[2][:20]))
    last = max(columns, key=lambda letters: (len(letters), letters), default=b"A")[:20]
    if n_rows * _column_number(last) > MAX_SHEET_CELLS:
        raise InputError(
            f"{where}: the cells reach column {last.decode()} and row {n_rows:,}, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell far from the data, or save the log as CSV."
        )


def _column_number(letters: bytes) -> int:
    """From 1, for A."""
    return int(sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters))))


def _uncalculated(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[int, int]]:
    """The row and column of each formula with no saved value, which calamine gives as an empty cell or 0."""
    book, xml = ElementTree.fromstring(archive.read("xl/workbook.xml")), archive.read(member)
    # A program that cannot calculate leaves the value out, or writes 0 and asks for a calculation on loading.
    is_stale = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.iterfind("{*}calcPr"))
    for attributes, value in _FORMULA.findall(xml) if b"<f" in xml or b":f" in xml else ():
        if (is_stale and value == b"0") or not (value or re.search(rb"""t=["']str""", attributes)):
            if not (address := re.search(rb"""\br=["']([A-Z]+)([0-9]+)""", attributes)):
                raise KeyError("a formula has no saved value")
            yield int(address[2]) - 1, _column_number(address[1]) - 1
