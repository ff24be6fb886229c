$banner

/* A slot holds a header, a mark and a saved state. They are written in the order state, header,
 * mark, and never into the slot that a restore would load.
 *
 * Bytes whose write was cut may read well today and badly tomorrow. The mark shows that the
 * header's write came to its end, so its slot can be trusted while the other one is erased. */

#include "${name}_store.h"

#include <stddef.h>
#include <string.h>

#define MAGIC ${magic}u /* Starts the header, and is the mark. */
#define SLOT_VERSION $version
#define LARGEST_UNIT 256

typedef struct {
    uint32_t magic, version, slot_bytes, write_bytes, sequence, state_bytes, state_crc, crc;
} slot_header;

typedef struct {
    slot_header header;
    uint32_t offset;
    int error; /* 0 if it holds a whole state. */
    int is_marked;
} slot_report;

/* The CRC-32 of zlib. `crc` is that of the bytes before these, or 0. */
static uint32_t crc_after(uint32_t crc, const void *bytes, uint32_t count) {
    static const uint32_t by_two_bits[4] = {0, 0x76dc4190, 0xedb88320, 0x9b64c2b0};
    crc = ~crc;
    for (uint32_t i = 0; i < count; i++) {
        crc ^= ((const unsigned char *)bytes)[i];
        for (int pair = 0; pair < 4; pair++) crc = crc >> 2 ^ by_two_bits[crc & 3];
    }
    return ~crc;
}

static uint32_t header_crc(const slot_header *header) {
    return crc_after(0, header, offsetof(slot_header, crc));
}

static uint32_t mark_offset(const slot_header *header) {
    return ${NAME}_IN_UNITS((uint32_t)sizeof *header, header->write_bytes);
}

static uint32_t state_offset(const slot_header *header) {
    return mark_offset(header) + ${NAME}_IN_UNITS(4, header->write_bytes);
}

static int is_usable(const ${name}_flash *flash) {
    const uint32_t unit = flash->write_bytes;
    return flash->read && flash->erase && flash->write && unit >= 1 && unit <= LARGEST_UNIT &&
           flash->slot_bytes % unit == 0 && flash->slot_bytes >= ${NAME}_SLOT_BYTES(unit) &&
           flash->slot_bytes <= UINT32_MAX / 2;
}

static int read_bytes(const ${name}_flash *flash, uint32_t offset, void *bytes, uint32_t count) {
    const int result = (flash->read)(flash->context, offset, bytes, count);
    if (result == ${NAME}_FLASH_UNREADABLE) return ${NAME}_ERROR_DAMAGED;
    return result ? ${NAME}_ERROR_READ : 0;
}

static int write_bytes(const ${name}_flash *flash, uint32_t offset, const void *bytes, uint32_t count) {
    uint64_t unit[LARGEST_UNIT / 8];
    const uint32_t size = flash->write_bytes;
    for (uint32_t done = 0; done < count; done += size) {
        memset(unit, 0xff, size);
        memcpy(unit, (const char *)bytes + done, count - done < size ? count - done : size);
        if ((flash->write)(flash->context, offset + done, unit, size)) return ${NAME}_ERROR_WRITE;
    }
    return 0;
}

static int check_header(const ${name}_flash *flash, const slot_header *header) {
    if (header->magic != MAGIC || header->crc != header_crc(header)) return ${NAME}_ERROR_EMPTY;
    if (header->version != SLOT_VERSION) return ${NAME}_ERROR_VERSION;
    if (header->slot_bytes != flash->slot_bytes) return ${NAME}_ERROR_FOREIGN;
    if (header->write_bytes < 1 || header->write_bytes > LARGEST_UNIT ||
        state_offset(header) > flash->slot_bytes ||
        header->state_bytes > flash->slot_bytes - state_offset(header)) {
        return ${NAME}_ERROR_DAMAGED;
    }
    return 0;
}

static int check_contents(const ${name}_flash *flash, const slot_report *slot) {
    uint64_t piece[8];
    uint32_t crc = 0, offset = slot->offset + state_offset(&slot->header);
    for (uint32_t left = slot->header.state_bytes; left > 0;) {
        const uint32_t count = left < sizeof piece ? left : (uint32_t)sizeof piece;
        const int error = read_bytes(flash, offset, piece, count);
        if (error) return error;
        crc = crc_after(crc, piece, count);
        offset += count;
        left -= count;
    }
    return crc == slot->header.state_crc ? 0 : ${NAME}_ERROR_DAMAGED;
}

