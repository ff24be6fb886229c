/* Fixed-point arithmetic, rounded as in TFLite Micro, and the kernels that only convert. */

#include "basics.h"

/* a * b / 2^31, rounded. */
KERNEL int32_t fixed_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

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

/* What turns the sum of one output channel into its stored value. */
typedef struct {
    const int32_t *biases;
    const int32_t *multipliers;
    const int8_t *shifts;
    int per_channel; /* If 0, one multiplier and one shift serve all channels. */
    int8_range range;
} requantization;

KERNEL int8_t requantize(const requantization *r, int channel, int32_t sum) {
    const int own = r->per_channel ? channel : 0;
    /* A dead channel's bias may be so large that this wraps around, as it does in TFLite Micro. */
    const int32_t total = (int32_t)((uint32_t)sum + (uint32_t)r->biases[channel]);
    return store_i8(rescale(total, r->multipliers[own], r->shifts[own]), r->range);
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
