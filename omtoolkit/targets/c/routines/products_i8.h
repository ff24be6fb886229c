/* The products of int8 vectors with a matrix, which dense layers and convolutions come down to. */

#include "lanes.h"
#include "words.h"

typedef struct {
    int rows;         /* Input vectors, or places of the window. */
    int depth;        /* The values in a vector. */
    int step;         /* From the start of one vector to that of the next. */
    int weight_step;  /* Likewise for the channels' weights, of which the first are aligned. */
    int is_aligned;   /* Whether every vector is. */
    int rows_at_once; /* 1, or 2 if they may share the loads of the weights. */
    int channels;     /* The output channels of this call, */
    int out_channels; /* and of the whole layer. */
    int32_t input_zero_point;
    requantization output;
} layer_i8_params;

/* Four sums fill the registers: two vectors by two channels, or one by four. Helium needs four
 * channels to fill a vector, and Thumb-1 has room only for one vector by two channels. */
KERNEL int vectors_at_once(const layer_i8_params *p) {
    return HAS_HELIUM || IS_THUMB_1 ? 1 : p->rows_at_once;
}

KERNEL int channels_at_once(const layer_i8_params *p) {
    const int most = vectors_at_once(p) == 2 || IS_THUMB_1 ? 2 : 4;
    return p->channels < most ? p->channels : most;
}

/* One product for each sum. `sums` goes by channel, and within that by vector. */
KERNEL void add_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                         uint32_t *sums) {
    const int vectors = vectors_at_once(p);
    const int32_t first = x[0], second = vectors == 2 ? x[p->step] : 0;
    WRITTEN_OUT for (int c = 0; c < channels_at_once(p); c++) {
        const int32_t weight = w[c * p->weight_step];
        sums[c * vectors] += (uint32_t)(first * weight);
        OPAQUE(sums[c * vectors]);
        if (vectors == 2) {
            sums[2 * c + 1] += (uint32_t)(second * weight);
            OPAQUE(sums[2 * c + 1]);
        }
    }
}

KERNEL void add_products_in_turn(const layer_i8_params *p, int count, const int8_t *x,
                                 const int8_t *w, uint32_t *sums) {
    WRITTEN_OUT for (int i = 0; i < count; i++) add_products(p, x + i, w + i, sums);
}

/* Four int8 values as two pairs of 16 bits. `volatile` below keeps the instructions in an order
 * for which the registers suffice. */
typedef struct {
    uint32_t even, odd;
} dsp_pairs;

#if HAS_DSP
KERNEL dsp_pairs dsp_widen(uint32_t word) {
    uint32_t even, odd;
    __asm__ volatile("sxtb16 %0, %1" : "=r"(even) : "r"(word));
    __asm__ volatile("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(word));
    return (dsp_pairs){even, odd};
}
#endif

#if HAS_DSP
KERNEL uint32_t dsp_add_dot(uint32_t sum, dsp_pairs a, dsp_pairs b) {
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a.even), "r"(b.even));
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a.odd), "r"(b.odd));
    return sum;
}
#endif

/* Four products for each sum. What `x` and `w` point at is loaded last, so that those loads can
 * also move them on. */
#if HAS_DSP
KERNEL void add_four_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                              uint32_t *sums) {
    const int vectors = vectors_at_once(p), are_weights_aligned = p->weight_step % 4 == 0;
    dsp_pairs first, second = {0, 0};
    if (!are_weights_aligned && !HAS_UNALIGNED_WORDS) {
        add_products_in_turn(p, 4, x, w, sums);
        return;
    }
    if (vectors == 2) second = dsp_widen(load_word(x + p->step, p->is_aligned));
    first = dsp_widen(load_word(x, p->is_aligned));
    WRITTEN_OUT for (int c = channels_at_once(p) - 1; c >= 0; c--) {
        const dsp_pairs pairs = dsp_widen(load_word(w + c * p->weight_step, are_weights_aligned));
        sums[c * vectors] = dsp_add_dot(sums[c * vectors], first, pairs);
        if (vectors == 2) sums[2 * c + 1] = dsp_add_dot(sums[2 * c + 1], second, pairs);
    }
}
#else
KERNEL void add_four_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                              uint32_t *sums) {
    add_products_in_turn(p, 4, x, w, sums);
}
#endif

