/* The sequence LSTM in float32, with its gradients, and in int8 as TFLite Micro has it. */

#include "layers_f32.h"
#include "rows_i8.h"

typedef struct {
    int sequences, steps, features, units;
    int sequence_stride, step_stride; /* In vectors, for the input and the output alike. */
    float cell_clip;                  /* FLT_MAX for none. */
} lstm_params;

/* Something for each gate. Each may be trained or frozen, and so lie in RAM or in flash. */
typedef struct {
    weights input, forget, cell, output;
} gate_weights;

KERNEL gate_weights gates(weights input, weights forget, weights cell, weights output) {
    const gate_weights w = {input, forget, cell, output};
    return w;
}

/* Where each gate's gradient is added, or NULL. */
typedef struct {
    float *input, *forget, *cell, *output;
} gate_gradients;

KERNEL gate_gradients gate_sums(float *input, float *forget, float *cell, float *output) {
    const gate_gradients sums = {input, forget, cell, output};
    return sums;
}

/* One unit's value for each gate. */
typedef struct {
    float input, forget, cell, output;
} gate_values;

/* Adds the products of `x` with one unit's rows. */
KERNEL gate_values weigh_gates(gate_values start, const float *x, int count, gate_weights w,
                               int unit) {
    gate_values sums = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLLED for (int i = 0; i < count; i++) {
        const int at = unit * count + i;
        sums.input = add_product(sums.input, x[i], weight_at(w.input, at));
        sums.forget = add_product(sums.forget, x[i], weight_at(w.forget, at));
        sums.cell = add_product(sums.cell, x[i], weight_at(w.cell, at));
        sums.output = add_product(sums.output, x[i], weight_at(w.output, at));
    }
    start.input += scaled(w.input, unit, sums.input);
    start.forget += scaled(w.forget, unit, sums.forget);
    start.cell += scaled(w.cell, unit, sums.cell);
    start.output += scaled(w.output, unit, sums.output);
    return start;
}

/* One unit's gates. A hidden state of NULL stands for zeros. */
KERNEL gate_values lstm_gates(const lstm_params *p, const float *x, const float *hidden,
                              gate_weights w, gate_weights u, gate_weights b, int unit) {
    gate_values g = {weight_at(b.input, unit), weight_at(b.forget, unit), weight_at(b.cell, unit),
                     weight_at(b.output, unit)};
    g = weigh_gates(g, x, p->features, w, unit);
    if (hidden) g = weigh_gates(g, hidden, p->units, u, unit);
    g.input = logistic(g.input);
    g.forget = logistic(g.forget);
    g.cell = tanhf(g.cell);
    g.output = logistic(g.output);
    return g;
}

/* `w` weighs the input and `u` the hidden state. `cells`, if not NULL, gets every cell state. */
KERNEL void lstm_f32(const lstm_params *p, const float *x, gate_weights w, gate_weights u,
                     gate_weights b, float *hidden, float *cell, float *cells, float *y) {
    const int units = p->units;
    for (int sequence = 0; sequence < p->sequences; sequence++, hidden += units, cell += units) {
        for (int step = 0; step < p->steps; step++) {
            const int place = sequence * p->sequence_stride + step * p->step_stride;
            for (int unit = 0; unit < units; unit++) {
                const gate_values g = lstm_gates(p, x + place * p->features, hidden, w, u, b, unit);
                const float next = g.forget * cell[unit] + g.input * g.cell;
                cell[unit] = clamp_f32(next, -p->cell_clip, p->cell_clip);
                if (cells) cells[place * units + unit] = cell[unit];
                y[place * units + unit] = g.output * tanhf(cell[unit]);
            }
            copy_bytes(hidden, y + place * units, (size_t)units * sizeof(float));
        }
    }
}

