/* What all routines share. An export copies only the definitions that its model needs. */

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
            bits |= (unsigned)(value > low && (high >= FLT_MAX || value < high)) << i;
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
        copy_bytes(winners + 4 * index, &winner, 4);
    }
}

KERNEL int winner_at(const uint8_t *winners, int index, int choices) {
    uint32_t winner;
    if (choices <= 256) return winners[index];
    copy_bytes(&winner, winners + 4 * index, 4);
    return (int)winner;
}
