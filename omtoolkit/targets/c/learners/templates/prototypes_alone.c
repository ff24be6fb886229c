int ${name}_learn(${name}_state *state, $parameters, int label) {
    if (label < 0 || label >= ${NAME}_CLASSES) return ${NAME}_ERROR_LABEL;
    if (!describe(state, $arguments)) return ${NAME}_ERROR_SAMPLE;
    add_to_prototypes(state, label);
    return 0;
}

/* Prototypes leave no work for later. */
int ${name}_practice(${name}_state *state, int steps) {
    (void)state, (void)steps;
    return 0;
}

void ${name}_forget(${name}_state *state, int label) {
    if (label >= ${NAME}_ALL && label < ${NAME}_CLASSES) forget_prototypes(state, label);
}
