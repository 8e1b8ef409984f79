"""Splits each message of JSON conversations into its shape and its slots, knowing no dialect.

A shape is the message's JSON with a `Mark` in place of each text, number or piece of data, so a log has few
different ones. The texts and the data go to numbered slots, end to end as Arrow holds them.
"""

cimport cython

from tctl._core.runtime.interrupts cimport interrupted, raise_abort
from tctl._core.runtime.types cimport i32, i64, u8
from tctl._core.text.json_cursor cimport (
    MOST_DEPTH,
    Cursor,
    Span,
    are_same,
    copy_key,
    copy_scalar,
    copy_text,
    copy_value,
    hashed,
    next_item,
    peek,
    put,
)

import numpy as np

cpdef enum Treatment:
    FREE  # A text goes to a slot.
    KEPT  # A text or a number stays in the shape.
    NAME  # As FREE, but the shape tells which names in a message are equal.
    DATA  # An object or a list goes to a slot whole.
    OUTPUT  # As DATA, unless it has a TAG, or only keys that may wrap something.

# To be added to a treatment.
cpdef enum Trait:
    WRAPS = 8
    TAG = 16
    #: The entry stands for every key that ends in its four letters.
    ENDING = 32

cpdef enum Mark:
    TEXT = 1
    JSON_TEXT  # one that starts with a brace or a quote
    OBJECT
    LIST
    SAME  # The next byte is 48 plus the place of an earlier slot in the message.
    NUMBER
    UNREADABLE

cpdef enum:
    #: In `firsts`, for data that an encoder may write otherwise.
    UNUSUAL = 1

cdef enum:
    KEY_BITS = 9
    SHAPE_BITS = 13
    MOST_SHAPES = 1 << SHAPE_BITS - 1
    MOST_NAMES = 64
    TREATMENT = 7
    # Logs whose records, messages or slots take fewer bytes than this are left to the general reader.
    LEAST_BYTES = 12

cdef struct Record:
    i32 line, start, end, n_messages

cdef struct Message:
    i32 shape, first_slot


@cython.final
cdef class KeyTable:
    """The treatment of each key that is not FREE."""

    cdef list held
    cdef Span keys[1 << KEY_BITS]
    cdef u8 treatments[1 << KEY_BITS]

    def __init__(self, dict treatments):
        if len(treatments) > 1 << KEY_BITS - 2:
            raise ValueError("too many keys")
        cdef Span key
        self.held = [name.encode() + bytes(8) for name in treatments]
        for padded, treatment in zip(self.held, treatments.values()):
            key = Span(<bytes>padded, len(padded) - 8)
            self.treatments[self.place_of(key)] = treatment
            self.keys[self.place_of(key)] = key

    cdef inline i64 place_of(self, Span key) noexcept nogil:
        cdef i64 place = hashed(key) >> 64 - KEY_BITS
        while self.keys[place].start and not are_same(self.keys[place], key):
            place = (place + 1) % (1 << KEY_BITS)
        return place

    cdef inline int treatment_of(self, Span key) noexcept nogil:
        cdef int treatment = self.treatments[self.place_of(key)]
        if treatment or key.size <= 4:
            return treatment
        treatment = self.treatments[self.place_of(Span(key.start + key.size - 4, 4))]
        return treatment & TREATMENT if treatment & ENDING else FREE


