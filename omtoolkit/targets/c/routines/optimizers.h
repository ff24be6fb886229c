/* The updates. Each takes the gradients' sums over a batch, and clears them for the next.
 *
 * Each first bounds its largest step, and returns 0 with nothing changed unless that is far below
 * 1e31. A smaller step cannot take any float32 to infinity.
 */

#include "finite.h"
#include "float_lanes.h"

KERNEL int sgd_update(float rate, int count, float *sums, float *values) {
    if (!is_finite(sum_of_squares(sums, count) * rate * rate)) return 0;
    add_scaled(values, sums, count, -rate);
    fill_f32(sums, count, 0.0f);
    return 1;
}

/* The same bound for a layer that SGD changes on the spot, from its input and its output's
 * gradient. `inputs` is 0 if only its bias is trained. */
KERNEL int is_safe_step(float rate, const float *dy, int outputs, const float *x, int inputs) {
    const float bias_step_squared = sum_of_squares(dy, outputs) * rate * rate;
    return is_finite(bias_step_squared * (1.0f + sum_of_squares(x, inputs)));
}

/* 1 - base^exponent, without the digits that subtracting from 1 at the end would lose. */
KERNEL float one_minus_power(float base, uint32_t exponent) {
    float result = 0.0f, factor = 1.0f - base;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result += factor - result * factor;
        factor *= 2.0f - factor;
    }
    return result;
}

typedef struct {
    float beta_1, beta_2, epsilon;
} adam_params;

/* With the factor in a general register, since there are only eight vector registers. */
#if HAS_HELIUM_FLOATS
KERNEL float_lanes helium_times(float_lanes lanes, float factor) {
    __asm__("vmul.f32 %q0, %q1, %2" : "=w"(lanes) : "w"(lanes), "r"(factor));
    return lanes;
}
#endif

/* a / sqrt(|b|), lane by lane in the FPU, whose registers s0 to s7 are the lanes of q0 and q1. */
#if HAS_HELIUM_FLOATS
KERNEL float_lanes helium_divide_by_root(float_lanes a, float_lanes b) {
    register float_lanes q0 __asm__("q0") = a, q1 __asm__("q1") = b;
    __asm__("vabs.f32 q1, q1\n\t"
            "vsqrt.f32 s4, s4\n\tvdiv.f32 s0, s0, s4\n\tvsqrt.f32 s5, s5\n\tvdiv.f32 s1, s1, s5\n\t"
            "vsqrt.f32 s6, s6\n\tvdiv.f32 s2, s2, s6\n\tvsqrt.f32 s7, s7\n\tvdiv.f32 s3, s3, s7"
            : "+w"(q0), "+w"(q1));
    return q0;
}
#endif

/* Updates as many values as fill vectors, and returns their number. Helium takes the smallest
 * squares for 0, so it needs an epsilon beside which they do not count. */
#if HAS_HELIUM_FLOATS
KERNEL int adam_in_vectors(const adam_params *p, float rate, float correction, int count,
                           float *sums, float *first, float *second, float *values) {
    const int whole = p->epsilon >= 1e-20f ? count / 4 * 4 : 0;
    for (int i = 0; i < whole; i += 4) {
        const float_lanes sum = load_lanes(sums + i);
        float_lanes mean = helium_times(load_lanes(first + i), p->beta_1);
        float_lanes power = helium_times(load_lanes(second + i), p->beta_2);
        mean = add_scaled_lanes(mean, sum, 1.0f - p->beta_1);
        power = add_lane_products(power, helium_times(sum, 1.0f - p->beta_2), sum);
        store_lanes(first + i, mean);
        store_lanes(second + i, power);
        store_lanes(sums + i, repeat_in_lanes(0.0f));
        const float_lanes square = add_scaled_lanes(repeat_in_lanes(p->epsilon), power, correction);
        const float_lanes steps = helium_divide_by_root(helium_times(mean, rate), square);
        store_lanes(values + i, load_lanes(values + i) - steps);
    }
    return whole;
}
#else
KERNEL int adam_in_vectors(const adam_params *p, float rate, float correction, int count,
                           float *sums, float *first, float *second, float *values) {
    (void)p, (void)rate, (void)correction, (void)count;
    (void)sums, (void)first, (void)second, (void)values;
    return 0;
}
#endif

/* `step` counts from 1. The moments take the sum over the batch, not the mean. */
KERNEL int adam_update(const adam_params *p, float learning_rate, uint32_t step, int count,
                       float *sums, float *first, float *second, float *values) {
    const float rate = learning_rate / one_minus_power(p->beta_1, step);
    const float correction = 1.0f / one_minus_power(p->beta_2, step);
    const float norm = square_root(sum_of_squares(sums, count));
    if (!is_finite(norm * rate / square_root(p->epsilon) * 1e8f)) return 0;
    const int done = adam_in_vectors(p, rate, correction, count, sums, first, second, values);
    for (int i = done; i < count; i++) {
        const float sum = sums[i];
        const float mean = add_product(p->beta_1 * first[i], 1.0f - p->beta_1, sum);
        const float power = add_product(p->beta_2 * second[i], (1.0f - p->beta_2) * sum, sum);
        values[i] -= rate * mean / square_root(add_product(p->epsilon, power, correction));
        first[i] = mean, second[i] = power, sums[i] = 0.0f;
    }
    return 1;
}
