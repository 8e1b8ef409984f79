"""Gives each distinct row of a stream of Arrow columns a code, in order of first appearance."""

from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memset

from .types cimport i32, i64, u8, u32, u64

import numpy as np


cdef struct Column:
    const u8* data
    const i32* offsets  # NULL when every cell is `width` bytes
    i64 width
    i64 size

cdef struct Slot:
    u32 hash
    i32 code_plus_one  # 0 marks an empty slot


cdef inline u32 hash_words(const u8* key, i64 size) noexcept nogil:
    cdef u64 word, mixed = 0x9E3779B97F4A7C15ULL
    cdef i64 i
    for i in range(size >> 3):
        memcpy(&word, key + 8 * i, 8)
        mixed = (mixed ^ word) * 0xD6E8FEB86659FD93ULL
        mixed ^= mixed >> 32
    return <u32>((mixed * 0xD6E8FEB86659FD93ULL) >> 32)


cdef inline i64 write_key(const Column* columns, i64 n_columns, i64 row, u8* key) noexcept nogil:
    """Join a row's cells, each behind its length, and pad to whole words. Returns the size."""
    cdef i64 c, start, size = 0
    cdef i32 length
    for c in range(n_columns):
        if columns[c].offsets == NULL:
            start, length = row * columns[c].width, <i32>columns[c].width
        else:
            start = columns[c].offsets[row]
            length = columns[c].offsets[row + 1] - <i32>start
        if length < 255:
            key[size] = <u8>length
            size += 1
        else:
            key[size] = 255
            memcpy(key + size + 1, &length, 4)
            size += 5
        # A copy of constant size is one instruction; the next cell overwrites the excess.
        if length <= 16 and start + 16 <= columns[c].size:
            memcpy(key + size, columns[c].data + start, 16)
        else:
            memcpy(key + size, columns[c].data + start, length)
        size += length
    memset(key + size, 0, 8)
    return (size + 7) & ~7


cdef class RowCoder:
    """A hash table of the rows seen so far. One thread may use it at a time."""

    cdef Slot* slots
    cdef u8* keys
    cdef i64* key_start
    cdef i64 n_slots, n_rows, key_capacity

    def __dealloc__(self):
        free(self.slots)
        free(self.keys)
        free(self.key_start)

    cdef bint grow_slots(self) noexcept nogil:
        cdef i64 i, at, n_slots = max(1024, 2 * self.n_slots)
        cdef i64* key_start = <i64*>realloc(self.key_start, (n_slots // 2 + 1) * sizeof(i64))
        if key_start == NULL or n_slots > 1LL << 31:
            self.key_start = self.key_start if key_start == NULL else key_start
            return False
        self.key_start = key_start
        self.key_start[0] = 0
        cdef Slot* slots = <Slot*>calloc(n_slots, sizeof(Slot))
        if slots == NULL:
            return False
        for i in range(self.n_slots):
            if self.slots[i].code_plus_one:
                at = self.slots[i].hash & (n_slots - 1)
                while slots[at].code_plus_one:
                    at = (at + 1) & (n_slots - 1)
                slots[at] = self.slots[i]
        free(self.slots)
        self.slots, self.n_slots = slots, n_slots
        return True

    cdef bint reserve(self, i64 key_size) noexcept nogil:
        """Make room for one more row."""
        if 2 * self.n_rows >= self.n_slots and not self.grow_slots():
            return False
        cdef i64 needed = self.key_start[self.n_rows] + key_size
        cdef u8* keys
        if needed > self.key_capacity:
            keys = <u8*>realloc(self.keys, 2 * needed)
            if keys == NULL:
                return False
            self.keys, self.key_capacity = keys, 2 * needed
        return True

    cdef inline bint holds(self, i32 code, const u8* key, i64 size) noexcept nogil:
        cdef i64 start = self.key_start[code]
        return self.key_start[code + 1] - start == size and memcmp(self.keys + start, key, size) == 0

    cdef inline i32 find_or_add(self, const u8* key, i64 size) noexcept nogil:
        cdef u32 hashed = hash_words(key, size)
        cdef i64 at = hashed & (self.n_slots - 1)
        while self.slots[at].code_plus_one:
            if self.slots[at].hash == hashed and self.holds(self.slots[at].code_plus_one - 1, key, size):
                return self.slots[at].code_plus_one - 1
            at = (at + 1) & (self.n_slots - 1)
        self.key_start[self.n_rows + 1] = self.key_start[self.n_rows] + size
        self.n_rows += 1
        self.slots[at] = Slot(hashed, <i32>self.n_rows)
        return <i32>self.n_rows - 1

    def code(self, list cells, i64 n):
        """Code n rows. Returns their codes, and the positions of the rows never seen before.

        Each of `cells` is a column: its bytes, and either n + 1 offsets into them or a cell's width.
        """
        cdef i64 c, row, size, known, n_new = 0, n_columns = len(cells), longest = 32
        cdef i32 code = -1
        cdef const u8[::1] data
        cdef const i32[::1] offsets
        cdef u8* key
        cdef u8[::1] memory = np.zeros((n_columns + 1) * sizeof(Column), np.uint8)
        cdef Column* columns = <Column*>&memory[0]
        for c, (data, layout) in enumerate(cells):
            columns[c].size = data.shape[0]
            columns[c].data = &data[0] if data.shape[0] else &memory[0]
            if isinstance(layout, int):
                columns[c].width = layout
                longest += columns[c].width + 5
            else:
                offsets = layout
                columns[c].offsets = &offsets[0]
                longest += offsets[n] - offsets[0] + 5

        codes, new_rows = np.empty(n, np.int32), np.empty(n, np.int64)
        cdef i32[::1] out = codes
        cdef i64[::1] new = new_rows
        with nogil:
            for row in range(n):
                if not self.reserve(longest):
                    with gil:
                        raise MemoryError("the log has more distinct rows than fit in memory")
                # The key is built where it would be stored, so a new row costs no copy.
                key = self.keys + self.key_start[self.n_rows]
                size = write_key(columns, n_columns, row, key)
                if code < 0 or not self.holds(code, key, size):
                    known = self.n_rows
                    code = self.find_or_add(key, size)
                    if self.n_rows > known:
                        new[n_new] = row
                        n_new += 1
                out[row] = code
        return codes, new_rows[:n_new]
