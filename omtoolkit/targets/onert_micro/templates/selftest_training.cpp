    for (uint32_t first = 0; first < SAMPLES; first += ${NAME}_BATCH_SIZE) {
        const uint32_t left = SAMPLES - first;
        const uint32_t count = left < ${NAME}_BATCH_SIZE ? left : ${NAME}_BATCH_SIZE;
        if (${name}_train_batch(state, inputs + first * ${NAME}_INPUT_SIZE,
                targets + first * ${NAME}_TARGET_SIZE, count) != onert_micro::Ok) {
            return 3;
        }
    }
    if (!predicts(state, trained_outputs)) return 4;
    /* Outputs can hide what training did, so it also looks at the weights that changed most. */
    for (size_t i = 0; i < sizeof probe_offsets / sizeof probe_offsets[0]; i++) {
        float value;
        memcpy(&value, state->weights + probe_offsets[i], sizeof value);
        if (!(fabsf(value - probe_values[i]) <= probe_margins[i])) return 4;
    }
