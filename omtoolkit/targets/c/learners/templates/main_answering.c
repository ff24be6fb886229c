$arrays

/* Returns the class. ${name}_main.c shows how to teach it. */
static int answer(void) {
    /* Fill $inputs from your sensor here. */
    return ${name}_classify(&state, $arguments, NULL);
}
