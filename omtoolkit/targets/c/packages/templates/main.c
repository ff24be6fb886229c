/* An example of using ${name}.h. It runs on a PC as it is.
 *
 * Arduino and most IDEs compile every file that they find, and this main would take the place of
 * theirs. So for a board the file is empty, unless you define ${NAME}_EXAMPLE. */

#include "${name}.h"

$example_start

#include <stdio.h>

static ${name}_state state; /* Too large for most stacks. */
$arrays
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
${use}    /* Fill $inputs from your sensor here. */
$predict
    int best = 0;
    for (int i = 1; i < $scores_size; i++) {
        if ($scores[i] > $scores[best]) best = i;
    }
    printf("$label %d is the highest\n", best);
    return 0;
}

#endif
