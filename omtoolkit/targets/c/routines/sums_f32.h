/* The inner loops of float layers. Each keeps many sums in registers, which saves most loads and
 * nearly all stores. */

#include "weights_f32.h"

/* Two nested loops, over lines and over the items of each. They walk through two arrays at once. */
typedef struct {
    int lines, items;
    int a_line_step, a_step, b_line_step, b_step;
} grid;

KERNEL grid one_line(int items, int a_step, int b_step) {
    const grid g = {1, items, 0, a_step, 0, b_step};
    return g;
}

/* Some output channels at some neighbouring places. Each input and weight is loaded once. */
typedef struct {
    int places, channels;         /* From 1 to 4 of each. */
    int place_step, channel_step; /* In the inputs, and in the weights. */
    int is_unrolled;              /* Whether it runs often enough to be worth more code. */
} tile;

/* How many of `count` neighbouring places one tile takes. */
KERNEL int places_in_tile(int count) {
    if (!HAS_FLOAT_REGISTERS || FLOAT_LANES > 1 || count < 2) return 1;
    return count < 4 ? count : count < 16 && count % 3 < count % 4 ? 3 : 4;
}

/* How many of the channels that are left over after the fours one tile takes. */
KERNEL int channels_in_last_tile(int channels) {
    return FLOAT_LANES > 1 && channels % 4 ? channels % 4 : 1;
}

/* One product for each sum. `sums` has four for each place. */
KERNEL void add_tile_products(tile t, const float *x, weights w, int index, float *sums) {
    WRITTEN_OUT for (int c = 0; c < t.channels; c++) {
        const float weight = weight_at(w, index + c * t.channel_step);
        WRITTEN_OUT for (int n = 0; n < t.places; n++) {
            sums[4 * n + c] = add_product(sums[4 * n + c], x[index + n * t.place_step], weight);
        }
    }
}

KERNEL void dot_one_by_one(tile t, grid g, int length, const float *x, weights w, float *sums) {
    for (int line = 0; line < g.lines; line++) {
        for (int item = 0; item < g.items; item++) {
            const float *run = x + line * g.a_line_step + item * g.a_step;
            const weights own = weights_from(w, line * g.b_line_step + item * g.b_step);
            if (t.is_unrolled) {
                UNROLLED for (int i = 0; i < length; i++) add_tile_products(t, run, own, i, sums);
            } else {
                ROLLED for (int i = 0; i < length; i++) add_tile_products(t, run, own, i, sums);
            }
        }
    }
}

/* A loop over four values at a time, and in its last round only over those that are left. `load`
 * puts the next four weights of a channel into q5. */
#if HAS_HELIUM_FLOATS
#define helium_dot_loop(load)                                                                     \
    __asm__("wlstp.32 lr, %[length], 2f\n"                                                        \
            "1:\tvldrw.32 q4, [%[x]], #16\n\t"                                                    \
            load("w0") "vfma.f32 %q0, q4, q5\n\t" load("w1") "vfma.f32 %q1, q4, q5\n\t"           \
            load("w2") "vfma.f32 %q2, q4, q5\n\t" load("w3") "vfma.f32 %q3, q4, q5\n\t"           \
            "letp lr, 1b\n2:"                                                                     \
            : "+w"(sums[0]), "+w"(sums[1]), "+w"(sums[2]), "+w"(sums[3]), [x] "+r"(x),            \
              [w0] "+l"(w0), [w1] "+l"(w1), [w2] "+l"(w2), [w3] "+l"(w3)                          \
            : [length] "r"(length)                                                                \
            : "lr", "q4", "q5", "memory")
#endif

#if HAS_HELIUM_FLOATS
#define helium_next_floats(w) "vldrw.32 q5, [%[" w "]], #16\n\t"
#endif

#if HAS_HELIUM_FLOATS
#define helium_next_int8(w) "vldrb.s32 q5, [%[" w "]], #4\n\tvcvt.f32.s32 q5, q5\n\t"
#endif

/* With fewer than four channels, the first stands in for those that are missing. */
#if HAS_HELIUM_FLOATS
KERNEL void helium_dot_run(tile t, int length, const float *x, weights w, float_lanes *sums) {
    const void *w0 = w.values, *w1 = weights_from(w, (t.channels > 1) * t.channel_step).values;
    const void *w2 = weights_from(w, (t.channels > 2) * 2 * t.channel_step).values;
    const void *w3 = weights_from(w, (t.channels > 3) * 3 * t.channel_step).values;
    if (w.scales) {
        helium_dot_loop(helium_next_int8);
    } else {
        helium_dot_loop(helium_next_floats);
    }
}
#endif

/* Adds each vector's lanes to a sum. The lanes of q0 are the registers s0 to s3, and so on. */
#if HAS_HELIUM_FLOATS
KERNEL void helium_add_across(const float_lanes *lanes, int count, float *sums) {
    register float_lanes q0 __asm__("q0") = lanes[0], q1 __asm__("q1") = lanes[1];
    register float_lanes q2 __asm__("q2") = lanes[2], q3 __asm__("q3") = lanes[3];
    float totals[4];
    __asm__("vadd.f32 %0, s0, s1\n\tvadd.f32 %0, %0, s2\n\tvadd.f32 %0, %0, s3\n\t"
            "vadd.f32 %1, s4, s5\n\tvadd.f32 %1, %1, s6\n\tvadd.f32 %1, %1, s7\n\t"
            "vadd.f32 %2, s8, s9\n\tvadd.f32 %2, %2, s10\n\tvadd.f32 %2, %2, s11\n\t"
            "vadd.f32 %3, s12, s13\n\tvadd.f32 %3, %3, s14\n\tvadd.f32 %3, %3, s15"
            : "=&t"(totals[0]), "=&t"(totals[1]), "=&t"(totals[2]), "=&t"(totals[3])
            : "w"(q0), "w"(q1), "w"(q2), "w"(q3));
    WRITTEN_OUT for (int c = 0; c < count; c++) sums[c] += totals[c];
}
#endif

