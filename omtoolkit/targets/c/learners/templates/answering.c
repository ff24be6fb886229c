int ${name}_classify(${name}_state *state, $parameters, float *scores) {
    if (observe(state, $arguments)) {
        solve(state->factor, state->features);
$voting
    } else {
        fill_f32(state->scores, ${NAME}_CLASSES, 1.0f / (float)${NAME}_CLASSES);
        state->novelty = FLT_MAX;
    }
    if (scores) copy_bytes(scores, state->scores, sizeof state->scores);
    return highest(state->scores);
}

float ${name}_novelty(const ${name}_state *state) {
    return state->novelty;
}
