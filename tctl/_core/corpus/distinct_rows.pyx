"""Numbers the distinct rows of integer columns in sorted order, without sorting.

A row is one bit of a bitmap, and its number is the count of the bits before it. A small fit does this dozens
of times, so columns are read through the buffer protocol, which is several times quicker than a memoryview.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from tctl._core.runtime.scratch cimport Scratch, free_scratch, open_scratch, reserve, reserve_zeros
from tctl._core.runtime.types cimport i32, i64, u8, u16, u32, u64

import numpy as np

cdef object empty = np.empty, INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)

ctypedef fused code_t:
    u8
    u16
    u32
    u64


cdef inline i64 count_bits(u64 word) noexcept nogil:
    word -= word >> 1 & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL)
    return <i64>(((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56)


cdef bint append_codes(code_t code, const char* column, i64 stride, i64 n, u64 size, u32* key) noexcept nogil:
    """`code` only gives the type. Returns whether every code is below `size`."""
    cdef i64 i
    cdef bint beyond = False
    for i in range(n):
        memcpy(&code, column + i * stride, sizeof(code_t))
        beyond |= code >= size
        key[i] = key[i] * <u32>size + <u32>code
    return not beyond


cdef bint append_column(const Py_buffer* column, u64 size, u32* key) noexcept nogil:
    cdef const char* codes = <const char*>column.buf
    cdef i64 stride = column.strides[0], n = column.shape[0]
    if column.itemsize == 1:
        return append_codes(<u8>0, codes, stride, n, size, key)
    if column.itemsize == 2:
        return append_codes(<u16>0, codes, stride, n, size, key)
    if column.itemsize == 4:
        return append_codes(<u32>0, codes, stride, n, size, key)
    return append_codes(<u64>0, codes, stride, n, size, key)


cdef i64 mark(const u32* key, i64 n, u64* bitmap, i32* before, i64 n_words) noexcept nogil:
    """Set each key's bit, and count the bits before each word. Returns the count of all."""
    cdef i64 i, total = 0
    for i in range(n):
        bitmap[key[i] >> 6] |= 1ULL << (key[i] & 63)
    for i in range(n_words):
        before[i] = <i32>total
        total += count_bits(bitmap[i])
    return total


cdef void* start_of(array) except? NULL:
    """The memory of a new array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


def number(columns, sizes, i64 n, i64 span):
    """Each row's number, and the last row of each number. `span` is the product of the sizes, below 2^32."""
    ranks = np.zeros(n, INT32)
    cdef u32* key = <u32*>start_of(ranks)
    cdef Py_buffer column
    cdef bint fits
    cdef u64 size
    for codes, size in zip(columns, sizes, strict=True):
        PyObject_GetBuffer(codes, &column, PyBUF_STRIDES)
        fits = column.ndim == 1 and column.shape[0] == n
        with nogil:
            fits = fits and append_column(&column, size, key)
        PyBuffer_Release(&column)
        if not fits:
            raise IndexError("a column has the wrong length, or a code beyond its size")

    cdef i64 i, n_distinct, n_words = span // 64 + 1
    cdef i64* example
    cdef Scratch scratch
    open_scratch(&scratch)
    cdef u64* bitmap = <u64*>reserve_zeros(&scratch, n_words, sizeof(u64))
    cdef i32* before = <i32*>reserve(&scratch, n_words, sizeof(i32))
    try:
        if scratch.failed:
            raise MemoryError
        with nogil:
            n_distinct = mark(key, n, bitmap, before, n_words)
        examples = empty(n_distinct, INT64)
        example = <i64*>start_of(examples)
        with nogil:
            for i in range(n):
                key[i] = before[key[i] >> 6] + count_bits(bitmap[key[i] >> 6] & ((1ULL << (key[i] & 63)) - 1))
                example[key[i]] = i
    finally:
        free_scratch(&scratch)
    return ranks, examples
