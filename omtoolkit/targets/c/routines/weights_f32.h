/* The weights of a layer that computes in float32, and the two ends of each of its sums. */

#include "float_lanes.h"

/* Floats or, if it has scales, int8 values with a scale for each output channel. */
typedef struct {
    const void *values;
    const float *scales;
} weights;

KERNEL weights real_weights(const float *values) {
    const weights w = {values, NULL};
    return w;
}

KERNEL weights int8_weights(const int8_t *values, const float *scales) {
    const weights w = {values, scales};
    return w;
}

/* The values from `index` on. The scales stay as they are. */
KERNEL weights weights_from(weights w, int index) {
    w.values = (const char *)w.values + index * (w.scales ? 1 : 4);
    return w;
}

/* Without its scale, which is applied once for each sum. */
KERNEL float weight_at(weights w, int index) {
    return w.scales ? (float)((const int8_t *)w.values)[index] : ((const float *)w.values)[index];
}

KERNEL float_lanes weight_lanes(weights w, int index) {
    const void *first = weights_from(w, index).values;
    return w.scales ? load_int8_lanes((const int8_t *)first) : load_lanes((const float *)first);
}

KERNEL float scaled(weights w, int channel, float value) {
    return w.scales ? value * w.scales[channel] : value;
}

typedef struct {
    int rows;         /* Input vectors, or places of the window. */
    int depth;        /* The input channels that each output channel reads. */
    int channels;     /* The output channels of this call, */
    int out_channels; /* and of the whole layer. */
    float low, high;  /* The fused activation. */
} layer_params;

/* A sum starts at its bias, which saves an addition, unless the sum is still to be scaled. */
KERNEL float start_sum(weights w, const float *bias, int channel) {
    return bias && !w.scales ? bias[channel] : 0.0f;
}

KERNEL float finish(const layer_params *p, weights w, const float *bias, int channel, float sum) {
    const float value = scaled(w, channel, sum);
    return clamp_f32(bias && w.scales ? value + bias[channel] : value, p->low, p->high);
}
