/* Fixed-point arithmetic, rounded as in TFLite Micro, and the kernels that only convert. */

#include "basics.h"
#include "extensions.h"

/* a * b / 2^31, rounded. */
#if IS_THUMB_1
KERNEL int32_t fixed_product(int32_t a, int32_t b) {
    const int32_t a_high = a >> 16, a_low = a & 0xFFFF, b_high = b >> 16, b_low = b & 0xFFFF;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = a_low * b_high + (first & 0xFFFF);
    const int32_t high = a_high * b_high + (first >> 16);
    return (int32_t)(2 * (uint32_t)high + (uint32_t)(((second >> 14) + 1) >> 1));
}
#else
KERNEL int32_t fixed_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}
#endif

/* The same for a multiplier of at least 2^30, as all are that come from a scale, except for 0.
 * Doubled, it wraps around to 2^32 less, for which adding the value makes up. */
#if HAS_DSP
KERNEL int32_t scaled_by(int32_t value, int32_t multiplier) {
    int32_t result;
    __asm__("smmlar %0, %1, %2, %1" : "=r"(result) : "r"(value), "r"(2 * (uint32_t)multiplier));
    return result;
}
#elif IS_THUMB_1
KERNEL int32_t scaled_by(int32_t value, int32_t multiplier) {
    return fixed_product(value, multiplier);
}
#else
KERNEL int32_t scaled_by(int32_t value, int32_t multiplier) {
    const int64_t product = (int64_t)value * (int32_t)(2 * (uint32_t)multiplier);
    return value + ((int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31));
}
#endif

/* value / 2^bits, with halves away from zero. */
KERNEL int32_t shift_rounded(int32_t value, int bits) {
    const int32_t low_bits = (int32_t)((UINT32_C(1) << bits) - 1);
    return (value >> bits) + ((value & low_bits) > (low_bits >> 1) + (value < 0));
}

/* value * multiplier * 2^(shift - 31). It rounds twice, as gemmlowp does. */
KERNEL int32_t rescale(int32_t value, int32_t multiplier, int shift) {
    if (shift > 0) return fixed_product((int32_t)((uint32_t)value << shift), multiplier);
    return shift_rounded(fixed_product(value, multiplier), -shift);
}

/* How a whole-numbered result is stored as int8. */
typedef struct {
    int32_t zero_point, low, high;
} int8_range;

KERNEL int8_t store_i8(int32_t steps, int8_range range) {
    const int32_t low = range.low - range.zero_point, high = range.high - range.zero_point;
    return (int8_t)(clamp_i32(steps, low, high) + range.zero_point);
}

/* For a value that is an int8 already. */
KERNEL int8_t clamped_i8(int32_t value, int32_t low, int32_t high) {
    if (low > INT8_MIN && value < low) value = low;
    if (high < INT8_MAX && value > high) value = high;
    return (int8_t)value;
}

/* Half of `doubled`, rounded down and clamped. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT)
KERNEL int8_t halved_i8(int32_t doubled, int32_t low, int32_t high) {
    int32_t value;
    __asm__("ssat %0, #8, %1, asr #1" : "=r"(value) : "r"(doubled));
    return clamped_i8(value, low, high);
}
#else
KERNEL int8_t halved_i8(int32_t doubled, int32_t low, int32_t high) {
    return (int8_t)clamp_i32(doubled >> 1, low, high);
}
#endif

/* `rescale` and `store_i8` in fewer steps, for a multiplier of at least 2^30 and a shift of at most
 * -2. Behind a ReLU it does not matter which way a negative half is rounded. */
KERNEL int8_t shrink_to_i8(int32_t value, int32_t multiplier, int shift, int8_range range) {
    int32_t product = scaled_by(value, multiplier);
    if (range.low < range.zero_point) product += product >> 31;
    return halved_i8((product >> (-shift - 1)) + 1 + 2 * range.zero_point, range.low, range.high);
}

/* For a multiplier and a shift that are known when compiling. */
KERNEL int8_t rescale_to_i8(int32_t value, int32_t multiplier, int shift, int8_range range) {
    if (multiplier >= 1 << 30 && shift <= -2) return shrink_to_i8(value, multiplier, shift, range);
    return store_i8(rescale(value, multiplier, shift), range);
}

/* What turns the sum of one output channel into its stored value. */
typedef struct {
    const int32_t *biases;
    const int32_t *multipliers;
    const int8_t *shifts;
    int per_channel; /* If 0, one multiplier and one shift serve all channels. */
    int shrinks;     /* Whether `shrink_to_i8` suits all channels. */
    int8_range range;
} requantization;

/* Sums are unsigned: a dead channel's bias may be so large that one wraps around, as it does in
 * TFLite Micro. */
KERNEL int8_t store_sum(const requantization *r, int32_t multiplier, int shift, uint32_t sum) {
    if (r->shrinks) return shrink_to_i8((int32_t)sum, multiplier, shift, r->range);
    return store_i8(rescale((int32_t)sum, multiplier, shift), r->range);
}

/* For a sum that lacks its bias. */
KERNEL int8_t requantize(const requantization *r, int channel, int32_t sum) {
    const int own = r->per_channel ? channel : 0;
    const uint32_t total = (uint32_t)sum + (uint32_t)r->biases[channel];
    return store_sum(r, r->multipliers[own], r->shifts[own], total);
}

KERNEL void quantize(const float *x, int count, float scale, int32_t zero_point, int8_t *y) {
    for (int i = 0; i < count; i++) {
        const float steps = x[i] / scale;
        /* NaN fails both tests, and becomes the lowest value. */
        const float bounded = steps > 256.0f ? 256.0f : steps > -256.0f ? steps : -256.0f;
        y[i] = (int8_t)clamp_i32((int32_t)roundf(bounded) + zero_point, -128, 127);
    }
}

KERNEL void dequantize(const int8_t *x, int count, float scale, int32_t zero_point, float *y) {
    UNROLLED for (int i = 0; i < count; i++) y[i] = (float)(x[i] - zero_point) * scale;
}

/* Any function of one int8 value. The table is indexed by that value's byte. */
KERNEL void look_up(const int8_t *table, const int8_t *x, int count, int8_t *y) {
    UNROLLED for (int i = 0; i < count; i++) y[i] = table[(uint8_t)x[i]];
}
