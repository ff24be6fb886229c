/* Tests for NaN and infinity. They read the bits, because a compiler that is told that there are
 * no such values, as Keil's is by default, drops any comparison that looks for them. */

#include "basics.h"

/* The largest bits of any of these floats, without its sign. They need not be aligned. */
KERNEL uint32_t largest_bits(const void *values, int count) {
    uint32_t largest = 0;
    UNROLLED for (int i = 0; i < count; i++) {
        uint32_t bits;
        copy_bytes(&bits, (const char *)values + 4 * i, 4);
        if (bits << 1 > largest) largest = bits << 1;
    }
    return largest >> 1;
}

KERNEL int all_finite(const void *values, int count) {
    return largest_bits(values, count) < UINT32_C(0x7f800000);
}

KERNEL int has_nan(const void *values, int count) {
    return largest_bits(values, count) > UINT32_C(0x7f800000);
}

/* Volatile, so that no compiler reasons about a result that it has computed itself. */
KERNEL int is_finite(float value) {
    const volatile float stored = value;
    const float loaded = stored;
    return all_finite(&loaded, 1);
}

KERNEL float not_a_number(void) {
    const volatile uint32_t stored = UINT32_C(0x7fc00000);
    const uint32_t bits = stored;
    float value;
    copy_bytes(&value, &bits, sizeof value);
    return value;
}

/* Whether each value is a whole number from 0 to below `limit`. */
KERNEL int are_classes(const float *values, int count, int limit) {
    if (!all_finite(values, count)) return 0;
    for (int i = 0; i < count; i++) {
        const float value = values[i];
        if (value < 0.0f || value >= (float)limit || value > (float)(int)value) return 0;
    }
    return 1;
}

#if HAS_HELIUM_FLOATS
KERNEL float sum_of_squares(const float *values, int count) {
    float sum;
    __asm__("vmov.i32 q0, #0\n\twlstp.32 lr, %2, 2f\n"
            "1:\tvldrw.32 q1, [%1], #16\n\tvfma.f32 q0, q1, q1\n\tletp lr, 1b\n"
            "2:\tvadd.f32 s0, s0, s1\n\tvadd.f32 s2, s2, s3\n\tvadd.f32 %0, s0, s2"
            : "=t"(sum), "+&r"(values)
            : "r"(count)
            : "lr", "q0", "q1", "memory");
    return sum;
}
#else
KERNEL float sum_of_squares(const float *values, int count) {
    float sum = 0.0f;
    UNROLLED for (int i = 0; i < count; i++) sum = add_product(sum, values[i], values[i]);
    return sum;
}
#endif
