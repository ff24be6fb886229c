/* SUM, MEAN and REDUCE_MAX. `kept` walks over the outputs and `reduced` over what goes into one.
 * Tensor 0 of both walks is the input. */

#include "integers.h"
#include "walks.h"

typedef struct {
    walk_params kept, reduced;
} reduce_params;

KERNEL int walk_size(const walk_params *p) {
    return p->rows * row_length(p);
}

/* Where the walk is in the input after so many values. */
KERNEL int walk_offset(const walk_params *p, int index) {
    if (p->rows == 1) return index * row_stride(p, 0);
    return row_start(p, 0, index / row_length(p)) + index % row_length(p) * row_stride(p, 0);
}

KERNEL void sum_f32(const reduce_params *p, const float *x, float divisor, float *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const float *values = x + walk_offset(&p->kept, out);
        float sum = 0.0f;
        UNROLLED for (int i = 0; i < walk_size(&p->reduced); i++) {
            sum += values[walk_offset(&p->reduced, i)];
        }
        y[out] = sum / divisor;
    }
}

/* For a mean, the division is in the multiplier. */
KERNEL void sum_i8(const reduce_params *p, const int8_t *x, const requantization *r, int8_t *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const int8_t *values = x + walk_offset(&p->kept, out);
        int32_t sum = 0;
        UNROLLED for (int i = 0; i < walk_size(&p->reduced); i++) {
            sum += values[walk_offset(&p->reduced, i)];
        }
        y[out] = requantize(r, 0, sum);
    }
}

/* `winners`, unless it is NULL, gets the place of each maximum: the first of equals. */
KERNEL void reduce_max_f32(const reduce_params *p, const float *x, uint8_t *winners, float *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const float *values = x + walk_offset(&p->kept, out);
        float largest = -FLT_MAX;
        int winner = 0;
        for (int i = 0; i < walk_size(&p->reduced); i++) {
            const float value = values[walk_offset(&p->reduced, i)];
            if (value > largest) largest = value, winner = i;
        }
        y[out] = largest;
        if (winners) note_winner(winners, out, walk_size(&p->reduced), (uint32_t)winner);
    }
}

KERNEL void reduce_max_gradient(const reduce_params *p, const float *dy, const uint8_t *winners,
                                float *dx) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const int winner = winner_at(winners, out, walk_size(&p->reduced));
        dx[walk_offset(&p->kept, out) + walk_offset(&p->reduced, winner)] += dy[out];
    }
}

KERNEL void reduce_max_i8(const reduce_params *p, const int8_t *x, int8_t *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const int8_t *values = x + walk_offset(&p->kept, out);
        int8_t largest = INT8_MIN;
        for (int i = 0; i < walk_size(&p->reduced); i++) {
            const int8_t value = values[walk_offset(&p->reduced, i)];
            if (value > largest) largest = value;
        }
        y[out] = largest;
    }
}
