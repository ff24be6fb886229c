/* What a virtual board offers its firmware. Its flash is the file flash.bin. */
#ifndef VIRTUAL_BOARD_H
#define VIRTUAL_BOARD_H

#include <stdint.h>

/* Returns the rate of board_clock. */
uint32_t board_start(void);

int board_read_byte(void *context);
void board_write_byte(void *context, uint8_t byte);
uint32_t board_clock(void *context);
void board_restart(void *context);

/* What lies beyond the end of the file is left as it was in `bytes`. */
void board_read_file(uint32_t offset, void *bytes, uint32_t count);
int board_write_file(void *context, uint32_t offset, const void *bytes, uint32_t count);

#endif
