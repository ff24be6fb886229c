/* An example of using ${name}.h. It runs on a PC as it is.
 *
 * Arduino and most IDEs compile every file that they find, and this main would take the place of
 * theirs. So for a board the file is empty, unless you define ${NAME}_EXAMPLE. */

#include "${name}.h"

$example_start

#include <stdio.h>

static ${name}_state state; /* Too large for most stacks. */
static ${name}_input_t input[${NAME}_INPUT_SIZE];
static ${name}_output_t output[${NAME}_OUTPUT_SIZE];
${learning}
$yields_to_yours
int main(void) {
    const int failed_check = ${name}_selftest(&state);
    if (failed_check) {
        printf("check %d of the self-test failed\n", failed_check);
        return 1;
    }
    puts("the self-test passed");

    ${name}_init(&state);
${use}    /* Fill `input` from your sensor here. */
    ${name}_predict(&state, input, output);
    int best = 0;
    for (int i = 1; i < ${NAME}_OUTPUT_SIZE; i++) {
        if (output[i] > output[best]) best = i;
    }
    printf("output %d is the highest\n", best);
    return 0;
}

#endif