KERNEL void add_products_by_fours(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                                  uint32_t *sums) {
    const int fours = HAS_DSP ? 2 * vectors_at_once(p) : 1; /* In a round of the loop. */
    const int rest = p->depth % (4 * fours);
    const int8_t *const end = x + (p->depth - rest);
    OPAQUE(x);
    OPAQUE(w);
    while (p->depth >= 4 * fours) {
        WRITTEN_OUT for (int i = 0; i < fours; i++) {
            add_four_products(p, x, w, sums);
            x += 4, w += 4;
            OPAQUE(x);
            OPAQUE(w);
        }
        if (p->depth < 8 * fours || x == end) break;
    }
    WRITTEN_OUT for (int i = 0; i < rest / 4; i++) add_four_products(p, x + 4 * i, w + 4 * i, sums);
    add_products_in_turn(p, rest % 4, x + rest / 4 * 4, w + rest / 4 * 4, sums);
}

/* All products of the vectors from `x` on with the channels from `w` on. */
#if HAS_HELIUM
KERNEL void add_all_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                             uint32_t *sums) {
    /* With fewer than four channels, the first stands in for those that are missing. */
    const int8_t *w1 = w + (p->channels > 1) * p->weight_step;
    const int8_t *w2 = w + (p->channels > 2) * 2 * p->weight_step;
    const int8_t *w3 = w + (p->channels > 3) * 3 * p->weight_step;
    /* The loop takes 16 values at a time, and in its last round only those that are left. */
    register int left __asm__("lr") = p->depth;
    __asm__("dlstp.8 lr, lr\n"
            "1:\tvldrb.8 q0, [%[x]], #16\n\t"
            "vldrb.8 q1, [%[w0]], #16\n\tvmladava.s8 %0, q0, q1\n\t"
            "vldrb.8 q1, [%[w1]], #16\n\tvmladava.s8 %1, q0, q1\n\t"
            "vldrb.8 q1, [%[w2]], #16\n\tvmladava.s8 %2, q0, q1\n\t"
            "vldrb.8 q1, [%[w3]], #16\n\tvmladava.s8 %3, q0, q1\n\t"
            "letp lr, 1b"
            : "+&Te"(sums[0]), "+&Te"(sums[1]), "+&Te"(sums[2]), "+&Te"(sums[3]), [x] "+&r"(x),
              [w0] "+&r"(w), [w1] "+&r"(w1), [w2] "+&r"(w2), [w3] "+&r"(w3), "+&r"(left)
            :
            : "q0", "q1", "memory");
}
#elif IS_THUMB_1 && defined(__GNUC__)
KERNEL void add_all_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                             uint32_t *sums) {
    /* Only the low registers load and multiply, so the sums stay in ip and lr. The index counts up
     * to 0 from before the ends. An odd one enters the loop halfway. */
    const int8_t *const w0 = w + p->depth, *const w1 = w0 + (p->channels > 1) * p->weight_step;
    int index = -p->depth;
    uint32_t a, b;
    __asm__(".syntax unified\n\t"
            "movs %[a], #0\n\tmov ip, %[a]\n\tmov lr, %[a]\n\tlsrs %[a], %[i], #1\n\tbcs 2f\n"
            "1:\tldrsb %[a], [%[x], %[i]]\n\t"
            "ldrsb %[b], [%[w0], %[i]]\n\tmuls %[b], %[a], %[b]\n\tadd ip, %[b]\n\t"
            "ldrsb %[b], [%[w1], %[i]]\n\tmuls %[b], %[a], %[b]\n\tadd lr, %[b]\n\t"
            "adds %[i], #1\n"
            "2:\tldrsb %[a], [%[x], %[i]]\n\t"
            "ldrsb %[b], [%[w0], %[i]]\n\tmuls %[b], %[a], %[b]\n\tadd ip, %[b]\n\t"
            "ldrsb %[b], [%[w1], %[i]]\n\tmuls %[b], %[a], %[b]\n\tadd lr, %[b]\n\t"
            "adds %[i], #1\n\tbne 1b\n\t"
            "mov %[a], ip\n\tmov %[b], lr"
            : [i] "+&l"(index), [a] "=&l"(a), [b] "=&l"(b)
            : [x] "l"(x + p->depth), [w0] "l"(w0), [w1] "l"(w1)
            : "ip", "lr", "cc", "memory");
    sums[0] += a, sums[1] += b;
}
#else
KERNEL void add_all_products(const layer_i8_params *p, const int8_t *x, const int8_t *w,
                             uint32_t *sums) {
    add_products_by_fours(p, x, w, sums);
}
#endif

