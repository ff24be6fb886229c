/* What all routines share. An export copies only the definitions that its model needs. */

#include "extensions.h"

/* With these, -ffreestanding and -fno-builtin cost no calls. */
#if defined(__GNUC__)
#define BUILTIN(function) __builtin_##function
#else
#define BUILTIN(function) function
#endif

/* The state keeps these in arrays of floats, which C allows only bytes to do without this. */
#if defined(__GNUC__)
#define MAY_ALIAS __attribute__((may_alias))
#else
#define MAY_ALIAS
#endif

typedef int16_t MAY_ALIAS any_int16;
typedef int32_t MAY_ALIAS any_int32;

KERNEL void copy_bytes(void *to, const void *from, size_t count) {
    BUILTIN(memcpy)(to, from, count);
}

KERNEL void fill_bytes(void *to, int value, size_t count) {
    BUILTIN(memset)(to, value, count);
}

KERNEL float absolute_f32(float value) {
    return BUILTIN(fabsf)(value);
}

/* The absolute value tells the compiler that the root cannot fail, which saves a test for each. */
KERNEL float square_root(float value) {
    return BUILTIN(sqrtf)(absolute_f32(value));
}

/* sum + a * b, in one instruction where the FPU has it. */
#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF)
KERNEL float add_product(float sum, float a, float b) {
    return BUILTIN(fmaf)(a, b, sum);
}
#elif defined(__clang__) && defined(__arm__) && defined(__ARM_FP) && defined(__ARM_FEATURE_FMA)
KERNEL float add_product(float sum, float a, float b) {
    /* Clang would call the C library for fmaf. */
    __asm__("vfma.f32 %0, %1, %2" : "+t"(sum) : "t"(a), "t"(b));
    return sum;
}
#else
KERNEL float add_product(float sum, float a, float b) {
    return sum + a * b;
}
#endif

/* A bound of FLT_MAX is none, and costs nothing. NaN stays NaN. */
KERNEL float clamp_f32(float value, float low, float high) {
    if (low > -FLT_MAX && value < low) value = low;
    if (high < FLT_MAX && value > high) value = high;
    return value;
}

KERNEL int32_t clamp_i32(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

KERNEL float logistic(float x) {
    return 1.0f / (1.0f + expf(-x));
}

/* Helium's loops take four values at a time, and in their last round only those that are left. */
#if HAS_HELIUM_FLOATS
KERNEL void fill_f32(float *values, int count, float value) {
    __asm__ volatile("vdup.32 q0, %2\n\twlstp.32 lr, %1, 2f\n"
                     "1:\tvstrw.32 q0, [%0], #16\n\tletp lr, 1b\n2:"
                     : "+&r"(values)
                     : "r"(count), "r"(value)
                     : "lr", "q0", "memory");
}
#else
KERNEL void fill_f32(float *values, int count, float value) {
    UNROLLED for (int i = 0; i < count; i++) values[i] = value;
}
#endif

/* to += factor * from */
#if HAS_HELIUM_FLOATS
KERNEL void add_scaled(float *to, const float *from, int count, float factor) {
    __asm__ volatile("wlstp.32 lr, %2, 2f\n"
                     "1:\tvldrw.32 q0, [%0]\n\tvldrw.32 q1, [%1], #16\n\tvfma.f32 q0, q1, %3\n\t"
                     "vstrw.32 q0, [%0], #16\n\tletp lr, 1b\n2:"
                     : "+&r"(to), "+&r"(from)
                     : "r"(count), "r"(factor)
                     : "lr", "q0", "q1", "memory");
}
#else
KERNEL void add_scaled(float *to, const float *from, int count, float factor) {
    UNROLLED for (int i = 0; i < count; i++) to[i] = add_product(to[i], factor, from[i]);
}
#endif
