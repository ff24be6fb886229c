/* Max and average pools in int8. Padding counts in neither. */

#include "integers.h"
#include "pools.h"
#include "words.h"

/* The larger of each of the four pairs of bytes. */
#if HAS_DSP
KERNEL uint32_t dsp_larger_bytes(uint32_t a, uint32_t b) {
    uint32_t result;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
    return result;
}
#endif

KERNEL void max_by_channel(const window_params *p, window at, const int8_t *x, int32_t low,
                           int32_t high, int8_t *y) {
    for (int c = 0; c < p->in_channels; c++) {
        int32_t largest = low;
        UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
            UNROLLED for (int column = at.first_column; column < at.end_column; column++) {
                const int32_t value = x[under_tap(p, at, row, column) + c];
                if (value > largest) largest = value;
            }
        }
        y[c] = (int8_t)(largest < high ? largest : high);
    }
}

/* All channels at one place. */
#if HAS_DSP
KERNEL void max_at_place(const window_params *p, window at, const int8_t *x, int32_t low,
                         int32_t high, int is_aligned, int8_t *y) {
    if (p->in_channels < 4) {
        max_by_channel(p, at, x, low, high, y);
        return;
    }
    ROLLED for (int c = 0; c < p->in_channels; c = next_group(c, 4, p->in_channels)) {
        uint32_t largest = in_each_byte(low);
        UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
            UNROLLED for (int column = at.first_column; column < at.end_column; column++) {
                const int8_t *values = x + under_tap(p, at, row, column) + c;
                largest = dsp_larger_bytes(largest, load_word(values, is_aligned));
            }
        }
        /* Inverting the bits turns the order round. */
        if (high < INT8_MAX) largest = ~dsp_larger_bytes(~largest, ~in_each_byte(high));
        store_word(y + c, largest, is_aligned);
    }
}
#else
KERNEL void max_at_place(const window_params *p, window at, const int8_t *x, int32_t low,
                         int32_t high, int is_aligned, int8_t *y) {
    (void)is_aligned;
    max_by_channel(p, at, x, low, high, y);
}
#endif

KERNEL void max_pool_i8(const window_params *p, const int8_t *x, int32_t low, int32_t high,
                        int is_aligned, int8_t *y) {
    for (int position = 0; position < window_count(p); position++, y += p->in_channels) {
        max_at_place(p, window_at(p, position), x, low, high, is_aligned, y);
    }
}

/* Four channels share the loops. The compiler writes out a small window, which then has none. */
KERNEL int averaged_at_once(const window_params *p) {
    return p->in_channels < 4 || p->height * p->width <= 4 ? 1 : 4;
}

KERNEL void average_pool_i8(const window_params *p, const int8_t *x, int32_t low, int32_t high,
                            int8_t *y) {
    const int channels = p->in_channels, at_once = averaged_at_once(p);
    for (int position = 0; position < window_count(p); position++, y += channels) {
        const window at = window_at(p, position);
        const int32_t count = pixels_in(at);
        ROLLED for (int c = 0; c < channels; c = next_group(c, at_once, channels)) {
            int32_t sums[4] = {0, 0, 0, 0};
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column++) {
                    const int8_t *values = x + under_tap(p, at, row, column) + c;
                    WRITTEN_OUT for (int i = 0; i < at_once; i++) sums[i] += values[i];
                }
            }
            WRITTEN_OUT for (int i = 0; i < at_once; i++) {
                const int32_t half = sums[i] < 0 ? -(count / 2) : count / 2; /* Away from zero. */
                y[c + i] = clamped_i8((sums[i] + half) / count, low, high);
            }
        }
    }
}
