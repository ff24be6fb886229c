/* Dense and convolution layers in float32, with their gradients.
 *
 * A gradient function adds `factor` times the gradient to its last argument. That is a sum over the
 * batch, or with SGD at a batch of 1 the weights themselves. A call covers some of the layer's
 * output channels, since those that are trained and those that are frozen lie in different memory.
 */

#include "windows.h"

/* Floats or, if it has scales, int8 values with a scale for each output channel. */
typedef struct {
    const void *values;
    const float *scales;
} weights;

KERNEL weights real_weights(const float *values) {
    const weights w = {values, NULL};
    return w;
}

KERNEL weights int8_weights(const int8_t *values, const float *scales) {
    const weights w = {values, scales};
    return w;
}

/* Without its scale, which is applied once for each sum. */
KERNEL float weight_at(weights w, int index) {
    return w.scales ? (float)((const int8_t *)w.values)[index] : ((const float *)w.values)[index];
}

KERNEL float scaled(weights w, int channel, float value) {
    return w.scales ? value * w.scales[channel] : value;
}

typedef struct {
    int rows;         /* Input vectors, or places of the window. */
    int depth;        /* The input channels that each output channel reads. */
    int channels;     /* The output channels of this call, */
    int out_channels; /* and of the whole layer. */
    float low, high;  /* The fused activation. */
} layer_params;

/* A sum starts at its bias, which saves an addition, unless the sum is still to be scaled. */
KERNEL float start_sum(weights w, const float *bias, int channel) {
    return bias && !w.scales ? bias[channel] : 0.0f;
}

KERNEL float finish(const layer_params *p, weights w, const float *bias, int channel, float sum) {
    const float value = scaled(w, channel, sum);
    return clamp_f32(bias && w.scales ? value + bias[channel] : value, p->low, p->high);
}

KERNEL void start_rows(weights w, const float *bias, int c, int rows, float *sums) {
    UNROLLED for (int i = 0; i < rows; i++) sums[i] = start_sum(w, bias, c + i);
}

/* Adds the products of `x` with 1 or 4 rows of weights, so that each input is loaded once. */
KERNEL void dot_rows(const float *x, int count, weights w, int start, int row_size, int rows,
                     float *sums) {
    UNROLLED for (int i = 0; i < count; i++) {
        sums[0] = add_product(sums[0], x[i], weight_at(w, start + i));
        if (rows == 4) {
            sums[1] = add_product(sums[1], x[i], weight_at(w, start + row_size + i));
            sums[2] = add_product(sums[2], x[i], weight_at(w, start + 2 * row_size + i));
            sums[3] = add_product(sums[3], x[i], weight_at(w, start + 3 * row_size + i));
        }
    }
}

KERNEL void finish_rows(const layer_params *p, weights w, const float *bias, int c, int rows,
                        const float *sums, float *y) {
    y[c] = finish(p, w, bias, c, sums[0]);
    if (rows == 4) {
        y[c + 1] = finish(p, w, bias, c + 1, sums[1]);
        y[c + 2] = finish(p, w, bias, c + 2, sums[2]);
        y[c + 3] = finish(p, w, bias, c + 3, sums[3]);
    }
}

KERNEL void add_scaled_weights(float *to, weights w, int start, int count, float factor) {
    UNROLLED for (int i = 0; i < count; i++) {
        to[i] = add_product(to[i], factor, weight_at(w, start + i));
    }
}

KERNEL void bias_gradient(const float *dy, int rows, int channels, float factor, float *bias) {
    for (int row = 0; row < rows; row++) add_scaled(bias, dy + row * channels, channels, factor);
}

KERNEL void dense_channels(const layer_params *p, const float *x, weights w, const float *bias,
                           int c, int rows, float *y) {
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    start_rows(w, bias, c, rows, sums);
    dot_rows(x, p->depth, w, c * p->depth, p->depth, rows, sums);
    finish_rows(p, w, bias, c, rows, sums, y);
}

