/* Dense and convolution layers in int8, bit for bit as in TFLite Micro. */

#include "products_i8.h"
#include "windows.h"

KERNEL void dense_i8(const layer_i8_params *p, const int8_t *x, const int8_t *w, int8_t *y) {
    ROLLED for (int row = 0; row < p->rows; row = next_group(row, vectors_at_once(p), p->rows)) {
        weigh_i8(p, x + row * p->step, w, y + row * p->out_channels);
    }
}

typedef struct {
    window_params window;
    layer_i8_params layer;
    int has_aligned_pixels; /* The channels that it reads are whole, aligned words. */
} conv_i8_params;

/* Copies what the window sees at one place into a vector. Padding becomes the zero point. */
KERNEL void gather_patch(const conv_i8_params *p, const int8_t *x, int position, int8_t *patch) {
    const window_params *shape = &p->window;
    const window at = window_at(shape, position);
    const int depth = p->layer.depth / (shape->height * shape->width);
    const int columns = at.end_column - at.first_column;
    if (at.end_row - at.first_row != shape->height || columns != shape->width) {
        fill_words(patch, p->layer.input_zero_point, p->layer.step);
    }
    ROLLED for (int row = at.first_row; row < at.end_row; row++) {
        int8_t *line = patch + row * shape->width * depth;
        if (shape->dilation_x == 1 && depth == shape->in_channels) {
            copy_run(line + at.first_column * depth, x + under_tap(shape, at, row, at.first_column),
                     columns * depth, p->has_aligned_pixels);
            continue;
        }
        ROLLED for (int column = at.first_column; column < at.end_column; column++) {
            copy_run(line + column * depth, x + under_tap(shape, at, row, column), depth,
                     p->has_aligned_pixels);
        }
    }
}

/* `patches` has room for `rows_at_once` vectors. */
KERNEL void conv_i8(const conv_i8_params *p, const int8_t *x, const int8_t *w, int8_t *patches,
                    int8_t *y) {
    const layer_i8_params *layer = &p->layer;
    const int at_once = vectors_at_once(layer);
    ROLLED for (int row = 0; row < layer->rows; row = next_group(row, at_once, layer->rows)) {
        for (int i = 0; i < at_once; i++) {
            if (at_once > 1) OPAQUE(i); /* Unrolled, the loop would be large. */
            gather_patch(p, x, row + i, patches + i * layer->step);
        }
        weigh_i8(layer, patches, w, y + row * layer->out_channels);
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
