/* What start.c offers a program on one of QEMU's Cortex-M boards. */
#ifndef START_H
#define START_H

#include <stdint.h>

#define FAULT_STATUS 70 /* QEMU's exit status after a fault. */

enum { HOST_OPEN = 0x01, HOST_WRITE = 0x05, HOST_READ = 0x06, HOST_SEEK = 0x0a, HOST_EXIT = 0x20 };

/* Asks QEMU for one of the operations of Arm's semihosting. */
uint32_t ask_host(uint32_t operation, uint32_t first, uint32_t second, uint32_t third);

/* Ends QEMU. */
void leave(int status);

#endif
