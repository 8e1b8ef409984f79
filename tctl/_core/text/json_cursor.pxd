# Steps through JSON text. A function that returns false, NULL or -1 has met something that it does not take.

from libc.string cimport memchr, memcmp, memcpy, strlen

from tctl._core.runtime.bits cimport lowest_bit
from tctl._core.runtime.types cimport i32, i64, u8, u32, u64

cdef enum:
    MOST_DEPTH = 64
    MOST_DIGITS = 64
    MOST_KEYS = 48

cdef struct Cursor:
    const u8* at
    const u8* end
    #: The line breaks passed so far.
    i32 line
    #: Set by `copy_value` at what an encoder may write otherwise: 1.50, a needless escape, a repeated key.
    bint is_unusual

cdef struct Span:
    const u8* start
    i64 size


cdef inline u8 peek(Cursor* cursor) noexcept nogil:
    """Moves past any space, and returns the next byte, or 0 at the end."""
    cdef u8 byte
    while cursor.at < cursor.end:
        byte = cursor.at[0]
        if byte > c" " or byte not in b" \t\r\n":
            return byte
        cursor.line += byte == c"\n"
        cursor.at += 1
    return 0


cdef inline bint expect(Cursor* cursor, u8 byte) noexcept nogil:
    cdef bint is_next = peek(cursor) == byte
    cursor.at += is_next
    return is_next


cdef inline bint takes(Cursor* cursor, const char* word) noexcept nogil:
    """Moves past a word, if it comes next."""
    cdef i64 size = strlen(word)
    if peek(cursor) != word[0] or cursor.end - cursor.at < size or memcmp(cursor.at, word, size):
        return False
    cursor.at += size
    return True


cdef inline bint are_same(Span one, Span other) noexcept nogil:
    return one.size == other.size and memcmp(one.start, other.start, one.size) == 0


cdef inline u64 hashed(Span text) noexcept nogil:
    """It reads up to eight bytes past the end."""
    cdef u64 eight, total = text.size
    cdef i64 at
    for at in range(0, text.size, 8):
        memcpy(&eight, text.start + at, 8)
        if text.size - at < 8:
            eight &= (1ULL << 8 * (text.size - at)) - 1
        total = (total ^ total >> 32 ^ eight) * 0x9E3779B97F4A7C15ULL
    return total


cdef inline int next_item(Cursor* cursor, u8 opening, u8 closing, bint is_first) noexcept nogil:
    """1 if another item of an array or object follows, and 0 after its end."""
    if is_first and not expect(cursor, opening):
        return -1
    if expect(cursor, closing):
        return 0
    return 1 if is_first or expect(cursor, c",") else -1


cdef inline u8* put(u8* out, u8 byte) noexcept nogil:
    out[0] = byte
    return out + 1


cdef inline u64 special_bytes(u64 eight) noexcept nogil:
    """Its lowest bit is in the first of eight bytes that is a quote, a backslash or a control character."""
    cdef u64 ones = 0x0101010101010101ULL
    cdef u64 quotes = (eight ^ (ones * c'"')) - ones, slashes = (eight ^ (ones * c"\\")) - ones
    return (quotes | slashes | (eight - ones * c" ")) & ~eight & (ones << 7)


cdef inline u8* copy_ordinary(Cursor* cursor, u8* out) noexcept nogil:
    """Copies up to the next special byte. It may write eight bytes past the end that it returns."""
    cdef const u8* at = cursor.at
    cdef const u8* end = cursor.end
    cdef u64 eight, special
    while end - at >= 8:
        memcpy(&eight, at, 8)
        memcpy(out, &eight, 8)
        special = special_bytes(eight)
        if special:
            cursor.at = at + (lowest_bit(special) >> 3)
            return out + (lowest_bit(special) >> 3)
        at += 8
        out += 8
    while at < end and at[0] != c'"' and at[0] != c"\\" and at[0] >= c" ":
        out[0] = at[0]
        at += 1
        out += 1
    cursor.at = at
    return out


