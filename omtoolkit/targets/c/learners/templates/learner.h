
/* Learns from one sample of a class. Returns 0, or one of these errors, which change nothing. */
int ${name}_learn(${name}_state *state, $parameters, int label);

#define ${NAME}_ERROR_LABEL 4  /* It is not from 0 to below ${NAME}_CLASSES. */
#define ${NAME}_ERROR_SAMPLE 5 /* A value is NaN or infinite, an unknown id, or overflows the model. */

/* Does at most `steps` of the work that learning has left, each about as long as one inference and
 * its gradients. Returns 0 once none is left. Call it when there is time: answers do not wait. */
int ${name}_practice(${name}_state *state, int steps);

/* Returns the class, and fills ${NAME}_CLASSES scores unless they are NULL. An input that
 * ${name}_learn would refuse gets class 0, equal scores, and the highest novelty that a float holds. */
int ${name}_classify(${name}_state *state, $parameters, float *scores);

/* Of the last input that was classified. About 1 is usual, and higher is less like any class. */
float ${name}_novelty(const ${name}_state *state);

/* Forgets what it has learned of one class, or with ${NAME}_ALL of all, also before it was exported.
 * The model's own classes stay. Any other label is ignored. */
void ${name}_forget(${name}_state *state, int label);
