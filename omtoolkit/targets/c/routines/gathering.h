/* Picking slices by their indices, as an embedding picks the rows of its table. */

#include "basics.h"
#include "conversions.h"

/* The input is batches x outer x slices x inner, and the output batches x outer x picks x inner. */
typedef struct {
    int batches, outer, picks, inner, value_bytes;
    integer_type index_type;
    int axes, lengths[8]; /* An index has a number for each of these axes. */
    int first, slices;    /* Those in this call's array. A half-trained table takes two calls. */
} gather_params;

/* Where the slice for one row of the output starts in the input, or -1 if another call has it.
 * A number out of range counts as the nearest one in range. */
KERNEL int slice_start(const gather_params *p, const void *indices, int row) {
    const int block = row / p->picks, pick = block / p->outer * p->picks + row % p->picks;
    int slice = 0, all_slices = 1;
    for (int axis = 0; axis < p->axes; axis++) {
        const int64_t number = load_integer(indices, p->index_type, pick * p->axes + axis);
        const int length = p->lengths[axis];
        slice = slice * length + (number < 0 ? 0 : number < length ? (int)number : length - 1);
        all_slices *= length;
    }
    if (p->slices < all_slices && (slice < p->first || slice >= p->first + p->slices)) return -1;
    return (block * p->slices + slice - p->first) * p->inner;
}

KERNEL void gather(const gather_params *p, const void *x, const void *indices, void *y) {
    const int slice_bytes = p->inner * p->value_bytes;
    for (int row = 0; row < p->batches * p->outer * p->picks; row++) {
        const int start = slice_start(p, indices, row);
        if (start < 0) continue;
        copy_bytes((char *)y + row * slice_bytes, (const char *)x + start * p->value_bytes,
                   (size_t)slice_bytes);
    }
}

/* Floats from an int8 table. It has a scale for each slice, or else just one. */
KERNEL void gather_dequantized(const gather_params *p, const int8_t *x, const float *scales,
                               int has_own_scales, int32_t zero_point, const void *indices,
                               float *y) {
    for (int row = 0; row < p->batches * p->outer * p->picks; row++) {
        const int start = slice_start(p, indices, row);
        if (start < 0) continue;
        const float scale = scales[has_own_scales ? start / p->inner : 0];
        dequantize(x + start, p->inner, scale, zero_point, y + row * p->inner);
    }
}

/* dx += factor * dy, in the slices that were picked. */
KERNEL void gather_gradient(const gather_params *p, const float *dy, const void *indices,
                            float factor, float *dx) {
    for (int row = 0; row < p->batches * p->outer * p->picks; row++) {
        const int start = slice_start(p, indices, row);
        if (start >= 0) add_scaled(dx + start, dy + row * p->inner, p->inner, factor);
    }
}

/* From rows x size indices to rows x classes x size values. One out of range turns none on. */
KERNEL void one_hot(const void *indices, integer_type type, int rows, int classes, int size,
                    const void *on, const void *off, int value_bytes, void *y) {
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < size; i++) {
            const int64_t index = load_integer(indices, type, row * size + i);
            for (int place = 0; place < classes; place++) {
                copy_bytes((char *)y + ((row * classes + place) * size + i) * value_bytes,
                           place == index ? on : off, (size_t)value_bytes);
            }
        }
    }
}
