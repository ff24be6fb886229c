/* Each loss returns its value for one sample and writes its gradient, which may replace `y`. */

#include "activations.h"
#include "softmax.h"

KERNEL float mse_loss(const float *y, const float *target, int count, float *dy) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) {
        const float error = y[i] - target[i];
        sum += error * error;
        dy[i] = 2.0f * error / (float)count;
    }
    return sum / (float)count;
}

KERNEL float mae_loss(const float *y, const float *target, int count, float *dy) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) {
        const float error = y[i] - target[i];
        sum += fabsf(error);
        dy[i] = (float)((error > 0.0f) - (error < 0.0f)) / (float)count;
    }
    return sum / (float)count;
}

/* A sparse target has one class number for each cell. One that is out of range teaches nothing. */
KERNEL float cross_entropy_loss(const float *y, const float *target, int cells, int classes,
                                int is_sparse, int from_logits, float *dy) {
    float loss = 0.0f;
    if (from_logits) {
        softmax_f32(y, cells, classes, 1.0f, dy);
        y = dy;
    }
    for (int cell = 0; cell < cells; cell++, y += classes, dy += classes) {
        const float *own = target + (is_sparse ? cell : cell * classes);
        float total = 0.0f;
        for (int i = 0; from_logits && i < classes; i++) {
            total += is_sparse ? (float)(*own == (float)i) : own[i];
        }
        for (int i = 0; i < classes; i++) {
            const float truth = is_sparse ? (float)(*own == (float)i) : own[i];
            if (truth != 0.0f) loss -= truth * logf(y[i] + 1e-31f);
            dy[i] = from_logits ? y[i] * total - truth
                                : -truth / (y[i] + (is_sparse ? 1e-19f : 1e-31f));
        }
    }
    return loss;
}

KERNEL float binary_cross_entropy_loss(const float *y, const float *target, int count,
                                       int from_logits, float *dy) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) {
        const float p = from_logits ? logistic(y[i]) : y[i], truth = target[i];
        const float safe = clamp_f32(p, 1e-7f, 1.0f - 1e-7f);
        const float slope = from_logits ? 1.0f : clamp_f32(p * (1.0f - p), 1e-31f, INFINITY);
        sum -= truth * logf(safe) + (1.0f - truth) * logf(1.0f - safe);
        dy[i] = (p - truth) / slope / (float)count;
    }
    return sum / (float)count;
}
