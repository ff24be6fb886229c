/* Dense and convolution layers in float32, with their gradients.
 *
 * A gradient function adds `factor` times the gradient to its last argument. That is a sum over the
 * batch, or with SGD at a batch of 1 the weights themselves. A call covers some of the layer's
 * output channels, since those that are trained and those that are frozen lie in different memory.
 */

#include "sums_f32.h"
#include "windows.h"

/* The outputs of a tile, whose first channel is `c`. */
KERNEL void weigh_tile(const layer_params *p, tile t, grid g, int length, int longest,
                       const float *x, weights w, const float *bias, int c, float *y) {
    float sums[16];
    WRITTEN_OUT for (int n = 0; n < t.places; n++) {
        WRITTEN_OUT for (int i = 0; i < t.channels; i++) {
            sums[4 * n + i] = start_sum(w, bias, c + i);
        }
    }
    dot_tile(t, g, length, longest, x, weights_from(w, c * t.channel_step), sums);
    WRITTEN_OUT for (int n = 0; n < t.places; n++) {
        WRITTEN_OUT for (int i = 0; i < t.channels; i++) {
            y[n * p->out_channels + c + i] = finish(p, w, bias, c + i, sums[4 * n + i]);
        }
    }
}

/* All output channels at the places of a tile. */
KERNEL void weigh_f32(const layer_params *p, tile t, grid g, int length, int longest,
                      const float *x, weights w, const float *bias, float *y) {
    const int in_fours = p->channels / 4 * 4;
    ROLLED for (int c = 0; c < in_fours; c += 4) {
        weigh_tile(p, t, g, length, longest, x, w, bias, c, y);
    }
    t.channels = channels_in_last_tile(p->channels);
    ROLLED for (int c = in_fours; c < p->channels; c += t.channels) {
        weigh_tile(p, t, g, length, longest, x, w, bias, c, y);
    }
}

KERNEL void bias_gradient(const float *dy, int rows, int channels, float factor, float *bias) {
    const float one = 1.0f;
    add_rows(bias, channels, one_line(rows, 0, channels), &one, factor, real_weights(dy));
}

KERNEL void dense_f32(const layer_params *p, const float *x, weights w, const float *bias,
                      float *y) {
    const int depth = p->depth, places = places_in_tile(p->rows);
    const int in_tiles = places > 1 ? p->rows / places * places : 0;
    const tile several = {places, 4, depth, depth, 0}, single = {1, 4, 0, depth, places == 1};
    for (int row = 0; row < in_tiles; row += places) {
        weigh_f32(p, several, one_line(1, 0, 0), depth, depth, x + row * depth, w, bias,
                  y + row * p->out_channels);
    }
    ROLLED for (int row = in_tiles; row < p->rows; row++) {
        weigh_f32(p, single, one_line(1, 0, 0), depth, depth, x + row * depth, w, bias,
                  y + row * p->out_channels);
    }
}

KERNEL void dense_input_gradient(const layer_params *p, const float *dy, weights w, float *dx) {
    for (int row = 0; row < p->rows; row++) {
        add_rows(dx + row * p->depth, p->depth, one_line(p->channels, 1, p->depth),
                 dy + row * p->out_channels, 1.0f, w);
    }
}

