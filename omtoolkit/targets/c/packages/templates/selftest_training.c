    for (int sample = 0; sample < SAMPLES; sample++) {
        const ${name}_input_t *input = inputs + sample * ${NAME}_INPUT_SIZE;
        const float loss = ${name}_train(state, input, targets + sample * ${NAME}_TARGET_SIZE);
        if (sample == 0 && !is_near(loss, first_loss[0])) return 2;
    }
    ${name}_flush(state);
    if (!predicts(state, trained_outputs)) return 3;
${probing}    if (${name}_load(state, ${name}_saved(state)) != 0) return 4;
