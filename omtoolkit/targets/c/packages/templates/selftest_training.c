    for (int sample = 0; sample < SAMPLES; sample++) {
        const ${name}_input_t *input = inputs + sample * ${NAME}_INPUT_SIZE;
        const float loss = ${name}_train(state, input, targets + sample * ${NAME}_TARGET_SIZE);
        if (sample == 0 && !is_near(loss, first_loss[0])) return 2;
    }
    ${name}_flush(state);
    if (!predicts(state, trained_outputs)) return 3;
    /* Outputs can hide what training did, so it also looks at the values that changed most. */
    for (size_t i = 0; i < sizeof probe_offsets / sizeof probe_offsets[0]; i++) {
        float value;
        memcpy(&value, (const char *)&state->saved + probe_offsets[i], sizeof value);
        if (!is_within(value, probe_values[i], probe_margins[i])) return 3;
    }
    if (${name}_load(state, ${name}_saved(state)) != 0) return 4;
