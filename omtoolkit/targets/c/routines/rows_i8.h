/* What the int8 kernels with state share. */

#include "layers_i8.h"

/* multiplier * 2^(shift - 31) */
typedef struct {
    int32_t multiplier;
    int shift;
} fixed_factor;

KERNEL int32_t times_factor(int32_t value, fixed_factor factor) {
    return rescale(value, factor.multiplier, factor.shift);
}

/* Adds the products of `x` with four rows of weights. The sums may wrap around. */
KERNEL void add_four_rows(const int8_t *x, int count, const int8_t *w, uint32_t *sums) {
    int32_t own[4] = {0, 0, 0, 0};
    UNROLLED for (int i = dot_rows_dsp(x, count, w, own); i < count; i++) {
        own[0] += x[i] * w[i];
        own[1] += x[i] * w[count + i];
        own[2] += x[i] * w[2 * count + i];
        own[3] += x[i] * w[3 * count + i];
    }
    UNROLLED for (int i = 0; i < 4; i++) sums[i] += (uint32_t)own[i];
}
