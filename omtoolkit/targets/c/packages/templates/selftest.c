/* Checks ${name}.c on your board against what the toolkit computed for a few samples. */

#include "${name}.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SAMPLES $samples

$tables

${comparing}$predicts
$outputs
    for (int sample = 0; sample < SAMPLES; sample++) {
$predict
    }
    return 1;
}

int ${name}_selftest(${name}_state *state) {
    ${name}_init(state);
    if (!predicts(state, $expected)) return 1;
${training}    ${name}_init(state);
    return 0;
}