KERNEL const int32_t *biases_from(const layer_i8_params *p, int first) {
    const int32_t *biases = p->output.biases + first;
    OPAQUE(biases);
    return biases;
}

/* The outputs of the channels from `first` on. `y` is the first channel of all. The addresses are
 * worked out only here, since the loop before needs every register. */
KERNEL void store_each_sum(const layer_i8_params *p, int first, int channels, int vectors,
                           const uint32_t *sums, int8_t *y) {
    const requantization *r = &p->output;
    const int32_t *multipliers = r->multipliers;
    const int8_t *shifts = r->shifts;
    OPAQUE(first);
    if (r->per_channel) {
        multipliers += first, shifts += first;
        OPAQUE(multipliers);
        OPAQUE(shifts);
    }
    y += first;
    OPAQUE(y);
    WRITTEN_OUT for (int c = 0; c < channels; c++) {
        const int own = r->per_channel ? c : 0, shift = shifts[own];
        const int32_t multiplier = multipliers[own];
        y[c] = store_sum(r, multiplier, shift, sums[c * vectors]);
        if (vectors == 2) y[p->out_channels + c] = store_sum(r, multiplier, shift, sums[2 * c + 1]);
    }
}

/* As many outputs as are computed at once, from channel `first` on. */
KERNEL void weigh_each(const layer_i8_params *p, int first, const int8_t *x, const int8_t *w,
                       int8_t *y) {
    const int vectors = vectors_at_once(p), channels = channels_at_once(p);
    const int32_t *biases = biases_from(p, first);
    uint32_t sums[4] = {0, 0, 0, 0};
    WRITTEN_OUT for (int i = 0; i < channels * vectors; i++) {
        sums[i] = (uint32_t)biases[i / vectors];
    }
    add_all_products(p, x, w, sums);
    store_each_sum(p, first, channels, vectors, sums, y);
}

#if HAS_HELIUM
KERNEL void weigh_group(const layer_i8_params *p, int first, const int8_t *x, const int8_t *w,
                        int8_t *y) {
    if (p->channels < 4) {
        weigh_each(p, first, x, w, y);
    } else {
        uint32_t sums[4] = {0, 0, 0, 0};
        four_sums lanes;
        add_all_products(p, x, w, sums);
        __asm__("vmov %q0[2], %q0[0], %1, %3\n\tvmov %q0[3], %q0[1], %2, %4"
                : "=w"(lanes)
                : "r"(sums[0]), "r"(sums[1]), "r"(sums[2]), "r"(sums[3]));
        lanes += helium_load_i32(p->output.biases + first);
        helium_store_sums(&p->output, first, lanes, y + first);
    }
}
#else
KERNEL void weigh_group(const layer_i8_params *p, int first, const int8_t *x, const int8_t *w,
                        int8_t *y) {
    weigh_each(p, first, x, w, y);
}
#endif

/* All output channels for one or two vectors. The input's zero point is in the biases. */
KERNEL void weigh_i8(const layer_i8_params *p, const int8_t *x, const int8_t *w, int8_t *y) {
    ROLLED for (int c = 0; c < p->channels; c = next_group(c, channels_at_once(p), p->channels)) {
        OPAQUE(c);
        weigh_group(p, c, x, w + c * p->weight_step, y);
    }
}
