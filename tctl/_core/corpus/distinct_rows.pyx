"""Numbers the distinct rows of integer columns in sorted order, without sorting.

A row is one bit of a bitmap, and its number is the count of the bits before it. A small fit does this dozens
of times, so columns are read through the buffer protocol, which is several times quicker than a memoryview.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from tctl._core.runtime.buffers cimport memory_of
from tctl._core.runtime.scratch cimport Scratch, free_scratch, open_scratch, reserve, reserve_zeros
from tctl._core.runtime.types cimport i32, i64, u8, u16, u32, u64

import numpy as np

cdef enum:
    BITS_PER_ROW = 64
# As a rank, it reads -1.
cdef u32 SPOILT = 0xFFFFFFFF
cdef object empty = np.empty, zeros = np.zeros, INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)

ctypedef fused code_t:
    u8
    u16
    u32
    u64


cdef inline i64 count_bits(u64 word) noexcept nogil:
    word -= word >> 1 & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL)
    return <i64>(((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56)


cdef void append_codes(code_t code, const char* column, i64 stride, i64 n, u64 size, u32* key) noexcept nogil:
    """`code` only gives the type. One that is not below `size` spoils its key."""
    cdef i64 i
    for i in range(n):
        memcpy(&code, column + i * stride, sizeof(code_t))
        key[i] = SPOILT if (code >= size) | (key[i] == SPOILT) else key[i] * <u32>size + <u32>code


cdef void append_column(const Py_buffer* column, u64 size, u32* key) noexcept nogil:
    cdef const char* codes = <const char*>column.buf
    cdef i64 stride = column.strides[0], n = column.shape[0]
    if column.itemsize == 1:
        append_codes(<u8>0, codes, stride, n, size, key)
    elif column.itemsize == 2:
        append_codes(<u16>0, codes, stride, n, size, key)
    elif column.itemsize == 4:
        append_codes(<u32>0, codes, stride, n, size, key)
    else:
        append_codes(<u64>0, codes, stride, n, size, key)


cdef bint mark(u32* key, i64 n, const Py_buffer* visits, u64* bitmap) noexcept nogil:
    """Set the bit of each used row, and spoil the others' keys. Returns whether no used one is spoilt."""
    cdef i64 i
    cdef double count = 1
    for i in range(n):
        if visits != NULL:
            memcpy(&count, <const char*>visits.buf + i * visits.strides[0], sizeof(double))
        if count == 0:
            key[i] = SPOILT
        elif key[i] == SPOILT:
            return False
        else:
            bitmap[key[i] >> 6] |= 1ULL << (key[i] & 63)
    return True


cdef int open_column(array, i64 n, i64 itemsize, Py_buffer* view) except -1:
    """An `itemsize` of 0 allows any."""
    PyObject_GetBuffer(array, view, PyBUF_STRIDES)
    if view.ndim != 1 or view.shape[0] != n or 0 != itemsize != view.itemsize:
        PyBuffer_Release(view)
        raise ValueError("a column has the wrong shape or type")
    return 0


def number(columns, sizes, i64 n, visits):
    """Each row's number, and the last row of each number. With `visits`, a row that has none gets -1.

    Returns None if the bitmap would cost more than a sort, or if a code is not below its column's size.
    """
    cdef double span = 1
    for size in sizes:
        span *= size
    if not 0 < span <= min(BITS_PER_ROW * (n + 1024), 1 << 31):
        return None

    ranks = zeros(n, INT32)
    cdef u32* key = <u32*>memory_of(ranks)
    cdef Py_buffer view
    cdef u64 n_codes
    for codes, n_codes in zip(columns, sizes, strict=True):
        open_column(codes, n, 0, &view)
        with nogil:
            append_column(&view, n_codes, key)
        PyBuffer_Release(&view)

    cdef i64 i, n_distinct = 0, n_words = <i64>span // 64 + 1
    cdef i64* example
    cdef bint sound
    cdef const Py_buffer* used = NULL
    if visits is not None:
        open_column(visits, n, sizeof(double), &view)
        used = &view
    cdef Scratch scratch
    open_scratch(&scratch)
    cdef u64* bitmap = <u64*>reserve_zeros(&scratch, n_words, sizeof(u64))
    cdef i32* before = <i32*>reserve(&scratch, n_words, sizeof(i32))
    try:
        if scratch.failed:
            raise MemoryError
        with nogil:
            sound = mark(key, n, used, bitmap)
            for i in range(n_words):
                before[i] = <i32>n_distinct
                n_distinct += count_bits(bitmap[i])
        if not sound:
            return None
        examples = empty(n_distinct, INT64)
        example = <i64*>memory_of(examples)
        with nogil:
            for i in range(n):
                if key[i] != SPOILT:
                    key[i] = before[key[i] >> 6] + count_bits(bitmap[key[i] >> 6] & ~(~0ULL << (key[i] & 63)))
                    example[key[i]] = i
        return ranks, examples
    finally:
        free_scratch(&scratch)
        if used != NULL:
            PyBuffer_Release(&view)
