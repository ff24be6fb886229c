/* Reads, writes and calls as QEMU's standard input says, and ends when that does. It needs an FPU. */
#include "start.h"

enum { READ, WRITE, CALL };
enum { FOR_READING = 1, FOR_WRITING = 5 };

typedef struct {
    uint32_t action, address;
    uint32_t size_or_stack; /* The bytes to read or write, or the stack pointer of a call. */
    uint32_t registers[4];  /* A call's arguments. Afterwards, its integer and its float result. */
} request;

static void transfer(uint32_t operation, uint32_t file, uint32_t address, uint32_t size) {
    while (size) {
        const uint32_t left = ask_host(operation, file, address, size);
        if (left >= size) leave(0);
        address += size - left;
        size = left;
    }
}

/* On the stack that the request names, so that none of the monitor's own is measured. */
__attribute__((naked, noinline)) static void call(uint32_t *registers, uint32_t address,
                                                  uint32_t stack) {
    __asm__("push {r4, r5, r6, lr}\n mov r4, r0\n mov r5, sp\n mov r6, r1\n mov sp, r2\n"
            "ldm r4, {r0-r3}\n blx r6\n"
            "mov sp, r5\n str r0, [r4]\n vstr s0, [r4, #4]\n pop {r4, r5, r6, pc}");
}

int main(void) {
    static const char console[] = ":tt";
    const uint32_t input = ask_host(HOST_OPEN, (uint32_t)console, FOR_READING, sizeof console - 1);
    const uint32_t output = ask_host(HOST_OPEN, (uint32_t)console, FOR_WRITING, sizeof console - 1);
    for (;;) {
        request next;
        transfer(HOST_READ, input, (uint32_t)&next, sizeof next);
        if (next.action == READ) {
            transfer(HOST_WRITE, output, next.address, next.size_or_stack);
        } else if (next.action == WRITE) {
            transfer(HOST_READ, input, next.address, next.size_or_stack);
        } else {
            call(next.registers, next.address, next.size_or_stack);
            transfer(HOST_WRITE, output, (uint32_t)next.registers, 2 * sizeof(uint32_t));
        }
    }
}