cdef inline u8* copy_text(Cursor* source, u8* out, bint as_json) noexcept nogil:
    """Copies a string, from after its first quote, and returns where the copy ends.

    With `as_json`, the escapes that JSON cannot do without are kept.
    """
    # Writes through `out` cannot change a local copy, so it stays in registers.
    cdef Cursor cursor = source[0]
    cdef i32 point
    cdef u8 byte
    while True:
        out = copy_ordinary(&cursor, out)
        while cursor.end - cursor.at >= 2 and cursor.at[0] == c"\\":
            if cursor.at[1] == c"u":
                point = code_point(&cursor)
                if point < 0:
                    return NULL
                if as_json and (point < c" " or point == c'"' or point == c"\\"):
                    memcpy(out, cursor.at - 6, 6)
                    out, source.is_unusual = out + 6, True
                else:
                    out = write_utf8(point, out)
                continue
            byte = escaped(cursor.at[1])
            if not byte:
                return NULL
            if as_json and byte != c"/":
                out[0], byte = c"\\", cursor.at[1]
                out += 1
            out[0] = byte
            cursor.at += 2
            out += 1
        if cursor.at == cursor.end or cursor.at[0] < c" " or cursor.at[0] == c"\\":
            return NULL
        if cursor.at[0] == c'"':
            source.at = cursor.at + 1
            return out


cdef inline u8 escaped(u8 letter) noexcept nogil:
    if letter == c'"' or letter == c"\\" or letter == c"/":
        return letter
    if letter == c"n":
        return c"\n"
    if letter == c"t":
        return c"\t"
    return c"\r" if letter == c"r" else c"\b" if letter == c"b" else c"\f" if letter == c"f" else 0


cdef inline i32 code_unit(Cursor* cursor) noexcept nogil:
    """The value of a backslash, a u and four hexadecimal digits."""
    if cursor.end - cursor.at < 6 or cursor.at[0] != c"\\" or cursor.at[1] != c"u":
        return -1
    cdef u32 four, ones = 0x01010101U, tops = 0x80808080U
    memcpy(&four, cursor.at + 2, 4)
    # Adding 128 - n to each byte sets the top bit of those from n up.
    cdef u32 small = four | 32 * ones
    cdef u32 digits = (four + (128 - c"0") * ones) & ~(four + (127 - c"9") * ones)
    cdef u32 letters = (small + (128 - c"a") * ones) & ~(small + (127 - c"f") * ones)
    if (digits | letters) & ~four & tops != tops:
        return -1
    four = (four & 15 * ones) + 9 * (letters >> 7 & ones)
    cursor.at += 6
    return (four & 15) << 12 | four & 0xF00 | four >> 12 & 0xF0 | four >> 24


cdef inline i32 code_point(Cursor* cursor) noexcept nogil:
    cdef i32 point = code_unit(cursor), low
    if not 0xD800 <= point < 0xE000:
        return point
    low = code_unit(cursor)
    if point >= 0xDC00 or not 0xDC00 <= low < 0xE000:
        return -1
    return 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00


cdef inline u8* write_utf8(i32 point, u8* out) noexcept nogil:
    if 0x800 <= point < 0x10000:
        out[0], out[1], out[2] = 0xE0 | point >> 12, 0x80 | point >> 6 & 0x3F, 0x80 | point & 0x3F
        return out + 3
    cdef i32 i, n_more = (point >= 0x80) + 2 * (point >= 0x10000)
    out[0] = <u8>((0xFF80U >> n_more if n_more else 0) | <u32>point >> 6 * n_more)
    for i in range(n_more):
        out[n_more - i] = <u8>(0x80 | (point >> 6 * i) & 0x3F)
    return out + n_more + 1


