/* An example of using ${name}.h. It runs on a PC as it is.
 *
 * Arduino and most IDEs compile every file that they find, and this main would take the place of
 * theirs. So for a board the file is empty, unless you define ${NAME}_EXAMPLE. */

#include "${name}.h"

$example_start

#include <stdio.h>

static ${name}_state state;

$yields_to_yours
int main() {
    const int failed_check = ${name}_selftest(&state);
    if (failed_check) {
        printf("check %d of the self-test failed\n", failed_check);
        return 1;
    }
    puts("the self-test passed");
    /* The state is ready now. Call $use with your own samples here. */
    return 0;
}

#endif
