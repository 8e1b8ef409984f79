/* The inner loop of `rotated_sums`. It is C because compilers do not vectorise its Cython form.
   Each lane adds its own terms in order, so the processor changes no bit. */
#pragma once
#include "tctl/_core/mdp/dense_rows.h"

/* The sums of so many rotations stay in registers. */
#define LANES 20

DENSE_LOOP void add_rotations(
    const double *ring, const int32_t *place, const double *weight, int64_t count, double *total, double *squares
) {
    Wide own_total[LANES / VECTOR_SIZE], own_squares[LANES / VECTOR_SIZE];
    for (int i = 0; i < LANES / VECTOR_SIZE; i++)
        own_total[i] = ((Wide *)total)[i], own_squares[i] = ((Wide *)squares)[i];
    for (int64_t entry = 0; entry < count; entry++) {
        const Wide *score = (const Wide *)(ring + place[entry]);
        for (int i = 0; i < LANES / VECTOR_SIZE; i++) {
            Wide term = weight[entry] * score[i];
            own_total[i] += term;
            own_squares[i] += term * score[i];
        }
    }
    for (int i = 0; i < LANES / VECTOR_SIZE; i++)
        ((Wide *)total)[i] = own_total[i], ((Wide *)squares)[i] = own_squares[i];
}
