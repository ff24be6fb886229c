
static void learn(int sample_count) {
    static float target[${NAME}_TARGET_SIZE];
    recall_learning();
    for (int epoch = 0; epoch < ${NAME}_EPOCHS; epoch++) {
        for (int sample = 0; sample < sample_count; sample++) {
            /* Fill `input` and `target` from your recordings here, with the classes mixed. */
            ${name}_train(&state, input, target);
        }
        ${name}_flush(&state);
    }
    keep_learning();
}
