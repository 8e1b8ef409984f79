/* Finds the bytes that give CSV text its shape. It is C because compilers do not vectorise the Cython form. */
#pragma once
#include <stdint.h>

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>

static inline uint64_t marks_in_16(const uint8_t *text, uint8_t separator) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)text);
#define IS(mark) _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)(mark)))
    return _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(IS(separator), IS('"')), _mm_or_si128(IS('\n'), IS('\r'))));
#undef IS
}
#else
#include <string.h>

static inline uint64_t marks_in_16(const uint8_t *text, uint8_t separator) {
    const uint8_t marks[4] = {separator, '"', '\n', '\r'};
    uint8_t is_mark[16] = {0};
    uint64_t halves[2], gather;
    for (int mark = 0; mark < 4; mark++)
        for (int i = 0; i < 16; i++) is_mark[i] |= text[i] == marks[mark];
    /* Multiplying eight bytes of 0 or 1 by this gathers them as the bits of the top byte. */
    memcpy(&gather, "\x80\x40\x20\x10\x08\x04\x02\x01", 8);
    memcpy(halves, is_mark, 16);
    return halves[0] * gather >> 56 | halves[1] * gather >> 56 << 8;
}
#endif

/* A bit for each of 64 bytes that is a separator, a quotation mark or a line break. */
static inline uint64_t marks_in(const uint8_t *text, uint8_t separator) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 16) bits |= marks_in_16(text + i, separator) << i;
    return bits;
}
