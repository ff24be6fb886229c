/* Walking through tensors with strides, which is all that slicing, padding, joining, transposing,
 * tiling and broadcasting take. */

#include "basics.h"

/* A box of values, as rows along its last axis. Axes that could be merged have been. */
typedef struct {
    int axes, rows;
    int lengths[8];
    int strides[2][8]; /* For two tensors. A stride of 0 repeats a value. */
} walk_params;

KERNEL int row_length(const walk_params *p) {
    return p->lengths[p->axes - 1];
}

KERNEL int row_stride(const walk_params *p, int tensor) {
    return p->strides[tensor][p->axes - 1];
}

KERNEL int row_start(const walk_params *p, int tensor, int row) {
    int start = 0;
    UNROLLED for (int axis = p->axes - 2; axis >= 0; axis--) {
        start += row % p->lengths[axis] * p->strides[tensor][axis];
        row /= p->lengths[axis];
    }
    return start;
}

/* From tensor 0 to tensor 1. */
KERNEL void copy_f32(const walk_params *p, const float *x, float *y) {
    for (int row = 0; row < p->rows; row++) {
        const float *from = x + row_start(p, 0, row);
        float *to = y + row_start(p, 1, row);
        UNROLLED for (int i = 0; i < row_length(p); i++) {
            to[i * row_stride(p, 1)] = from[i * row_stride(p, 0)];
        }
    }
}

/* For any type of one byte. `table`, unless it is NULL, takes each value to the output's scale. */
KERNEL void copy_i8(const walk_params *p, const void *x, const void *table, void *y) {
    for (int row = 0; row < p->rows; row++) {
        const uint8_t *from = (const uint8_t *)x + row_start(p, 0, row);
        uint8_t *to = (uint8_t *)y + row_start(p, 1, row);
        UNROLLED for (int i = 0; i < row_length(p); i++) {
            const uint8_t value = from[i * row_stride(p, 0)];
            to[i * row_stride(p, 1)] = table ? ((const uint8_t *)table)[value] : value;
        }
    }
}

/* For the wider integers. */
KERNEL void copy_values(const walk_params *p, const void *x, int value_bytes, void *y) {
    for (int row = 0; row < p->rows; row++) {
        const char *from = (const char *)x + row_start(p, 0, row) * value_bytes;
        char *to = (char *)y + row_start(p, 1, row) * value_bytes;
        UNROLLED for (int i = 0; i < row_length(p); i++) {
            copy_bytes(to + i * row_stride(p, 1) * value_bytes,
                       from + i * row_stride(p, 0) * value_bytes, (size_t)value_bytes);
        }
    }
}

/* Adds tensor 0 to tensor 1. This is the gradient of a copy. */
KERNEL void accumulate(const walk_params *p, const float *x, float *y) {
    for (int row = 0; row < p->rows; row++) {
        const float *from = x + row_start(p, 0, row);
        float *to = y + row_start(p, 1, row);
        UNROLLED for (int i = 0; i < row_length(p); i++) {
            to[i * row_stride(p, 1)] += from[i * row_stride(p, 0)];
        }
    }
}
