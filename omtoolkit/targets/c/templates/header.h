$banner

#ifndef ${NAME}_H
#define ${NAME}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_RAM_BYTES $ram_bytes /* sizeof(${name}_state) */
#define ${NAME}_INPUT_SIZE $input_size
#define ${NAME}_OUTPUT_SIZE $output_size
${defines}
$input_comment
typedef $input_type ${name}_input_t;
$output_comment
typedef $output_type ${name}_output_t;

/* All of the model's RAM but the stack. It holds no pointers, so it may be moved or copied. */
typedef struct {
$members
} ${name}_state;

/* Call this first. The state may hold anything before. */
void ${name}_init(${name}_state *state);

/* The input and the output must not overlap. */
void ${name}_predict(${name}_state *state, const ${name}_input_t *input, ${name}_output_t *output);
${declarations}
#ifdef __cplusplus
}
#endif

#endif
