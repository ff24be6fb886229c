$banner

#include "${name}.h"

#include <new>
#include <string.h>

using namespace onert_micro;

/* The runtime only reads the model, so it stays in flash. */
$arrays

void ${name}_configure(${name}_state *state, OMConfig *config) {
$settings
}

static OMStatus run(OMInterpreter &interpreter, const OMConfig &config,
        $parameters) {
    OMStatus status = interpreter.allocateInputs();
    if (status != Ok) return status;
$copy_inputs
    status = interpreter.run(config);
    if (status == Ok) {
$copy_outputs
    }
    interpreter.reset();
    return status;
}

$functions
