/* Reductions that are no formula. `kept` walks over the outputs and `reduced` over what goes into
 * one. Tensor 0 of both walks is the input. */

#include "conversions.h"
#include "functions.h"
#include "integers.h"
#include "notes.h"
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

/* `winners`, unless it is NULL, gets the place of each maximum: the first of equals. With the `sign`
 * -1, this and the functions below look for the minimum. */
KERNEL void reduce_max_f32(const reduce_params *p, const float *x, int sign, uint8_t *winners,
                           float *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const float *values = x + walk_offset(&p->kept, out);
        float best = sign > 0 ? -FLT_MAX : FLT_MAX;
        int winner = 0;
        for (int i = 0; i < walk_size(&p->reduced); i++) {
            const float value = values[walk_offset(&p->reduced, i)];
            if (sign > 0 ? value > best : value < best) best = value, winner = i;
        }
        y[out] = best;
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

KERNEL void reduce_max_i8(const reduce_params *p, const int8_t *x, int sign, int8_t *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const int8_t *values = x + walk_offset(&p->kept, out);
        int8_t best = sign > 0 ? INT8_MIN : INT8_MAX;
        for (int i = 0; i < walk_size(&p->reduced); i++) {
            const int8_t value = values[walk_offset(&p->reduced, i)];
            if (sign > 0 ? value > best : value < best) best = value;
        }
        y[out] = best;
    }
}

KERNEL void arg_max_f32(const reduce_params *p, const float *x, int sign, integer_type to,
                        void *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const float *values = x + walk_offset(&p->kept, out);
        float best = values[0];
        int winner = 0;
        for (int i = 1; i < walk_size(&p->reduced); i++) {
            const float value = values[walk_offset(&p->reduced, i)];
            if (sign > 0 ? value > best : value < best) best = value, winner = i;
        }
        store_integer(y, to, out, winner);
    }
}

KERNEL void arg_max_i8(const reduce_params *p, const int8_t *x, int sign, integer_type to,
                       void *y) {
    for (int out = 0; out < walk_size(&p->kept); out++) {
        const int8_t *values = x + walk_offset(&p->kept, out);
        int8_t best = values[0];
        int winner = 0;
        for (int i = 1; i < walk_size(&p->reduced); i++) {
            const int8_t value = values[walk_offset(&p->reduced, i)];
            if (sign > 0 ? value > best : value < best) best = value, winner = i;
        }
        store_integer(y, to, out, winner);
    }
}

/* CUMSUM along `reduced`. With `adds`, the sums are added to what `y` holds. */
KERNEL void running_sum_f32(const reduce_params *p, const float *x, int is_reversed,
                            int is_exclusive, int adds, float *y) {
    const int length = walk_size(&p->reduced);
    for (int line = 0; line < walk_size(&p->kept); line++) {
        float sum = 0.0f;
        for (int i = 0; i < length; i++) {
            const int step = is_reversed ? length - 1 - i : i;
            const int place = walk_offset(&p->kept, line) + walk_offset(&p->reduced, step);
            const float next = sum + x[place], result = is_exclusive ? sum : next;
            y[place] = adds ? y[place] + result : result;
            sum = next;
        }
    }
}

KERNEL void running_sum_i32(const reduce_params *p, const any_int32 *x, int is_reversed,
                            int is_exclusive, any_int32 *y) {
    const int length = walk_size(&p->reduced);
    for (int line = 0; line < walk_size(&p->kept); line++) {
        int32_t sum = 0;
        for (int i = 0; i < length; i++) {
            const int step = is_reversed ? length - 1 - i : i;
            const int place = walk_offset(&p->kept, line) + walk_offset(&p->reduced, step);
            const int32_t next = add_i32(sum, x[place]);
            y[place] = is_exclusive ? sum : next;
            sum = next;
        }
    }
}
