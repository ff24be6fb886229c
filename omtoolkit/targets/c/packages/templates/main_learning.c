
static void learn(int sample_count) {
$targets
    recall_learning();
    for (int epoch = 0; epoch < ${NAME}_EPOCHS; epoch++) {
        for (int sample = 0; sample < sample_count; sample++) {
            /* Fill $arguments from your recordings here, with the classes mixed. */
$train
        }
        ${name}_flush(&state);
    }
    keep_learning();
}