KERNEL void dense_f32(const layer_params *p, const float *x, weights w, const float *bias,
                      float *y) {
    const int in_fours = p->channels / 4 * 4;
    for (int row = 0; row < p->rows; row++) {
        const float *input = x + row * p->depth;
        float *output = y + row * p->out_channels;
        for (int c = 0; c < in_fours; c += 4) dense_channels(p, input, w, bias, c, 4, output);
        for (int c = in_fours; c < p->channels; c++) {
            dense_channels(p, input, w, bias, c, 1, output);
        }
    }
}

/* Behind a RELU about half of all gradients are zero, so these functions skip those. */
KERNEL void dense_input_gradient(const layer_params *p, const float *dy, weights w, float *dx) {
    for (int row = 0; row < p->rows; row++) {
        for (int c = 0; c < p->channels; c++) {
            const float gradient = dy[row * p->out_channels + c];
            if (gradient == 0.0f) continue;
            add_scaled_weights(dx + row * p->depth, w, c * p->depth, p->depth,
                               scaled(w, c, gradient));
        }
    }
}

KERNEL void dense_weight_gradient(const layer_params *p, const float *dy, const float *x,
                                  float factor, float *dw) {
    for (int row = 0; row < p->rows; row++) {
        for (int c = 0; c < p->channels; c++) {
            const float gradient = dy[row * p->out_channels + c];
            if (gradient == 0.0f) continue;
            add_scaled(dw + c * p->depth, x + row * p->depth, p->depth, factor * gradient);
        }
    }
}

typedef struct {
    window_params window;
    layer_params layer;
} conv_params;

/* Weights are (channels, height, width, depth). */
KERNEL int tap_weights(const conv_params *p, int channel, int row, int column) {
    return ((channel * p->window.height + row) * p->window.width + column) * p->layer.depth;
}

KERNEL void conv_channels(const conv_params *p, const float *x, window at, weights w,
                          const float *bias, int c, int rows, float *y) {
    const int run = taps_in_run(&p->window, at, p->layer.depth);
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    start_rows(w, bias, c, rows, sums);
    UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
        for (int column = at.first_column; column < at.end_column; column += run) {
            dot_rows(x + under_tap(&p->window, at, row, column), run * p->layer.depth, w,
                     tap_weights(p, c, row, column), tap_weights(p, 1, 0, 0), rows, sums);
        }
    }
    finish_rows(&p->layer, w, bias, c, rows, sums, y);
}

KERNEL void conv_f32(const conv_params *p, const float *x, weights w, const float *bias, float *y) {
    const int channels = p->layer.channels, in_fours = channels / 4 * 4;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        float *output = y + position * p->layer.out_channels;
        for (int c = 0; c < in_fours; c += 4) conv_channels(p, x, at, w, bias, c, 4, output);
        for (int c = in_fours; c < channels; c++) conv_channels(p, x, at, w, bias, c, 1, output);
    }
}

KERNEL void conv_input_gradient(const conv_params *p, const float *dy, weights w, float *dx) {
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        const int run = taps_in_run(&p->window, at, p->layer.depth);
        for (int c = 0; c < p->layer.channels; c++) {
            const float gradient = dy[position * p->layer.out_channels + c];
            if (gradient == 0.0f) continue;
            UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column += run) {
                    add_scaled_weights(dx + under_tap(&p->window, at, row, column), w,
                                       tap_weights(p, c, row, column), run * p->layer.depth,
                                       scaled(w, c, gradient));
                }
            }
        }
    }
}

KERNEL void conv_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                 float factor, float *dw) {
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        const int run = taps_in_run(&p->window, at, p->layer.depth);
        for (int c = 0; c < p->layer.channels; c++) {
            const float gradient = dy[position * p->layer.out_channels + c];
            if (gradient == 0.0f) continue;
            UNROLLED for (int row = at.first_row; row < at.end_row; row++) {
                for (int column = at.first_column; column < at.end_column; column += run) {
                    add_scaled(dw + tap_weights(p, c, row, column),
                               x + under_tap(&p->window, at, row, column), run * p->layer.depth,
                               factor * gradient);
                }
            }
        }
    }
}

