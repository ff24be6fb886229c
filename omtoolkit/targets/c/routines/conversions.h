/* Integers of any type, and conversions between types. Each call names its types by constants, so
 * the compiler keeps only their cases. */

#include "basics.h"
#include "integers.h"

typedef enum {
    AS_BOOL, AS_INT8, AS_UINT8, AS_INT16, AS_INT32, AS_UINT32, AS_INT64
} integer_type;

/* An int64 is copied as bytes, because the state is aligned for floats only. */
KERNEL int64_t load_integer(const void *values, integer_type type, int index) {
    int64_t wide;
    switch (type) {
    case AS_BOOL:
    case AS_UINT8: return ((const uint8_t *)values)[index];
    case AS_INT8: return ((const int8_t *)values)[index];
    case AS_INT16: return ((const any_int16 *)values)[index];
    case AS_INT32: return ((const any_int32 *)values)[index];
    case AS_UINT32: return (uint32_t)((const any_int32 *)values)[index];
    default: copy_bytes(&wide, (const char *)values + 8 * index, 8); return wide;
    }
}

/* A value that is too large keeps its low bits. */
KERNEL void store_integer(void *values, integer_type type, int index, int64_t value) {
    switch (type) {
    case AS_BOOL: ((uint8_t *)values)[index] = value != 0; break;
    case AS_INT8:
    case AS_UINT8: ((uint8_t *)values)[index] = (uint8_t)value; break;
    case AS_INT16: ((any_int16 *)values)[index] = (int16_t)value; break;
    case AS_INT32:
    case AS_UINT32: ((any_int32 *)values)[index] = (int32_t)value; break;
    default: copy_bytes((char *)values + 8 * index, &value, 8);
    }
}

/* The nearest value that a quantized type can hold. */
KERNEL int32_t saturated(int32_t value, integer_type type) {
    switch (type) {
    case AS_BOOL: return clamp_i32(value, 0, 1);
    case AS_INT8: return clamp_i32(value, INT8_MIN, INT8_MAX);
    case AS_UINT8: return clamp_i32(value, 0, UINT8_MAX);
    case AS_INT16: return clamp_i32(value, INT16_MIN, INT16_MAX);
    case AS_UINT32: return clamp_i32(value, 0, INT32_MAX);
    default: return value;
    }
}

KERNEL void fill_integers(void *y, integer_type type, int count, int64_t value) {
    UNROLLED for (int i = 0; i < count; i++) store_integer(y, type, i, value);
}

KERNEL void cast_integers(const void *x, integer_type from, int count, integer_type to, void *y) {
    UNROLLED for (int i = 0; i < count; i++) store_integer(y, to, i, load_integer(x, from, i));
}

KERNEL void cast_to_floats(const void *x, integer_type from, int count, float *y) {
    UNROLLED for (int i = 0; i < count; i++) {
        const int64_t value = load_integer(x, from, i);
        y[i] = from == AS_UINT32 || from == AS_INT64 ? (float)value : (float)(int32_t)value;
    }
}

/* C leaves NaN and values out of range open. They become the lowest integer, as on x86-64. */
KERNEL void cast_from_floats(const float *x, int count, integer_type to, void *y) {
    for (int i = 0; i < count; i++) {
        if (to == AS_BOOL) {
            store_integer(y, to, i, x[i] != 0.0f);
        } else if (to == AS_UINT32 || to == AS_INT64) {
            store_integer(y, to, i, absolute_f32(x[i]) < 0x1p63f ? (int64_t)x[i] : INT64_MIN);
        } else {
            store_integer(y, to, i, absolute_f32(x[i]) < 0x1p31f ? (int32_t)x[i] : INT32_MIN);
        }
    }
}

/* a + b, but no further than an int32 reaches. */
KERNEL int32_t saturating_sum(int32_t a, int32_t b) {
    if (b > 0) return a > INT32_MAX - b ? INT32_MAX : a + b;
    return a < INT32_MIN - b ? INT32_MIN : a + b;
}

/* NaN fails both tests, and becomes the lowest value. */
KERNEL void quantize_as(const float *x, int count, float scale, int32_t zero_point, integer_type to,
                        void *y) {
    for (int i = 0; i < count; i++) {
        const float steps = roundf(x[i] / scale);
        const int32_t value = steps >= 0x1p31f   ? INT32_MAX
                              : steps > -0x1p31f ? saturating_sum((int32_t)steps, zero_point)
                                                 : INT32_MIN;
        store_integer(y, to, i, saturated(value, to));
    }
}

KERNEL void dequantize_from(const void *x, integer_type from, int count, float scale,
                            int32_t zero_point, float *y) {
    UNROLLED for (int i = 0; i < count; i++) {
        y[i] = (float)((int32_t)load_integer(x, from, i) - zero_point) * scale;
    }
}

/* The same real values in another type or scale. */
typedef struct {
    integer_type from, to;
    int32_t input_zero_point, output_zero_point;
    int32_t multiplier;
    int shift;
} rescaling_params;

KERNEL void rescale_integers(const rescaling_params *p, const void *x, int count, void *y) {
    const int has_factor_one = p->multiplier == INT32_C(1) << 30 && p->shift == 1;
    UNROLLED for (int i = 0; i < count; i++) {
        const int32_t steps = (int32_t)(load_integer(x, p->from, i) - p->input_zero_point);
        const int32_t value =
            has_factor_one && p->from != AS_INT32
                ? steps + p->output_zero_point
                : saturating_sum(rescale(steps, p->multiplier, p->shift), p->output_zero_point);
        store_integer(y, p->to, i, saturated(value, p->to));
    }
}
