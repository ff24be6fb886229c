/* Float functions of one value. Each may write over its input, and each gradient replaces `dy`. */

#include "basics.h"

KERNEL void relu_f32(const float *x, int count, float low, float high, float *y) {
    UNROLLED for (int i = 0; i < count; i++) y[i] = clamp_f32(x[i], low, high);
}

KERNEL void leaky_relu_f32(const float *x, int count, float slope, float *y) {
    for (int i = 0; i < count; i++) y[i] = x[i] > 0.0f ? x[i] : x[i] * slope;
}

/* The mask marks the inputs above 0. */
KERNEL void leaky_relu_gradient(const uint8_t *mask, int count, float slope, float *dy) {
    for (int i = 0; i < count; i++) {
        if (!is_marked(mask, i)) dy[i] *= slope;
    }
}

KERNEL void hard_swish_f32(const float *x, int count, float *y) {
    for (int i = 0; i < count; i++) y[i] = x[i] * clamp_f32(x[i] + 3.0f, 0.0f, 6.0f) / 6.0f;
}

KERNEL void hard_swish_gradient(const float *x, int count, float *dy) {
    for (int i = 0; i < count; i++) {
        dy[i] *= x[i] <= -3.0f ? 0.0f : x[i] >= 3.0f ? 1.0f : x[i] / 3.0f + 0.5f;
    }
}

KERNEL float logistic(float x) {
    return 1.0f / (1.0f + expf(-x));
}

KERNEL void logistic_f32(const float *x, int count, float *y) {
    for (int i = 0; i < count; i++) y[i] = logistic(x[i]);
}

KERNEL void logistic_gradient(const float *y, int count, float *dy) {
    for (int i = 0; i < count; i++) dy[i] = dy[i] * y[i] * (1.0f - y[i]);
}

KERNEL void tanh_f32(const float *x, int count, float *y) {
    for (int i = 0; i < count; i++) y[i] = tanhf(x[i]);
}

KERNEL void tanh_gradient(const float *y, int count, float *dy) {
    for (int i = 0; i < count; i++) dy[i] *= 1.0f - y[i] * y[i];
}