cdef inline u8* copy_quoted(Cursor* cursor, u8* out) noexcept nogil:
    """Copies a string as JSON, with its quotes."""
    out = copy_text(cursor, put(out, c'"'), True) if expect(cursor, c'"') else NULL
    return put(out, c'"') if out else NULL


cdef inline u8* copy_key(Cursor* cursor, u8* out, Span* key) noexcept nogil:
    """Copies a key and its colon. `key` becomes the copy, without its quotes."""
    cdef u8* end = copy_quoted(cursor, out)
    if end == NULL or not expect(cursor, c":"):
        return NULL
    key[0] = Span(out + 1, end - out - 2)
    return put(end, c":")


cdef inline bint skip_any(Cursor* cursor, const char* wanted) noexcept nogil:
    """Moves past the next byte, if it is one of these."""
    cdef bint is_next = cursor.at < cursor.end and memchr(wanted, cursor.at[0], strlen(wanted)) != NULL
    cursor.at += is_next
    return is_next


cdef inline bint skip_digits(Cursor* cursor) noexcept nogil:
    cdef const u8* start = cursor.at
    while cursor.at < cursor.end and c"0" <= cursor.at[0] <= c"9":
        cursor.at += 1
    return 0 < cursor.at - start <= MOST_DIGITS


cdef inline bint skip_number(Cursor* cursor) noexcept nogil:
    skip_any(cursor, "-")
    if not (skip_any(cursor, "0") or skip_digits(cursor)):
        return False
    if skip_any(cursor, ".") and not skip_digits(cursor):
        return False
    if skip_any(cursor, "eE"):
        skip_any(cursor, "+-")
        return skip_digits(cursor)
    return True


cdef inline bint is_shortest(Span number) noexcept nogil:
    """Whether a number is sure to be written again as it is."""
    cdef const u8* digits = number.start + (number.start[0] == c"-")
    cdef i64 i, size = number.start + number.size - digits
    for i in range(size):
        if digits[i] > c"9":
            return False
    if size > 16 or (size >= 6 and memcmp(digits, b"0.0000", 6) == 0):
        return False
    if memchr(digits, c".", size) == NULL:
        return digits == number.start or digits[0] != c"0"
    return digits[size - 1] != c"0" or digits[size - 2] == c"."


cdef inline u8* copy_scalar(Cursor* cursor, u8* out) noexcept nogil:
    if peek(cursor) == c'"':
        return copy_quoted(cursor, out)
    cdef const u8* start = cursor.at
    if not (takes(cursor, "null") or takes(cursor, "true") or takes(cursor, "false")):
        if not skip_number(cursor):
            return NULL
        cursor.is_unusual |= not is_shortest(Span(start, cursor.at - start))
    memcpy(out, start, cursor.at - start)
    return out + (cursor.at - start)


cdef inline u8* copy_value(Cursor* cursor, u8* out, int depth) noexcept nogil:
    """Checks a value, and copies it without spaces. The copy is never longer than the value."""
    cdef u8 opening = peek(cursor)
    if opening != c"[" and opening != c"{":
        return copy_scalar(cursor, out)
    cdef u64 keys[MOST_KEYS]
    cdef Span key
    cdef int i, n_keys = 0
    # In ASCII, each closing bracket comes two after its opening one.
    cdef int more = next_item(cursor, opening, opening + 2, True) if depth < MOST_DEPTH else -1
    out = put(out, opening)
    while more > 0:
        if opening == c"{":
            out = copy_key(cursor, out, &key)
            if out == NULL:
                return NULL
            keys[n_keys] = hashed(key)
            for i in range(n_keys):
                cursor.is_unusual |= keys[i] == keys[n_keys]
            n_keys = (n_keys + 1) % MOST_KEYS
            cursor.is_unusual |= n_keys == 0
        out = copy_value(cursor, out, depth + 1)
        if out == NULL:
            return NULL
        more = next_item(cursor, opening, opening + 2, False)
        if more > 0:
            out = put(out, c",")
    return put(out, opening + 2) if more == 0 else NULL
