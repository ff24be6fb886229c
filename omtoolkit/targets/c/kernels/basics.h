/* What all kernels share. Each block between blank lines is copied only if the model needs it. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Each call of a kernel is compiled for its own constant shapes, unless size matters more (-Os). */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define KERNEL static inline __attribute__((always_inline))
#else
#define KERNEL static inline
#endif

/* Steps stay functions of their own, so that they share the stack and show in a profile. */
#if defined(__GNUC__)
#define STEP static __attribute__((noinline))
#else
#define STEP static
#endif

/* A microcontroller pays for every branch of a short loop. */
#if __GNUC__ >= 8 && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && \
    (defined(__arm__) || defined(__riscv))
#define UNROLLED _Pragma("GCC unroll 4")
#else
#define UNROLLED
#endif

/* sum + a * b, in one instruction where the FPU has it. */
KERNEL float add_product(float sum, float a, float b) {
#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF)
    return fmaf(a, b, sum);
#else
    return sum + a * b;
#endif
}

/* An infinite bound costs nothing. NaN stays NaN. */
KERNEL float clamp_f32(float value, float low, float high) {
    if (low > -INFINITY && value < low) value = low;
    if (high < INFINITY && value > high) value = high;
    return value;
}

KERNEL int32_t clamp_i32(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

KERNEL void fill_f32(float *values, int count, float value) {
    UNROLLED for (int i = 0; i < count; i++) values[i] = value;
}

/* to += factor * from */
KERNEL void add_scaled(float *to, const float *from, int count, float factor) {
    UNROLLED for (int i = 0; i < count; i++) to[i] = add_product(to[i], factor, from[i]);
}

/* One bit for each value: whether it lies strictly between the bounds. */
KERNEL void mark_inside(const float *values, int count, float low, float high, uint8_t *mask) {
    for (int start = 0; start < count; start += 8) {
        unsigned bits = 0;
        for (int i = 0; i < 8 && start + i < count; i++) {
            const float value = values[start + i];
            bits |= (unsigned)(value > low && (high == INFINITY || value < high)) << i;
        }
        mask[start / 8] = (uint8_t)bits;
    }
}

KERNEL int is_marked(const uint8_t *mask, int index) {
    return mask[(unsigned)index / 8] >> (unsigned)index % 8 & 1;
}

/* The gradient of a clamp: none where it cut the value off. */
KERNEL void keep_marked(float *gradient, int count, const uint8_t *mask) {
    for (int i = 0; i < count; i++) {
        if (!is_marked(mask, i)) gradient[i] = 0.0f;
    }
}

/* Which of `choices` values won a maximum, in as few bytes as that takes. */
KERNEL void note_winner(uint8_t *winners, int index, int choices, uint32_t winner) {
    if (choices <= 256) {
        winners[index] = (uint8_t)winner;
    } else {
        memcpy(winners + 4 * index, &winner, 4);
    }
}

KERNEL int winner_at(const uint8_t *winners, int index, int choices) {
    uint32_t winner;
    if (choices <= 256) return winners[index];
    memcpy(&winner, winners + 4 * index, 4);
    return (int)winner;
}