/* Fills in the header and `is_marked` of the slot at `slot->offset`, and returns its error. */
static int inspect(const ${name}_flash *flash, slot_report *slot) {
    uint32_t mark = 0;
    int error = read_bytes(flash, slot->offset, &slot->header, sizeof slot->header);
    if (error) return error == ${NAME}_ERROR_READ ? error : ${NAME}_ERROR_EMPTY;
    error = check_header(flash, &slot->header);
    if (error) return error;
    error = read_bytes(flash, slot->offset + mark_offset(&slot->header), &mark, sizeof mark);
    if (error == ${NAME}_ERROR_READ) return error;
    slot->is_marked = !error && mark == MAGIC;
    return check_contents(flash, slot);
}

static int is_better(const slot_report *slot, const slot_report *other) {
    /* A slot that cannot be read may be the newest, so its error comes before all else. */
    if (other->error == ${NAME}_ERROR_READ) return 0;
    if (slot->error == ${NAME}_ERROR_READ) return 1;
    if (slot->error || other->error) {
        return !slot->error || other->error == ${NAME}_ERROR_EMPTY;
    }
    if (slot->is_marked != other->is_marked) return slot->is_marked;
    /* The sequence wraps. Of two slots with no mark, the newer is the one whose write was cut. */
    const int is_newer =
            (uint32_t)(other->header.sequence - slot->header.sequence) > UINT32_MAX / 2;
    return slot->is_marked ? is_newer : !is_newer;
}

/* The slot to load and to keep, or else the one whose error says most. */
static slot_report current_slot(const ${name}_flash *flash) {
    slot_report slots[2];
    memset(slots, 0, sizeof slots);
    slots[1].offset = flash->slot_bytes;
    for (int i = 0; i < 2; i++) slots[i].error = inspect(flash, &slots[i]);
    return slots[is_better(&slots[1], &slots[0])];
}

int ${name}_restore(${name}_state *state, const ${name}_flash *flash) {
    ${name}_init(state);
    if (!is_usable(flash)) return ${NAME}_ERROR_LAYOUT;
    const slot_report slot = current_slot(flash);
    if (slot.error) return slot.error;

    /* It goes straight to its place, since RAM may have no room for a copy. Other firmware may
     * have stored more than fits there. Then ${name}_load checks the part that does. */
    const int fits = slot.header.state_bytes <= ${NAME}_SAVED_BYTES;
    const uint32_t count = fits ? slot.header.state_bytes : ${NAME}_SAVED_BYTES;
    int error = ${NAME}_ERROR_READ;
    if (!read_bytes(flash, slot.offset + state_offset(&slot.header), &state->saved, count) &&
        (!fits || crc_after(0, &state->saved, count) == slot.header.state_crc)) {
        error = ${name}_load(state, &state->saved);
    }
    if (error) ${name}_init(state);
    return error;
}

static int write_slot(const ${name}_flash *flash, uint32_t offset, const slot_header *header,
                      const void *saved) {
    slot_report written;
    if (write_bytes(flash, offset + state_offset(header), saved, header->state_bytes) ||
        write_bytes(flash, offset, header, sizeof *header) ||
        write_bytes(flash, offset + mark_offset(header), &header->magic, sizeof header->magic)) {
        return ${NAME}_ERROR_WRITE;
    }
    memset(&written, 0, sizeof written);
    written.offset = offset;
    const int error = inspect(flash, &written);
    if (error == ${NAME}_ERROR_READ) return error;
    return error || !written.is_marked || written.header.crc != header->crc ? ${NAME}_ERROR_WRITE : 0;
}

int ${name}_store(${name}_state *state, const ${name}_flash *flash) {
    if (!is_usable(flash)) return ${NAME}_ERROR_LAYOUT;
    const slot_report kept = current_slot(flash);
    if (kept.error == ${NAME}_ERROR_READ) return kept.error;

    const uint32_t offset = kept.offset ? 0 : flash->slot_bytes;
    const void *saved = ${name}_saved(state);
    slot_header header;
    header.magic = MAGIC;
    header.version = SLOT_VERSION;
    header.slot_bytes = flash->slot_bytes;
    header.write_bytes = flash->write_bytes;
    header.sequence = kept.error ? 0 : kept.header.sequence + 1;
    header.state_bytes = ${NAME}_SAVED_BYTES;
    header.state_crc = crc_after(0, saved, ${NAME}_SAVED_BYTES);
    header.crc = header_crc(&header);

    if ((flash->erase)(flash->context, offset, flash->slot_bytes)) return ${NAME}_ERROR_WRITE;
    const int error = write_slot(flash, offset, &header, saved);
    /* A write that failed may have worked all the same, and the error promises the old state. */
    if (error) (void)(flash->erase)(flash->context, offset, flash->slot_bytes);
    return error;
}
