/* Depthwise convolutions in int8, four channels at once. Weights are (height, width, channels). */

#include "layers_i8.h"

KERNEL int depthwise_at_once(const conv_i8_params *p) {
    return p->layer.channels < 4 ? p->layer.channels : 4;
}

/* The output channels that each input channel has. */
KERNEL int depth_multiplier(const conv_i8_params *p) {
    return p->layer.channels / p->window.in_channels;
}

/* How far the input of channel `first + i` lies behind that of `first`, a group's first. */
KERNEL int input_distance(const conv_i8_params *p, int first, int i) {
    const unsigned multiplier = (unsigned)depth_multiplier(p);
    const int starts_evenly = multiplier == 2 || multiplier % 4 == 0;
    const unsigned before = starts_evenly ? 0 : (unsigned)first % multiplier;
    return (int)((before + (unsigned)i) / multiplier);
}

KERNEL void add_tap_by_channel(const conv_i8_params *p, int first, const int8_t *x, const int8_t *w,
                               four_sums *sums) {
    WRITTEN_OUT for (int i = 0; i < depthwise_at_once(p); i++) {
        const int32_t value = x[input_distance(p, first, i)] - p->layer.input_zero_point;
        uint32_t sum = (*sums)[i] + (uint32_t)(value * w[i]);
        OPAQUE(sum);
        (*sums)[i] = sum;
    }
}

/* The products of two pairs go to every second sum. */
#if HAS_DSP
KERNEL void dsp_add_both(uint32_t a, uint32_t b, uint32_t *sums) {
    uint32_t low = sums[0], high = sums[2];
    __asm__ volatile("smlabb %0, %1, %2, %0" : "+r"(low) : "r"(a), "r"(b));
    __asm__ volatile("smlatt %0, %1, %2, %0" : "+r"(high) : "r"(a), "r"(b));
    sums[0] = low, sums[2] = high;
}
#endif

/* One tap of the window, for the channels from `first` on. `x` and `w` point at its values. */
#if HAS_HELIUM
KERNEL void add_tap(const conv_i8_params *p, int first, const int8_t *x, const int8_t *w,
                    four_sums *sums) {
    four_sums values;
    if (p->layer.channels < 4) {
        add_tap_by_channel(p, first, x, w, sums);
        return;
    }
    if (depth_multiplier(p) == 1) {
        values = helium_load_i8(x);
    } else {
        const four_sums distances = {0, (uint32_t)input_distance(p, first, 1),
                                     (uint32_t)input_distance(p, first, 2),
                                     (uint32_t)input_distance(p, first, 3)};
        __asm__("vldrb.s32 %q0, [%1, %q2]" : "=&w"(values) : "r"(x), "w"(distances) : "memory");
    }
    *sums += (values - (uint32_t)p->layer.input_zero_point) * helium_load_i8(w);
}
#elif HAS_DSP
KERNEL void add_tap(const conv_i8_params *p, int first, const int8_t *x, const int8_t *w,
                    four_sums *sums) {
    const uint32_t offsets = (uint16_t)-p->layer.input_zero_point * UINT32_C(0x10001);
    dsp_pairs pairs;
    uint32_t word, values;
    if (p->layer.channels < 4 || depth_multiplier(p) > 1 ||
        (p->layer.channels % 4 && !HAS_UNALIGNED_WORDS)) {
        add_tap_by_channel(p, first, x, w, sums);
        return;
    }
    pairs = dsp_widen(load_word(w, p->layer.channels % 4 == 0));
    word = load_word(x, p->has_aligned_pixels);
    __asm__ volatile("sxtab16 %0, %1, %2" : "=r"(values) : "r"(offsets), "r"(word));
    dsp_add_both(values, pairs.even, *sums);
    __asm__ volatile("sxtab16 %0, %1, %2, ror #8" : "=r"(values) : "r"(offsets), "r"(word));
    dsp_add_both(values, pairs.odd, *sums + 1);
}
#else
KERNEL void add_tap(const conv_i8_params *p, int first, const int8_t *x, const int8_t *w,
                    four_sums *sums) {
    add_tap_by_channel(p, first, x, w, sums);
}
#endif

/* The taps of a small window are written out, where each takes few instructions. */
KERNEL int writes_out_taps(const conv_i8_params *p) {
    const int taps = p->window.height * p->window.width;
    return HAS_DSP && depth_multiplier(p) == 1 && p->layer.channels >= 4 && taps <= 9;
}

/* A bit for each row that is off the image, and from bit 16 on one for each such column. */
KERNEL uint32_t missing_taps(window at) {
    const uint32_t rows = (1u << at.end_row) - (1u << at.first_row);
    const uint32_t columns = (1u << at.end_column) - (1u << at.first_column);
    return ~(rows | columns << 16);
}

/* Whether a tap at this distance from the window's anchor is off the image at any place. */
KERNEL int can_miss(int reach, int places, int stride, int pixels) {
    return reach < 0 || (places - 1) * stride + reach >= pixels;
}

