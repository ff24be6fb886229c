/* Each loss returns its value for one sample and writes its gradient, which may replace `y`. */

#include "basics.h"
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
        sum += absolute_f32(error);
        dy[i] = (float)((error > 0.0f) - (error < 0.0f)) / (float)count;
    }
    return sum / (float)count;
}

/* What a cross-entropy is given, and where it takes its gradient. The gradient of a probability
 * that has rounded to 0 or 1 is lost, so it is taken at the logits wherever it can be. */
typedef enum {
    LOGITS,
    LAST_KERNEL, /* Probabilities. The kernel that made them finishes the gradient. */
    PROBABILITIES
} loss_input;

/* A sparse target has one class number for each cell. */
KERNEL float cross_entropy_loss(const float *y, const float *target, int cells, int classes,
                                int is_sparse, loss_input given, float *dy) {
    float loss = 0.0f;
    if (given == LOGITS) {
        softmax_f32(y, cells, classes, 1.0f, dy);
        y = dy;
    }
    for (int cell = 0; cell < cells; cell++, y += classes, dy += classes) {
        const float *own = target + (is_sparse ? cell : cell * classes);
        float total = is_sparse ? 1.0f : 0.0f;
        for (int i = 0; given == LOGITS && !is_sparse && i < classes; i++) total += own[i];
        for (int i = 0; i < classes; i++) {
            const float truth = is_sparse ? (float)((int)*own == i) : own[i];
            if (truth != 0.0f) loss -= truth * logf(y[i] + 1e-31f);
            if (given == PROBABILITIES) dy[i] = -truth / (y[i] + (is_sparse ? 1e-19f : 1e-31f));
            else dy[i] = given == LOGITS ? y[i] * total - truth : -truth;
        }
    }
    return loss;
}

KERNEL float binary_cross_entropy_loss(const float *y, const float *target, int count,
                                       loss_input given, float *dy) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) {
        const float p = given == LOGITS ? logistic(y[i]) : y[i], truth = target[i];
        const float safe = clamp_f32(p, 1e-7f, 1.0f - 1e-7f);
        sum -= truth * logf(safe) + (1.0f - truth) * logf(1.0f - safe);
        dy[i] = (p - truth) / (float)count;
        if (given == PROBABILITIES) dy[i] /= clamp_f32(p * (1.0f - p), 1e-31f, FLT_MAX);
    }
    return sum / (float)count;
}
