/* Layers, pools, products and SOFTMAX for uint8 and int16 values. They are plain, and bit
 * for bit as the reference kernels. Each record names its types by constants. */

#include "conversions.h"
#include "products.h"
#include "windows.h"

/* What turns a sum into a stored value. */
typedef struct {
    const int32_t *multipliers;
    const int8_t *shifts;
    int per_channel; /* If 0, one multiplier and one shift serve all channels. */
    int is_wide;     /* Whether the sum has 64 bits. If not, it wraps around at 32. */
    int32_t zero_point, low, high;
} sum_scaling;

/* As TFLite Micro rescales 64 bits: once, and with the multiplier cut to 16 bits. */
KERNEL int32_t rescale_wide(int64_t value, int32_t multiplier, int shift) {
    const int32_t cut = multiplier < 0x7FFF0000 ? (multiplier + (1 << 15)) >> 16 : 0x7FFF;
    const uint64_t rounded = (uint64_t)value * (uint64_t)cut + (UINT64_C(1) << (14 - shift));
    return (int32_t)((int64_t)rounded >> (15 - shift));
}

KERNEL int32_t scaled_sum(const sum_scaling *q, int channel, int64_t sum) {
    const int own = q->per_channel ? channel : 0;
    const int32_t steps = q->is_wide ? rescale_wide(sum, q->multipliers[own], q->shifts[own])
                                     : rescale((int32_t)sum, q->multipliers[own], q->shifts[own]);
    return clamp_i32(steps, q->low - q->zero_point, q->high - q->zero_point) + q->zero_point;
}

/* Weights are (channels, height, width, depth). A depthwise layer has a group for each input
 * channel, and a dense layer's rows are images of one pixel. */
typedef struct {
    window_params window;
    integer_type type, weights_type, bias_type;
    int channels, depth, channels_in_group;
    int32_t input_zero_point, weights_zero_point;
    const void *biases;
    sum_scaling output;
} integer_layer_params;

KERNEL int64_t dot_integers(const integer_layer_params *p, const void *x, int first_input,
                            const void *w, int first_weight, int count, int64_t sum) {
    for (int i = 0; i < count; i++) {
        const int32_t value = (int32_t)load_integer(x, p->type, first_input + i);
        const int32_t weight = (int32_t)load_integer(w, p->weights_type, first_weight + i);
        sum += (int64_t)(value - p->input_zero_point) * (weight - p->weights_zero_point);
    }
    return sum;
}

KERNEL void conv_integers(const integer_layer_params *p, const void *x, const void *w, void *y) {
    const window_params *shape = &p->window;
    for (int position = 0; position < window_count(shape); position++) {
        const window at = window_at(shape, position);
        const int run = taps_in_run(shape, at, p->depth);
        for (int c = 0; c < p->channels; c++) {
            const int first_channel = c / p->channels_in_group * p->depth;
            int64_t sum = load_integer(p->biases, p->bias_type, c);
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column += run) {
                    const int tap = (c * shape->height + row) * shape->width + column;
                    sum = dot_integers(p, x, under_tap(shape, at, row, column) + first_channel, w,
                                       tap * p->depth, run * p->depth, sum);
                }
            }
            store_integer(y, p->type, position * p->channels + c, scaled_sum(&p->output, c, sum));
        }
    }
}

/* The window slides over the output. Each output gathers from the windows that reach it. */
KERNEL void transpose_conv_integers(const integer_layer_params *p, const void *x, const void *w,
                                    void *y) {
    const window_params *s = &p->window;
    for (int out = 0; out < s->images * s->in_height * s->in_width * p->channels; out++) {
        const int c = out % p->channels, pixel = out / p->channels;
        const int image = pixel / (s->in_height * s->in_width);
        const int top = pixel / s->in_width % s->in_height + s->pad_top;
        const int left = pixel % s->in_width + s->pad_left;
        int64_t sum = load_integer(p->biases, p->bias_type, c);
        for (int row = top % s->stride_y; row < s->height && row <= top; row += s->stride_y) {
            for (int column = left % s->stride_x; column < s->width && column <= left;
                 column += s->stride_x) {
                const int down = (top - row) / s->stride_y, across = (left - column) / s->stride_x;
                const int source = (image * s->out_height + down) * s->out_width + across;
                const int tap = (c * s->height + row) * s->width + column;
                if (down < s->out_height && across < s->out_width) {
                    sum = dot_integers(p, x, source * p->depth, w, tap * p->depth, p->depth, sum);
                }
            }
        }
        store_integer(y, p->type, out, scaled_sum(&p->output, c, sum));
    }
}

