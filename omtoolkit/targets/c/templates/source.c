$banner

#include "${name}.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

/* These fail to compile where the state would not have the promised size, or an int is too short. */
typedef char state_size_check[sizeof(${name}_state) == ${NAME}_RAM_BYTES ? 1 : -1];
typedef char int_size_check[sizeof(int) >= 4 ? 1 : -1];

/* Define this to time the steps, or to feed a watchdog. They count as in om.memory's timeline. */
#ifndef ${NAME}_BEFORE_STEP
#define ${NAME}_BEFORE_STEP(state, step) ((void)(state))
#endif

$kernels

$code
