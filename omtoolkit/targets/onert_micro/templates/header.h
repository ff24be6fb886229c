$banner

#ifndef ${NAME}_H
#define ${NAME}_H

#include <stdint.h>

#include "OMInterpreter.h"
${includes}
$ends
${class_names}${state}
/* Fills every field of the runtime's config. ${name}_init calls it. */
void ${name}_configure(${name}_state *state, onert_micro::OMConfig *config);

/* Call this first, on a static or a new state. Each function returns Ok or an error. */
onert_micro::OMStatus ${name}_init(${name}_state *state);

$predict;
${functions}
/* Returns 0, or the number of the first check that fails. It ends with ${name}_init. */
int ${name}_selftest(${name}_state *state);

#endif
