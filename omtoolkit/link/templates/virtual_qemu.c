/* A virtual board in QEMU. Its line is the first UART. */
#include "start.h"
#include "virtual-board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART(offset) REGISTER(${uart}u + (offset))
#define SYSTICK_CONTROL REGISTER(0xe000e010u)
#define SYSTICK_RELOAD REGISTER(0xe000e014u)
#define SYSTICK_COUNT REGISTER(0xe000e018u)
#define SYSTICK_MASK 0xffffffu
#define ENABLE_INTERRUPTS(word) REGISTER(0xe000e100u + 4u * (word))
#define CLEAR_INTERRUPTS(word) REGISTER(0xe000e280u + 4u * (word))
#define RESET_CONTROL REGISTER(0xe000ed0cu)
#define READ_AND_WRITE 3 /* The mode "r+b" of semihosting. */

#ifdef __ARM_ARCH_6M__ /* The micro:bit has Nordic's UART. */

enum { START_RX = 0, START_TX = 8, RX_READY = 0x108, TX_READY = 0x11c, INTERRUPT_ON = 0x304,
       ENABLE = 0x500, RX_BYTE = 0x518, TX_BYTE = 0x51c };

static void start_uart(void) {
    UART(ENABLE) = 4;
    UART(INTERRUPT_ON) = 1u << 2;
    UART(START_RX) = 1;
    UART(START_TX) = 1;
    (void)UART(RX_BYTE);
}

static int received(void) {
    if (!UART(RX_READY)) return -1;
    UART(RX_READY) = 0;
    return (int)(UART(RX_BYTE) & 0xffu);
}

void board_write_byte(void *context, uint8_t byte) {
    (void)context;
    UART(TX_READY) = 0;
    UART(TX_BYTE) = byte;
    while (!UART(TX_READY)) {}
}

#else /* The others have that of Arm's CMSDK. */

enum { BYTE = 0, STATUS = 4, CONTROL = 8, CLEAR_INTERRUPT = 12, DIVIDER = 16 };
enum { TX_FULL = 1, RX_FULL = 2, TX_ON = 1, RX_ON = 2, RX_INTERRUPT_ON = 8 };

static void start_uart(void) {
    UART(DIVIDER) = 16;
    UART(CONTROL) = TX_ON | RX_ON | RX_INTERRUPT_ON;
    (void)UART(BYTE); /* QEMU looks for more input only after a read. */
}

static int received(void) {
    UART(CLEAR_INTERRUPT) = RX_FULL;
    return (UART(STATUS) & RX_FULL) ? (int)(UART(BYTE) & 0xffu) : -1;
}

void board_write_byte(void *context, uint8_t byte) {
    (void)context;
    while (UART(STATUS) & TX_FULL) {}
    UART(BYTE) = byte;
}

#endif

static uint32_t flash_file;

uint32_t board_start(void) {
    static const char file_name[] = "flash.bin";
    flash_file = ask_host(HOST_OPEN, (uint32_t)file_name, READ_AND_WRITE, sizeof file_name - 1);
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_CONTROL = 5; /* It counts the processor's clock, and raises no interrupt. */
    /* No interrupt is ever taken. The UART's only wakes the core, so that QEMU can idle. */
    __asm__ volatile("cpsid i" ::: "memory");
    ENABLE_INTERRUPTS(0) = UINT32_MAX;
    ENABLE_INTERRUPTS(1) = UINT32_MAX;
    start_uart();
    return ${clock_hz}u;
}

int board_read_byte(void *context) {
    (void)context;
    for (;;) {
        CLEAR_INTERRUPTS(0) = UINT32_MAX;
        CLEAR_INTERRUPTS(1) = UINT32_MAX;
        const int byte = received();
        if (byte >= 0) return byte;
        __asm__ volatile("wfi");
    }
}

/* SysTick counts down in 24 bits, so this is right for spans of up to half a billion instructions. */
uint32_t board_clock(void *context) {
    static uint32_t ticks, last_count;
    const uint32_t count = SYSTICK_COUNT;
    (void)context;
    ticks += (last_count - count) & SYSTICK_MASK;
    last_count = count;
    return ticks;
}

void board_restart(void *context) {
    (void)context;
    RESET_CONTROL = 0x05fa0004u;
    for (;;) {}
}

void board_read_file(uint32_t offset, void *bytes, uint32_t count) {
    ask_host(HOST_SEEK, flash_file, offset, 0);
    ask_host(HOST_READ, flash_file, (uint32_t)bytes, count);
}

int board_write_file(void *context, uint32_t offset, const void *bytes, uint32_t count) {
    (void)context;
    ask_host(HOST_SEEK, flash_file, offset, 0);
    return ask_host(HOST_WRITE, flash_file, (uint32_t)bytes, count) != 0;
}
