/* Checks ${name}.c on your board against what the toolkit computed for a few samples. */

#include "${name}.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SAMPLES $samples

$tables

/* Floats agree within this, relative or absolute. Integers must be equal. */
#define TOLERANCE $tolerance

$is_within

static int predicts(${name}_state *state, const ${name}_output_t *expected) {
    static ${name}_output_t output[${NAME}_OUTPUT_SIZE];
    for (int sample = 0; sample < SAMPLES; sample++) {
${reset}        ${name}_predict(state, inputs + sample * ${NAME}_INPUT_SIZE, output);
        for (int i = 0; i < ${NAME}_OUTPUT_SIZE; i++) {
            if (!is_near(output[i], expected[sample * ${NAME}_OUTPUT_SIZE + i])) return 0;
        }
    }
    return 1;
}

int ${name}_selftest(${name}_state *state) {
    ${name}_init(state);
    if (!predicts(state, outputs)) return 1;
${training}    ${name}_init(state);
    return 0;
}
