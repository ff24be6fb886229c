/* What formulas call. A function that NumPy or a `primitive` names f is f_f32 here, or
 * f_i32 for integers. */

#include "basics.h"

KERNEL float exp_f32(float x) {
    return expf(x);
}

KERNEL float tanh_f32(float x) {
    return tanhf(x);
}

KERNEL float square_f32(float x) {
    return x * x;
}

KERNEL float minimum_f32(float a, float b) {
    return b < a ? b : a;
}

KERNEL float maximum_f32(float a, float b) {
    return a < b ? b : a;
}

KERNEL float root_f32(float x) {
    return x < 0.0f ? NAN : square_root(x);
}

KERNEL float log_f32(float x) {
    return logf(x);
}

KERNEL float sin_f32(float x) {
    return sinf(x);
}

KERNEL float cos_f32(float x) {
    return cosf(x);
}

KERNEL float floor_f32(float x) {
    return floorf(x);
}

KERNEL float ceil_f32(float x) {
    return ceilf(x);
}

KERNEL float rint_f32(float x) {
    return rintf(x);
}

KERNEL float power_f32(float a, float b) {
    return powf(a, b);
}

KERNEL float sign_f32(float x) {
    return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x;
}

/* It has the sign of the divisor. */
KERNEL float remainder_f32(float a, float b) {
    const float rest = fmodf(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

/* a / b may round up to a whole number, and then the remainder is nearly b. */
KERNEL float floor_divide_f32(float a, float b) {
    const float whole = floorf(a / b);
    return whole == a / b && remainder_f32(a, b) / b > 0.5f ? whole - 1.0f : whole;
}

/* The share of a standard normal distribution below x, within 1e-6. The tail beyond |x| is half of
 * a polynomial to the power -16, which takes less code and time than erff. */
KERNEL float normal_share_f32(float x) {
    const float size = absolute_f32(x);
    float tail = add_product(4.88906e-5f, size, 5.383e-6f);
    tail = add_product(3.80036e-5f, size, tail);
    tail = add_product(3.2776263e-3f, size, tail);
    tail = add_product(2.11410061e-2f, size, tail);
    tail = add_product(4.9867347e-2f, size, tail);
    tail = 1.0f / add_product(1.0f, size, tail);
    tail = 0.5f * square_f32(square_f32(square_f32(square_f32(tail))));
    return x < 0.0f ? tail : 1.0f - tail;
}

/* Integers wrap around where they overflow. */
KERNEL int32_t add_i32(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

KERNEL int32_t subtract_i32(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a - (uint32_t)b);
}

KERNEL int32_t multiply_i32(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a * (uint32_t)b);
}

KERNEL int32_t negative_i32(int32_t x) {
    return subtract_i32(0, x);
}

KERNEL int32_t absolute_i32(int32_t x) {
    return x < 0 ? negative_i32(x) : x;
}

KERNEL int32_t square_i32(int32_t x) {
    return multiply_i32(x, x);
}

KERNEL int32_t maximum_i32(int32_t a, int32_t b) {
    return a < b ? b : a;
}

KERNEL int32_t minimum_i32(int32_t a, int32_t b) {
    return b < a ? b : a;
}

/* A division by zero gives 0, and never traps. */
KERNEL int32_t quotient_i32(int32_t a, int32_t b) {
    return b == 0 ? 0 : b == -1 ? negative_i32(a) : a / b;
}

KERNEL int32_t floor_divide_i32(int32_t a, int32_t b) {
    const int32_t whole = quotient_i32(a, b);
    return whole - (b != 0 && multiply_i32(whole, b) != a && (a < 0) != (b < 0));
}

KERNEL int32_t remainder_i32(int32_t a, int32_t b) {
    return b == 0 ? 0 : subtract_i32(a, multiply_i32(floor_divide_i32(a, b), b));
}
