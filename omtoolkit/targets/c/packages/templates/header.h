$banner

#ifndef ${NAME}_H
#define ${NAME}_H

#include <limits.h>
#include <stdint.h>

#if INT_MAX < 2147483647
#error "${name} needs a processor whose int has 32 bits, such as a Cortex-M. An AVR or MSP430 has 16."
#endif

/* You may define these when you compile ${name}.c:
 *
 * ${NAME}_SMALL_CODE
 *     With -Os, less code that takes several times as long. Otherwise it is compiled for speed.
 * ${NAME}_BEFORE_STEP(state, step)
 *     Runs before each step, to time the steps or to feed a watchdog. `step` is the row in
 *     om.memory's timeline. It must not change the state.
 * ${NAME}_TRACE
 *     Lets om.connect step and time each kernel. ${name}_link.c needs it too, so the easiest place
 *     to define it is here. It takes the place of ${NAME}_BEFORE_STEP.
 */

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_RAM_BYTES $ram_bytes /* sizeof(${name}_state) */
${defines}${class_names}
${types}
/* All of the model's RAM but the stack. It holds no pointers, so it may be moved or copied. */
typedef struct {
$members
} ${name}_state;

/* Call this first. The state may hold anything before. */
void ${name}_init(${name}_state *state);

${quantizers}
${declarations}
/* Changes the learning rate, if there is one, until the next ${name}_init. It is not saved. A rate
 * that is negative or not finite is ignored. */
void ${name}_set_rate(${name}_state *state, float learning_rate);

/* In ${name}_selftest.c. Returns 0 if your board computes what the toolkit did, or else the number
 * of the first check that fails. It wipes what the state has learned. */
int ${name}_selftest(${name}_state *state);

#ifdef ${NAME}_TRACE
void ${name}_link_before_step(int step); /* In ${name}_link.c. Only ${name}.c calls it. */
#endif

#ifdef __cplusplus
}
#endif

#endif
