"""From text to hashes of its words, in any script.

A word is a run of letters, digits and marks. Any other visible character is a word by itself, and so is each
character of a script that is written without spaces. Case and Unicode form do not count. Saved models hold
these hashes, so they must never change.
"""

cimport cython

from tctl._core.runtime.types cimport i32, i64, u32, u64

import unicodedata

import numpy as np

cdef enum:
    SPACE = 1
    LETTER = 2
    ALONE = 3
    INVISIBLE = 4
    MULTIPLIER = 16777619
    N_CODE_POINTS = 0x110000

N_BUCKETS = 1 << BUCKET_BITS
# Thai and Lao, Burmese, Khmer, kana and Chinese.
UNSPACED = (0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x2E80, 0x9FFF), (0x20000, 0x3FFFF)

# Per character, once it has been met: its kind, the length of its plain form, and that form's hash. They
# share one word so that no thread can see half of an entry.
cdef u64 characters[N_CODE_POINTS]


cdef u64 describe(u32 code) except 0:
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
    plain = plain.replace("’", "'")
    category = unicodedata.category(plain[0])
    cdef u64 kind = ALONE
    cdef u32 hashed = 0
    if category[0] == "Z" or category == "Cc":
        kind = SPACE
    elif category == "Cf" or 0xFE00 <= code <= 0xFE0F:
        kind, plain = INVISIBLE, ""
    elif category[0] in "LMN" or plain == "_":
        kind = LETTER
        for low, high in UNSPACED:
            if low <= ord(plain[0]) <= high:
                kind = ALONE
    for part in plain:
        hashed = hashed * <u32>MULTIPLIER + <u32>ord(part)
    characters[code] = kind << 40 | <u64>len(plain) << 32 | hashed
    return characters[code]


for _code in range(128):
    describe(_code)


cdef inline u64 character(u32 code) except 0 nogil:
    if characters[code]:
        return characters[code]
    with gil:
        return describe(code)


cdef inline u32 extended(u32 hashed, u64 entry) noexcept nogil:
    """As if the character's plain form had been hashed one part at a time."""
    cdef u64 _
    for _ in range((entry >> 32) & 0xFF):
        hashed *= <u32>MULTIPLIER
    return hashed + <u32>entry


cdef inline u32 decode(Text text, i64* at) noexcept nogil:
    """The code point at a place, which moves past it."""
    cdef u32 code = text.data[at[0]]
    cdef int n_more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    at[0] += 1
    if n_more:
        code &= 0x3F >> n_more
    while n_more and at[0] < text.size:
        code = code << 6 | (text.data[at[0]] & 0x3F)
        at[0] += 1
        n_more -= 1
    return min(code, <u32>N_CODE_POINTS - 1)


cdef i64 hash_words(Text text, u32* hashes, i64* spans) except -1 nogil:
    cdef i64 start, at = 0, n_words = 0
    cdef u32 hashed = 0
    cdef u64 entry, kind, before = SPACE
    cdef bint runs_on
    while at < text.size:
        start = at
        if text.data[at] < 128:
            entry = characters[text.data[at]]
            at += 1
            kind = entry >> 40
            # Without branches, which would be mispredicted at every word.
            runs_on = (kind == LETTER) & (before == LETTER)
            hashed = (hashed * <u32>MULTIPLIER & -<u32>runs_on) + <u32>entry
        else:
            entry = character(decode(text, &at))
            kind = entry >> 40
            if kind == INVISIBLE:
                continue
            runs_on = (kind == LETTER) & (before == LETTER)
            hashed = extended(hashed if runs_on else 0, entry)
        n_words -= runs_on
        hashes[n_words] = hashed
        if spans:
            spans[2 * n_words] = spans[2 * n_words] if runs_on else start
            spans[2 * n_words + 1] = at
        n_words += kind != SPACE
        before = kind
    return n_words


cdef i64 hash_ngrams(Text text, u32* hashes) except -1 nogil:
    cdef i64 i, n_words = hash_words(text, hashes, NULL)
    for i in range(n_words - 1):
        hashes[n_words + i] = combined(hashes[i], hashes[i + 1])
    return n_words


cdef inline u32 hexadecimal(Text text, i64* at) noexcept nogil:
    cdef u32 digit, code = 0
    cdef i64 stop = min(at[0] + 4, text.size)
    while at[0] < stop:
        digit = text.data[at[0]]
        code = code << 4 | ((digit & 15) + 9 * (digit >> 6)) & 15
        at[0] += 1
    return code


cdef inline u32 unescape(Text text, i64* at) noexcept nogil:
    """The character that the text after a backslash stands for."""
    cdef u32 code = decode(text, at)
    if code != c"u":
        return 32 if code in (c"n", c"t", c"r", c"b", c"f") else code
    code = hexadecimal(text, at)
    if 0xD800 <= code < 0xDC00 and at[0] + 6 <= text.size and text.data[at[0]] == c"\\":
        at[0] += 2
        return 0x10000 + ((code & 0x3FF) << 10 | hexadecimal(text, at) & 0x3FF)
    return code


cdef u32 hash_whole(Text text, bint is_json) except? 0 nogil:
    cdef i64 at = 0
    cdef u32 code, hashed = 1
    cdef u64 entry
    while at < text.size:
        code = decode(text, &at)
        if is_json and code == c"\\" and at < text.size:
            code = unescape(text, &at)
        entry = character(code)
        if entry >> 40 != SPACE:
            hashed = extended(hashed, entry)
    return hashed


@cython.final
cdef class TextColumn:
    """A view of an Arrow array of `large_string`, in which a null is empty."""

    def __init__(self, array):
        validity, offsets, data = array.buffers()
        self.first = array.offset
        self.offsets = np.frombuffer(offsets or bytes(8), np.int64)[self.first:]
        self.data = np.frombuffer(data or b" ", np.uint8)
        self.validity = np.frombuffer(validity if array.null_count else b"", np.uint8)

    cdef Text at(self, i64 row) noexcept nogil:
        cdef i64 bit = self.first + row
        if self.validity.shape[0] and not self.validity[bit >> 3] >> (bit & 7) & 1:
            return Text(NULL, 0)
        return Text(&self.data[0] + self.offsets[row], self.offsets[row + 1] - self.offsets[row])


def ngram_buckets(TextColumn texts, i64 start, i64 stop):
    """For some rows, the buckets of each one's words and then of its pairs, and where each row's begin."""
    bounds = np.zeros(stop - start + 1, np.int64)
    found = np.empty(2 * (texts.offsets[stop] - texts.offsets[start]) + 1 if stop > start else 1, np.int32)
    cdef i64[::1] offsets = bounds
    cdef i32[::1] buckets = found
    cdef i64 i, row, size, n = 0
    with nogil:
        for row in range(start, stop):
            size = max(2 * hash_ngrams(texts.at(row), <u32*>&buckets[n]) - 1, 0)
            for i in range(n, n + size):
                buckets[i] = bucket_of(buckets[i])
            n += size
            offsets[row - start + 1] = n
    return found[:n], bounds


def name_hash(str name):
    """What stands for a tool's name in a model."""
    cdef bytes encoded = name.encode("utf-8", "replace")
    return hash_whole(Text(encoded, len(encoded)), False)
