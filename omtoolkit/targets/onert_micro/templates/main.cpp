/* An example of using ${name}.h. It runs on a PC as it is. */

#include <stdio.h>

#include "${name}.h"

static ${name}_state state;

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
