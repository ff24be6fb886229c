/* L2_POOL_2D: the root of the mean square in each window. Padding does not count. */

#include "pools.h"

KERNEL void l2_pool_f32(const window_params *p, const float *x, float low, float high, float *y) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int c = 0; c < p->in_channels; c++) {
            float sum = 0.0f;
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column++) {
                    const float value = x[under_tap(p, at, row, column) + c];
                    sum = add_product(sum, value, value);
                }
            }
            sum /= (float)pixels_in(at);
            y[position * p->in_channels + c] = clamp_f32(square_root(sum), low, high);
        }
    }
}

/* A window of zeros gets no gradient. */
KERNEL void l2_pool_gradient(const window_params *p, const float *dy, const float *y,
                             const float *x, float *dx) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int c = 0; c < p->in_channels; c++) {
            const int out = position * p->in_channels + c;
            const float share = y[out] > 0.0f ? dy[out] / (y[out] * (float)pixels_in(at)) : 0.0f;
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column++) {
                    const int place = under_tap(p, at, row, column) + c;
                    dx[place] = add_product(dx[place], share, x[place]);
                }
            }
        }
    }
}
