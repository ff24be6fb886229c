
/* This stands for a page of flash. Write two in turn, so that a power cut always leaves one whole. */
static unsigned char page[${NAME}_SAVED_BYTES];

static void learn(int sample_count) {
    static float target[${NAME}_TARGET_SIZE];
    const unsigned char *saved;
    if (${name}_load(&state, page) != 0) puts("nothing was saved yet, so it starts afresh");
    for (int epoch = 0; epoch < ${NAME}_EPOCHS; epoch++) {
        for (int sample = 0; sample < sample_count; sample++) {
            /* Fill `input` and `target` from your recordings here, with the classes mixed. */
            ${name}_train(&state, input, target);
        }
        ${name}_flush(&state);
    }
    saved = (const unsigned char *)${name}_saved(&state);
    for (int i = 0; i < ${NAME}_SAVED_BYTES; i++) page[i] = saved[i];
}
