/* The transposed convolution in float32, with its gradients. */

#include "layers_f32.h"

/* Adds the products of one input pixel with one tap of the channels from `c` on. */
KERNEL void transpose_conv_channels(const conv_params *p, int c, int channels, const float *x,
                                    weights tap, float *y) {
    const tile t = {1, channels, 0, tap_weights(p, 1, 0, 0), 0};
    float sums[4];
    WRITTEN_OUT for (int i = 0; i < channels; i++) sums[i] = y[c + i];
    dot_tile(t, one_line(1, 0, 0), p->layer.depth, p->layer.depth, x,
             weights_from(tap, c * t.channel_step), sums);
    WRITTEN_OUT for (int i = 0; i < channels; i++) y[c + i] = sums[i];
}

/* The reverse of a convolution: the window slides over the output, once for each input pixel. */
KERNEL void transpose_conv_f32(const conv_params *p, const float *x, weights w, const float *bias,
                               float *y) {
    const layer_params *layer = &p->layer;
    const int pixels = p->window.images * p->window.in_height * p->window.in_width;
    const int in_fours = layer->channels / 4 * 4, rest = channels_in_last_tile(layer->channels);
    for (int pixel = 0; pixel < pixels; pixel++) {
        float *sums = y + pixel * layer->out_channels;
        for (int c = 0; c < layer->channels; c++) sums[c] = start_sum(w, bias, c);
    }
    for (int position = 0; position < layer->rows; position++) {
        const window at = window_at(&p->window, position);
        const float *input = x + position * layer->depth;
        ROLLED for (int row = at.first_row; row < at.end_row; row++) {
            ROLLED for (int column = at.first_column; column < at.end_column; column++) {
                const weights tap = weights_from(w, tap_weights(p, 0, row, column));
                float *sums = y + under_tap(&p->window, at, row, column);
                ROLLED for (int c = 0; c < in_fours; c += 4) {
                    transpose_conv_channels(p, c, 4, input, tap, sums);
                }
                ROLLED for (int c = in_fours; c < layer->channels; c += rest) {
                    transpose_conv_channels(p, c, rest, input, tap, sums);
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
    const grid channels = one_line(p->layer.channels, 1, tap_weights(p, 1, 0, 0));
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        ROLLED for (int row = at.first_row; row < at.end_row; row++) {
            ROLLED for (int column = at.first_column; column < at.end_column; column++) {
                add_rows(dx + position * p->layer.depth, p->layer.depth, channels,
                         dy + under_tap(&p->window, at, row, column), 1.0f,
                         weights_from(w, tap_weights(p, 0, row, column)));
            }
        }
    }
}

KERNEL void transpose_conv_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                           float factor, float *dw) {
    const window_params *v = &p->window;
    const int depth = p->layer.depth;
    ROLLED for (int image = 0; image < v->images; image++) {
        ROLLED for (int tap = 0; tap < v->height * v->width; tap++) {
            const int row = tap / v->width, column = tap % v->width;
            const span lines = lines_inside(v, row), columns = columns_inside(v, column, 1);
            if (lines.count <= 0 || columns.count <= 0) continue;
            /* Here the gradients lie under the taps, and the inputs at the places. */
            const grid g = places_grid(v, lines, columns, depth);
            const grid places = {g.lines, g.items, g.b_line_step, g.b_step,
                                 g.a_line_step, g.a_step};
            const int line = image * v->out_height + lines.first;
            const int pixel = under_tap(v, window_in_line(v, line, columns.first), row, column);
            const float *inputs = x + (line * v->out_width + columns.first) * depth;
            ROLLED for (int c = 0; c < p->layer.channels; c++) {
                add_rows(dw + tap_weights(p, c, row, column), depth, places, dy + pixel + c, factor,
                         real_weights(inputs));
            }
        }
    }
}
