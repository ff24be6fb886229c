/* SOFTMAX over each row. It may write over its input. */

#include "integers.h"

KERNEL void softmax_f32(const float *x, int rows, int size, float beta, float *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        float largest = x[0], sum = 0.0f;
        for (int i = 1; i < size; i++) largest = x[i] > largest ? x[i] : largest;
        for (int i = 0; i < size; i++) sum += y[i] = expf((x[i] - largest) * beta);
        for (int i = 0; i < size; i++) y[i] /= sum;
    }
}

KERNEL int32_t shift_saturated(int32_t value, int bits) {
    const int32_t most = INT32_MAX >> bits;
    return value > most ? INT32_MAX : value < -most ? INT32_MIN : value * (1 << bits);
}

/* 1 / (1 + x) for x from 0 to 1, both as fractions of 2^31, by three of Newton's steps. */
KERNEL int32_t one_over_one_plus(int32_t x) {
    const int32_t half = (int32_t)(((uint32_t)x + (UINT32_C(1) << 31)) >> 1);
    /* These have two integer bits. The first guess is 48/17 - 32/17 * half. */
    int32_t estimate = 1515870810 + fixed_product(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        const int32_t error = (1 << 29) - fixed_product(half, estimate);
        estimate += shift_saturated(fixed_product(estimate, error), 2);
    }
    return shift_saturated(estimate, 1);
}

/* `powers` has the exponential for each distance from a row's maximum, as a fraction of 2^31. */
KERNEL void softmax_i8(const int32_t *powers, const int8_t *x, int rows, int size, int8_t *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        int32_t largest = INT8_MIN, reciprocal;
        uint32_t sum = 0; /* With twelve integer bits. */
        int bits = 12 + 31 - 8;
        for (int i = 0; i < size; i++) largest = x[i] > largest ? x[i] : largest;
        for (int i = 0; i < size; i++) {
            sum += (uint32_t)shift_rounded(powers[largest - x[i]], 12);
            if (sum > INT32_MAX) sum = INT32_MAX;
        }
        for (; sum <= INT32_MAX; sum <<= 1) bits--;
        reciprocal = one_over_one_plus((int32_t)(sum & INT32_MAX));
        for (int i = 0; i < size; i++) {
            const int32_t share = fixed_product(reciprocal, powers[largest - x[i]]);
            const int32_t steps = bits > 31 ? 0 : shift_rounded(share, bits);
            y[i] = (int8_t)(clamp_i32(steps, 0, 255) - 128);
        }
    }
}
