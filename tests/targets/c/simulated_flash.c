/* Runs net_store.c on a flash that loses power, fails and lies.
 *
 * Arguments: a scenario, the write size, the erased value, and what a cut leaves. */

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net_store.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)
#define MOST_BYTES 2048
#define FRESH 0 /* The number of the state that net_init gives. */

enum { CLEAN, RANDOM_BITS, BAD_ECC, WEAK };          /* What a cut leaves. */
enum { REFUSES, FAILS_LATE, DOES_NOTHING, FLIPS_A_BIT }; /* How a call goes wrong. */

typedef struct {
    unsigned char bytes[MOST_BYTES], is_blank[MOST_BYTES], is_torn[MOST_BYTES];
} cells;

static cells chip;
static net_flash flash;
static net_state state, states[5];
static jmp_buf power_cut;
static long bytes_to_cut = -1, calls_to_fault = -1;
static int erased, tear, fault, has_faded, faulty_read;

static int is_faulty(void) { return calls_to_fault >= 0 && calls_to_fault-- == 0; }

static int read_chip(void *context, uint32_t offset, void *bytes, uint32_t count) {
    CHECK(context == &chip && offset + count <= 2 * flash.slot_bytes);
    memcpy(bytes, chip.bytes + offset, count);
    if (fault <= FAILS_LATE && is_faulty()) {
        memset(bytes, 0x7f, count);
        faulty_read = 1;
        return fault == REFUSES ? -1 : NET_ERROR_DAMAGED; /* A driver's code may equal ours. */
    }
    for (uint32_t i = 0; tear >= BAD_ECC && i < count; i++) {
        if (tear == BAD_ECC && (chip.is_torn[offset + i] || chip.is_blank[offset + i])) {
            return NET_FLASH_UNREADABLE;
        }
        if (tear == WEAK && has_faded && chip.is_torn[offset + i]) ((unsigned char *)bytes)[i] ^= 4;
    }
    return 0;
}

/* An erase has no `bytes`. Real flash works on all bytes at once, so a cut can tear all the rest. */
static int change(uint32_t offset, const unsigned char *bytes, uint32_t count) {
    const int goes_wrong = is_faulty();
    if (goes_wrong && fault == REFUSES) return -1;
    int is_cut = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t at = offset + i;
        unsigned char value = bytes ? bytes[i] : (unsigned char)erased;
        is_cut |= bytes_to_cut >= 0 && bytes_to_cut-- == 0;
        if (is_cut && tear == CLEAN) break;
        CHECK(!bytes || chip.is_blank[at]);
        chip.is_blank[at] = !bytes && !is_cut;
        chip.is_torn[at] = (unsigned char)is_cut;
        if (goes_wrong && fault == DOES_NOTHING) continue;
        if (is_cut && tear == RANDOM_BITS) value ^= (value ^ chip.bytes[at]) & rand() & rand();
        /* A write can only move bits away from the erased value. */
        if (bytes) value = (unsigned char)(erased ^ ((value ^ erased) | (chip.bytes[at] ^ erased)));
        chip.bytes[at] = value ^ (goes_wrong && fault == FLIPS_A_BIT && i == 0);
    }
    if (is_cut) longjmp(power_cut, 1);
    return goes_wrong && fault == FAILS_LATE;
}

static int erase_chip(void *context, uint32_t offset, uint32_t count) {
    CHECK(context == &chip && count == flash.slot_bytes && (offset == 0 || offset == count));
    return change(offset, NULL, count);
}

static int write_chip(void *context, uint32_t offset, const void *bytes, uint32_t count) {
    CHECK(context == &chip && count == flash.write_bytes && offset % count == 0);
    CHECK(offset + count <= 2 * flash.slot_bytes && (uintptr_t)bytes % 8 == 0);
    return change(offset, bytes, count);
}

static void train(net_state *learner) {
    const net_input_t input[NET_INPUT_SIZE] = {1};
    const float target[NET_TARGET_SIZE] = {1};
    net_train(learner, input, target);
    net_flush(learner);
}

