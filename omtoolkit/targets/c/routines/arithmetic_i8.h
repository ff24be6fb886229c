/* Arithmetic in int8. The walk's two tensors are the inputs, and the output is dense. */

#include "fractions.h"
#include "lanes.h"
#include "walks.h"

typedef enum { ADD, SUB, MUL, SQUARED_DIFFERENCE, PRELU } operation;

/* A sum brings both inputs to one scale first, with 20 more bits, and a squared difference with 7.
 * PRELU rescales an input that is not negative by the first multiplier. */
typedef struct {
    int32_t zero_points[2], multipliers[2], output_multiplier;
    int shifts[2], output_shift;
    int8_range range;
} combine_params;

/* `rescale` of an input with its further bits. That is even, and far from overflowing. */
KERNEL int32_t on_common_scale(int32_t value, int32_t multiplier, int shift) {
    if (multiplier < 1 << 30 || shift > 0) return rescale(value, multiplier, shift);
    value = multiplier == 1 << 30 ? value >> 1 : scaled_by(value, multiplier);
    return shift ? (value + (value >> 31) + (1 << (-shift - 1))) >> -shift : value;
}

KERNEL int8_t combine_pair(const combine_params *q, operation op, int32_t u, int32_t v) {
    const int32_t gain = op == SQUARED_DIFFERENCE ? 1 << 7 : 1 << 20;
    if (op == PRELU && u >= 0) return rescale_to_i8(u, q->multipliers[0], q->shifts[0], q->range);
    if (op == MUL || op == PRELU) {
        u *= v;
    } else {
        u = on_common_scale(u * gain, q->multipliers[0], q->shifts[0]);
        v = on_common_scale(v * gain, q->multipliers[1], q->shifts[1]);
        u = op == ADD ? u + v : u - v;
        if (op == SQUARED_DIFFERENCE) u *= u;
    }
    return rescale_to_i8(u, q->output_multiplier, q->output_shift, q->range);
}

/* Four values of one input, less its zero point. */
#if HAS_HELIUM
KERNEL four_sums helium_operand(const int8_t *x, int stride, int32_t zero_point) {
    return (stride ? helium_load_i8(x) : helium_repeat(*x)) - (uint32_t)zero_point;
}
#endif

/* The start of a row, if the core has a faster way for it. Returns how many values that was. */
#if HAS_HELIUM
KERNEL int combine_fours(const walk_params *p, const combine_params *q, operation op,
                         const int8_t *a, const int8_t *b, int8_t *y) {
    const int count = op == ADD || op == SUB || op == MUL ? row_length(p) / 4 * 4 : 0;
    if (row_stride(p, 0) > 1 || row_stride(p, 1) > 1) return 0;
    ROLLED for (int i = 0; i < count; i += 4) {
        four_sums u = helium_operand(a + i * row_stride(p, 0), row_stride(p, 0), q->zero_points[0]);
        four_sums v = helium_operand(b + i * row_stride(p, 1), row_stride(p, 1), q->zero_points[1]);
        if (op != MUL) {
            u = helium_rescale_all(u << 20, q->multipliers[0], q->shifts[0]);
            v = helium_rescale_all(v << 20, q->multipliers[1], q->shifts[1]);
        }
        u = op == MUL ? u * v : op == ADD ? u + v : u - v;
        u = helium_rescale_all(u, q->output_multiplier, q->output_shift);
        helium_store_i8(u, q->range, y + i);
    }
    return count;
}
#else
KERNEL int combine_fours(const walk_params *p, const combine_params *q, operation op,
                         const int8_t *a, const int8_t *b, int8_t *y) {
    (void)p, (void)q, (void)op, (void)a, (void)b, (void)y;
    return 0;
}
#endif

KERNEL void combine_i8(const walk_params *p, const combine_params *q, operation op,
                       const int8_t *a, const int8_t *b, int8_t *y) {
    for (int row = 0; row < p->rows; row++, y += row_length(p)) {
        const int8_t *first = a + row_start(p, 0, row), *second = b + row_start(p, 1, row);
        ROLLED for (int i = combine_fours(p, q, op, first, second, y); i < row_length(p); i++) {
            const int32_t u = first[i * row_stride(p, 0)] - q->zero_points[0];
            const int32_t v = second[i * row_stride(p, 1)] - q->zero_points[1];
            y[i] = combine_pair(q, op, u, v);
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
