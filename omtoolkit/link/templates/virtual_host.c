/* A virtual board that is a program on the host. Its line is the standard input and output. */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "virtual-board.h"

#define NANOSECONDS_PER_TICK 10u

static int flash_file;

uint32_t board_start(void) {
    flash_file = open("flash.bin", O_RDWR | O_CLOEXEC);
    return 1000000000u / NANOSECONDS_PER_TICK;
}

int board_read_byte(void *context) {
    (void)context;
    fflush(stdout);
    const int byte = getchar();
    if (byte == EOF) exit(0);
    return byte;
}

void board_write_byte(void *context, uint8_t byte) {
    (void)context;
    putchar(byte);
}

uint32_t board_clock(void *context) {
    struct timespec now;
    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t nanoseconds = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
    return (uint32_t)(nanoseconds / NANOSECONDS_PER_TICK);
}

void board_restart(void *context) {
    (void)context;
    fflush(stdout);
    execl("./firmware", "firmware", (char *)NULL);
    exit(1);
}

void board_read_file(uint32_t offset, void *bytes, uint32_t count) {
    if (pread(flash_file, bytes, count, offset) < 0) exit(1);
}

int board_write_file(void *context, uint32_t offset, const void *bytes, uint32_t count) {
    (void)context;
    return pwrite(flash_file, bytes, count, offset) != (ssize_t)count;
}