/* The gradient of `x` in `weigh_gates`. */
KERNEL void spread_gates(gate_values d, gate_weights w, int unit, int count, float *dx) {
    const gate_values by = {scaled(w.input, unit, d.input), scaled(w.forget, unit, d.forget),
                            scaled(w.cell, unit, d.cell), scaled(w.output, unit, d.output)};
    UNROLLED for (int i = 0; i < count; i++) {
        const int at = unit * count + i;
        float sum = add_product(dx[i], by.input, weight_at(w.input, at));
        sum = add_product(sum, by.forget, weight_at(w.forget, at));
        sum = add_product(sum, by.cell, weight_at(w.cell, at));
        dx[i] = add_product(sum, by.output, weight_at(w.output, at));
    }
}

/* The gradient of the weights in `weigh_gates`. */
KERNEL void add_to_gates(gate_values d, const float *x, int unit, int count, gate_gradients dw) {
    UNROLLED for (int i = 0; i < count; i++) {
        const int at = unit * count + i;
        const float value = x[i];
        if (dw.input) dw.input[at] = add_product(dw.input[at], d.input, value);
        if (dw.forget) dw.forget[at] = add_product(dw.forget[at], d.forget, value);
        if (dw.cell) dw.cell[at] = add_product(dw.cell[at], d.cell, value);
        if (dw.output) dw.output[at] = add_product(dw.output[at], d.output, value);
    }
}

/* Back through sequences that started from zeros. It computes the gates again, from the states in
 * `y` and `cells`. A step hands its gradients to the one before it through `dy` and `cells`. */
KERNEL void lstm_gradients(const lstm_params *p, const float *x, const float *y, gate_weights w,
                           gate_weights u, gate_weights b, float *cells, float *dy, float *dx,
                           gate_gradients dw, gate_gradients du, gate_gradients db) {
    const int units = p->units, stride = p->step_stride * units;
    const float one = 1.0f;
    for (int sequence = 0; sequence < p->sequences; sequence++) {
        for (int step = p->steps - 1; step >= 0; step--) {
            const int place = sequence * p->sequence_stride + step * p->step_stride;
            const float *input = x + place * p->features;
            const float *hidden = step ? y + (place * units - stride) : NULL;
            for (int unit = 0; unit < units; unit++) {
                const int at = place * units + unit;
                const gate_values g = lstm_gates(p, input, hidden, w, u, b, unit);
                const float squashed = tanhf(cells[at]), before = step ? cells[at - stride] : 0.0f;
                float d_cell = dy[at] * g.output * (1.0f - squashed * squashed);
                gate_values d;
                if (step < p->steps - 1) d_cell += cells[at + stride];
                if (absolute_f32(cells[at]) >= p->cell_clip) d_cell = 0.0f;
                cells[at] = d_cell * g.forget;
                d.input = d_cell * g.cell * g.input * (1.0f - g.input);
                d.forget = d_cell * before * g.forget * (1.0f - g.forget);
                d.cell = d_cell * g.input * (1.0f - g.cell * g.cell);
                d.output = dy[at] * squashed * g.output * (1.0f - g.output);
                if (dx) spread_gates(d, w, unit, p->features, dx + place * p->features);
                add_to_gates(d, input, unit, p->features, dw);
                add_to_gates(d, &one, unit, 1, db);
                if (!hidden) continue;
                spread_gates(d, u, unit, units, dy + (place * units - stride));
                add_to_gates(d, hidden, unit, units, du);
            }
        }
    }
}

/* The input's or the hidden state's part in the gates. All goes by unit, and then by gate. */
typedef struct {
    const int8_t *weights;
    const int32_t *biases; /* The zero point is in these. */
    int32_t multipliers[4];
    int8_t shifts[4];
} gate_part;

typedef struct {
    int sequences, steps, features, units;
    int sequence_stride, step_stride;
    gate_part from_input, from_hidden;
    const uint16_t *logistics; /* At 0, 1/24, 2/24 and so on, as fractions of 2^16. */
    fixed_factor admitted;     /* From the product of two gates to the cell state, */
    fixed_factor shown;        /* and to the hidden state. */
    int cell_shift;            /* Gives the cell state 12 bits after the point. */
    int32_t cell_low, cell_high, hidden_zero_point;
} lstm_i8_params;

