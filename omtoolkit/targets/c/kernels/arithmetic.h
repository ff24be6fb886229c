/* ADD, SUB, MUL and PRELU. The walk's two tensors are the inputs, and the output is dense. */

#include "integers.h"
#include "walks.h"

typedef enum { ADD, SUB, MUL, PRELU } operation;

KERNEL void combine_f32(const walk_params *p, operation op, const float *a, const float *b,
                        float low, float high, float *y) {
    for (int row = 0; row < p->rows; row++) {
        const float *first = a + row_start(p, 0, row), *second = b + row_start(p, 1, row);
        UNROLLED for (int i = 0; i < row_length(p); i++) {
            const float u = first[i * row_stride(p, 0)], v = second[i * row_stride(p, 1)];
            const float result = op == ADD ? u + v : op == SUB ? u - v : u * v;
            y[row * row_length(p) + i] = clamp_f32(op == PRELU && u > 0.0f ? u : result, low, high);
        }
    }
}

/* The gradient of input `own` of a product. It may take the place of `dy`, if `is_in_place`. */
KERNEL void product_gradient(const walk_params *p, int own, const float *dy, const float *other,
                             int is_in_place, float *dx) {
    for (int row = 0; row < p->rows; row++) {
        const float *factors = other + row_start(p, 1 - own, row);
        float *to = dx + row_start(p, own, row);
        for (int i = 0; i < row_length(p); i++) {
            const float share = dy[row * row_length(p) + i] * factors[i * row_stride(p, 1 - own)];
            float *sum = to + i * row_stride(p, own);
            *sum = is_in_place ? share : *sum + share;
        }
    }
}

/* In place. The mask marks the inputs above 0, and tensor 1 holds the slopes for the others. */
KERNEL void prelu_gradient(const walk_params *p, const float *slopes, const uint8_t *mask,
                           float *gradient) {
    for (int row = 0; row < p->rows; row++) {
        const float *factors = slopes + row_start(p, 1, row);
        for (int i = 0; i < row_length(p); i++) {
            const int index = row * row_length(p) + i;
            if (!is_marked(mask, index)) gradient[index] *= factors[i * row_stride(p, 1)];
        }
    }
}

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

KERNEL void negate(float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = -values[i];
}
