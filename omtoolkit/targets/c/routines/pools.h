/* Max and average pools in float32. Padding counts in neither. */

#include "notes.h"
#include "windows.h"

KERNEL int pixels_in(window at) {
    return (at.end_row - at.first_row) * (at.end_column - at.first_column);
}

/* `winners`, unless it is NULL, gets the tap of each maximum: the first of equals. */
KERNEL void max_pool_f32(const window_params *p, const float *x, float low, float high,
                         uint8_t *winners, float *y) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int c = 0; c < p->in_channels; c++) {
            const int out = position * p->in_channels + c;
            int winner = at.first_row * p->width + at.first_column;
            float largest = x[under_tap(p, at, at.first_row, at.first_column) + c];
            UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
                UNROLLED for (int column = at.first_column; column < at.end_column; column++) {
                    const float value = x[under_tap(p, at, row, column) + c];
                    if (value > largest) largest = value, winner = row * p->width + column;
                }
            }
            y[out] = clamp_f32(largest, low, high);
            if (winners) note_winner(winners, out, p->height * p->width, (uint32_t)winner);
        }
    }
}

KERNEL void max_pool_gradient(const window_params *p, const float *dy, const uint8_t *winners,
                              float *dx) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int c = 0; c < p->in_channels; c++) {
            const int out = position * p->in_channels + c;
            const int tap = winner_at(winners, out, p->height * p->width);
            dx[under_tap(p, at, tap / p->width, tap % p->width) + c] += dy[out];
        }
    }
}

KERNEL void average_pool_f32(const window_params *p, const float *x, float low, float high,
                             float *y) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int c = 0; c < p->in_channels; c++) {
            float sum = 0.0f;
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column++) {
                    sum += x[under_tap(p, at, row, column) + c];
                }
            }
            y[position * p->in_channels + c] = clamp_f32(sum / (float)pixels_in(at), low, high);
        }
    }
}

KERNEL void average_pool_gradient(const window_params *p, const float *dy, float *dx) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                add_scaled(dx + under_tap(p, at, row, column), dy + position * p->in_channels,
                           p->in_channels, 1.0f / (float)pixels_in(at));
            }
        }
    }
}
