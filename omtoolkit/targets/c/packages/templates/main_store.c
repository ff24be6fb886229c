
#ifdef ${NAME}_EXAMPLE_STORE /* Then it needs ${name}_store.c too. */

#include <string.h>

#include "${name}_store.h"

/* This stands for two sectors of flash. Put your board's driver in the three functions. */
#define WRITE_BYTES 8
static unsigned char sectors[2 * ${NAME}_SLOT_BYTES(WRITE_BYTES)];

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

static const ${name}_flash flash = {
    read_sectors, erase_sectors, write_sectors, sectors, sizeof sectors / 2, WRITE_BYTES,
};

static void recall_learning(void) {
    const int error = ${name}_restore(&state, &flash);
    if (error == ${NAME}_ERROR_EMPTY) puts("nothing was saved yet, so it starts afresh");
    else if (error) printf("restoring failed with error %d, so it starts afresh\n", error);
}

static void keep_learning(void) {
    const int error = ${name}_store(&state, &flash);
    if (error) printf("storing failed with error %d\n", error);
    else puts("the state is stored");
}

#else

/* This stands for a file. In flash, a power cut would tear it: see ${NAME}_EXAMPLE_STORE above. */
static unsigned char file[${NAME}_SAVED_BYTES];

static void recall_learning(void) {
    if (${name}_load(&state, file) != 0) puts("nothing was saved yet, so it starts afresh");
}

static void keep_learning(void) {
    const unsigned char *saved = (const unsigned char *)${name}_saved(&state);
    for (int i = 0; i < ${NAME}_SAVED_BYTES; i++) file[i] = saved[i];
}

#endif
