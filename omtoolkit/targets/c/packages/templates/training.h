
$train_comment
float ${name}_train(${name}_state *state, const ${name}_input_t *input, const float *target);

/* Applies a short last batch, if there is one. Call it at the end of each epoch. Here and in
 * ${name}_train, an update that could leave a weight NaN or infinite is dropped. */
void ${name}_flush(${name}_state *state);

/* ${NAME}_SAVED_BYTES inside the state, for you to store before you train again: the trained weights,
 * the optimizer's state and the step, sealed with a CRC. A batch in progress is not among them. */
const void *${name}_saved(${name}_state *state);

/* Goes on from ${NAME}_SAVED_BYTES that were stored, after ${name}_init, and drops a batch in progress.
 * Returns 0, or one of these errors, which leave the state as it was. */
int ${name}_load(${name}_state *state, const void *saved);

#define ${NAME}_ERROR_VERSION 1 /* It is no saved state, or one of another format. */
#define ${NAME}_ERROR_FOREIGN 2 /* It is of another model, plan or optimizer. */
#define ${NAME}_ERROR_DAMAGED 3 /* Its CRC does not match, or a weight is NaN or infinite. */
