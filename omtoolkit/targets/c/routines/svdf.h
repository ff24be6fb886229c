/* SVDF. Each filter makes a feature of the input, and weighs that feature's recent values.
 *
 * A filter's memory starts with its oldest value. No call reads that one, so the new feature waits
 * in its place until the others have moved up. */

#include "layers_f32.h"
#include "rows_i8.h"

typedef struct {
    int rows, features, units, rank, memory;
    /* Rows of zeros make the feature weights a multiple of four. */
    const float *feature_weights, *time_weights, *biases;
    float low, high;
} svdf_params;

KERNEL void svdf_f32(const svdf_params *p, const float *x, float *memory, float *y) {
    const int filters = p->units * p->rank, last = p->memory - 1;
    const tile four = {1, 4, 0, p->features, 1};
    for (int row = 0; row < p->rows; row++, x += p->features) {
        const float *w = p->time_weights;
        for (int first = 0; first < filters; first += 4) {
            float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
            dot_tile(four, one_line(1, 0, 0), p->features, p->features, x,
                     real_weights(p->feature_weights + first * p->features), sums);
            UNROLLED for (int i = 0; i < 4; i++) {
                if (filters % 4 && first + i >= filters) break;
                memory[(first + i) * p->memory] = sums[i];
            }
        }
        for (int unit = 0; unit < p->units; unit++) {
            float sum = p->biases[unit];
            for (int filter = 0; filter < p->rank; filter++, memory += p->memory, w += p->memory) {
                const float newest = memory[0];
                UNROLLED for (int i = 0; i < last; i++) {
                    sum = add_product(sum, memory[i] = memory[i + 1], w[i]);
                }
                sum = add_product(sum, memory[last] = newest, w[last]);
            }
            *y++ = clamp_f32(sum, p->low, p->high);
        }
    }
}

typedef struct {
    int rows, features, units, rank, memory;
    int is_wide;                   /* The memory and the time weights are int16, and else int8. */
    const int8_t *feature_weights; /* Rows of zeros make them a multiple of four. */
    const void *time_weights;
    const int32_t *feature_biases, *biases; /* They take off the zero points too. */
    fixed_factor to_memory, to_output;
    int32_t memory_zero_point;
    int8_range range;
} svdf_i8_params;

KERNEL int32_t svdf_load(const svdf_i8_params *p, const void *values, int index) {
    return p->is_wide ? ((const any_int16 *)values)[index] : ((const int8_t *)values)[index];
}

KERNEL void svdf_store(const svdf_i8_params *p, void *values, int index, int32_t value) {
    if (p->is_wide) {
        ((any_int16 *)values)[index] = (int16_t)value;
    } else {
        ((int8_t *)values)[index] = (int8_t)value;
    }
}

KERNEL void svdf_i8(const svdf_i8_params *p, const int8_t *x, void *memories, int8_t *y) {
    const int filters = p->units * p->rank, last = p->memory - 1;
    const int32_t most = p->is_wide ? INT16_MAX : INT8_MAX;
    for (int row = 0; row < p->rows; row++, x += p->features) {
        void *memory = (char *)memories + row * filters * p->memory * (1 + p->is_wide);
        for (int first = 0; first < filters; first += 4) {
            uint32_t sums[4];
            UNROLLED for (int i = 0; i < 4; i++) sums[i] = (uint32_t)p->feature_biases[first + i];
            add_four_rows(x, p->features, p->feature_weights + first * p->features, sums);
            UNROLLED for (int i = 0; i < 4; i++) {
                /* TFLite Micro clamps before it adds the zero point, so this can wrap around. */
                const int32_t steps = times_factor((int32_t)sums[i], p->to_memory);
                const int32_t feature = clamp_i32(steps, -most - 1, most) + p->memory_zero_point;
                if (filters % 4 && first + i >= filters) break;
                svdf_store(p, memory, (first + i) * p->memory, feature);
            }
        }
        for (int unit = 0, start = 0; unit < p->units; unit++) {
            uint32_t sum = (uint32_t)p->biases[unit];
            for (int filter = 0; filter < p->rank; filter++, start += p->memory) {
                const int32_t newest = svdf_load(p, memory, start);
                UNROLLED for (int i = 0; i < last; i++) {
                    const int32_t value = svdf_load(p, memory, start + i + 1);
                    svdf_store(p, memory, start + i, value);
                    sum += (uint32_t)(value * svdf_load(p, p->time_weights, start + i));
                }
                svdf_store(p, memory, start + last, newest);
                sum += (uint32_t)(newest * svdf_load(p, p->time_weights, start + last));
            }
            *y++ = store_i8(times_factor((int32_t)sum, p->to_output), p->range);
        }
    }
}

/* The two activations of SVDF that are no clamps. */
KERNEL void take_tanh(float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = tanhf(values[i]);
}

KERNEL void take_sign_bit(float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = values[i] < 0.0f ? 1.0f : 0.0f;
}
