/* Arithmetic in int8. The walk's two tensors are the inputs, and the output is dense. */

#include "fractions.h"
#include "walks.h"

typedef enum { ADD, SUB, MUL, SQUARED_DIFFERENCE, PRELU } operation;

/* A sum brings both inputs to one scale first, with 20 more bits, and a squared difference with 7.
 * PRELU rescales an input that is not negative by the first multiplier. */
typedef struct {
    int32_t zero_points[2], multipliers[2], output_multiplier;
    int shifts[2], output_shift;
    int8_range range;
} combine_params;

KERNEL int32_t combine_steps(const combine_params *q, operation op, int32_t u, int32_t v) {
    const int32_t gain = op == SQUARED_DIFFERENCE ? 1 << 7 : 1 << 20;
    if (op == PRELU && u >= 0) return rescale(u, q->multipliers[0], q->shifts[0]);
    if (op == MUL || op == PRELU) return rescale(u * v, q->output_multiplier, q->output_shift);
    u = rescale(u * gain, q->multipliers[0], q->shifts[0]);
    v = rescale(v * gain, q->multipliers[1], q->shifts[1]);
    u = op == ADD ? u + v : u - v;
    return rescale(op == SQUARED_DIFFERENCE ? u * u : u, q->output_multiplier, q->output_shift);
}

KERNEL void combine_i8(const walk_params *p, const combine_params *q, operation op,
                       const int8_t *a, const int8_t *b, int8_t *y) {
    for (int row = 0; row < p->rows; row++) {
        const int8_t *first = a + row_start(p, 0, row), *second = b + row_start(p, 1, row);
        for (int i = 0; i < row_length(p); i++) {
            const int32_t u = first[i * row_stride(p, 0)] - q->zero_points[0];
            const int32_t v = second[i * row_stride(p, 1)] - q->zero_points[1];
            y[row * row_length(p) + i] = store_i8(combine_steps(q, op, u, v), q->range);
        }
    }
}

/* By the divisor's reciprocal. A divisor of 0 counts as 1. */
KERNEL int32_t divide_steps(const combine_params *q, int32_t u, int32_t v) {
    uint32_t divisor = v == 0 ? 1 : (uint32_t)(v < 0 ? -v : v);
    int shift = q->output_shift - 31;
    if (u == 0) return 0;
    for (u = v < 0 ? -u : u; u >= -(1 << 30) && u < 1 << 30; u *= 2) shift--;
    for (; divisor <= INT32_MAX; divisor <<= 1) shift++;
    u = fixed_product(u, one_over_one_plus((int32_t)(divisor & INT32_MAX)));
    return shift < -31 ? 0 : rescale(u, q->output_multiplier, shift < 0 ? shift : 0);
}

KERNEL void divide_i8(const walk_params *p, const combine_params *q, const int8_t *a,
                      const int8_t *b, int8_t *y) {
    for (int row = 0; row < p->rows; row++) {
        const int8_t *first = a + row_start(p, 0, row), *second = b + row_start(p, 1, row);
        for (int i = 0; i < row_length(p); i++) {
            const int32_t u = first[i * row_stride(p, 0)] - q->zero_points[0];
            const int32_t v = second[i * row_stride(p, 1)] - q->zero_points[1];
            y[row * row_length(p) + i] = store_i8(divide_steps(q, u, v), q->range);
        }
    }
}
