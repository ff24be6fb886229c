/* Keeps the saved state in two slots of flash, so that a power cut at any byte leaves the old state
 * or the new. It is optional: ${name}.c does not need it. */

#ifndef ${NAME}_STORE_H
#define ${NAME}_STORE_H

#include "${name}.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Your flash. The slots start at the offsets 0 and `slot_bytes`, and your functions add the
 * address. Each returns 0 once its work is done, and anything else if it failed. */
typedef struct {
    /* Any offset and count. See also ${NAME}_FLASH_UNREADABLE. */
    int (*read)(void *context, uint32_t offset, void *bytes, uint32_t count);
    /* One whole slot. The erased value does not matter. */
    int (*erase)(void *context, uint32_t offset, uint32_t count);
    /* One unit of `write_bytes`, at a multiple of that, once per erase. `bytes` is aligned as a
     * uint64_t is. */
    int (*write)(void *context, uint32_t offset, const void *bytes, uint32_t count);
    void *context;
    /* Whole sectors, and at least ${NAME}_SLOT_BYTES(write_bytes). It must stay the same in later
     * firmware, so leave room for the state to grow. */
    uint32_t slot_bytes;
    uint32_t write_bytes; /* From 1 to 256. It divides `slot_bytes`. */
} ${name}_flash;

/* Some flash cannot read bytes that are blank or half written, since they fail its ECC. `read` must
 * return this for them. Any other failure is taken for one that will pass, and stops the call. */
#define ${NAME}_FLASH_UNREADABLE 0x454343

/* The least that a slot needs: a header, a mark and the saved state, each in whole units. */
#define ${NAME}_IN_UNITS(bytes, unit) (((bytes) + (unit) - 1) / (unit) * (unit))
#define ${NAME}_SLOT_BYTES(unit) \
    (${NAME}_IN_UNITS(32, unit) + ${NAME}_IN_UNITS(4, unit) + ${NAME}_IN_UNITS(${NAME}_SAVED_BYTES, unit))

/* Call this in place of ${name}_init. It loads the newest whole state and returns 0. After an error
 * the state is as ${name}_init leaves it. Beside the errors below, ${NAME}_ERROR_FOREIGN and
 * ${NAME}_ERROR_VERSION mean that other firmware stored it, and ${NAME}_ERROR_DAMAGED that it decayed. */
int ${name}_restore(${name}_state *state, const ${name}_flash *flash);

/* Writes ${name}_saved(state) over the older slot, and reads it back. Returns 0, or an error that keeps
 * the old state in flash. Nothing may use the state until it returns. */
int ${name}_store(${name}_state *state, const ${name}_flash *flash);

#define ${NAME}_ERROR_EMPTY 16  /* Nothing was stored yet. */
#define ${NAME}_ERROR_READ 17   /* A read failed. Restore again before you store over a good state. */
#define ${NAME}_ERROR_WRITE 18  /* An erase or a write failed, or left other bytes than it was given. */
#define ${NAME}_ERROR_LAYOUT 19 /* A function is missing, or a size breaks the rules above. */

#ifdef __cplusplus
}
#endif

#endif
