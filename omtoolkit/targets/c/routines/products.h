/* One row of a BATCH_MATMUL or of its gradients: a vector times a matrix. All three tensors have
 * strides, so that none needs to be transposed first. */

#include "integers.h"

typedef struct {
    int depth, columns;
    int x_stride, depth_stride, column_stride, y_stride;
} product_params;

/* 1 or 4 columns at once, so that each value of `x` is loaded once. */
KERNEL void product_columns_f32(const product_params *p, const float *x, const float *matrix,
                                int count, int adds, float *y) {
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLLED for (int c = 0; c < count; c++) sums[c] = adds ? y[c * p->y_stride] : 0.0f;
    UNROLLED for (int i = 0; i < p->depth; i++) {
        const float value = x[i * p->x_stride], *line = matrix + i * p->depth_stride;
        sums[0] = add_product(sums[0], value, line[0]);
        if (count == 4) {
            sums[1] = add_product(sums[1], value, line[p->column_stride]);
            sums[2] = add_product(sums[2], value, line[2 * p->column_stride]);
            sums[3] = add_product(sums[3], value, line[3 * p->column_stride]);
        }
    }
    UNROLLED for (int c = 0; c < count; c++) y[c * p->y_stride] = sums[c];
}

/* With `adds`, the result is added to what `y` holds. */
KERNEL void product_f32(const product_params *p, const float *x, const float *matrix, int adds,
                        float *y) {
    const int in_fours = p->columns / 4 * 4;
    for (int c = 0; c < in_fours; c += 4) {
        product_columns_f32(p, x, matrix + c * p->column_stride, 4, adds, y + c * p->y_stride);
    }
    for (int c = in_fours; c < p->columns; c++) {
        product_columns_f32(p, x, matrix + c * p->column_stride, 1, adds, y + c * p->y_stride);
    }
}

typedef struct {
    int32_t x_zero_point, matrix_zero_point, multiplier;
    int shift;
    int8_range range;
} product_scaling;

/* Each sum starts at `start`, which makes up for the matrix's zero point. */
KERNEL void product_columns_i8(const product_params *p, const product_scaling *q, const int8_t *x,
                               const int8_t *matrix, int count, int32_t start, int8_t *y) {
    int32_t sums[4];
    sums[0] = sums[1] = sums[2] = sums[3] = start;
    for (int i = 0; i < p->depth; i++) {
        const int32_t value = x[i * p->x_stride] - q->x_zero_point;
        const int8_t *line = matrix + i * p->depth_stride;
        sums[0] += value * line[0];
        if (count == 4) {
            sums[1] += value * line[p->column_stride];
            sums[2] += value * line[2 * p->column_stride];
            sums[3] += value * line[3 * p->column_stride];
        }
    }
    UNROLLED for (int c = 0; c < count; c++) {
        y[c * p->y_stride] = store_i8(rescale(sums[c], q->multiplier, q->shift), q->range);
    }
}

KERNEL void product_i8(const product_params *p, const product_scaling *q, const int8_t *x,
                       const int8_t *matrix, int8_t *y) {
    const int in_fours = p->columns / 4 * 4;
    int32_t start = 0;
    for (int i = 0; i < p->depth; i++) start += q->x_zero_point - x[i * p->x_stride];
    start *= q->matrix_zero_point;
    for (int c = 0; c < in_fours; c += 4) {
        product_columns_i8(p, q, x, matrix + c * p->column_stride, 4, start, y + c * p->y_stride);
    }
    for (int c = in_fours; c < p->columns; c++) {
        product_columns_i8(p, q, x, matrix + c * p->column_stride, 1, start, y + c * p->y_stride);
    }
}
