"""The normal equations of a regression on per-dialogue counts, without ever holding the counts."""

from libc.math cimport sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

from tctl._core.runtime.interrupts cimport interrupted, raise_abort
from tctl._core.runtime.types cimport i32, i64, step_t, u8

import numpy as np

cdef enum:
    TILE = 128  # dialogues
    SPARSE = 5  # A dialogue with more than one column in this many goes to BLAS, zeros and all.
    FEW_COLUMNS = 64


cdef void add_tile(double* tile, int n_rows, int size, double* gram) noexcept nogil:
    """Adds the rows' products to one triangle of `gram`, and clears them."""
    cdef double one = 1
    if n_rows:
        dsyrk("U", "N", &size, &n_rows, &one, tile, &size, &one, gram, &size)
        memset(tile, 0, <size_t>n_rows * size * sizeof(double))


def accumulate(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const u8[::1] outcome,
    const double[::1] score,
    const i64[::1] dialogues,
    const double[::1] weights,
    const i32[:, ::1] columns,
    i64 n_columns,
    i64 n_outcomes,
):
    """Half of Σ weight·x·xᵀ, for `add_transpose`, over some dialogues with an entry each in `weights`.

    x counts how often a dialogue's transitions name each column in their row of `columns`, where
    `n_columns` means none. Then comes a column for each outcome, and one for the score, which is 0 for NaN.
    """
    cdef i64 size = n_columns + n_outcomes + 1
    products = np.zeros((size, size))
    cdef double[:, ::1] gram = products
    cdef double[:, ::1] tile = np.zeros((TILE, size))
    cdef double[::1] values = np.empty(size + 1)
    cdef i64[::1] counts = np.zeros(n_columns + 1, np.int64)
    cdef i32[::1] present = np.empty(size + 1, np.int32)
    cdef i64 i, j, k, t, dialogue, column, n_present, n_counted, n_tiled = 0, unheard = 0
    cdef const i32* named
    cdef double* row
    cdef double scaled
    with nogil:
        # Never zero, so "none" is never listed as present.
        counts[n_columns] = 1
        for i in range(dialogues.shape[0]):
            dialogue, n_present = dialogues[i], 0
            for t in range(offsets[dialogue], offsets[dialogue + 1]):
                named = &columns[steps[t], 0]
                for j in range(columns.shape[1]):
                    column = named[j]
                    present[n_present] = <i32>column
                    n_present += counts[column] == 0
                    counts[column] += 1
            for j in range(n_present):
                values[j] = counts[present[j]]
                counts[present[j]] = 0
            present[n_present], values[n_present] = <i32>(n_columns + outcome[dialogue]), 1
            present[n_present + 1], values[n_present + 1] = <i32>(size - 1), score[dialogue]
            n_present += 1 + (score[dialogue] == score[dialogue])
            if n_present > FEW_COLUMNS and SPARSE * n_present > size:
                scaled = sqrt(weights[i])
                for j in range(n_present):
                    tile[n_tiled, present[j]] = scaled * values[j]
                n_tiled = (n_tiled + 1) % TILE
                add_tile(&tile[0, 0], 0 if n_tiled else TILE, size, &gram[0, 0])
            else:
                # Each product goes to one side of the diagonal or the other, which saves sorting.
                for j in range(n_present):
                    row, scaled = &gram[present[j], 0], weights[i] * values[j]
                    for k in range(j + 1):
                        row[present[k]] += scaled * values[k]
            n_counted = (offsets[dialogue + 1] - offsets[dialogue]) * columns.shape[1]
            if interrupted(&unheard, n_counted + n_present * n_present // 2):
                with gil:
                    raise_abort()
        add_tile(&tile[0, 0], n_tiled, size, &gram[0, 0])
        for j in range(size):
            gram[j, j] /= 2
    return products


def spread(const double[:, ::1] table, const i32[:, ::1] targets, i64 n_targets):
    """A table in which each target has the sum of the rows that name it. `n_targets` means none."""
    sums = np.zeros((n_targets, table.shape[1]))
    cdef double[:, ::1] out = sums
    cdef i64 row, slot, i, width = table.shape[1]
    cdef const double* source
    cdef double* target
    with nogil:
        for row in range(table.shape[0]):
            source = &table[row, 0]
            for slot in range(targets.shape[1]):
                if targets[row, slot] < n_targets:
                    target = &out[targets[row, slot], 0]
                    for i in range(width):
                        target[i] += source[i]
    return sums


def add_transpose(double[:, ::1] half):
    """Add a square table's transpose to it."""
    cdef i64 block, i, j, size = half.shape[0]
    with nogil:
        # A few rows at a time, so that each cache line of the columns is fetched once.
        for block in range((size + 7) // 8):
            for j in range(min(size, 8 * block + 8)):
                for i in range(max(j, 8 * block), min(size, 8 * block + 8)):
                    half[i, j] = half[j, i] = half[i, j] + half[j, i]


def factorise(double[:, ::1] system, bint invert):
    """Turn a positive definite system into the upper triangle U of UᵀU, or into the inverse of that.

    Returns whether it was positive definite. SciPy's own wrappers would hold the GIL.
    """
    cdef int i, failed = 0, size = <int>system.shape[0]
    with nogil:
        dpotrf("L", &size, &system[0, 0], &size, &failed)
        if invert and not failed:
            dtrtri("L", "N", &size, &system[0, 0], &size, &failed)
        for i in range(size):
            memset(&system[i, 0], 0, i * sizeof(double))
    return not failed


def divide(const double[:, ::1] factor, double[:, ::1] rows):
    """Multiply some rows by the inverse of an upper triangle, on their right."""
    cdef int size = <int>factor.shape[0], n_rows = <int>rows.shape[0]
    cdef double one = 1
    with nogil:
        dtrsm("L", "L", "N", "N", &size, &n_rows, &one, <double*>&factor[0, 0], &size, &rows[0, 0], &size)


def descend(const double[:, ::1] system, const double[::1] target, const double[::1] lowest, i64 n_sweeps):
    """A rough w ≥ lowest that minimises wᵀ·system·w / 2 − targetᵀ·w, one coordinate at a time."""
    found = np.maximum(lowest, 0)
    cdef double[::1] weights = found, residual = target - np.asarray(system) @ found
    cdef i64 _, i, j, n = weights.shape[0]
    cdef double step
    with nogil:
        for _ in range(n_sweeps):
            for i in range(n):
                step = max(weights[i] + residual[i] / system[i, i], lowest[i]) - weights[i]
                if step != 0:
                    weights[i] += step
                    for j in range(n):
                        residual[j] -= step * system[i, j]
    return found
