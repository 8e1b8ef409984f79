/* The two loops over a dense row. They are C because compilers vectorise their Cython form poorly.
   Both clones of a function add the same terms in the same order, so the processor changes no bit. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTOR_SIZE 4
#define DENSE_LOOP __attribute__((target_clones("avx2", "default"), unused)) static
#else
#define VECTOR_SIZE 2
#define DENSE_LOOP static inline
#endif

#ifdef __GNUC__
typedef double Wide __attribute__((vector_size(8 * VECTOR_SIZE), aligned(8), may_alias));
typedef uint64_t WideBits __attribute__((vector_size(8 * VECTOR_SIZE), aligned(8), may_alias));
#else
#undef VECTOR_SIZE
#define VECTOR_SIZE 1
typedef double Wide;
typedef uint64_t WideBits;
#endif

DENSE_LOOP double dense_dot(const double *weight, int64_t count, const double *values) {
    const Wide *w = (const Wide *)weight, *v = (const Wide *)values;
    Wide a = {0}, b = {0}, c = {0}, d = {0};
    int64_t i = 0, n = count / VECTOR_SIZE;
    double total = 0, lanes[VECTOR_SIZE];
    for (; i + 4 <= n; i += 4) {
        a += w[i] * v[i];
        b += w[i + 1] * v[i + 1];
        c += w[i + 2] * v[i + 2];
        d += w[i + 3] * v[i + 3];
    }
    for (; i < n; i++) d += w[i] * v[i];
    for (i = 0; i < (count & (VECTOR_SIZE - 1)); i++)
        total += weight[n * VECTOR_SIZE + i] * values[n * VECTOR_SIZE + i];
    *(Wide *)lanes = (a + b) + (c + d);
    for (i = 0; i < VECTOR_SIZE; i++) total += lanes[i];
    return total;
}

/* The sum of the weights, and in `dot` their product with the values, which costs nothing while the row is
   being fetched. It gathers their bits in `signs`, whose top bit then tells whether any has a minus sign. */
DENSE_LOOP double dense_sum(
    const double *weight, int64_t count, const double *values, double *dot, uint64_t *signs
) {
    const Wide *w = (const Wide *)weight, *v = (const Wide *)values;
    const WideBits *bits = (const WideBits *)weight;
    Wide a = {0}, b = {0}, c = {0}, d = {0}, left = {0}, right = {0};
    WideBits seen = {0};
    int64_t i = 0, n = count / VECTOR_SIZE;
    double total = 0, product = 0, lanes[VECTOR_SIZE], products[VECTOR_SIZE];
    uint64_t all = 0, words[VECTOR_SIZE];
    for (; i + 4 <= n; i += 4) {
        a += w[i];
        b += w[i + 1];
        c += w[i + 2];
        d += w[i + 3];
        left += w[i] * v[i] + w[i + 1] * v[i + 1];
        right += w[i + 2] * v[i + 2] + w[i + 3] * v[i + 3];
        seen |= (bits[i] | bits[i + 1]) | (bits[i + 2] | bits[i + 3]);
    }
    for (; i < n; i++) d += w[i], right += w[i] * v[i], seen |= bits[i];
    for (i = 0; i < (count & (VECTOR_SIZE - 1)); i++) {
        total += weight[n * VECTOR_SIZE + i];
        product += weight[n * VECTOR_SIZE + i] * values[n * VECTOR_SIZE + i];
        memcpy(words, weight + n * VECTOR_SIZE + i, 8);
        all |= words[0];
    }
    *(Wide *)lanes = (a + b) + (c + d);
    *(Wide *)products = left + right;
    *(WideBits *)words = seen;
    for (i = 0; i < VECTOR_SIZE; i++) total += lanes[i], product += products[i], all |= words[i];
    *dot = product;
    *signs |= all;
    return total;
}
