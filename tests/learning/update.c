/* The firmware `first` stores a lesson, and `later` restores it from the same flash. */
#include <stdio.h>
#include <string.h>

#include "first_store.h"
#include "later_store.h"

static unsigned char sectors[2 * LATER_SLOT_BYTES(8)];

static int read_sectors(void *start, uint32_t offset, void *bytes, uint32_t count) {
    memcpy(bytes, (unsigned char *)start + offset, count);
    return 0;
}

static int erase_sectors(void *start, uint32_t offset, uint32_t count) {
    memset((unsigned char *)start + offset, 0xff, count);
    return 0;
}

static int write_sectors(void *start, uint32_t offset, const void *bytes, uint32_t count) {
    memcpy((unsigned char *)start + offset, bytes, count);
    return 0;
}

#define FLASH {read_sectors, erase_sectors, write_sectors, sectors, sizeof sectors / 2, 8}

int main(void) {
    static const first_flash before = FLASH;
    static const later_flash after = FLASH;
    static const first_input_t input[FIRST_INPUT_SIZE];
    static first_state first;
    static later_state later;
    first_init(&first);
    if (first_learn(&first, input, 2) || first_store(&first, &before)) return 1;
    if (later_restore(&later, &after)) return 2;
    if (later_learn(&later, input, LATER_CLASSES - 1) || later_store(&later, &after)) return 3;
    if (first_restore(&first, &before) != FIRST_ERROR_FOREIGN) return 4;
    return fwrite(sectors, sizeof sectors, 1, stdout) != 1;
}
