    for (uint32_t first = 0; first < SAMPLES; first += ${NAME}_BATCH_SIZE) {
        const uint32_t left = SAMPLES - first;
        const uint32_t count = left < ${NAME}_BATCH_SIZE ? left : ${NAME}_BATCH_SIZE;
        if (${name}_train_batch(state, inputs + first * ${NAME}_INPUT_SIZE,
                targets + first * ${NAME}_TARGET_SIZE, count) != onert_micro::Ok) {
            return 3;
        }
    }
    if (!predicts(state, trained_outputs)) return 4;
