/* Checks ${name}.cpp and the runtime on your board against what the toolkit computed. */

#include "${name}.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SAMPLES $samples

$tables

/* Floats agree within 0.001, relative or absolute. The runtime computes some int8 kernels with the
 * board's expf, so those may be a step apart. */
template <typename Value>
static bool agree(const Value *values, const Value *expected, int count, float steps) {
    for (int i = 0; i < count; i++) {
        const float allowed = steps + 0.001f * (1.0f + fabsf((float)expected[i]));
        if (!(fabsf((float)values[i] - (float)expected[i]) <= allowed)) return false;
    }
    return true;
}

static bool predicts(${name}_state *state, $expected) {
$buffers
    for (int sample = 0; sample < SAMPLES; sample++) {
$checks
    }
    return true;
}

int ${name}_selftest(${name}_state *state) {
    if (${name}_init(state) != onert_micro::Ok) return 1;
    if (!predicts(state, $outputs)) return 2;
${training}    return ${name}_init(state) != onert_micro::Ok;
}
