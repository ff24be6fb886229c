/* What a forward step notes for its gradient in place of whole floats: a bit or a byte for each. */

#include "float_lanes.h"

KERNEL uint8_t bits_inside(const float *values, int count, float low, float high) {
    unsigned bits = 0;
    WRITTEN_OUT for (int i = 0; i < count; i++) {
        if (values[i] > low && (high >= FLT_MAX || values[i] < high)) bits |= 1u << i;
    }
    return (uint8_t)bits;
}

/* Sums the values of the bits in the lanes that pass both tests. */
#if HAS_HELIUM_FLOATS
KERNEL uint8_t byte_inside(const float *values, float low, float high) {
    typedef uint32_t four_bits __attribute__((vector_size(16)));
    const four_bits first_bits = {1, 2, 4, 8}, last_bits = {16, 32, 64, 128};
    uint32_t bits = 0, predicate;
    __asm__("vmrs %1, p0\n\t"
            "vptt.f32 gt, %q2, %6\n\tvcmpt.f32 lt, %q2, %7\n\tvaddvat.u32 %0, %q4\n\t"
            "vptt.f32 gt, %q3, %6\n\tvcmpt.f32 lt, %q3, %7\n\tvaddvat.u32 %0, %q5\n\t"
            "vmsr p0, %1"
            : "+&Te"(bits), "=&r"(predicate)
            : "w"(load_lanes(values)), "w"(load_lanes(values + 4)), "w"(first_bits), "w"(last_bits),
              "r"(low), "r"(high));
    return (uint8_t)bits;
}
#else
KERNEL uint8_t byte_inside(const float *values, float low, float high) {
    return bits_inside(values, 8, low, high);
}
#endif

/* One bit for each value: whether it lies strictly between the bounds. */
KERNEL void mark_inside(const float *values, int count, float low, float high, uint8_t *mask) {
    ROLLED for (int n = 0; n < count / 8; n++) mask[n] = byte_inside(values + 8 * n, low, high);
    if (count % 8) mask[count / 8] = bits_inside(values + count / 8 * 8, count % 8, low, high);
}

KERNEL int is_marked(const uint8_t *mask, int index) {
    return mask[(unsigned)index / 8] >> (unsigned)index % 8 & 1;
}

KERNEL void keep_bits(float *gradient, int count, unsigned bits) {
    WRITTEN_OUT for (int i = 0; i < count; i++) {
        if (!(bits >> i & 1)) gradient[i] = 0.0f;
    }
}

/* The gradient of a clamp: none where it cut the value off. */
KERNEL void keep_marked(float *gradient, int count, const uint8_t *mask) {
    ROLLED for (int n = 0; n < count / 8; n++) keep_bits(gradient + 8 * n, 8, mask[n]);
    if (count % 8) keep_bits(gradient + count / 8 * 8, count % 8, mask[count / 8]);
}

/* Which of `choices` values won a maximum, in as few bytes as that takes. */
KERNEL void note_winner(uint8_t *winners, int index, int choices, uint32_t winner) {
    if (choices <= 256) {
        winners[index] = (uint8_t)winner;
    } else {
        copy_bytes(winners + 4 * index, &winner, 4);
    }
}

KERNEL int winner_at(const uint8_t *winners, int index, int choices) {
    uint32_t winner;
    if (choices <= 256) return winners[index];
    copy_bytes(&winner, winners + 4 * index, 4);
    return (int)winner;
}
