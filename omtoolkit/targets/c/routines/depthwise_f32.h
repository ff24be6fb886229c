/* The depthwise convolution in float32, with its gradients. */

#include "layers_f32.h"

/* Weights are (height, width, channels). Several output channels may read one input channel. */
KERNEL int depthwise_source(const conv_params *p, int channel) {
    return (int)((unsigned)channel / (unsigned)(p->layer.channels / p->window.in_channels));
}

KERNEL void depthwise_in_memory(const conv_params *p, const float *x, weights w, const float *bias,
                                float *y) {
    const int channels = p->layer.channels;
    for (int position = 0; position < p->layer.rows; position++) {
        const window at = window_at(&p->window, position);
        float *sums = y + position * channels;
        for (int c = 0; c < channels; c++) sums[c] = start_sum(w, bias, c);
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

KERNEL void depthwise_input_gradient_in_memory(const conv_params *p, const float *dy, weights w,
                                               float *dx) {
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

KERNEL void depthwise_weight_gradient_in_memory(const conv_params *p, const float *dy,
                                                const float *x, float factor, float *dw) {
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

/* Blocks need one output channel for each input channel. Otherwise the sums stay in memory. */
KERNEL int depthwise_has_blocks(const conv_params *p) {
    return p->layer.channels == p->window.in_channels && fits_blocks(p->layer.channels);
}

#define DEPTHWISE_BLOCK (FLOAT_LANES > 1 ? 16 : 8)

/* sums += a * b, channel by channel, at each point of the grid. */
KERNEL void add_channel_products(float_lanes *sums, int count, grid g, const float *a, weights b) {
    ROLLED for (int line = 0; line < g.lines; line++) {
        ROLLED for (int item = 0; item < g.items; item++) {
            const float *values = a + line * g.a_line_step + item * g.a_step;
            const weights others = weights_from(b, line * g.b_line_step + item * g.b_step);
            WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
                const int i = lanes_start(n, count);
                const float_lanes lanes = load_lanes(values + i);
                sums[n] = add_lane_products(sums[n], lanes, weight_lanes(others, i));
            }
        }
    }
}

/* The outputs of `count` channels from `first` on. */
KERNEL void depthwise_block(const layer_params *p, int first, int count, grid taps, const float *x,
                            weights w, const float *bias, float *y) {
    float_lanes sums[BLOCK_REGISTERS];
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
        const int c = first + lanes_start(n, count);
        sums[n] = bias && !w.scales ? load_lanes(bias + c) : repeat_in_lanes(0.0f);
    }
    add_channel_products(sums, count, taps, x + first, weights_from(w, first));
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
        const int c = first + lanes_start(n, count);
        if (w.scales) sums[n] *= load_lanes(w.scales + c);
        if (w.scales && bias) sums[n] += load_lanes(bias + c);
        store_lanes(y + c, clamp_lanes(sums[n], p->low, p->high));
    }
}

KERNEL void depthwise_f32(const conv_params *p, const float *x, weights w, const float *bias,
                          float *y) {
    if (!depthwise_has_blocks(p)) {
        depthwise_in_memory(p, x, w, bias, y);
        return;
    }
    const window_params *v = &p->window;
    const int channels = p->layer.channels, whole = in_whole_blocks(channels, DEPTHWISE_BLOCK);
    for (int position = 0; position < p->layer.rows; position++, y += channels) {
        const window at = window_at(v, position);
        const grid taps = {at.end_row - at.first_row, at.end_column - at.first_column,
                           v->dilation_y * v->in_width * channels, v->dilation_x * channels,
                           v->width * channels, channels};
        const float *pixel = x + under_tap(v, at, at.first_row, at.first_column);
        const weights own = weights_from(w, (at.first_row * v->width + at.first_column) * channels);
        ROLLED for (int c = 0; c < whole; c += DEPTHWISE_BLOCK) {
            depthwise_block(&p->layer, c, DEPTHWISE_BLOCK, taps, pixel, own, bias, y);
        }
        if (whole < channels) {
            depthwise_block(&p->layer, whole, channels - whole, taps, pixel, own, bias, y);
        }
    }
}

KERNEL void depthwise_gradient_block(float *to, int first, int count, grid g, const float *dy,
                                     float factor, weights other) {
    float_lanes sums[BLOCK_REGISTERS];
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) sums[n] = repeat_in_lanes(0.0f);
    add_channel_products(sums, count, g, dy + first, weights_from(other, first));
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
        const int c = first + lanes_start(n, count);
        if (other.scales) sums[n] *= load_lanes(other.scales + c);
        sums[n] = add_scaled_lanes(load_lanes(to + c), sums[n], factor);
    }
    store_block(to + first, count, sums);
}