/* Weights are (height, width, channels). Several output channels may read one input channel. */
KERNEL int depthwise_source(const conv_params *p, int channel) {
    return (int)((unsigned)channel / (unsigned)(p->layer.channels / p->window.in_channels));
}

KERNEL void depthwise_f32(const conv_params *p, const float *x, weights w, const float *bias,
                          float *y) {
    const int channels = p->layer.channels;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        float *sums = y + position * channels;
        start_rows(w, bias, 0, channels, sums);
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                const float *pixel = x + under_tap(&p->window, at, row, column);
                const int tap = (row * p->window.width + column) * channels;
                UNROLLED for (int c = 0; c < channels; c++) {
                    const float value = pixel[depthwise_source(p, c)];
                    sums[c] = add_product(sums[c], value, weight_at(w, tap + c));
                }
            }
        }
        for (int c = 0; c < channels; c++) sums[c] = finish(&p->layer, w, bias, c, sums[c]);
    }
}

KERNEL void depthwise_input_gradient(const conv_params *p, const float *dy, weights w, float *dx) {
    const int channels = p->layer.channels;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        const float *gradients = dy + position * channels;
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                float *pixel = dx + under_tap(&p->window, at, row, column);
                const int tap = (row * p->window.width + column) * channels;
                UNROLLED for (int c = 0; c < channels; c++) {
                    float *to = pixel + depthwise_source(p, c);
                    *to = add_product(*to, scaled(w, c, gradients[c]), weight_at(w, tap + c));
                }
            }
        }
    }
}

KERNEL void depthwise_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                      float factor, float *dw) {
    const int channels = p->layer.channels;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        const float *gradients = dy + position * channels;
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                const float *pixel = x + under_tap(&p->window, at, row, column);
                float *tap = dw + (row * p->window.width + column) * channels;
                UNROLLED for (int c = 0; c < channels; c++) {
                    const float value = pixel[depthwise_source(p, c)];
                    tap[c] = add_product(tap[c], factor * gradients[c], value);
                }
            }
        }
    }
}

/* The reverse of a convolution: the window slides over the output, once for each input pixel. */
KERNEL void transpose_conv_f32(const conv_params *p, const float *x, weights w, const float *bias,
                               float *y) {
    const layer_params *layer = &p->layer;
    const int pixels = p->window.images * p->window.in_height * p->window.in_width;
    for (int pixel = 0; pixel < pixels; pixel++) {
        start_rows(w, bias, 0, layer->channels, y + pixel * layer->out_channels);
    }
    for (int position = 0; position < layer->rows; position++) {
        const window at = window_at(&p->window, position);
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                float *sums = y + under_tap(&p->window, at, row, column);
                for (int c = 0; c < layer->channels; c++) {
                    float sum = sums[c];
                    dot_rows(x + position * layer->depth, layer->depth, w,
                             tap_weights(p, c, row, column), 0, 1, &sum);
                    sums[c] = sum;
                }
            }
        }
    }
    for (int pixel = 0; pixel < pixels; pixel++) {
        float *sums = y + pixel * layer->out_channels;
        for (int c = 0; c < layer->channels; c++) sums[c] = finish(layer, w, bias, c, sums[c]);
    }
}

KERNEL void transpose_conv_input_gradient(const conv_params *p, const float *dy, weights w,
                                          float *dx) {
    const int depth = p->layer.depth;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                const float *gradients = dy + under_tap(&p->window, at, row, column);
                for (int c = 0; c < p->layer.channels; c++) {
                    add_scaled_weights(dx + position * depth, w, tap_weights(p, c, row, column),
                                       depth, scaled(w, c, gradients[c]));
                }
            }
        }
    }
}

KERNEL void transpose_conv_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                           float factor, float *dw) {
    const int depth = p->layer.depth;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        for (int row = at.first_row; row < at.end_row; row++) {
            for (int column = at.first_column; column < at.end_column; column++) {
                const float *gradients = dy + under_tap(&p->window, at, row, column);
                for (int c = 0; c < p->layer.channels; c++) {
                    add_scaled(dw + tap_weights(p, c, row, column), x + position * depth, depth,
                               factor * gradients[c]);
                }
            }
        }
    }
}