@cython.final
cdef class ShapeScanner:
    """After `scan` has returned true, the attributes hold what it found.

    `firsts` has each slot's first byte that is not a space. `others` has the conversations, one per line,
    with 0 in place of their messages. `offsets` and `firsts` have room to spare after `n_slots`.
    A record's line counts from the start of its piece, and `n_lines` has each piece's line breaks.
    """

    cdef readonly object records, messages, offsets, firsts, texts, others, n_lines
    cdef readonly i32 n_slots
    cdef object shape_bytes
    cdef const u8[::1] whole
    cdef KeyTable keys
    cdef Cursor source
    cdef Record* record
    cdef Message* message
    cdef i64* offset
    cdef u8* first
    cdef u8* text
    cdef u8* other
    cdef u8* free_shape
    cdef i32 n_records, n_messages, n_shapes, n_names, most
    cdef i64 unheard
    cdef bint is_stopped
    cdef i32 names[MOST_NAMES]
    cdef Span shapes[MOST_SHAPES]
    # By its hash, one more than a shape's number.
    cdef i32 numbers[1 << SHAPE_BITS]

    def __init__(self, const u8[::1] whole, KeyTable keys not None, allocate):
        # `allocate` gives a writable buffer of so many bytes. Pages that are never written cost nothing.
        cdef i64 size = whole.shape[0]
        if not 0 < size < 2**31 - 64:
            raise ValueError("the text must be under 2 GB")
        self.whole, self.keys, self.most = whole, keys, size // LEAST_BYTES + 64

        def room(count, dtype):
            return np.frombuffer(allocate(count * np.dtype(dtype).itemsize), dtype)

        cdef i64 most = self.most
        self.records = room(4 * most, np.int32).reshape(-1, 4)
        self.messages = room(2 * most, np.int32).reshape(-1, 2)
        self.offsets, self.firsts = room(2 * most + 1, np.int64), room(2 * most, np.uint8)
        self.texts, self.others = room(2 * size + 1024, np.uint8), room(size + most + 64, np.uint8)
        self.shape_bytes = room(size + 64, np.uint8)

    def scan(self, bytes field, bint by_line, ends):
        """Whether each piece, up to one of `ends`, is objects with a list of objects in `field`.

        They are one per line, or else one alone or an array of them.
        """
        cdef i32[:, ::1] records = self.records, messages = self.messages
        cdef i64[::1] offsets = self.offsets
        cdef u8[::1] firsts = self.firsts, texts = self.texts, others = self.others, shapes = self.shape_bytes
        self.record, self.message = <Record*>&records[0, 0], <Message*>&messages[0, 0]
        self.offset, self.first, self.text = &offsets[0], &firsts[0], &texts[0]
        self.other, self.free_shape = &others[0], &shapes[0]
        self.offset[0], self.n_lines = 0, []
        cdef Span name = Span(field, len(field))
        cdef const u8* whole = &self.whole[0]
        cdef i64 start = 0, end
        cdef bint is_read
        for end in ends:
            if not start <= end <= self.whole.shape[0]:
                raise ValueError("the ends must rise, and lie in the text")
            self.source, start = Cursor(whole + start, whole + end, 0, False), end
            with nogil:
                is_read = self.read_lines(name) if by_line else self.read_whole(name)
            if self.is_stopped:
                raise_abort()
            if not is_read or peek(&self.source) or self.source.at != self.source.end:
                return False
            self.n_lines.append(self.source.line)
        self.records, self.messages = self.records[: self.n_records], self.messages[: self.n_messages]
        self.others = self.others[: self.other - &others[0]]
        return self.n_records > 0

    def distinct_shapes(self):
        return [self.shapes[i].start[: self.shapes[i].size] for i in range(self.n_shapes)]

    cdef bint read_lines(self, Span field) noexcept nogil:
        cdef i32 line = -1
        while peek(&self.source):
            if self.source.line == line:
                return False
            line = self.source.line
            if not self.read_record(field) or self.source.line != line:
                return False
        return True

    cdef bint read_whole(self, Span field) noexcept nogil:
        if peek(&self.source) == c"{":
            return self.read_record(field)
        cdef int more = next_item(&self.source, c"[", c"]", True)
        while more > 0 and self.read_record(field):
            more = next_item(&self.source, c"[", c"]", False)
        return more == 0

    cdef bint read_record(self, Span field) noexcept nogil:
        if self.n_records == self.most or peek(&self.source) != c"{":
            return False
        cdef Record* record = &self.record[self.n_records]
        cdef Span key
        cdef u8* out = put(self.other, c"{")
        record[0] = Record(self.source.line, self.source.at - &self.whole[0], 0, -1)
        cdef int more = next_item(&self.source, c"{", c"}", True)
        while more > 0:
            out = copy_key(&self.source, out, &key)
            if out and are_same(key, field):
                out = put(out, c"0") if record.n_messages < 0 and self.read_messages(record) else NULL
            elif out:
                out = copy_value(&self.source, out, 0)
            if out == NULL:
                return False
            more = next_item(&self.source, c"{", c"}", False)
            out = put(out, c"," if more else c"}")
        self.other, record.end = put(out, c"\n"), self.source.at - &self.whole[0]
        self.n_records += 1
        self.is_stopped = interrupted(&self.unheard, (record.end - record.start) // 4)
        return more == 0 and record.n_messages >= 0 and not self.is_stopped

    cdef bint read_messages(self, Record* record) noexcept nogil:
        cdef u8* end
        cdef int more = next_item(&self.source, c"[", c"]", True)
        record.n_messages = 0
        while more > 0:
            if self.n_messages == self.most or self.n_shapes == MOST_SHAPES or peek(&self.source) != c"{":
                return False
            self.message[self.n_messages].first_slot, self.n_names = self.n_slots, 0
            end = self.read_nested(self.free_shape, 0)
            if end == NULL:
                return False
            self.message[self.n_messages].shape = self.number_of(Span(self.free_shape, end - self.free_shape))
            self.n_messages += 1
            record.n_messages += 1
            more = next_item(&self.source, c"[", c"]", False)
        return more == 0

    cdef i32 number_of(self, Span shape) noexcept nogil:
        cdef i64 place = hashed(shape) >> 64 - SHAPE_BITS
        while self.numbers[place] and not are_same(self.shapes[self.numbers[place] - 1], shape):
            place = (place + 1) % (1 << SHAPE_BITS)
        if not self.numbers[place]:
            self.shapes[self.n_shapes] = shape
            self.free_shape += shape.size
            self.n_shapes += 1
            self.numbers[place] = self.n_shapes
        return self.numbers[place] - 1

    # Each of the next four writes some of a shape at `out`, and returns its end, or NULL at a fault.

    cdef u8* read_nested(self, u8* out, int depth) noexcept nogil:
        cdef Cursor* source = &self.source
        cdef u8 opening = source.at[0]
        cdef Span key
        cdef int treatment = KEPT
        cdef int more = next_item(source, opening, opening + 2, True) if depth < MOST_DEPTH else -1
        out = put(out, opening)
        while more > 0:
            if opening == c"{":
                out = copy_key(source, out, &key)
                if out == NULL:
                    return NULL
                treatment = self.keys.treatment_of(key) & TREATMENT
            elif peek(source) != c'"':
                treatment = FREE
            else:
                treatment = KEPT
            out = self.read_value(out, treatment, depth)
            if out == NULL:
                return NULL
            more = next_item(source, opening, opening + 2, False)
            if more > 0:
                out = put(out, c",")
        return put(out, opening + 2) if more == 0 else NULL

    cdef inline u8* read_value(self, u8* out, int treatment, int depth) noexcept nogil:
        cdef u8 opening = peek(&self.source)
        cdef u8* end
        if self.n_slots == self.most:
            return NULL
        if opening == c"{" or opening == c"[":
            if treatment >= DATA:
                return self.read_data(out, treatment, depth)
            return self.read_nested(out, depth + 1)
        if opening == c'"' and treatment != KEPT:
            return self.read_text(out, treatment)
        end = copy_scalar(&self.source, out)
        # A lone 0 stays, since it is false.
        if end and treatment != KEPT and opening <= c"9" and (end - out > 1 or opening != c"0"):
            return put(out, NUMBER)
        return end

    cdef u8* read_text(self, u8* out, int treatment) noexcept nogil:
        cdef Cursor before = self.source
        cdef u8* start = self.text + self.offset[self.n_slots]
        self.source.at += 1
        cdef u8* end = copy_text(&self.source, start, False)
        if end == NULL:
            return NULL
        cdef const u8* word = after_spaces(start, end)
        if word == end:
            self.source = before
            return copy_scalar(&self.source, out)
        cdef i32 i, slot, place = self.n_slots - self.message[self.n_messages].first_slot
        if treatment == NAME:
            for i in range(self.n_names):
                slot = self.n_slots - place + self.names[i]
                if are_same(Span(start, end - start), self.slot_text(slot)):
                    return put(put(out, SAME), 48 + self.names[i])
            if place >= MOST_NAMES:
                return put(out, UNREADABLE)
            self.names[self.n_names] = place
            self.n_names += 1
        self.end_slot(end, 0 if word[0] == UNUSUAL else word[0])
        return put(out, JSON_TEXT if word[0] == c"{" or word[0] == c'"' else TEXT)

    cdef u8* read_data(self, u8* out, int treatment, int depth) noexcept nogil:
        cdef Cursor before = self.source
        cdef u8* start = self.text + self.offset[self.n_slots]
        if treatment == OUTPUT and not self.is_own_data(start):
            self.source = before
            return self.read_nested(out, depth + 1)
        self.source = before
        self.source.is_unusual = False
        cdef u8* end = copy_value(&self.source, start, depth)
        if end == NULL:
            return NULL
        if end - start == 2:
            return put(put(out, start[0]), start[1])
        self.end_slot(end, UNUSUAL if self.source.is_unusual else start[0])
        return put(out, OBJECT if start[0] == c"{" else LIST)

    cdef bint is_own_data(self, u8* scratch) noexcept nogil:
        """Whether the next object, or the next list's first, has no tag and is more than a wrapper."""
        cdef Span key
        cdef int treatment
        cdef bint has_own = False
        self.source.at += self.source.at[0] == c"["
        cdef int more = next_item(&self.source, c"{", c"}", True)
        while more > 0 and copy_key(&self.source, scratch, &key):
            treatment = self.keys.treatment_of(key)
            has_own |= not treatment & WRAPS and peek(&self.source) != c"n"
            if treatment & TAG or not copy_value(&self.source, scratch, 0):
                return False
            more = next_item(&self.source, c"{", c"}", False)
        return has_own

    cdef inline Span slot_text(self, i32 slot) noexcept nogil:
        return Span(self.text + self.offset[slot], self.offset[slot + 1] - self.offset[slot])

    cdef inline void end_slot(self, const u8* end, u8 first) noexcept nogil:
        self.first[self.n_slots] = first
        self.n_slots += 1
        self.offset[self.n_slots] = end - self.text


cdef inline const u8* after_spaces(const u8* at, const u8* end) noexcept nogil:
    """Passes what Python's `str.strip` would."""
    cdef i32 point
    while at < end:
        if 9 <= at[0] <= 13 or 28 <= at[0] <= 32:
            at += 1
        elif at[0] == 0xC2 and end - at >= 2 and at[1] in (0x85, 0xA0):
            at += 2
        elif 0xE1 <= at[0] <= 0xE3 and end - at >= 3:
            point = (at[0] & 15) << 12 | (at[1] & 63) << 6 | at[2] & 63
            if not (0x2000 <= point <= 0x200A or point in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)):
                break
            at += 3
        else:
            break
    return at
