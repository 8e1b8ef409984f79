"""Makes the lines of a text file from coded columns."""

from libc.string cimport memcpy

from tctl._core.runtime.types cimport i32, i64, u8, u32

import numpy as np

# A copy of constant size needs no call, and the next cell overwrites the excess.
cdef enum:
    SHORT_CELL = 32


def joined_cells(const u8[::1] texts, const i64[::1] offsets, const i32[:, ::1] picks, allocate):
    """The text that each column picks, row by row and end to end, in a buffer from `allocate`.

    `picks` has a row per column. Text i is texts[offsets[i]:offsets[i + 1]].
    """
    cdef i64 row, column, start, length, size = 0, n_texts = len(offsets) - 1, n_bytes = len(texts)
    cdef i64 n_columns = picks.shape[0], n_rows = picks.shape[1]
    cdef i32 pick
    cdef bint is_astray = False
    if n_texts < 1 or offsets[0] < 0 or offsets[n_texts] > n_bytes or np.diff(offsets).min() < 0:
        raise ValueError("the offsets must rise within the texts")
    with nogil:
        for column in range(n_columns):
            for row in range(n_rows):
                pick = picks[column, row]
                if <u32>pick >= n_texts:
                    is_astray = True
                    break
                size += offsets[pick + 1] - offsets[pick]
    if is_astray:
        raise ValueError("a column picks a text that does not exist")
    lines = memoryview(allocate(size + SHORT_CELL)).cast("B")
    cdef u8[::1] room = lines
    cdef u8* out = &room[0]
    cdef const u8* source = &texts[0] if n_bytes else out
    with nogil:
        for row in range(n_rows):
            for column in range(n_columns):
                pick = picks[column, row]
                start = offsets[pick]
                length = offsets[pick + 1] - start
                if length <= SHORT_CELL and start + SHORT_CELL <= n_bytes:
                    memcpy(out, source + start, SHORT_CELL)
                else:
                    memcpy(out, source + start, length)
                out += length
    return lines[:size]
