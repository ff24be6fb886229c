/* ADD, SUB, MUL and PRELU in int8. The walk's two tensors are the inputs, and the output is dense. */

#include "integers.h"
#include "walks.h"

typedef enum { ADD, SUB, MUL, PRELU } operation;

/* A sum brings both inputs to one scale first, with 20 more bits. PRELU rescales an input that is
 * not negative by the first multiplier. */
typedef struct {
    int32_t zero_points[2], multipliers[2], output_multiplier;
    int shifts[2], output_shift;
    int8_range range;
} combine_params;

KERNEL int32_t combine_steps(const combine_params *q, operation op, int32_t u, int32_t v) {
    if (op == PRELU && u >= 0) return rescale(u, q->multipliers[0], q->shifts[0]);
    if (op == MUL || op == PRELU) return rescale(u * v, q->output_multiplier, q->output_shift);
    u = rescale(u * (1 << 20), q->multipliers[0], q->shifts[0]);
    v = rescale(v * (1 << 20), q->multipliers[1], q->shifts[1]);
    return rescale(op == ADD ? u + v : u - v, q->output_multiplier, q->output_shift);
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