/* `x` is at the anchor: the pixel that the padding puts on the image at every place. */
KERNEL void add_written_taps(const conv_i8_params *p, uint32_t missing, const int8_t *x,
                             const int8_t *w, four_sums *sums) {
    const window_params *s = &p->window;
    OPAQUE(missing);
    OPAQUE(x);
    OPAQUE(w);
    WRITTEN_OUT for (int row = 0; row < s->height; row++) {
        const int down = row * s->dilation_y - s->pad_top;
        const int is_in_doubt = can_miss(down, s->out_height, s->stride_y, s->in_height);
        if (is_in_doubt && missing >> row & 1) continue;
        WRITTEN_OUT for (int column = 0; column < s->width; column++) {
            const int right = column * s->dilation_x - s->pad_left;
            if (can_miss(right, s->out_width, s->stride_x, s->in_width)) {
                OPAQUE(missing); /* Else each bit takes a register. */
                if (missing >> (16 + column) & 1) continue;
            }
            add_tap(p, 0, x + (down * s->in_width + right) * s->in_channels,
                    w + (row * s->width + column) * s->in_channels, sums);
        }
    }
}

KERNEL void add_taps_in_loops(const conv_i8_params *p, window at, int first, const int8_t *x,
                              const int8_t *w, four_sums *sums) {
    const window_params *s = &p->window;
    const int channels = p->layer.channels, tap_step = s->dilation_x * s->in_channels;
    const int margin = s->pad_left * s->in_channels, last = (s->out_width - 1) * s->stride_x;
    int rows = at.end_row - at.first_row;
    if (s->dilation_y > 1 && rows <= 0) return;
    /* `x` follows the anchor's column. */
    x += under_tap(s, at, at.first_row, 0) + margin;
    w += at.first_row * s->width * channels;
    for (;; x += s->dilation_y * s->in_width * s->in_channels, w += s->width * channels) {
        OPAQUE(x);
        OPAQUE(w);
        if (s->width <= 4) {
            WRITTEN_OUT for (int column = 0; column < s->width; column++) {
                const int right = column * s->dilation_x - s->pad_left;
                if (right < 0 && column < at.first_column) continue;
                if (last + right >= s->in_width && column >= at.end_column) break;
                add_tap(p, first, x + (column * tap_step - margin), w + column * channels, sums);
            }
        } else {
            ROLLED for (int column = at.first_column; column < at.end_column; column++) {
                add_tap(p, first, x + (column * tap_step - margin), w + column * channels, sums);
            }
        }
        if (s->height == 1 || --rows == 0) return;
    }
}

/* All taps that lie on the image, for the channels from `first` on. */
KERNEL void add_taps(const conv_i8_params *p, window at, int first, const int8_t *x,
                     const int8_t *w, four_sums *sums) {
    const window_params *s = &p->window;
    if (writes_out_taps(p)) {
        const int anchor = (at.corner + s->pad_top * s->in_width + s->pad_left) * s->in_channels;
        add_written_taps(p, missing_taps(at), x + anchor + first, w + first, sums);
    } else {
        add_taps_in_loops(p, at, first, x + first / depth_multiplier(p), w + first, sums);
    }
}

KERNEL void depthwise_each(const conv_i8_params *p, window at, int first, const int8_t *x,
                           const int8_t *w, int8_t *y) {
    const int32_t *biases = biases_from(&p->layer, first);
    four_sums sums = {0, 0, 0, 0};
    WRITTEN_OUT for (int i = 0; i < depthwise_at_once(p); i++) sums[i] = (uint32_t)biases[i];
    add_taps(p, at, first, x, w, &sums);
    {
        const uint32_t totals[4] = {sums[0], sums[1], sums[2], sums[3]};
        store_each_sum(&p->layer, first, depthwise_at_once(p), 1, totals, y);
    }
}

/* The outputs of the channels from `first` on, at one place. */
#if HAS_HELIUM
KERNEL void depthwise_group(const conv_i8_params *p, window at, int first, const int8_t *x,
                            const int8_t *w, int8_t *y) {
    if (p->layer.channels < 4) {
        depthwise_each(p, at, first, x, w, y);
    } else {
        four_sums sums = helium_load_i32(p->layer.output.biases + first);
        add_taps(p, at, first, x, w, &sums);
        helium_store_sums(&p->layer.output, first, sums, y + first);
    }
}
#else
KERNEL void depthwise_group(const conv_i8_params *p, window at, int first, const int8_t *x,
                            const int8_t *w, int8_t *y) {
    depthwise_each(p, at, first, x, w, y);
}
#endif

KERNEL void depthwise_i8(const conv_i8_params *p, const int8_t *x, const int8_t *w, int8_t *y) {
    const int channels = p->layer.channels;
    ROLLED for (int position = 0; position < p->layer.rows; position++, y += channels) {
        const window at = window_at(&p->window, position);
        ROLLED for (int c = 0; c < channels; c = next_group(c, depthwise_at_once(p), channels)) {
            OPAQUE(c);
            depthwise_group(p, at, c, x, w, y);
        }
    }
}
