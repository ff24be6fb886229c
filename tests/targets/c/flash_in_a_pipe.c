/* Restores from the flash on stdin, trains and stores as often as asked, and writes to stdout: the
 * errors of the restore and of the last store, the restored state, the last state, and the flash.
 *
 * Arguments: the slot's size, the write size, and the number of stores. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net_store.h"

static int get(void *chip, uint32_t offset, void *bytes, uint32_t count) {
    return !memcpy(bytes, (char *)chip + offset, count);
}

static int wipe(void *chip, uint32_t offset, uint32_t count) {
    return !memset((char *)chip + offset, 0xff, count);
}

static int put(void *chip, uint32_t offset, const void *bytes, uint32_t count) {
    return !memcpy((char *)chip + offset, bytes, count);
}

int main(int count, char **words) {
    static net_state state, restored;
    const net_input_t input[NET_INPUT_SIZE] = {1};
    const float target[NET_TARGET_SIZE] = {1};
    const uint32_t slot_bytes = (uint32_t)atoi(words[1]), unit = (uint32_t)atoi(words[2]);
    const net_flash flash = {get, wipe, put, malloc(2 * slot_bytes), slot_bytes, unit};
    if (count != 4 || fread(flash.context, slot_bytes, 2, stdin) != 2) return 1;
    memset(&state, 0x7b, sizeof state);
    putchar(net_restore(&state, &flash));
    restored = state;
    int error = 0;
    for (int left = atoi(words[3]); left > 0; left--) {
        net_train(&state, input, target);
        net_flush(&state);
        error = net_store(&state, &flash);
    }
    putchar(error);
    fwrite(net_saved(&restored), NET_SAVED_BYTES, 1, stdout);
    fwrite(net_saved(&state), NET_SAVED_BYTES, 1, stdout);
    fwrite(flash.context, slot_bytes, 2, stdout);
    free(flash.context);
    return 0;
}
