/* The sequence LSTM. */

#include "basics.h"
#include "layers_f32.h"

typedef struct {
    int sequences, steps, features, units;
    int sequence_stride, step_stride; /* In vectors, for the input and the output alike. */
    float cell_clip;                  /* FLT_MAX for none. */
    /* For each unit, a row for each gate: input, forget, cell and output. */
    const float *input_weights, *hidden_weights, *biases;
} lstm_params;

KERNEL void lstm_step(const lstm_params *p, const float *x, float *hidden, float *cell, float *y) {
    for (int unit = 0; unit < p->units; unit++) {
        float gates[4];
        copy_bytes(gates, p->biases + 4 * unit, sizeof gates);
        dot_rows(x, p->features, real_weights(p->input_weights), 4 * unit * p->features,
                 p->features, 4, gates);
        dot_rows(hidden, p->units, real_weights(p->hidden_weights), 4 * unit * p->units, p->units,
                 4, gates);
        cell[unit] = logistic(gates[1]) * cell[unit] + logistic(gates[0]) * tanhf(gates[2]);
        cell[unit] = clamp_f32(cell[unit], -p->cell_clip, p->cell_clip);
        y[unit] = logistic(gates[3]) * tanhf(cell[unit]);
    }
    copy_bytes(hidden, y, (size_t)p->units * sizeof(float));
}

KERNEL void lstm_f32(const lstm_params *p, const float *x, float *hidden, float *cell, float *y) {
    for (int sequence = 0; sequence < p->sequences; sequence++) {
        for (int step = 0; step < p->steps; step++) {
            const int place = sequence * p->sequence_stride + step * p->step_stride;
            lstm_step(p, x + place * p->features, hidden + sequence * p->units,
                      cell + sequence * p->units, y + place * p->units);
        }
    }
}
