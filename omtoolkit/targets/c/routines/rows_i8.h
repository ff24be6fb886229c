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

/* Adds the products of `x` with four rows of weights, the first aligned. The sums may wrap. */
KERNEL void add_four_rows(const int8_t *x, int count, const int8_t *w, uint32_t *sums) {
    const layer_i8_params rows = {
        .depth = count, .weight_step = count, .rows_at_once = 1, .channels = 4};
    WRITTEN_OUT for (int row = 0; row < 4; row += channels_at_once(&rows)) {
        add_all_products(&rows, x, w + row * count, sums + row);
    }
}
