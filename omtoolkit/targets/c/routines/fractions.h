/* Functions of fixed-point numbers, with TFLite Micro's roundings. */

#include "integers.h"

KERNEL int32_t shift_saturated(int32_t value, int bits) {
    const int32_t most = INT32_MAX >> bits;
    return value > most ? INT32_MAX : value < -most ? INT32_MIN : value * (1 << bits);
}

/* 1 / (1 + x) for x from 0 to 1, both as fractions of 2^31, by three of Newton's steps. */
KERNEL int32_t one_over_one_plus(int32_t x) {
    const int32_t half = (int32_t)(((uint32_t)x + (UINT32_C(1) << 31)) >> 1);
    /* These have two integer bits. The first guess is 48/17 - 32/17 * half. */
    int32_t estimate = 1515870810 + fixed_product(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        const int32_t error = (1 << 29) - fixed_product(half, estimate);
        estimate += shift_saturated(fixed_product(estimate, error), 2);
    }
    return shift_saturated(estimate, 1);
}

/* 1 / sqrt(n) as a multiplier and a shift, by five of Newton's steps. 0 counts as 1. */
KERNEL int32_t inverse_root(int32_t n, int *shift) {
    int32_t half, estimate = 1 << 28; /* These have three integer bits. */
    int pairs = -1;
    *shift = 0;
    if (n <= 1) return INT32_MAX;
    for (; n < 1 << 29; n *= 4) pairs++;
    half = shift_rounded(n >> 3, 1);
    for (int step = 0; step < 5; step++) {
        const int32_t square = fixed_product(estimate, estimate);
        const int32_t cube = shift_saturated(fixed_product(square, estimate), 6);
        estimate = shift_saturated(fixed_product(estimate, 3 << 27) - fixed_product(half, cube), 3);
    }
    estimate = fixed_product(estimate, 1518500250); /* The square root of 1/2. */
    *shift = pairs < 11 ? pairs - 11 : 0;
    return pairs > 11 ? estimate * (1 << (pairs - 11)) : estimate;
}

/* How many bits of a positive number lie above its highest one. */
KERNEL int leading_zeros(int32_t value) {
    int zeros = 1;
    for (; value < 1 << 30; value *= 2) zeros++;
    return zeros;
}

/* log(x) for x from 1 up, from twelve integer bits to five. */
KERNEL int32_t fixed_log(int32_t x) {
    /* x is r * 2^power, in whichever of two ways leaves r nearer to 2^-0.25. */
    const int32_t root_half = 1518500250, centre = 1805811301;
    const int zeros = leading_zeros(x), other_zeros = leading_zeros(fixed_product(x, root_half));
    const int32_t first = shift_saturated(fixed_product(x * (1 << (zeros - 1)), root_half), 1);
    const int32_t second = shift_saturated(x, other_zeros - 1), r = first < second ? first : second;
    const int quarters = zeros < other_zeros ? 49 - 4 * zeros : 51 - 4 * other_zeros;
    /* A rational approximation gives the logarithm of r over that centre. */
    const int32_t mean = (int32_t)(((uint32_t)r + (uint32_t)centre + 1) >> 1);
    const int32_t q = 2 * (r - centre), square = fixed_product(q, q);
    const int32_t above = fixed_product(q, r) + fixed_product(fixed_product(q, square), 117049297);
    const int32_t inner = 1057819769 + q + fixed_product(square, 127690142);
    const int32_t below = fixed_product(mean, inner) + fixed_product(q, 638450708);
    const int32_t rest = fixed_product(shift_rounded(above, 6), one_over_one_plus(below));
    return shift_saturated(fixed_product(quarters * (1 << 23), 1488522236) + rest, 1);
}
