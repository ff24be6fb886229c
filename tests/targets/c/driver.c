/* Runs one exported library, named net, as commands on the standard input say.
 * Before each step, all of the arena that the schedule calls dead is spoiled and poisoned.
 *
 * sanitized.py includes this after net.c, and after dead_ranges.h, which has ARENA_BYTES and `dead`:
 * rows of step, start and end. That file also has the bytes of each argument, and PREDICT and TRAIN,
 * which take the arguments from an array. It defines DRIVE as another name for each library. */

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void before_step(void *state, int step) {
    char *arena = (char *)state + NET_RAM_BYTES - ARENA_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(arena, ARENA_BYTES);
    for (size_t row = 0; row < sizeof dead / sizeof dead[0]; row++) {
        if (dead[row][0] == step) {
            const size_t bytes = (size_t)(dead[row][2] - dead[row][1]);
            memset(arena + dead[row][1], 0xff, bytes);
            ASAN_POISON_MEMORY_REGION(arena + dead[row][1], bytes);
        }
    }
}

/* On the heap and of the exact size, so that ASan sees a read past either end. */
static void *received(size_t bytes) {
    void *block = malloc(bytes);
    if (fread(block, 1, bytes, stdin) != bytes) abort();
    return block;
}

int DRIVE(void) {
    net_state *state = malloc(sizeof *state);
    memset(state, 0xa5, sizeof *state);
    net_init(state);
    for (int command; (command = getchar()) != EOF;) {
        void *arrays[INPUTS + OUTPUTS] = {NULL};
        if (command == 'p' || command == 't') {
            for (int n = 0; n < INPUTS; n++) arrays[n] = received(input_bytes[n]);
        }
        if (command == 'p') {
            for (int n = 0; n < OUTPUTS; n++) arrays[INPUTS + n] = malloc(output_bytes[n]);
            PREDICT(state, arrays);
            for (int n = 0; n < OUTPUTS; n++) fwrite(arrays[INPUTS + n], 1, output_bytes[n], stdout);
        }
#ifdef HAS_RESET
        if (command == 'r') net_reset(state);
#endif
#ifdef NET_SAVED_BYTES
        if (command == 't') {
            for (int n = 0; n < OUTPUTS; n++) arrays[INPUTS + n] = received(target_bytes[n]);
            const float loss = TRAIN(state, arrays);
            fwrite(&loss, sizeof loss, 1, stdout);
        }
        if (command == 'f') net_flush(state);
        if (command == 's') fwrite(net_saved(state), 1, NET_SAVED_BYTES, stdout);
        if (command == 'l') {
            arrays[0] = received(NET_SAVED_BYTES + 1);
            putchar(net_load(state, (char *)arrays[0] + 1)); /* They need not be aligned. */
        }
#endif
        ASAN_UNPOISON_MEMORY_REGION(state, sizeof *state);
        for (int n = 0; n < INPUTS + OUTPUTS; n++) free(arrays[n]);
    }
    free(state);
    return 0;
}
