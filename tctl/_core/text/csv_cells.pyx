"""Splits CSV text into columns of bytes in Arrow's layout, several times faster than Arrow's own parser.

A quotation mark opens a cell only at its start, and is doubled inside it. A line ends with LF, CR or both.
"""

from libc.string cimport memchr, memcpy, memset

from tctl._core.runtime.bits cimport lowest_bit
from tctl._core.runtime.prefetch cimport prefetch
from tctl._core.runtime.types cimport i32, i64, u8, u64

import numpy as np

cdef extern from "tctl/_core/text/csv_marks.h" nogil:
    u64 marks_in(const u8* text, u8 separator) noexcept

cdef enum:
    # A copy of constant size needs no call, and the next cell overwrites the excess.
    SHORT_CELL = 32
    # Rows are copied this many at a time, so that their text stays in the cache from column to column.
    TILE = 64

cdef struct Span:
    i32 start
    i32 stop

cdef struct Grid:
    # Per row, a span for each column that is kept. One more takes the cells of all the others.
    Span* spans
    const i32* slot_of_column
    i64 n_slots
    i64 width


cdef i64 count_breaks(const u8* text, i64 n) noexcept nogil:
    cdef i64 i, start = 0, total = 0
    cdef u8 count
    while start < n:
        count = 0  # A byte, so that vectors hold many.
        for i in range(start, min(start + 240, n)):
            count += (text[i] == c"\n") | (text[i] == c"\r")
        total += count
        start += 240
    return total


cdef bint is_blank(const u8* text, i64 start, i64 stop, u8 separator) noexcept nogil:
    cdef i64 at
    for at in range(start, stop):
        if text[at] != separator and text[at] not in b' \t"':
            return False
    return True


cdef (i64, i64) find_cells(const u8* text, i64 n, u8 separator, Grid grid) noexcept nogil:
    """Returns the number of rows, and the width of the next if it stopped at a wrong one, or else 0."""
    cdef u8 last[64]
    cdef u8 mark
    cdef u64 marks
    cdef i64 at, base = 0, line = 0, start = 0, opened = -1, reopens = -1, column = 0, n_rows = 0
    cdef bint is_simple, is_quoted = False
    cdef Span* row = grid.spans
    while base <= n:
        if base + 64 <= n:
            marks = marks_in(text + base, separator)
        else:
            memset(last, 0, 64)
            memcpy(last, text + base, n - base)
            marks = marks_in(last, separator) | 1ULL << n - base
        while marks:
            at = base + lowest_bit(marks)
            marks &= marks - 1
            mark = text[at] if at < n else c"\n"
            if mark == c'"':
                if is_quoted:
                    is_quoted, reopens = False, at + 1
                elif at == start or at == reopens:
                    is_quoted, opened = True, at
                continue
            if is_quoted and at < n:
                continue
            # A cell with only a mark at each end loses them here, and any other in `unquote`.
            is_simple = (opened == start) & (reopens == at)
            row[grid.slot_of_column[min(column, grid.width)]] = Span(start + is_simple, at - is_simple)
            start = at + 1
            column += 1
            if mark == separator:
                continue
            if at == line:
                if at < n and not (mark == c"\n" and at and text[at - 1] == c"\r"):
                    memset(row, 0, grid.n_slots * sizeof(Span))
                    row, n_rows = row + grid.n_slots, n_rows + 1
            elif column == grid.width:
                row, n_rows = row + grid.n_slots, n_rows + 1
            elif not is_blank(text, line, at, separator):
                return n_rows, column
            line, column = start, 0
        base += 64
    return n_rows, 0


cdef i64 unquote(const u8* cell, const u8* end, u8* out) noexcept nogil:
    """Copy a cell that starts with a quotation mark, and return its length without the marks."""
    cdef const u8* quote
    cdef i64 size = 0
    cell += 1
    while (quote := <const u8*>memchr(cell, c'"', end - cell)) != NULL:
        memcpy(out + size, cell, quote - cell)
        size += quote - cell
        cell = quote + 1
        if cell == end or cell[0] != c'"':
            break
        out[size] = c'"'
        size += 1
        cell += 1
    memcpy(out + size, cell, end - cell)
    return size + (end - cell)


cdef inline void copy_cells(
    const u8* text, i64 n, const Span* spans, i64 stride, i64 n_rows, i32* offsets, u8* out
) noexcept nogil:
    cdef i64 row, start, length, size = offsets[0]
    # The next tile is likely to be laid out like this one.
    cdef i64 ahead = spans[(n_rows - 1) * stride].stop - spans[0].start
    for row in range(n_rows):
        start = spans[row * stride].start
        length = spans[row * stride].stop - start
        prefetch(text, start + ahead)
        if (length > 0) & (text[min(start, n - 1)] == c'"'):
            length = unquote(text + start, text + start + length, out + size)
        elif length <= SHORT_CELL and start + SHORT_CELL <= n:
            memcpy(out + size, text + start, SHORT_CELL)
        else:
            memcpy(out + size, text + start, length)
        size += length
        offsets[row + 1] = <i32>size


def split_cells(const u8[::1] text, u8 separator, i64 width, list kept, allocate):
    """The number of rows, the width of a wrong row that follows them or else 0, and the `kept` columns.

    An empty line is a row of empty cells, and any other blank row of the wrong width is skipped. A column
    is its offsets and its bytes, in buffers that `allocate` gives for a size.
    """
    cdef i64 n = len(text), n_kept = len(kept)
    if not 0 < n < (1LL << 31) - 1 or not n_kept or len(set(kept)) < n_kept:
        raise ValueError("the text must have under 2 GiB, and some different columns must be kept")
    if min(kept) < 0 or max(kept) >= width:
        raise ValueError("a kept column does not exist")
    slots = np.full(width + 1, n_kept, np.int32)
    slots[kept] = np.arange(n_kept)
    cdef const i32[::1] slot_of_column = slots
    cdef i64 slot, row, tile, most_rows, n_rows, wrong_width
    with nogil:
        most_rows = count_breaks(&text[0], n) + 1
    cdef u8[::1] room = _bytes(allocate(most_rows * (n_kept + 1) * sizeof(Span)))
    cdef Grid grid = Grid(<Span*>&room[0], &slot_of_column[0], n_kept + 1, width)
    cdef i64[::1] sizes = np.zeros(n_kept, np.int64)
    cdef const Span* spans
    with nogil:
        n_rows, wrong_width = find_cells(&text[0], n, separator, grid)
        for row in range(n_rows):
            spans = grid.spans + row * grid.n_slots
            for slot in range(n_kept):
                sizes[slot] += spans[slot].stop - spans[slot].start

    columns = [(allocate(4 * (n_rows + 1)), allocate(size + SHORT_CELL)) for size in sizes]
    cdef size_t[:, ::1] places = np.empty((n_kept, 2), np.uintp)
    cdef u8[::1] offsets, data
    for slot in range(n_kept):
        offsets, data = _bytes(columns[slot][0]), _bytes(columns[slot][1])
        memset(&offsets[0], 0, 4)
        places[slot, 0], places[slot, 1] = <size_t>&offsets[0], <size_t>&data[0]
    with nogil:
        for tile in range((n_rows + TILE - 1) // TILE):
            row = tile * TILE
            for slot in range(n_kept):
                copy_cells(
                    &text[0], n, grid.spans + row * grid.n_slots + slot, grid.n_slots,
                    min(TILE, n_rows - row), <i32*>places[slot, 0] + row, <u8*>places[slot, 1],
                )
    return n_rows, wrong_width, columns


cdef _bytes(buffer):
    return memoryview(buffer).cast("B")
