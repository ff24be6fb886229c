/* Serves the link on the standard input and output. Everything has its own allocation, so that the
 * sanitizers see a step past any end. */
#include <stdio.h>
#include <stdlib.h>

#include "net_link.h"

static net_state *state;
static net_link *served;

static int read_byte(void *context) {
    (void)context;
    fflush(stdout);
    const int byte = getchar();
    if (byte == EOF) exit(0);
    return byte;
}

static void write_byte(void *context, uint8_t byte) {
    (void)context;
    putchar(byte);
}

int main(void) {
    static const net_port port = {.read_byte = read_byte, .write_byte = write_byte};
    state = malloc(sizeof *state);
    served = malloc(sizeof *served);
    net_init(state);
    net_link_init(served, state, &port);
    for (;;) (void)net_link_poll(served);
}
