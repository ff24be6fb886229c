/* As many floats as one register holds, so that a routine can be written once for every core.
 *
 * Helium's arithmetic takes floats below 1.2e-38 for 0, and has no division and no square root.
 * NaN and infinity pass through it as usual.
 */

#include "basics.h"

#if HAS_HELIUM_FLOATS
#define FLOAT_LANES 4
#else
#define FLOAT_LANES 1
#endif

#if HAS_HELIUM_FLOATS
typedef float float_lanes __attribute__((vector_size(16), aligned(4), may_alias));
#else
typedef float float_lanes;
#endif

KERNEL float_lanes load_lanes(const float *values) {
    return *(const float_lanes *)values;
}

KERNEL void store_lanes(float *values, float_lanes lanes) {
    *(float_lanes *)values = lanes;
}

#if HAS_HELIUM_FLOATS
KERNEL float_lanes repeat_in_lanes(float value) {
    return (float_lanes){value, value, value, value};
}
#else
KERNEL float_lanes repeat_in_lanes(float value) {
    return value;
}
#endif

#if HAS_HELIUM_FLOATS
KERNEL float_lanes load_int8_lanes(const int8_t *values) {
    float_lanes lanes;
    __asm__("vldrb.s32 %q0, [%1]\n\tvcvt.f32.s32 %q0, %q0"
            : "=w"(lanes)
            : "l"(values), "m"(*(const int8_t(*)[4])values));
    return lanes;
}
#else
KERNEL float_lanes load_int8_lanes(const int8_t *values) {
    return (float)*values;
}
#endif

#if HAS_HELIUM_FLOATS
KERNEL float_lanes add_lane_products(float_lanes sums, float_lanes a, float_lanes b) {
    __asm__("vfma.f32 %q0, %q1, %q2" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
#else
KERNEL float_lanes add_lane_products(float_lanes sums, float_lanes a, float_lanes b) {
    return add_product(sums, a, b);
}
#endif

#if HAS_HELIUM_FLOATS
KERNEL float_lanes add_scaled_lanes(float_lanes sums, float_lanes lanes, float factor) {
    __asm__("vfma.f32 %q0, %q1, %2" : "+w"(sums) : "w"(lanes), "r"(factor));
    return sums;
}
#else
KERNEL float_lanes add_scaled_lanes(float_lanes sums, float_lanes lanes, float factor) {
    return add_product(sums, factor, lanes);
}
#endif

/* `lanes`, but `bound` wherever `a` is above `b`. Not every compiler can be told that the
 * predicate register changes, so it is put back. */
#if HAS_HELIUM_FLOATS
KERNEL float_lanes helium_bound(float_lanes lanes, float_lanes bound, float_lanes a,
                                float_lanes b) {
    uint32_t predicate;
    __asm__("vmrs %1, p0\n\tvpt.f32 gt, %q3, %q4\n\tvorrt %q0, %q2, %q2\n\tvmsr p0, %1"
            : "+w"(lanes), "=&r"(predicate)
            : "w"(bound), "w"(a), "w"(b));
    return lanes;
}
#endif

/* As `clamp_f32`. */
#if HAS_HELIUM_FLOATS
KERNEL float_lanes clamp_lanes(float_lanes lanes, float low, float high) {
    const float_lanes lows = repeat_in_lanes(low), highs = repeat_in_lanes(high);
    if (low > -FLT_MAX) lanes = helium_bound(lanes, lows, lows, lanes);
    if (high < FLT_MAX) lanes = helium_bound(lanes, highs, lanes, highs);
    return lanes;
}
#else
KERNEL float_lanes clamp_lanes(float_lanes lanes, float low, float high) {
    return clamp_f32(lanes, low, high);
}
#endif
