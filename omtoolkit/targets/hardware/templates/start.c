/* From reset to main on a Cortex-M. */
#include "start.h"

#include <string.h>

#define APPLICATION_EXIT 0x20026u
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)

extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];
int main(void);

uint32_t ask_host(uint32_t operation, uint32_t first, uint32_t second, uint32_t third) {
    const uint32_t arguments[] = {first, second, third};
    register uint32_t result __asm__("r0") = operation;
    register const uint32_t *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

void leave(int status) {
    for (;;) ask_host(HOST_EXIT, APPLICATION_EXIT, (uint32_t)status, 0);
}

static void fault(void) {
    leave(FAULT_STATUS);
}

void reset(void) {
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xFu << 20; /* Turns on the FPU, and Helium with it. */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    leave(main());
}

/* The other faults are disabled, so each becomes a hard fault. */
__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
