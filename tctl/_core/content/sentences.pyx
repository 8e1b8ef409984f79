"""Cuts texts into sentences of hashed words, in which a review looks for phrases."""

from libc.string cimport memchr

from tctl._core.content.words cimport Text, TextColumn, combined, hash_words
from tctl._core.runtime.types cimport i32, i64, u8, u32, u64

import numpy as np

cdef u64 MIXER = 0x9E3779B97F4A7C15

cpdef enum Mark:
    WORD = 0
    PAUSE = 1
    STOP = 2


cdef inline u8 mark_of(u32 hashed, const u8[::1] marks) noexcept nogil:
    return marks[hashed] if hashed < marks.shape[0] else WORD


cdef inline Text next_line(Text* rest) noexcept nogil:
    """Takes it, and its line break, from the start of a text."""
    cdef const u8* end = <const u8*>memchr(rest.data, c"\n", rest.size)
    cdef Text line = Text(rest.data, end + 1 - rest.data if end else rest.size)
    rest[0] = Text(rest.data + line.size, rest.size - line.size)
    return line


def read_sentences(TextColumn texts, i64 start, i64 stop, const u8[::1] marks):
    """The words of some rows with a 0 after each sentence, and each sentence's row, size and hash.

    `marks` has a Mark for each small hash, which is a single character's. Punctuation is left out.
    """
    lengths = np.diff(texts.offsets[start : stop + 1])
    cdef i64 most = lengths.sum() + stop - start
    all_words, all_rows = np.empty(most, np.uint32), np.empty(most, np.int64)
    all_sizes, all_hashes = np.empty(most, np.int64), np.empty(most, np.uint32)
    cdef u32[::1] words = all_words, hashes = all_hashes, heard = np.empty(lengths.max() + 1, np.uint32)
    cdef i64[::1] rows = all_rows, sizes = all_sizes
    cdef i64 row, i, n_heard, size = 0, n_words = 0, n_sentences = 0
    cdef u32 whole = 0
    cdef u8 mark
    cdef Text rest
    with nogil:
        for row in range(start, stop):
            rest = texts.at(row)
            while rest.size > 0:
                n_heard = hash_words(next_line(&rest), &heard[0], NULL)
                for i in range(n_heard + 1):
                    mark = STOP if i == n_heard else mark_of(heard[i], marks)
                    if mark == WORD:
                        words[n_words], whole = heard[i], combined(whole, heard[i])
                        n_words += 1
                        size += 1
                    elif mark == STOP and size:
                        words[n_words] = 0
                        n_words += 1
                        rows[n_sentences], sizes[n_sentences], hashes[n_sentences] = row, size + 1, whole
                        n_sentences += 1
                        size = whole = 0
    found = all_words[:n_words], all_rows[:n_sentences], all_sizes[:n_sentences], all_hashes[:n_sentences]
    return tuple([array.copy() for array in found])


def word_spans(TextColumn texts, i64 row, const u8[::1] marks):
    """For each word that `read_sentences` finds in a row, its first byte and the one past its last."""
    cdef i64 size = texts.at(row).size
    cdef u32[::1] heard = np.empty(size + 1, np.uint32)
    cdef i64[:, ::1] spans = np.empty((size + 1, 2), np.int64)
    cdef i64 n_heard = hash_words(texts.at(row), &heard[0], &spans[0, 0])
    return [(spans[i, 0], spans[i, 1]) for i in range(n_heard) if mark_of(heard[i], marks) == WORD]


cdef inline u64 phrase_key(const u32* words, i64 n_words) noexcept nogil:
    cdef u64 key = 0
    cdef i64 i
    for i in range(n_words):
        key = (key + words[i]) * MIXER
    return key


def recurring_phrases(
    const u32[::1] words,
    const i64[::1] starts,
    const i64[::1] sizes,
    const i64[::1] owners,
    i64 n_words,
    i64 fewest,
):
    """The key, place and sentence of the uses of phrases that `fewest` owners may share, in some sentences.

    An owner's sentences are consecutive. Phrases are counted in slots that they may share, so the list has
    each owner's first use of every such phrase, and a few other uses.
    """
    cdef i64 most = np.sum(sizes)
    cdef int bits = min(max(int(4 * most // fewest).bit_length(), 12), 24)
    # Per slot: its number of owners, and a mark of its latest use.
    cdef u32[:, ::1] slots = np.zeros((1 << bits, 2), np.uint32)
    all_keys, all_places = np.empty(most, np.uint64), np.empty(most, np.int64)
    all_sentences = np.empty(most, np.int32)
    cdef u64[::1] keys = all_keys
    cdef i64[::1] places = all_places
    cdef i32[::1] sentences = all_sentences
    cdef i64 sentence, place, slot, n_found = 0
    cdef u64 key
    cdef u32 mark
    with nogil:
        for sentence in range(starts.shape[0]):
            mark = <u32>owners[sentence] + 1
            for place in range(starts[sentence], starts[sentence] + sizes[sentence] - n_words):
                slot = phrase_key(&words[place], n_words) >> (64 - bits)
                slots[slot, 0] += slots[slot, 1] != mark
                slots[slot, 1] = mark
        for sentence in range(starts.shape[0]):
            for place in range(starts[sentence], starts[sentence] + sizes[sentence] - n_words):
                key = phrase_key(&words[place], n_words)
                slot, mark = key >> (64 - bits), (key + <u64>owners[sentence]) * MIXER >> 32
                keys[n_found], places[n_found], sentences[n_found] = key, place, <i32>sentence
                n_found += (slots[slot, 0] >= fewest) & (slots[slot, 1] != mark)
                slots[slot, 1] = mark
    return all_keys[:n_found], all_places[:n_found], all_sentences[:n_found]
