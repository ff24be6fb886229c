    for (int sample = 0; sample < SAMPLES; sample++) {
$train
        if (sample == 0 && !is_near(loss, first_loss[0])) return 2;
    }
    ${name}_flush(state);
    if (!predicts(state, $expected)) return 3;
${probing}    if (${name}_load(state, ${name}_saved(state)) != 0) return 4;
