/* Circle's GRU, with its gradients. The weights' rows are the update gate, the reset gate and the
 * candidate, in thirds. `w` and `b` belong to the input, and `u` and `c` to the state. */

#include "layers_f32.h"

typedef struct {
    int steps, features, units;
} gru_params;

/* One unit's value for each third. */
typedef struct {
    float update, reset, candidate;
} gru_values;

KERNEL gru_values gru_sums(const gru_params *p, const float *x, int count, const float *w,
                           const float *bias, int unit) {
    const int third = p->units * count;
    gru_values sums = {0.0f, 0.0f, 0.0f};
    if (bias) {
        sums.update = bias[unit];
        sums.reset = bias[p->units + unit];
        sums.candidate = bias[2 * p->units + unit];
    }
    w += unit * count;
    UNROLLED for (int i = 0; i < count; i++) {
        sums.update = add_product(sums.update, x[i], w[i]);
        sums.reset = add_product(sums.reset, x[i], w[third + i]);
        sums.candidate = add_product(sums.candidate, x[i], w[2 * third + i]);
    }
    return sums;
}

KERNEL gru_values gru_gates(gru_values from_input, gru_values from_state) {
    gru_values g;
    g.update = logistic(from_input.update + from_state.update);
    g.reset = logistic(from_input.reset + from_state.reset);
    g.candidate = tanhf(from_input.candidate + g.reset * from_state.candidate);
    return g;
}

/* `states` gets the state before each step if it `keeps_all`, and else has room for one. */
KERNEL void gru_f32(const gru_params *p, const float *x, const float *w, const float *b,
                    const float *u, const float *c, const float *first_state, void *states,
                    int keeps_all, float *y) {
    for (int step = 0; step < p->steps; step++, x += p->features) {
        float *state = (float *)states + keeps_all * step * p->units;
        copy_bytes(state, step ? y : first_state, (size_t)p->units * sizeof(float));
        for (int unit = 0; unit < p->units; unit++) {
            const gru_values g = gru_gates(gru_sums(p, x, p->features, w, b, unit),
                                           gru_sums(p, state, p->units, u, c, unit));
            y[unit] = g.update * state[unit] + (1.0f - g.update) * g.candidate;
        }
    }
}

/* The gradients of `gru_sums`, each where its place is not NULL. */
KERNEL void gru_spread(const gru_params *p, gru_values d, const float *x, int count,
                       const float *w, int unit, float *dx, float *dw, float *d_bias) {
    const float by[3] = {d.update, d.reset, d.candidate};
    for (int third = 0; third < 3; third++) {
        const int row = third * p->units + unit;
        if (dx) add_scaled(dx, w + row * count, count, by[third]);
        if (dw) add_scaled(dw + row * count, x, count, by[third]);
        if (d_bias) d_bias[row] += by[third];
    }
}

/* It computes the gates again from `states`, which has room for one more. That room takes each
 * step's gradient, and `dy` ends as the first state's. */
KERNEL void gru_gradients(const gru_params *p, const float *x, const float *w, const float *b,
                          const float *u, const float *c, float *states, float *dy, float *dx,
                          float *dw, float *db, float *du, float *dc) {
    float *d_next = states + p->steps * p->units;
    for (int step = p->steps - 1; step >= 0; step--) {
        const float *input = x + step * p->features, *state = states + step * p->units;
        copy_bytes(d_next, dy, (size_t)p->units * sizeof(float));
        fill_f32(dy, p->units, 0.0f);
        for (int unit = 0; unit < p->units; unit++) {
            const gru_values recalled = gru_sums(p, state, p->units, u, c, unit);
            const gru_values g = gru_gates(gru_sums(p, input, p->features, w, b, unit), recalled);
            const float d_new = d_next[unit] * (1.0f - g.update);
            gru_values d;
            d.update = d_new * g.update * (state[unit] - g.candidate);
            d.candidate = d_new * (1.0f - g.candidate * g.candidate);
            d.reset = d.candidate * recalled.candidate * g.reset * (1.0f - g.reset);
            gru_spread(p, d, input, p->features, w, unit, dx ? dx + step * p->features : NULL, dw,
                       db);
            d.candidate *= g.reset;
            gru_spread(p, d, state, p->units, u, unit, dy, du, dc);
            dy[unit] += d_next[unit] * g.update;
        }
    }
}
