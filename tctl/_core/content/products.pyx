"""Passes over the sparse rows of a regression. Four regressions share each pass, one in each lane."""

from tctl._core.content.bags cimport LANES
from tctl._core.runtime.types cimport i32, i64, u32

import numpy as np


cdef extern from "tctl/_core/content/lanes.h":
    void add_lanes "tctl_add_lanes"(float* total, float factor, const float* other) noexcept nogil


N_LANES = LANES


def tally(const i64[::1] offsets, const u32[::1] keys, i32[::1] counts):
    """Adds to each key's number of rows."""
    cdef i64 i
    with nogil:
        for i in range(offsets[offsets.shape[0] - 1]):
            counts[keys[i]] += 1


def renumber(i64[::1] offsets, u32[::1] keys, float[::1] amounts, const i32[::1] column_of_key):
    """Puts columns, counted from 1, in the place of keys. Entries whose column is 0 are dropped."""
    cdef i64 row, i, start = 0, size = 0
    cdef i32 column
    with nogil:
        for row in range(offsets.shape[0] - 1):
            for i in range(start, offsets[row + 1]):
                column = column_of_key[keys[i]]
                keys[size], amounts[size] = column - 1, amounts[i]
                size += column != 0
            start, offsets[row + 1] = offsets[row + 1], size


def add_moments(
    const i64[::1] offsets, const u32[::1] columns, const float[::1] amounts, double[:, ::1] moments
):
    """Adds to each column's sum and sum of squares."""
    cdef i64 i
    cdef double amount
    with nogil:
        for i in range(offsets[offsets.shape[0] - 1]):
            amount = amounts[i]
            moments[columns[i], 0] += amount
            moments[columns[i], 1] += amount * amount


cdef inline void row_product(
    const u32* columns, const float* amounts, i64 size, const float* weights, float* product
) noexcept nogil:
    # Two sums, so that an addition need not wait for the one before it.
    cdef float[LANES] even = [0, 0, 0, 0], odd = [0, 0, 0, 0]
    cdef i64 i, lane
    for i in range(0, size - 1, 2):
        add_lanes(even, amounts[i], weights + <i64>LANES * columns[i])
        add_lanes(odd, amounts[i + 1], weights + <i64>LANES * columns[i + 1])
    if size & 1:
        add_lanes(even, amounts[size - 1], weights + <i64>LANES * columns[size - 1])
    for lane in range(LANES):
        product[lane] = even[lane] + odd[lane]


def multiply(
    const i64[::1] offsets,
    const u32[::1] columns,
    const float[::1] amounts,
    const float[:, ::1] weights,
    float[:, ::1] products,
):
    """products = X·weights"""
    cdef i64 row, start, size
    with nogil:
        for row in range(offsets.shape[0] - 1):
            start, size = offsets[row], offsets[row + 1] - offsets[row]
            row_product(&columns[0] + start, &amounts[0] + start, size, &weights[0, 0], &products[row, 0])


def add_gradient(
    const i64[::1] offsets,
    const u32[::1] columns,
    const float[::1] amounts,
    const float[:, ::1] weights,
    float[:, ::1] targets,
    const float[:, ::1] importance,
    float[:, ::1] gradient,
):
    """gradient += Xᵀ·errors, where errors = importance × (X·weights − targets). They replace the targets."""
    cdef float error[LANES]
    cdef i64 row, i, lane, start, size
    with nogil:
        for row in range(offsets.shape[0] - 1):
            start, size = offsets[row], offsets[row + 1] - offsets[row]
            if not (importance[row, 0] or importance[row, 1] or importance[row, 2] or importance[row, 3]):
                size = 0
            row_product(&columns[0] + start, &amounts[0] + start, size, &weights[0, 0], error)
            for lane in range(LANES):
                error[lane] = importance[row, lane] * (error[lane] - targets[row, lane])
                targets[row, lane] = error[lane]
            for i in range(start, start + size):
                add_lanes(&gradient[columns[i], 0], amounts[i], error)


def dots(const float[:, ::1] first, const float[:, ::1] second):
    """The dot product in each lane."""
    cdef double[LANES] total = [0, 0, 0, 0]
    cdef i64 row, lane
    with nogil:
        for row in range(first.shape[0]):
            for lane in range(LANES):
                total[lane] += <double>first[row, lane] * second[row, lane]
    return np.array(total)


def add_scaled(float[:, ::1] total, const double[::1] factors, const float[:, ::1] other):
    """total += factors × other, with a factor for each lane."""
    cdef float[LANES] factor = [factors[0], factors[1], factors[2], factors[3]]
    cdef i64 row, lane
    with nogil:
        for row in range(total.shape[0]):
            for lane in range(LANES):
                total[row, lane] += factor[lane] * other[row, lane]
