/* The updates. Each takes the gradients' sums over a batch, and clears them for the next.
 *
 * Each first bounds its largest step, and returns 0 with nothing changed unless that is far below
 * 1e31. A smaller step cannot take any float32 to infinity.
 */

#include "finite.h"

KERNEL int sgd_update(float rate, int count, float *sums, float *values) {
    if (!is_finite(sum_of_squares(sums, count) * rate * rate)) return 0;
    UNROLLED for (int i = 0; i < count; i++) {
        values[i] -= rate * sums[i];
        sums[i] = 0.0f;
    }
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

/* `step` counts from 1. The moments take the sum over the batch, not the mean. */
KERNEL int adam_update(const adam_params *p, float learning_rate, uint32_t step, int count,
                       float *sums, float *first, float *second, float *values) {
    const float rate = learning_rate / one_minus_power(p->beta_1, step);
    const float correction = 1.0f / one_minus_power(p->beta_2, step);
    const float norm = square_root(sum_of_squares(sums, count));
    if (!is_finite(norm * rate / square_root(p->epsilon) * 1e8f)) return 0;
    for (int i = 0; i < count; i++) {
        const float sum = sums[i];
        const float mean = add_product(p->beta_1 * first[i], 1.0f - p->beta_1, sum);
        const float power = add_product(p->beta_2 * second[i], (1.0f - p->beta_2) * sum, sum);
        values[i] -= rate * mean / square_root(add_product(p->epsilon, power, correction));
        first[i] = mean, second[i] = power, sums[i] = 0.0f;
    }
    return 1;
}