/* to += factor * dy * other, channel by channel, at each point of the grid. */
KERNEL void add_depthwise_gradient(float *to, int channels, grid g, const float *dy, float factor,
                                   weights other) {
    const int whole = in_whole_blocks(channels, DEPTHWISE_BLOCK);
    ROLLED for (int c = 0; c < whole; c += DEPTHWISE_BLOCK) {
        depthwise_gradient_block(to, c, DEPTHWISE_BLOCK, g, dy, factor, other);
    }
    if (whole < channels) {
        depthwise_gradient_block(to, whole, channels - whole, g, dy, factor, other);
    }
}

/* Each pixel gathers from the places whose windows cover it. The later the place, the earlier the
 * tap that lies on the pixel. */
KERNEL void depthwise_input_gradient(const conv_params *p, const float *dy, weights w, float *dx) {
    const window_params *v = &p->window;
    if (!depthwise_has_blocks(p) || v->dilation_y > 1 || v->dilation_x > 1) {
        depthwise_input_gradient_in_memory(p, dy, w, dx);
        return;
    }
    const int channels = p->layer.channels;
    for (int line = 0; line < v->images * v->in_height; line++) {
        const int image = line / v->in_height, top = line % v->in_height + v->pad_top;
        const span lines = places_covering(top, v->height, v->out_height, v->stride_y);
        ROLLED for (int pixel = 0; pixel < v->in_width; pixel++, dx += channels) {
            const int left = pixel + v->pad_left;
            const span columns = places_covering(left, v->width, v->out_width, v->stride_x);
            if (lines.count <= 0 || columns.count <= 0) continue;
            const grid places = {lines.count, columns.count, v->out_width * channels, channels,
                                 -v->stride_y * v->width * channels, -v->stride_x * channels};
            const int place = (image * v->out_height + lines.first) * v->out_width + columns.first;
            const int row = top - lines.first * v->stride_y;
            const int tap = row * v->width + left - columns.first * v->stride_x;
            add_depthwise_gradient(dx, channels, places, dy + place * channels, 1.0f,
                                   weights_from(w, tap * channels));
        }
    }
}

KERNEL void depthwise_weight_gradient(const conv_params *p, const float *dy, const float *x,
                                      float factor, float *dw) {
    if (!depthwise_has_blocks(p)) {
        depthwise_weight_gradient_in_memory(p, dy, x, factor, dw);
        return;
    }
    const window_params *v = &p->window;
    const int channels = p->layer.channels;
    ROLLED for (int image = 0; image < v->images; image++) {
        ROLLED for (int tap = 0; tap < v->height * v->width; tap++) {
            const int row = tap / v->width, column = tap % v->width;
            const span lines = lines_inside(v, row), columns = columns_inside(v, column, 1);
            if (lines.count <= 0 || columns.count <= 0) continue;
            const int line = image * v->out_height + lines.first;
            const int pixel = under_tap(v, window_in_line(v, line, columns.first), row, column);
            add_depthwise_gradient(dw + tap * channels, channels,
                                   places_grid(v, lines, columns, channels),
                                   dy + (line * v->out_width + columns.first) * channels, factor,
                                   real_weights(x + pixel));
        }
    }
}
