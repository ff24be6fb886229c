
/* ${NAME}_SAVED_BYTES inside the state, for you to store before it learns again: all that it has
 * learned, sealed with a CRC. A batch in progress is not among them. */
const void *${name}_saved(${name}_state *state);

/* Goes on from ${NAME}_SAVED_BYTES that were stored, after ${name}_init, and drops a batch in progress.
 * Returns 0, or one of these errors, which leave the state as it was. */
int ${name}_load(${name}_state *state, const void *saved);

#define ${NAME}_ERROR_VERSION 1 /* It is no saved state, or one of another format. */
#define ${NAME}_ERROR_FOREIGN 2 /* It is of another $subject. */
#define ${NAME}_ERROR_DAMAGED 3 /* Its CRC does not match, or a weight is NaN or infinite. */
