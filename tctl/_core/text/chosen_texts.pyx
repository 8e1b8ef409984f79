"""Searches and gathers chosen texts of an Arrow array, given as its bytes and its offsets."""

from libc.string cimport memchr, memcmp, memcpy

from tctl._core.runtime.types cimport i32, i64, u8, u32

import numpy as np


def gather(const u8[::1] texts, const i64[::1] offsets, const i32[:] chosen, allocate):
    """The offsets and bytes of the chosen texts, in a buffer from `allocate`. Text -1 is empty.

    Arrow's own `take` copies them again each time that its buffer grows.
    """
    cdef i64[::1] ends = np.zeros(chosen.shape[0] + 1, np.int64)
    cdef i64 i
    for i in range(chosen.shape[0]):
        ends[i + 1] = ends[i] + (offsets[chosen[i] + 1] - offsets[chosen[i]] if chosen[i] >= 0 else 0)
    buffer = allocate(ends[chosen.shape[0]] + 1)
    cdef u8[::1] out = np.frombuffer(buffer, np.uint8)
    with nogil:
        for i in range(chosen.shape[0]):
            if chosen[i] >= 0:
                memcpy(&out[ends[i]], &texts[offsets[chosen[i]]], ends[i + 1] - ends[i])
    return ends.base, buffer


def with_any_word(const u8[::1] texts, const i64[::1] offsets, const i64[::1] chosen, words):
    """Which of the chosen texts hold one of some words, as bytes. Each should start with a rare byte."""
    found = np.zeros(chosen.shape[0], np.bool_)
    cdef u8[::1] out = found.view(np.uint8)
    cdef const u8* text = &texts[0]
    cdef const u8* word
    cdef i64 i, size
    for held in words:
        word, size = <bytes?>held, len(held)
        with nogil:
            for i in range(chosen.shape[0]):
                out[i] |= holds(text + offsets[chosen[i]], text + offsets[chosen[i] + 1], word, size)
    return found


cdef inline bint holds(const u8* at, const u8* end, const u8* word, i64 size) noexcept nogil:
    while end - at >= size:
        at = <const u8*>memchr(at, word[0], end - at - size + 1)
        if at == NULL or memcmp(at, word, size) == 0:
            return at != NULL
        at += 1
    return False


cdef inline u32 folded(const u8* at) noexcept nogil:
    cdef u32 letters
    memcpy(&letters, at, 4)
    return letters | 0x20202020U


cdef inline u32 slot_of(u32 letters) noexcept nogil:
    return (letters * 0x9E3779B1U) >> 22


def with_any_stem(const u8[::1] texts, const i64[::1] offsets, const i64[::1] chosen, bytes stems, i64 reach):
    """Which of the chosen texts hold a stem, in any case, in their first `reach` bytes.

    The stems have four letters, and are given end to end.
    """
    found = np.zeros(chosen.shape[0], np.bool_)
    cdef u8[::1] out = found.view(np.uint8)
    cdef u32[::1] table = np.zeros(1024, np.uint32)
    cdef const u8* text = stems
    cdef i64 i, at
    for at in range(0, len(stems) - 3, 4):
        if table[slot_of(folded(text + at))]:
            raise ValueError("two stems share a slot")
        table[slot_of(folded(text + at))] = folded(text + at)
    text = &texts[0]
    with nogil:
        for i in range(chosen.shape[0]):
            for at in range(offsets[chosen[i]], min(offsets[chosen[i] + 1], offsets[chosen[i]] + reach) - 3):
                if table[slot_of(folded(text + at))] == folded(text + at):
                    out[i] = True
                    break
    return found
