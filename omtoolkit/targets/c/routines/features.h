/* What a learner reads of a model: its features and its answer, and samples to keep. */

#include "softmax.h"

/* A tensor as an image. Each channel is averaged in `cells` x `cells` parts. */
typedef struct {
    int height, width, channels, cells;
    int size;    /* Of the result. More values than that are folded into it. */
    float scale; /* 0 for a tensor of floats. */
    int32_t zero_point;
} feature_params;

/* MurmurHash3's last step, which spreads each bit over all of them. */
KERNEL uint32_t mix_bits(uint32_t bits) {
    bits = (bits ^ bits >> 16) * UINT32_C(0x85ebca6b);
    bits = (bits ^ bits >> 13) * UINT32_C(0xc2b2ae35);
    return bits ^ bits >> 16;
}

KERNEL float cell_mean(const feature_params *p, const void *x, int cell, int channel) {
    const int down = cell / p->cells, across = cell % p->cells;
    const int top = p->height * down / p->cells, bottom = p->height * (down + 1) / p->cells;
    const int left = p->width * across / p->cells, right = p->width * (across + 1) / p->cells;
    const float pixels = (float)((bottom - top) * (right - left));
    float sum = 0.0f;
    int32_t steps = 0;
    for (int row = top; row < bottom; row++) {
        for (int column = left; column < right; column++) {
            const int index = (row * p->width + column) * p->channels + channel;
            if (p->scale > 0.0f) {
                steps += ((const int8_t *)x)[index] - p->zero_point;
            } else {
                sum += ((const float *)x)[index];
            }
        }
    }
    return (p->scale > 0.0f ? (float)steps * p->scale : sum) / pixels;
}

/* In folding, each block of `size` values is added with hashed signs and a hashed rotation. */
KERNEL void gather_features(const feature_params *p, const void *x, float *features) {
    const uint32_t count = (uint32_t)(p->cells * p->cells * p->channels), size = (uint32_t)p->size;
    uint32_t signs = 0, turn = 0;
    fill_f32(features, p->size, 0.0f);
    for (uint32_t i = 0; i < count; i++) {
        const float mean = cell_mean(p, x, (int)i / p->channels, (int)i % p->channels);
        if (count > size && i % size == 0) {
            signs = mix_bits(2 * (i / size) + 1);
            turn = mix_bits(2 * (i / size) + 2);
        }
        features[(i + turn) % size] += signs >> i % size & 1 ? -mean : mean;
    }
}

/* From one output, which says how likely class 1 is. */
KERNEL void two_classes(float *scores, int is_logit) {
    scores[1] = is_logit ? logistic(scores[0]) : scores[0];
    scores[0] = 1.0f - scores[1];
}

/* As int8 behind the four bytes of their scale. */
KERNEL void pack_sample(const float *x, int count, int8_t *row) {
    float largest = 1e-30f;
    for (int i = 0; i < count; i++) {
        if (absolute_f32(x[i]) > largest) largest = absolute_f32(x[i]);
    }
    const float scale = largest / 127.0f;
    copy_bytes(row, &scale, sizeof scale);
    quantize(x, count, scale, 0, row + sizeof scale);
}

KERNEL void unpack_sample(const int8_t *row, int count, float *x) {
    float scale;
    copy_bytes(&scale, row, sizeof scale);
    dequantize(row + sizeof scale, count, scale, 0, x);
}
