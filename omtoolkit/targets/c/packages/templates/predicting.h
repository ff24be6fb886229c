
/* The input and the output must not overlap. */
void ${name}_predict(${name}_state *state, const ${name}_input_t *input, ${name}_output_t *output);
