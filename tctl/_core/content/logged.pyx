"""Reads the dialogues of a log, for their features or for their values."""

cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from tctl._core.content.bags cimport LANES, Bags
from tctl._core.content.listener cimport Listener
from tctl._core.content.words cimport Text, TextColumn
from tctl._core.content.worth cimport Curves, worth
from tctl._core.runtime.types cimport i32, i64, u8, u32

import numpy as np


@cython.final
cdef class CallColumns:
    """Decision i made the calls from `offsets[i]` up to `offsets[i + 1]`."""

    cdef const i64[::1] offsets
    cdef TextColumn names, arguments, results
    cdef const u8[::1] failed, is_late

    def __init__(self, offsets, names, arguments, results, failed, is_late):
        self.offsets, self.failed, self.is_late = offsets, failed, is_late
        self.names, self.arguments, self.results = names, arguments, results


@cython.final
cdef class ContentLog:
    """A corpus as a `Listener` reads it. `labels` has a row per transition, and `tasks` a hash per dialogue.

    `texts` and `openings` have a column for each that the listener reads. An opening may be None.
    """

    cdef const i64[::1] offsets
    cdef const u32[::1] steps, tasks
    cdef const i32[:, ::1] labels
    cdef const double[:, ::1] numbers, opening_numbers
    cdef CallColumns calls
    cdef tuple columns
    # The addresses of the columns, for use without the GIL.
    cdef size_t[::1] texts, openings

    def __init__(self, offsets, steps, labels, tasks, texts, openings, calls, numbers, opening_numbers):
        self.offsets, self.steps, self.labels, self.tasks = offsets, steps, labels, tasks
        self.calls, self.numbers, self.opening_numbers = calls, numbers, opening_numbers
        self.columns = (*texts, *openings)
        self.texts, self.openings = addresses(texts), addresses(openings)

    cdef int open(self, Listener listener, i64 dialogue) except -1 nogil:
        cdef i64 i
        listener.begin(self.tasks[dialogue])
        for i in range(listener.n_texts):
            if self.openings[i]:
                listener.hear(i, (<TextColumn><PyObject*>self.openings[i]).at(dialogue))
        listener.end_opening(&self.opening_numbers[dialogue, 0] if listener.n_numbers else NULL)
        return 0

    cdef int read(self, Listener listener, i64 decision) except -1 nogil:
        cdef i64 i
        for i in range(listener.n_texts):
            listener.hear(i, (<TextColumn><PyObject*>self.texts[i]).at(decision))
        self.read_calls(listener, decision)
        return listener.end_turn(
            &self.labels[self.steps[decision], 0], &self.numbers[decision, 0] if listener.n_numbers else NULL
        )

    cdef int read_calls(self, Listener listener, i64 decision) except -1 nogil:
        cdef i64 i
        cdef bint is_late
        if self.calls is None:
            return 0
        for i in range(self.calls.offsets[decision], self.calls.offsets[decision + 1]):
            # A live agent could not have known a result that came after its next decision.
            is_late = self.calls.is_late[i]
            listener.call(
                self.calls.names.at(i),
                self.calls.arguments.at(i),
                Text(NULL, 0) if is_late else self.calls.results.at(i),
                self.calls.failed[i] and not is_late,
            )
        return 0

    cdef int close_early(self, Listener listener, i64 latest, i64 last, i32* labels) except -1 nogil:
        """Takes the action of the decision `last` at once. Nobody answers, and the state stays as it is."""
        cdef i64 i
        for i in range(listener.n_labels):
            labels[i] = self.labels[self.steps[last if i < listener.n_actions else latest], i]
        self.read_calls(listener, last)
        return listener.end_turn(labels, &self.numbers[latest, 0] if listener.n_numbers else NULL)

    def sizes(self, const i64[::1] dialogues):
        """The bytes of text and of calls in each of some dialogues."""
        bounds, total = np.asarray(self.offsets), np.zeros(dialogues.shape[0], np.int64)
        ends = np.array([bounds[dialogues], bounds[1:][dialogues]])
        spans = [(column, ends) for column in self.columns[: self.texts.shape[0]]]
        if self.calls is not None:
            ends = np.asarray(self.calls.offsets)[ends]
            spans += [(self.calls.arguments, ends), (self.calls.results, ends)]
        for column, ends in spans:
            start, stop = np.asarray((<TextColumn>column).offsets)[ends]
            total += stop - start
        return total

    def features(
        self, Listener listener, const i64[::1] dialogues, const i64[::1] lengths, const i64[::1] closings
    ):
        """A sparse row for the first `lengths` decisions of each dialogue: offsets, keys and amounts.

        Unless its closing is -1, it then ends early with the action of that decision. Ever longer beginnings
        of one dialogue, in consecutive rows, are read only once.
        """
        bounds = np.zeros(dialogues.shape[0] + 1, np.int64)
        all_keys, all_amounts = np.empty(1 << 19, np.uint32), np.empty(1 << 19, np.float32)
        cdef i64[::1] offsets = bounds
        cdef u32[::1] keys = all_keys
        cdef float[::1] amounts = all_amounts
        cdef i32[::1] labels = np.empty(listener.n_labels, np.int32)
        cdef double[::1] memory = np.empty(listener.memory.shape[0])
        cdef Bags bags = listener.bags
        cdef i64 row, decision, start, needed, size = 0, n_read = 0, n_terms = 0, n_members = 0, n_bags = 0
        with nogil:
            for row in range(dialogues.shape[0]):
                start = self.offsets[dialogues[row]]
                if not row or dialogues[row] != dialogues[row - 1] or lengths[row] < n_read:
                    self.open(listener, dialogues[row])
                    n_read = 0
                elif closings[row - 1] >= 0:
                    bags.rewind(n_terms)
                    bags.n_members, bags.n_bags = n_members, n_bags
                    memcpy(&listener.memory[0], &memory[0], memory.shape[0] * sizeof(double))
                for decision in range(start + n_read, start + lengths[row]):
                    self.read(listener, decision)
                n_read = lengths[row]
                if closings[row] >= 0:
                    n_terms, n_members, n_bags = bags.n_terms, bags.n_members, bags.n_bags
                    memcpy(&memory[0], &listener.memory[0], memory.shape[0] * sizeof(double))
                    self.close_early(listener, start + lengths[row] - 1, closings[row], &labels[0])
                needed = size + listener.n_signals + bags.n_terms
                if needed > keys.shape[0]:
                    with gil:
                        keys = all_keys = enlarged(all_keys, size, 2 * needed)
                        amounts = all_amounts = enlarged(all_amounts, size, 2 * needed)
                size += listener.write(&keys[size], &amounts[size])
                offsets[row + 1] = size
        return bounds, all_keys[:size], all_amounts[:size]

    def trace(self, Listener listener, const i64[::1] dialogues, const float[:, ::1] weights):
        """A row for each decision of some dialogues: the products with the weights so far."""
        bounds = np.asarray(self.offsets)
        traced = np.empty(((bounds[1:][dialogues] - bounds[dialogues]).sum(), LANES))
        cdef double[:, ::1] rows = traced
        cdef i64 i, decision, row = 0
        with nogil:
            for i in range(dialogues.shape[0]):
                self.open(listener, dialogues[i])
                for decision in range(self.offsets[dialogues[i]], self.offsets[dialogues[i] + 1]):
                    self.read(listener, decision)
                    listener.apply(&weights[0, 0], &rows[row, 0])
                    row += 1
        return traced


def values(const double[:, ::1] trace, const u8[::1] done, Curves curves):
    """The value after each decision of a trace."""
    found = np.empty(trace.shape[0])
    cdef double[::1] value = found
    cdef i64 row
    with nogil:
        for row in range(trace.shape[0]):
            value[row] = worth(&curves, &trace[row, 0], done[row])
    return found


cdef addresses(columns):
    return np.array([0 if column is None else <size_t><PyObject*>column for column in columns], np.uintp)


cdef enlarged(array, i64 n_used, i64 size):
    larger = np.empty(size, array.dtype)
    larger[:n_used] = array[:n_used]
    return larger
