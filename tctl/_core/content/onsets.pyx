"""Sums over the dialogues in which each of a review's events first happens."""

from tctl._core.runtime.types cimport i32, i64, u8


def add_onsets(
    const i32[::1] event,
    const i32[::1] row,
    const u8[::1] stage,
    const i64[::1] since,
    const i64[::1] reach,
    const double[::1] values,
    double[:, ::1] cases,
    double[:, ::1] changes,
):
    """By event and stage: adds up the values of those that first have it, and the change in all that have.

    The first three are per onset. A row's value counts from the stage `since`, until the stage `reach`.
    """
    cdef i64 i, start
    cdef double value
    with nogil:
        for i in range(event.shape[0]):
            value, start = values[row[i]], max(<i64>stage[i], since[row[i]])
            cases[event[i], stage[i]] += value * (start == stage[i])
            changes[event[i], start] += value
            changes[event[i], reach[row[i]]] -= value