KERNEL int32_t saturate_i16(int32_t value) {
    return clamp_i32(value, INT16_MIN, INT16_MAX);
}

/* Adds one unit's four sums, with 12 bits after the point. */
KERNEL void add_gate_part(const gate_part *part, const int8_t *x, int count, int unit,
                          int32_t *totals) {
    uint32_t sums[4];
    UNROLLED for (int i = 0; i < 4; i++) sums[i] = (uint32_t)part->biases[4 * unit + i];
    add_four_rows(x, count, part->weights + 4 * unit * count, sums);
    UNROLLED for (int i = 0; i < 4; i++) {
        const int32_t sum = rescale((int32_t)sums[i], part->multipliers[i], part->shifts[i]);
        totals[i] = saturate_i16(totals[i] + saturate_i16(sum));
    }
}

/* Between two points of the table, with `bits` more after the point in `x` and in the result. */
KERNEL int32_t interpolate(const uint16_t *table, int32_t x, int bits, int32_t beyond) {
    const int32_t point = x >> bits, rest = x & ((1 << bits) - 1);
    if (point > 254) return beyond;
    return ((int32_t)table[point] << bits) + rest * (table[point + 1] - table[point]);
}

/* From 12 bits after the point to 15. */
KERNEL int32_t logistic_i16(const uint16_t *table, int32_t x) {
    const int32_t upper = (interpolate(table, 3 * (x < 0 ? -x : x), 9, 32767 << 10) + 512) >> 10;
    return x < 0 ? 32768 - upper : upper;
}

/* From 12 - shift bits after the point to 15, as 2 * logistic(2 * x) - 1. */
KERNEL int32_t tanh_i16(const uint16_t *table, int32_t x, int shift) {
    const int left = shift > 0 ? shift : 0, right = left - shift;
    const int32_t wide = (x * (3 << left) + (1 << right >> 1)) >> right;
    const int32_t raised = interpolate(table, wide < 0 ? -wide : wide, 8, 65535 << 8);
    const int32_t upper = (raised - (1 << 23) + 128) >> 8;
    return wide < 0 ? -upper : upper;
}

/* Updates one unit's cell state, and returns its hidden state. */
KERNEL int8_t lstm_unit_i8(const lstm_i8_params *p, const int32_t *sums, any_int16 *cell) {
    const uint16_t *table = p->logistics;
    const int32_t fresh = logistic_i16(table, sums[0]) * tanh_i16(table, sums[2], 0);
    const int32_t kept = rescale(logistic_i16(table, sums[1]) * *cell, 1 << 30, -14);
    const int32_t admitted = saturate_i16(times_factor(fresh, p->admitted));
    const int32_t next = clamp_i32(kept + admitted, p->cell_low, p->cell_high);
    const int32_t shown = logistic_i16(table, sums[3]) * tanh_i16(table, next, p->cell_shift);
    *cell = (int16_t)next;
    return (int8_t)clamp_i32(times_factor(shown, p->shown) + p->hidden_zero_point, -128, 127);
}

KERNEL void lstm_i8(const lstm_i8_params *p, const int8_t *x, int8_t *hidden, any_int16 *cell,
                    int8_t *y) {
    const int units = p->units;
    for (int sequence = 0; sequence < p->sequences; sequence++, hidden += units, cell += units) {
        for (int step = 0; step < p->steps; step++) {
            const int place = sequence * p->sequence_stride + step * p->step_stride;
            for (int unit = 0; unit < units; unit++) {
                int32_t sums[4] = {0, 0, 0, 0};
                add_gate_part(&p->from_input, x + place * p->features, p->features, unit, sums);
                add_gate_part(&p->from_hidden, hidden, units, unit, sums);
                y[place * units + unit] = lstm_unit_i8(p, sums, cell + unit);
            }
            copy_bytes(hidden, y + place * units, (size_t)units);
        }
    }
}
