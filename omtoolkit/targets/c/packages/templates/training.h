
$train_comment
float ${name}_train(${name}_state *state, const ${name}_input_t *input, const float *target);

/* Applies a short last batch, if there is one. Call it at the end of each epoch. Here and in
 * ${name}_train, an update that could leave a weight NaN or infinite is dropped. */
void ${name}_flush(${name}_state *state);