/* The maximum of each window, or its mean with halves away from zero. */
KERNEL void pool_integers(const window_params *p, integer_type type, int averages, const void *x,
                          int32_t low, int32_t high, void *y) {
    for (int position = 0; position < window_count(p); position++) {
        const window at = window_at(p, position);
        const int taps = (at.end_row - at.first_row) * (at.end_column - at.first_column);
        for (int c = 0; c < p->in_channels; c++) {
            int32_t result = averages ? 0 : low;
            for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column++) {
                    const int place = under_tap(p, at, row, column) + c;
                    const int32_t value = (int32_t)load_integer(x, type, place);
                    result = averages ? result + value : value > result ? value : result;
                }
            }
            if (averages) result = (result + (result > 0 ? taps / 2 : -taps / 2)) / taps;
            store_integer(y, type, position * p->in_channels + c, clamp_i32(result, low, high));
        }
    }
}

typedef struct {
    int32_t x_zero_point, matrix_zero_point;
    sum_scaling output;
} product_i16_scaling;

/* One row of a BATCH_MATMUL. */
KERNEL void product_i16(const product_params *p, const product_i16_scaling *q, const any_int16 *x,
                        const any_int16 *matrix, any_int16 *y) {
    for (int c = 0; c < p->columns; c++) {
        const any_int16 *column = matrix + c * p->column_stride;
        int64_t sum = 0;
        for (int i = 0; i < p->depth; i++) {
            sum += (int64_t)(x[i * p->x_stride] - q->x_zero_point) *
                   (column[i * p->depth_stride] - q->matrix_zero_point);
        }
        y[c * p->y_stride] = (int16_t)scaled_sum(&q->output, 0, sum);
    }
}

/* The table has 513 samples, from the lowest int16 to just past the highest. */
KERNEL int32_t interpolated(const int16_t *table, int32_t value) {
    const int32_t place = clamp_i32(value, INT16_MIN, INT16_MAX) - INT16_MIN;
    const int32_t below = table[place >> 7], above = table[(place >> 7) + 1];
    return below + (((above - below) * (place & 127) + 64) >> 7);
}

/* The tables are of exp(x) on [-10, 0], and of 1 / (1 + x) on [0, 1]. `y` may be `x`. */
KERNEL void softmax_i16(const int16_t *powers, const int16_t *reciprocals, int32_t multiplier,
                        int shift, const any_int16 *x, int rows, int size, any_int16 *y) {
    for (int row = 0; row < rows; row++, x += size, y += size) {
        int32_t largest = INT16_MIN, sum = 0, reciprocal;
        int bits = 30;
        for (int i = 0; i < size; i++) largest = x[i] > largest ? x[i] : largest;
        for (int i = 0; i < size; i++) {
            const int32_t exponent = rescale(x[i] - largest, multiplier, shift);
            y[i] = (int16_t)interpolated(powers, saturating_sum(exponent, INT16_MAX));
            sum = saturating_sum(sum, y[i]);
        }
        for (; sum < 1 << 30; sum *= 2) bits--;
        reciprocal = interpolated(reciprocals, shift_rounded(sum, 14) - (3 << 15));
        for (int i = 0; i < size; i++) {
            y[i] = (int16_t)clamp_i32(shift_rounded(y[i] * reciprocal, bits), 0, INT16_MAX);
        }
    }
}

/* From uint8 to the int8 that is 128 lower, or back. `y` may be `x`. */
KERNEL void flip_top_bits(const uint8_t *x, int count, uint8_t *y) {
    for (int i = 0; i < count; i++) y[i] = (uint8_t)(x[i] ^ 0x80);
}
