"""The normal equations of a regression on per-dialogue counts, without ever holding the counts."""

from .interrupts cimport interrupted, raise_abort
from .types cimport i32, i64, step_t

import numpy as np


def accumulate(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const i64[::1] dialogues,
    const i32[:, ::1] columns,
    const double[:, ::1] extras,
    const double[::1] weights,
    i64 n_columns,
):
    """Σ weight·x·xᵀ over some dialogues.

    x counts how often a dialogue's transitions name each column in their row of `columns`, where
    `n_columns` means none. The dialogue's row of `extras` follows the counts.
    """
    cdef i64 n_extras = extras.shape[1], size = n_columns + n_extras
    half = np.zeros((size, size))
    cdef double[:, ::1] gram = half
    cdef double[::1] values = np.empty(size + 1)
    cdef i64[::1] counts = np.zeros(n_columns + 1, np.int64)
    cdef i32[::1] present = np.empty(size + 1, np.int32)
    cdef i64 i, j, k, t, dialogue, column, n_present, n_counted, unheard = 0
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
            for j in range(n_extras):
                present[n_present], values[n_present] = <i32>(n_columns + j), extras[dialogue, j]
                n_present += 1
            # Each product goes to one side of the diagonal or the other, which saves sorting.
            for j in range(n_present):
                row, scaled = &gram[present[j], 0], weights[dialogue] * values[j]
                for k in range(j + 1):
                    row[present[k]] += scaled * values[k]
            n_counted = (offsets[dialogue + 1] - offsets[dialogue]) * columns.shape[1]
            if interrupted(&unheard, n_counted + n_present * n_present // 2):
                with gil:
                    raise_abort()
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole
