/* An example of using ${name}.h. It runs on a PC as it is.
 *
 * Arduino and most IDEs compile every file that they find, and this main would take the place of
 * theirs. So for a board the file is empty, unless you define ${NAME}_EXAMPLE. */

#include "${name}.h"

$example_start

#include <stdio.h>

static ${name}_state state; /* Too large for most stacks. */
$arrays
${storing}
static void read_sensor(void) {
    /* Fill $readings here, in the units that the model was trained on. */
$quantizing
}

$yields_to_yours
int main(void) {
    const int failed_check = ${name}_selftest(&state);
    if (failed_check) {
        printf("check %d of the self-test failed\n", failed_check);
        return 1;
    }
    puts("the self-test passed");

    ${name}_init(&state);
    recall_learning();
    /* Ask the user to show a class a few times, and then the next one. */
    const int shown = 0;
    for (int sample = 0; sample < 3; sample++) {
        read_sensor();
        if (${name}_learn(&state, $arguments, shown) != 0) puts("that sample was refused");
    }
    while (${name}_practice(&state, 8)) {
        /* Other work goes here. */
    }
    keep_learning();

    read_sensor();
    const int label = ${name}_classify(&state, $arguments, NULL);
    printf("it is class %d, with a novelty of %g\n", label, (double)${name}_novelty(&state));
    return 0;
}

#endif