/* Adds the products of a run of `length` inputs and weights at each point of the grid. `longest`
 * is the length where no padding cuts the run short. Helium sums every fourth product in a lane
 * of its own, so it rounds differently. */
#if HAS_HELIUM_FLOATS
KERNEL void dot_tile(tile t, grid g, int length, int longest, const float *x, weights w,
                     float *sums) {
    const float_lanes zeros = repeat_in_lanes(0.0f);
    float_lanes lanes[4] = {zeros, zeros, zeros, zeros};
    if (longest * t.channels < 12) {
        dot_one_by_one(t, g, length, x, w, sums);
        return;
    }
    for (int line = 0; line < g.lines; line++) {
        for (int item = 0; item < g.items; item++) {
            helium_dot_run(t, length, x + line * g.a_line_step + item * g.a_step,
                           weights_from(w, line * g.b_line_step + item * g.b_step), lanes);
        }
    }
    helium_add_across(lanes, t.channels, sums);
}
#else
KERNEL void dot_tile(tile t, grid g, int length, int longest, const float *x, weights w,
                     float *sums) {
    (void)longest;
    dot_one_by_one(t, g, length, x, w, sums);
}
#endif

/* A block is up to 16 neighbouring sums in registers, or a few more to avoid a rest that fills no
 * register. */
#define BLOCK_REGISTERS (16 / FLOAT_LANES + 1)

KERNEL int fits_blocks(int count) {
    return HAS_FLOAT_REGISTERS && count >= FLOAT_LANES;
}

/* How many of `count` sums go into whole blocks of `size`. The others form a last block. */
KERNEL int in_whole_blocks(int count, int size) {
    const int rest = count % size;
    return count - rest - (rest && rest < FLOAT_LANES ? size : 0);
}

KERNEL int registers_for(int count) {
    return (count + FLOAT_LANES - 1) / FLOAT_LANES;
}

/* Where a register of a block starts. A last one that would not be full overlaps the one before,
 * so a block must be loaded whole before any of it is stored. */
KERNEL int lanes_start(int number, int count) {
    return (number + 1) * FLOAT_LANES <= count ? number * FLOAT_LANES : count - FLOAT_LANES;
}

KERNEL void load_block(const float *values, int count, float_lanes *block) {
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
        block[n] = load_lanes(values + lanes_start(n, count));
    }
}

KERNEL void store_block(float *values, int count, const float_lanes *block) {
    WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
        store_lanes(values + lanes_start(n, count), block[n]);
    }
}

/* By its bits, which takes no call on a core without an FPU. */
KERNEL int is_zero(const float *value) {
    const union {
        float real;
        uint32_t bits;
    } both = {*value};
    return both.bits << 1 == 0;
}

KERNEL void add_rows_to_block(float *to, int count, grid g, const float *gradients, float factor,
                              weights rows) {
    float_lanes sums[BLOCK_REGISTERS];
    load_block(to, count, sums);
    for (int line = 0; line < g.lines; line++) {
        ROLLED for (int item = 0; item < g.items; item++) {
            const float *gradient = gradients + line * g.a_line_step + item * g.a_step;
            if (is_zero(gradient)) continue;
            const weights row = weights_from(rows, line * g.b_line_step + item * g.b_step);
            const float share = scaled(rows, item, factor * *gradient);
            WRITTEN_OUT for (int n = 0; n < registers_for(count); n++) {
                const float_lanes lanes = weight_lanes(row, lanes_start(n, count));
                sums[n] = add_scaled_lanes(sums[n], lanes, share);
            }
        }
    }
    store_block(to, count, sums);
}

KERNEL void add_rows_in_memory(float *to, int count, grid g, const float *gradients, float factor,
                               weights rows) {
    for (int line = 0; line < g.lines; line++) {
        for (int item = 0; item < g.items; item++) {
            const float *gradient = gradients + line * g.a_line_step + item * g.a_step;
            if (is_zero(gradient)) continue;
            const weights row = weights_from(rows, line * g.b_line_step + item * g.b_step);
            const float share = scaled(rows, item, factor * *gradient);
            for (int i = 0; i < count; i++) to[i] = add_product(to[i], share, weight_at(row, i));
        }
    }
}

/* to += factor * gradient * row, for the gradient and the row at each point of the grid. Int8 rows
 * have a scale for each item. Behind a RELU half of all gradients are zero, and are skipped. */
KERNEL void add_rows(float *to, int count, grid g, const float *gradients, float factor,
                     weights rows) {
    if (!fits_blocks(count)) {
        add_rows_in_memory(to, count, g, gradients, factor, rows);
        return;
    }
    const int whole = in_whole_blocks(count, 16);
    ROLLED for (int i = 0; i < whole; i += 16) {
        add_rows_to_block(to + i, 16, g, gradients, factor, weights_from(rows, i));
    }
    if (whole < count) {
        const weights rest = weights_from(rows, whole);
        add_rows_to_block(to + whole, count - whole, g, gradients, factor, rest);
    }
}
