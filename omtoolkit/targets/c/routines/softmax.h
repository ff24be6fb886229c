/* SOFTMAX, LOG_SOFTMAX and L2_NORMALIZATION over each row. Each may write over its input. */

#include "fractions.h"

KERNEL void softmax_f32(const float *x, int rows, int size, float beta, float *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        float largest = x[0], sum = 0.0f;
        for (int i = 1; i < size; i++) largest = x[i] > largest ? x[i] : largest;
        for (int i = 0; i < size; i++) sum += y[i] = expf((x[i] - largest) * beta);
        for (int i = 0; i < size; i++) y[i] /= sum;
    }
}

KERNEL int32_t largest_i8(const int8_t *x, int count) {
    int32_t largest = INT8_MIN;
    for (int i = 0; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

/* `powers` has the exponential for each distance from a row's maximum, as a fraction of 2^31. The
 * sum has twelve integer bits. */
KERNEL uint32_t sum_of_powers(const int32_t *powers, const int8_t *x, int count, int32_t largest) {
    uint32_t sum = 0;
    for (int i = 0; i < count; i++) {
        sum += (uint32_t)shift_rounded(powers[largest - x[i]], 12);
        if (sum > INT32_MAX) sum = INT32_MAX;
    }
    return sum;
}

/* With an int16 output if it `is_wide`. That one may not lie over the input. */
KERNEL void softmax_i8(const int32_t *powers, const int8_t *x, int rows, int size, int is_wide,
                       void *y) {
    for (int row = 0; row < rows; row++, x += size) {
        const int32_t largest = largest_i8(x, size);
        uint32_t sum = sum_of_powers(powers, x, size, largest);
        int32_t reciprocal;
        int bits = 12 + 31 - (is_wide ? 16 : 8);
        for (; sum <= INT32_MAX; sum <<= 1) bits--;
        reciprocal = one_over_one_plus((int32_t)(sum & INT32_MAX));
        for (int i = 0; i < size; i++) {
            const int32_t share = fixed_product(reciprocal, powers[largest - x[i]]);
            const int32_t steps = bits > 31 ? 0 : shift_rounded(share, bits);
            if (is_wide) {
                ((any_int16 *)y)[row * size + i] = (int16_t)(clamp_i32(steps, 0, 65535) - 32768);
            } else {
                ((int8_t *)y)[row * size + i] = (int8_t)(clamp_i32(steps, 0, 255) - 128);
            }
        }
    }
}

typedef struct {
    int32_t multiplier, inverse; /* From steps to numbers with five integer bits, and back. */
    int shift, inverse_shift;
    int32_t lowest; /* An input further below its row's maximum gives the lowest output. */
} log_scaling;

/* The output has the scale 1/16 and the zero point 127. */
KERNEL void log_softmax_i8(const int32_t *powers, const log_scaling *q, const int8_t *x, int rows,
                           int size, int8_t *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        const int32_t largest = largest_i8(x, size);
        const int32_t logarithm = fixed_log((int32_t)sum_of_powers(powers, x, size, largest));
        const int32_t overflowing = rescale(logarithm + INT32_MIN, q->inverse, q->inverse_shift);
        for (int i = 0; i < size; i++) {
            const int32_t below = x[i] - largest;
            int32_t steps = -255;
            if (below > overflowing && below >= q->lowest) {
                steps = shift_rounded(rescale(below, q->multiplier, q->shift) - logarithm, 22);
            }
            y[i] = (int8_t)(clamp_i32(steps, -255, 0) + 127);
        }
    }
}

/* The output has the scale 1/128 and the zero point 0. */
KERNEL void normalize_i8(const int8_t *x, int rows, int size, int32_t zero_point, int8_t *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        int32_t squares = 0, multiplier;
        int shift;
        for (int i = 0; i < size; i++) squares += (x[i] - zero_point) * (x[i] - zero_point);
        multiplier = inverse_root(squares, &shift);
        for (int i = 0; i < size; i++) {
            y[i] = (int8_t)clamp_i32(rescale(x[i] - zero_point, multiplier, shift + 7), -128, 127);
        }
    }
}
