/* Checks ${name}.c on your board against what the toolkit computed for a few samples. */

#include "${name}.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SAMPLES $samples
#define STEPS $steps

$tables

/* Scores and novelties agree within this, relative or absolute. A vote is a fourth power, which
 * makes more of a board's own rounding. */
#define TOLERANCE $tolerance

$is_within

static int answers(${name}_state *state, const float *right_scores, const float *novelties) {
    static float scores[${NAME}_CLASSES];
    for (int sample = 0; sample < SAMPLES; sample++) {
$classifying
        if (!is_near(${name}_novelty(state), novelties[sample])) return 0;
        for (int i = 0; i < ${NAME}_CLASSES; i++) {
            if (!is_near(scores[i], right_scores[sample * ${NAME}_CLASSES + i])) return 0;
        }
    }
    return 1;
}

int ${name}_selftest(${name}_state *state) {
    ${name}_init(state);
    if (!answers(state, first_scores, first_novelties)) return 1;
    if (${name}_learn(state, $first, ${NAME}_CLASSES) != ${NAME}_ERROR_LABEL) return 2;
    ${name}_forget(state, ${NAME}_ALL);
    for (int sample = 0; sample < SAMPLES; sample++) {
$learning
    }
    if (${name}_practice(state, STEPS) != $steps_left) return 3;
    if (!answers(state, later_scores, later_novelties)) return 3;
${probing}    if (${name}_load(state, ${name}_saved(state)) != 0) return 4;
    if (!answers(state, later_scores, later_novelties)) return 4;
    ${name}_init(state);
    return 0;
}