KERNEL void dense_weight_gradient(const layer_params *p, const float *dy, const float *x,
                                  float factor, float *dw) {
    const grid rows = one_line(p->rows, p->out_channels, p->depth);
    for (int c = 0; c < p->channels; c++) {
        if (p->rows > 1) {
            add_rows(dw + c * p->depth, p->depth, rows, dy + c, factor, real_weights(x));
        } else if (!is_zero(dy + c)) {
            add_scaled(dw + c * p->depth, x, p->depth, factor * dy[c]);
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

/* Whether the taps in a row of the window lie one after another in memory. */
KERNEL int has_runs(const conv_params *p) {
    return p->window.dilation_x == 1 && p->layer.depth == p->window.in_channels;
}

/* All output channels at one place of the window, or at several whose windows are cut alike. */
KERNEL void conv_places(const conv_params *p, tile t, const float *x, window at, weights w,
                        const float *bias, float *y) {
    const window_params *v = &p->window;
    const int depth = p->layer.depth, columns = at.end_column - at.first_column;
    const grid taps = {at.end_row - at.first_row, has_runs(p) ? 1 : columns,
                       v->dilation_y * v->in_width * v->in_channels, v->dilation_x * v->in_channels,
                       v->width * depth, depth};
    weigh_f32(&p->layer, t, taps, has_runs(p) ? columns * depth : depth,
              has_runs(p) ? v->width * depth : depth,
              x + under_tap(v, at, at.first_row, at.first_column),
              weights_from(w, tap_weights(p, 0, at.first_row, at.first_column)), bias, y);
}

KERNEL void conv_f32(const conv_params *p, const float *x, weights w, const float *bias, float *y) {
    const window_params *v = &p->window;
    const span inner = columns_inside(v, 0, v->width);
    const int places = places_in_tile(inner.count), size = tap_weights(p, 1, 0, 0);
    const int in_tiles = places > 1 ? inner.count / places * places : 0;
    const tile several = {places, 4, v->stride_x * v->in_channels, size, 0};
    const tile single = {1, 4, 0, size, places == 1};
    for (int line = 0; line < v->images * v->out_height; line++) {
        float *outputs = y + line * v->out_width * p->layer.out_channels;
        ROLLED for (int column = inner.first; column < inner.first + in_tiles; column += places) {
            window at = window_in_line(v, line, column);
            at.first_column = 0, at.end_column = v->width;
            conv_places(p, several, x, at, w, bias, outputs + column * p->layer.out_channels);
        }
        ROLLED for (int n = 0; n < v->out_width - in_tiles; n++) {
            const int column = n < inner.first ? n : n + in_tiles;
            conv_places(p, single, x, window_in_line(v, line, column), w, bias,
                        outputs + column * p->layer.out_channels);
        }
    }
}

/* Whether the gradients take a row of the window at once, wherever no padding cuts it. That pays
 * if single taps would leave their blocks part empty. */
KERNEL int takes_whole_rows(const conv_params *p) {
    return has_runs(p) && p->window.width > 1 && (p->layer.depth % 16 || !HAS_FLOAT_REGISTERS);
}

KERNEL void conv_input_gradient(const conv_params *p, const float *dy, weights w, float *dx) {
    const window_params *v = &p->window;
    const grid channels = one_line(p->layer.channels, 1, tap_weights(p, 1, 0, 0));
    const int is_never_cut = columns_inside(v, 0, v->width).count == v->out_width;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(v, position);
        const float *gradients = dy + position * p->layer.out_channels;
        const int is_whole = is_never_cut || at.end_column - at.first_column == v->width;
        ROLLED for (int row = at.first_row; row < at.end_row; row++) {
            if (takes_whole_rows(p) && is_whole) {
                add_rows(dx + under_tap(v, at, row, 0), v->width * p->layer.depth, channels,
                         gradients, 1.0f, weights_from(w, tap_weights(p, 0, row, 0)));
                continue;
            }
            ROLLED for (int column = at.first_column; column < at.end_column; column++) {
                add_rows(dx + under_tap(v, at, row, column), p->layer.depth, channels, gradients,
                         1.0f, weights_from(w, tap_weights(p, 0, row, column)));
            }
        }
    }
}

/* The places of the window in a box, as a walk through an array of `step` values for each place,
 * and through the image under a tap. */
KERNEL grid places_grid(const window_params *v, span lines, span columns, int step) {
    const grid g = {lines.count, columns.count, v->out_width * step, step,
                    v->stride_y * v->in_width * v->in_channels, v->stride_x * v->in_channels};
    return g;
}

/* The gradients of `taps` neighbouring taps, from the places in these columns. */
KERNEL void conv_tap_gradients(const conv_params *p, int image, int row, int column, int taps,
                               span columns, const float *dy, const float *x, float factor,
                               float *dw) {
    const window_params *v = &p->window;
    const span lines = lines_inside(v, row);
    if (lines.count <= 0 || columns.count <= 0) return;
    const int line = image * v->out_height + lines.first;
    const grid places = places_grid(v, lines, columns, p->layer.out_channels);
    dy += (line * v->out_width + columns.first) * p->layer.out_channels;
    x += under_tap(v, window_in_line(v, line, columns.first), row, column);
    ROLLED for (int c = 0; c < p->layer.channels; c++) {
        add_rows(dw + tap_weights(p, c, row, column), taps * p->layer.depth, places, dy + c, factor,
                 real_weights(x));
    }
}

/* A row's gradients come from the inner places at once, and then from those on either side. */
KERNEL void conv_row_gradients(const conv_params *p, int image, int row, const float *dy,
                               const float *x, float factor, float *dw) {
    const window_params *v = &p->window;
    const span inner = columns_inside(v, 0, v->width);
    const int has_inner = takes_whole_rows(p) && inner.count > 0, end = inner.first + inner.count;
    if (has_inner) conv_tap_gradients(p, image, row, 0, v->width, inner, dy, x, factor, dw);
    if (has_inner && inner.count == v->out_width) return;
    ROLLED for (int column = 0; column < v->width; column++) {
        const span all = columns_inside(v, column, 1);
        const span left = {all.first, inner.first - all.first};
        const span right = {end, all.first + all.count - end};
        ROLLED for (int side = 0; side < 1 + has_inner; side++) {
            const span columns = !has_inner ? all : side ? right : left;
            conv_tap_gradients(p, image, row, column, 1, columns, dy, x, factor, dw);
        }
    }
}

KERNEL void conv_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                 float factor, float *dw) {
    ROLLED for (int image = 0; image < p->window.images; image++) {
        ROLLED for (int row = 0; row < p->window.height; row++) {
            conv_row_gradients(p, image, row, dy, x, factor, dw);
        }
    }
}
