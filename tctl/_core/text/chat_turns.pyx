"""Follows the recipe of each message's shape, to make tables of decisions and of calls with their results.

A text is a slot's number, or -1 for none. A conversation in which the order of things is unusual, as with a
late result, is declined, and the general reader takes it.
"""

cimport cython
from libc.string cimport memcpy

from tctl._core.runtime.types cimport i32, i64, u8
from tctl._core.text.json_cursor cimport Span, are_same

import numpy as np

cpdef enum Do:
    DECLINE
    HEAR  # the user's text
    DECIDE  # the agent's text; `option` is a `Continues`
    CALL  # the arguments, an id and a name
    ANSWER  # a result's text, and the id and the name of its call; `option` is a `Fails`
    ADD_LINE  # a further line of the last text
    STREAM  # the id by which a streamed message's pieces are known

cpdef enum Continues:
    NEVER
    ALWAYS
    IN_STREAM

cpdef enum Fails:
    NO
    YES
    BY_WORDING

# What the checks of its text have found of a slot.
cpdef enum Finding:
    NOTHING
    WORDED_AS_FAILURE
    MORE_THAN_WORDS

# Each text is a place among the message's slots, or else ~n for the nth constant.
cdef struct Step:
    i32 do, text, id, name, option

cdef struct Record:
    i32 n_decisions, opening, is_declined

cdef struct Decision:
    i32 turn, agent, user, n_calls

cdef struct Call:
    i32 name, arguments, result, failed, id


