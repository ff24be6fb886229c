/* Dense and convolution layers in int8, bit for bit as in TFLite Micro. */

#include "integers.h"
#include "windows.h"

typedef struct {
    int rows;         /* Input vectors, or places of the window. */
    int depth;        /* The input channels that each output channel reads. */
    int channels;     /* The output channels of this call, */
    int out_channels; /* and of the whole layer. */
    int32_t input_zero_point;
    requantization output;
} layer_i8_params;

/* Adds the products of the first inputs with four rows of weights, and returns how many it took.
 * Arm's DSP extension multiplies two pairs of 16 bits in one instruction. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32)
KERNEL int dot_rows_dsp(const int8_t *x, int count, const int8_t *w, int32_t *sums) {
    const int8_t *const end = x + count / 4 * 4;
    for (; x != end; x += 4, w += 4) {
        uint32_t word, x_even, x_odd, part;
        copy_bytes(&word, x, 4);
        __asm__("sxtb16 %0, %1" : "=r"(x_even) : "r"(word));
        __asm__("sxtb16 %0, %1, ror #8" : "=r"(x_odd) : "r"(word));
        UNROLLED for (int row = 0; row < 4; row++) {
            copy_bytes(&word, w + row * count, 4);
            __asm__("sxtb16 %1, %2\n\tsmlad %0, %1, %3, %0\n\t"
                    "sxtb16 %1, %2, ror #8\n\tsmlad %0, %1, %4, %0"
                    : "+r"(sums[row]), "=&r"(part)
                    : "r"(word), "r"(x_even), "r"(x_odd));
        }
    }
    return count / 4 * 4;
}
#else
KERNEL int dot_rows_dsp(const int8_t *x, int count, const int8_t *w, int32_t *sums) {
    (void)x, (void)count, (void)w, (void)sums;
    return 0;
}
#endif

/* All output channels for one vector of inputs. The input's zero point is in the biases. */
KERNEL void weigh_i8(const layer_i8_params *p, const int8_t *x, int count, const int8_t *w,
                     int8_t *y) {
    const int in_fours = p->channels / 4 * 4;
    for (int c = 0; c < in_fours; c += 4) {
        const int8_t *rows = w + c * count;
        int32_t sums[4] = {0, 0, 0, 0};
        UNROLLED for (int i = dot_rows_dsp(x, count, rows, sums); i < count; i++) {
            sums[0] += x[i] * rows[i];
            sums[1] += x[i] * rows[count + i];
            sums[2] += x[i] * rows[2 * count + i];
            sums[3] += x[i] * rows[3 * count + i];
        }
        UNROLLED for (int i = 0; i < 4; i++) y[c + i] = requantize(&p->output, c + i, sums[i]);
    }
    for (int c = in_fours; c < p->channels; c++) {
        int32_t sum = 0;
        for (int i = 0; i < count; i++) sum += x[i] * w[c * count + i];
        y[c] = requantize(&p->output, c, sum);
    }
}

KERNEL void dense_i8(const layer_i8_params *p, const int8_t *x, const int8_t *w, int8_t *y) {
    for (int row = 0; row < p->rows; row++) {
        weigh_i8(p, x + row * p->depth, p->depth, w, y + row * p->out_channels);
    }
}

typedef struct {
    window_params window;
    layer_i8_params layer;
} conv_i8_params;

/* `patch` has room for what one window sees. A window of one pixel needs none. */
KERNEL void conv_i8(const conv_i8_params *p, const int8_t *x, const int8_t *w, int8_t *patch,
                    int8_t *y) {
    const window_params *shape = &p->window;
    const int depth = p->layer.depth, count = shape->height * shape->width * depth;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(shape, position);
        const int run = taps_in_run(shape, at, depth);
        const int taps = (at.end_row - at.first_row) * (at.end_column - at.first_column);
        if (patch && taps * depth != count) {
            fill_bytes(patch, p->layer.input_zero_point, (size_t)count);
        }
        for (int row = at.first_row; patch && row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column += run) {
                copy_bytes(patch + (row * shape->width + column) * depth,
                       x + under_tap(shape, at, row, column), (size_t)(run * depth));
            }
        }
        weigh_i8(&p->layer, patch ? patch : x + under_tap(shape, at, 0, 0), count, w,
                 y + position * p->layer.out_channels);
    }
}

/* 1 or 4 neighbouring channels at one place. Weights are (height, width, channels). */
KERNEL void depthwise_channels_i8(const conv_i8_params *p, const int8_t *x, window at,
                                  const int8_t *w, int c, int count, int8_t *y) {
    const int channels = p->layer.channels, multiplier = channels / p->window.in_channels;
    int32_t sums[4] = {0, 0, 0, 0};
    for (int row = at.first_row; row < at.end_row; row++) {
        for (int column = at.first_column; column < at.end_column; column++) {
            const int8_t *pixel = x + under_tap(&p->window, at, row, column);
            const int8_t *tap = w + (row * p->window.width + column) * channels;
            UNROLLED for (int i = 0; i < count; i++) {
                sums[i] += (pixel[(c + i) / multiplier] - p->layer.input_zero_point) * tap[c + i];
            }
        }
    }
    UNROLLED for (int i = 0; i < count; i++) {
        y[c + i] = requantize(&p->layer.output, c + i, sums[i]);
    }
}

KERNEL void depthwise_i8(const conv_i8_params *p, const int8_t *x, const int8_t *w, int8_t *y) {
    const int channels = p->layer.channels, in_fours = channels / 4 * 4;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        int8_t *output = y + position * channels;
        for (int c = 0; c < in_fours; c += 4) depthwise_channels_i8(p, x, at, w, c, 4, output);
        for (int c = in_fours; c < channels; c++) depthwise_channels_i8(p, x, at, w, c, 1, output);
    }
}

/* The input row or column whose window has this tap on `place` of the output, or -1. */
KERNEL int tap_source(int place, int tap, int stride, int length) {
    const int distance = place - tap;
    return distance >= 0 && distance % stride == 0 && distance / stride < length
               ? distance / stride
               : -1;
}

/* Each output gathers its own sum, so that no buffer of 32-bit sums is needed. */
KERNEL void transpose_conv_i8(const conv_i8_params *p, const int8_t *x, const int8_t *w,
                              int8_t *y) {
    const window_params *s = &p->window;
    const int depth = p->layer.depth, channels = p->layer.channels;
    for (int out = 0; out < s->images * s->in_height * s->in_width * channels; out++) {
        const int c = out % channels, pixel = out / channels;
        const int image = pixel / (s->in_height * s->in_width);
        const int top = pixel / s->in_width % s->in_height + s->pad_top;
        const int left = pixel % s->in_width + s->pad_left;
        int32_t sum = 0;
        for (int row = 0; row < s->height; row++) {
            const int from_row = tap_source(top, row, s->stride_y, s->out_height);
            for (int column = 0; from_row >= 0 && column < s->width; column++) {
                const int from_column = tap_source(left, column, s->stride_x, s->out_width);
                const int source = (image * s->out_height + from_row) * s->out_width + from_column;
                const int8_t *tap = w + ((c * s->height + row) * s->width + column) * depth;
                for (int i = 0; from_column >= 0 && i < depth; i++) {
                    sum += (x[source * depth + i] - p->layer.input_zero_point) * tap[i];
                }
            }
        }
        y[out] = requantize(&p->layer.output, c, sum);
    }
}
