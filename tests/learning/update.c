/* The firmware `first` stores a lesson, and `later` restores it from its example's flash. */
#include "first_store.h"

#define LATER_EXAMPLE_STORE
#define main example_main
#include "later_main.c"
#undef main

int main(void) {
    const first_flash before = {
        read_sectors, erase_sectors, write_sectors, sectors, flash.slot_bytes, WRITE_BYTES,
    };
    static first_state first;
    first_init(&first);
    if (first_learn(&first, input, 2) || first_store(&first, &before)) return 1;
    if (later_restore(&state, &flash)) return 2;
    if (later_learn(&state, input, LATER_CLASSES - 1) || later_store(&state, &flash)) return 3;
    if (first_restore(&first, &before) != FIRST_ERROR_FOREIGN) return 4;
    return fwrite(sectors, sizeof sectors, 1, stdout) != 1;
}