/* The number of the state after a reboot. */
static int restored(int *error) {
    memset(&state, 0x7b, sizeof state);
    *error = net_restore(&state, &flash);
    net_saved(&state);
    for (int n = 0; n < 5; n++) {
        if (memcmp(&state.saved, &states[n].saved, NET_SAVED_BYTES)) continue;
        CHECK((n == FRESH) == (*error != 0));
        return n;
    }
    CHECK(!"a state that was stored");
    return -1;
}

static int rebooted(void) {
    int error;
    const int number = restored(&error);
    CHECK(error == 0 || error == NET_ERROR_EMPTY);
    return number;
}

static int is_cut_while_storing(int number, long byte) {
    bytes_to_cut = byte;
    if (setjmp(power_cut)) return 1;
    CHECK(net_store(&states[number], &flash) == 0);
    bytes_to_cut = -1;
    return 0;
}

/* Cuts the store of state `number` at every byte, and after each cut the next store too. */
static long cut_everywhere(int number, int depth, int oldest) {
    const cells before = chip;
    const int old = rebooted();
    long cuts = 0;
    for (long byte = 0;; byte++, cuts++) {
        chip = before;
        if (!is_cut_while_storing(number, byte)) break;
        const int now = rebooted();
        CHECK(now == old || now == number);
        if (tear == WEAK) { /* What was torn read well so far. Losing it must not lose all. */
            has_faded = 1;
            CHECK(rebooted() >= oldest);
            has_faded = 0;
        }
        if (depth > 1) {
            cuts += cut_everywhere(number + 1, depth - 1, oldest);
        } else if (byte % 16 == 0) {
            CHECK(net_store(&states[number], &flash) == 0 && rebooted() == number);
        }
    }
    CHECK(rebooted() == number);
    return cuts;
}

/* Makes each call of a store go wrong in turn. */
static long fail_everywhere(int number) {
    const cells before = chip;
    const int old = rebooted();
    long reported = 0;
    for (fault = REFUSES; fault <= FLIPS_A_BIT; fault++) {
        for (long call = 0, is_reached = 1; is_reached; call++) {
            chip = before;
            calls_to_fault = call, faulty_read = 0;
            const int error = net_store(&states[number], &flash);
            is_reached = calls_to_fault < 0;
            calls_to_fault = -1;
            CHECK(error == (faulty_read ? NET_ERROR_READ : error ? NET_ERROR_WRITE : 0));
            CHECK(error || !is_reached || fault > FAILS_LATE);
            CHECK(rebooted() == (error ? old : number));
            reported += error != 0;
        }
    }
    fault = REFUSES;
    for (long call = 0;; call++) {
        int error;
        calls_to_fault = call;
        restored(&error);
        if (calls_to_fault >= 0) break;
        CHECK(error == NET_ERROR_READ);
    }
    calls_to_fault = -1;
    return reported;
}

int main(int count, char **words) {
    CHECK(count == 5);
    const uint32_t unit = (uint32_t)atoi(words[2]);
    const net_flash given = {read_chip, erase_chip, write_chip, &chip, NET_SLOT_BYTES(unit), unit};
    flash = given, erased = atoi(words[3]), tear = atoi(words[4]);
    CHECK(2 * flash.slot_bytes <= MOST_BYTES);
    memset(chip.bytes, erased, MOST_BYTES);
    net_init(&states[FRESH]);
    for (int n = 0; n < 5; n++) {
        if (n) states[n] = states[n - 1], train(&states[n]);
        net_saved(&states[n]);
    }
    /* From an empty flash, from one slot in use, and from two. */
    for (int n = 1; n <= 3; n++) {
        const int depth = strcmp(words[1], "two_cuts") ? 1 : 2;
        printf("%ld\n", strcmp(words[1], "faults") ? cut_everywhere(n, depth, n - 1) : fail_everywhere(n));
    }
    return 0;
}