@cython.final
cdef class TurnBuilder:
    """`scanner` has scanned, and its slots are followed by constants, up to `n_texts`."""

    cdef readonly object records, decisions, calls
    cdef readonly i32 n_texts
    cdef u8[::1] texts, firsts
    cdef i64[::1] offsets
    cdef const u8[::1] findings
    cdef i32 n_slots, n_decisions, n_calls, first_slot
    cdef Record* record
    cdef Decision* decision
    cdef Call* call
    # Of the conversation being read.
    cdef Decision* latest
    cdef i32* written
    cdef Call* worded
    cdef i32 previous, stream, stream_turn
    cdef bint in_stream, has_waiting

    def __init__(self, scanner, i32 n_texts, const u8[::1] findings):
        self.texts, self.firsts, self.offsets = scanner.texts, scanner.firsts, scanner.offsets
        self.n_slots, self.n_texts, self.findings = scanner.n_slots, n_texts, findings

    def build(self, const i32[::1] lengths, const i32[:, ::1] messages, const i32[::1] starts, steps):
        """`lengths` are in messages. The recipe of shape i is steps[starts[i] : starts[i + 1]]."""
        cdef const i32[:, ::1] table = steps
        cdef const Step* step = <const Step*>&table[0, 0]
        cdef i64 i, j, at = 0, most = 1
        for i in range(messages.shape[0]):
            most += starts[messages[i, 0] + 1] - starts[messages[i, 0]]
        self.records = np.empty((lengths.shape[0], 3), np.int32)
        self.decisions, self.calls = np.empty((most, 4), np.int32), np.empty((most, 5), np.int32)
        cdef i32[:, ::1] records = self.records, decisions = self.decisions, calls = self.calls
        self.decision, self.call = <Decision*>&decisions[0, 0], <Call*>&calls[0, 0]
        cdef i32 turn, n_decisions, n_calls
        cdef bint is_read
        with nogil:
            for i in range(lengths.shape[0]):
                self.begin(<Record*>&records[i, 0])
                n_decisions, n_calls, is_read = self.n_decisions, self.n_calls, True
                for turn in range(lengths[i]):
                    self.first_slot = messages[at, 1]
                    for j in range(starts[messages[at, 0]], starts[messages[at, 0] + 1]):
                        is_read = is_read and self.follow(&step[j], turn)
                    at += 1
                if is_read:
                    self.record.n_decisions = self.n_decisions - n_decisions
                else:
                    self.record[0], self.n_decisions, self.n_calls = Record(0, -1, True), n_decisions, n_calls
        self.decisions, self.calls = self.decisions[: self.n_decisions], self.calls[: self.n_calls]

    cdef void begin(self, Record* record) noexcept nogil:
        record[0] = Record(0, -1, False)
        self.record, self.latest, self.previous = record, NULL, DECLINE
        self.stream_turn, self.has_waiting = -2, False

    cdef inline i32 number(self, i32 place) noexcept nogil:
        return self.first_slot + place if place >= 0 else self.n_slots + ~place

    cdef inline Span span(self, i32 text) noexcept nogil:
        return Span(&self.texts[self.offsets[text]], self.offsets[text + 1] - self.offsets[text])

    cdef inline bint follow(self, const Step* step, i32 turn) noexcept nogil:
        cdef i32 text = self.number(step.text)
        cdef u8 finding = self.findings[text]
        if step.do == DECLINE or finding == MORE_THAN_WORDS:
            return False
        if step.do == HEAR:
            return self.hear(text)
        if step.do == DECIDE:
            return self.decide(text, step.option, turn)
        if step.do == ANSWER:
            return self.answer(step, text)
        if step.do == ADD_LINE:
            if self.worded:
                self.worded.failed |= finding == WORDED_AS_FAILURE
            return self.add_line(text)
        if step.do == CALL:
            self.call[self.n_calls] = Call(self.number(step.name), text, -1, False, self.number(step.id))
            self.n_calls += 1
            self.latest.n_calls += 1
        else:
            self.in_stream = self.stream_turn == turn - 1
            self.in_stream = self.in_stream and are_same(self.span(self.stream), self.span(text))
            self.stream, self.stream_turn = text, turn
        return True

    cdef bint hear(self, i32 text) noexcept nogil:
        # After a call without an id, the user's words may be its result.
        if self.previous == DECIDE and self.latest.n_calls:
            if not self.span(self.call[self.n_calls - self.latest.n_calls].id).size:
                return False
        self.written = &self.latest.user if self.latest else &self.record.opening
        self.previous, self.worded = HEAR, NULL
        if self.written[0] >= 0:
            return self.add_line(text)
        self.written[0] = text
        return True

    cdef bint decide(self, i32 text, i32 continues, i32 turn) noexcept nogil:
        cdef i32 i
        self.worded = NULL
        if self.previous == DECIDE and (continues == ALWAYS or (continues == IN_STREAM and self.in_stream)):
            self.written = &self.latest.agent
            if self.span(self.latest.agent).size:
                return not self.span(text).size or self.add_line(text)
            self.latest.agent = text
            return True
        for i in range(self.n_calls - self.latest.n_calls if self.latest else self.n_calls, self.n_calls):
            self.has_waiting |= self.call[i].result < 0
        self.latest = &self.decision[self.n_decisions]
        self.latest[0] = Decision(turn, text, -1, 0)
        self.n_decisions += 1
        self.previous, self.written = DECIDE, &self.latest.agent
        return True

    cdef bint answer(self, const Step* step, i32 text) noexcept nogil:
        """As `pair` does: the first open call with the result's id, or else its name, or else any."""
        if self.latest == NULL or self.latest.user >= 0 or not self.latest.n_calls:
            return False
        cdef Span call_id = self.span(self.number(step.id)), name = self.span(self.number(step.name))
        cdef Call* chosen = NULL
        cdef Call* call
        cdef i32 i, likeness, best = -1
        for i in range(self.n_calls - self.latest.n_calls, self.n_calls):
            call = &self.call[i]
            likeness = 2 if call_id.size and are_same(self.span(call.id), call_id) else 0
            likeness = likeness or are_same(self.span(call.name), name)
            if likeness > best or (likeness == best and chosen.result >= 0):
                chosen, best = call, likeness
        if chosen.result >= 0 or (self.has_waiting and not are_same(self.span(chosen.id), call_id)):
            return False
        self.previous, self.written = ANSWER, &chosen.result
        self.worded = chosen if step.option == BY_WORDING else NULL
        chosen.result = text
        chosen.failed = self.findings[text] == WORDED_AS_FAILURE if self.worded else step.option == YES
        return True

    cdef bint add_line(self, i32 text) noexcept nogil:
        cdef i32 start = self.written[0]
        cdef Span before = self.span(start), line = self.span(text)
        cdef i64 end = self.offsets[self.n_texts]
        # Only its whole text tells whether a reply is a call's JSON.
        if self.previous == DECIDE and self.firsts[start] in b"[{`":
            return False
        if self.n_texts == self.firsts.shape[0] or end + before.size + line.size + 1 >= self.texts.shape[0]:
            return False
        # A text that was joined last is at the end, and grows in place.
        if start != self.n_texts - 1 or start < self.findings.shape[0]:
            memcpy(&self.texts[end], before.start, before.size)
            end += before.size
            self.written[0] = self.n_texts
            self.n_texts += 1
        self.texts[end] = c"\n"
        memcpy(&self.texts[end + 1], line.start, line.size)
        self.offsets[self.n_texts] = end + 1 + line.size
        self.firsts[self.n_texts - 1] = self.firsts[start] or self.firsts[text]
        return True
