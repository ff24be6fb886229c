/* The firmware of a virtual board: it restores what it has stored, and serves the link. */
#include <string.h>

#include "${name}_link.h"
#include "virtual-board.h"

static ${name}_state state;
static ${name}_link served;
static ${name}_port port;

#ifdef ${NAME}_SAVED_BYTES

#define WRITE_BYTES 256
#define ERASED 0xff

static int read_flash(void *context, uint32_t offset, void *bytes, uint32_t count) {
    (void)context;
    memset(bytes, ERASED, count);
    board_read_file(offset, bytes, count);
    return 0;
}

static int erase_flash(void *context, uint32_t offset, uint32_t count) {
    unsigned char blank[WRITE_BYTES];
    memset(blank, ERASED, sizeof blank);
    for (uint32_t done = 0; done < count; done += WRITE_BYTES) {
        if (board_write_file(context, offset + done, blank, WRITE_BYTES)) return 1;
    }
    return 0;
}

static const ${name}_flash flash = {
    read_flash, erase_flash, board_write_file, NULL, ${NAME}_SLOT_BYTES(WRITE_BYTES), WRITE_BYTES,
};

#endif

int main(void) {
    port.clock_hz = board_start();
    port.read_byte = board_read_byte;
    port.write_byte = board_write_byte;
    port.clock = board_clock;
    port.restart = board_restart;
#ifdef ${NAME}_SAVED_BYTES
    port.flash = &flash;
    (void)${name}_restore(&state, &flash);
#else
    ${name}_init(&state);
#endif
    ${name}_link_init(&served, &state, &port);
    for (;;) (void)${name}_link_poll(&served);
}
