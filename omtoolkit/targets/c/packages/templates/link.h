/* Lets om.connect drive the model over a serial line, or any other stream of bytes. It is optional:
 * ${name}.c does not need it. It needs $needs.
 *
 * The link has no password. Whoever reaches the line can read and replace what was learned. */

#ifndef ${NAME}_LINK_H
#define ${NAME}_LINK_H

#include "$header"

#ifdef __cplusplus
extern "C" {
#endif

/* Your board. Only the first two functions are needed, and all else may be 0. */
typedef struct {
    /* The next byte that came in, or -1 if there is none. It may also wait for one. */
    int (*read_byte)(void *context);
    void (*write_byte)(void *context, uint8_t byte);
    void *context;
    /* For timing: a count that rises `clock_hz` times a second, and wraps at 2^32. */
    uint32_t (*clock)(void *context);
    uint32_t clock_hz;
    /* Resets the processor once the last byte has gone out, and does not return. */
    void (*restart)(void *context);
#ifdef ${NAME}_SAVED_BYTES
    const ${name}_flash *flash; /* Where the notebook may have the state stored. */
#endif
} ${name}_port;

#define ${NAME}_LINK_FRAME_BYTES $frame_bytes

/* All of the link's RAM. Its members are its own. */
typedef struct {
    ${name}_state *state;
    const ${name}_port *port;
    uint32_t session; /* The notebook's number, or 0 after a reset. */
    uint32_t request_bytes, reply_bytes;
    uint8_t is_escaped, is_loading;
    uint8_t request[${NAME}_LINK_FRAME_BYTES], reply[${NAME}_LINK_FRAME_BYTES];
$arrays
} ${name}_link;

/* Call this once, after ${name}_init. It keeps both pointers. */
void ${name}_link_init(${name}_link *link, ${name}_state *state, const ${name}_port *port);

/* Call this again and again from your main loop. It reads the bytes that are waiting, and carries
 * out at most one request. It returns 1 while a saved state is half loaded: do not use the state
 * then. Otherwise it returns 0, and the state is yours until the next call. */
int ${name}_link_poll(${name}_link *link);

#ifdef __cplusplus
}
#endif

#endif
