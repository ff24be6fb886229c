/* Runs the self-test, answers once, and then serves om.connect on the console's UART. */

#include <zephyr/drivers/uart.h>
#include <zephyr/kernel.h>
#include <zephyr/sys/reboot.h>

#include "${name}_link.h"

static const struct device *const uart = DEVICE_DT_GET(DT_CHOSEN(zephyr_console));

static ${name}_state state; /* Too large for most stacks. */
static ${name}_link served;
static ${name}_port port;
$answering

static int read_byte(void *context) {
    unsigned char byte;
    (void)context;
    return uart_poll_in(uart, &byte) == 0 ? byte : -1;
}

static void write_byte(void *context, uint8_t byte) {
    (void)context;
    uart_poll_out(uart, byte);
}

static uint32_t cycles(void *context) {
    (void)context;
    return k_cycle_get_32();
}

static void restart(void *context) {
    (void)context;
    k_msleep(50); /* For the last bytes to go out. */
    sys_reboot(SYS_REBOOT_COLD);
}

int main(void) {
    const int failed_check = ${name}_selftest(&state);
    if (failed_check) printk("the self-test failed at check %d\n", failed_check);
    else printk("the self-test passed\n");
    ${name}_init(&state);
    printk("the answer is %d\n", answer());

    port.read_byte = read_byte;
    port.write_byte = write_byte;
    port.clock = cycles;
    port.clock_hz = (uint32_t)sys_clock_hw_cycles_per_sec();
    port.restart = restart;
    ${name}_link_init(&served, &state, &port);
    /* It never sleeps, or the UART would lose bytes. Beside other threads, fill a buffer from the
     * UART's interrupt, and read from that. */
    for (;;) (void)${name}_link_poll(&served);
}
