/* Runs the self-test, answers once, and then serves om.connect on the first UART. */

#include <stdio.h>

#include "driver/uart.h"
#include "esp_system.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "${name}_link.h"

#define BUFFER_BYTES 1024

static ${name}_state state; /* Too large for most stacks. */
static ${name}_link served;
static ${name}_port port;
$answering

/* Waiting lets other tasks run. */
static int read_byte(void *context) {
    uint8_t byte;
    (void)context;
    return uart_read_bytes(UART_NUM_0, &byte, 1, pdMS_TO_TICKS(100)) == 1 ? byte : -1;
}

static void write_byte(void *context, uint8_t byte) {
    (void)context;
    uart_write_bytes(UART_NUM_0, &byte, 1);
}

static uint32_t microseconds(void *context) {
    (void)context;
    return (uint32_t)esp_timer_get_time();
}

static void restart(void *context) {
    (void)context;
    uart_wait_tx_done(UART_NUM_0, pdMS_TO_TICKS(100));
    esp_restart();
}

void app_main(void) {
    const int failed_check = ${name}_selftest(&state);
    if (failed_check) printf("the self-test failed at check %d\n", failed_check);
    else puts("the self-test passed");
    ${name}_init(&state);
    printf("the answer is %d\n", answer());

    ESP_ERROR_CHECK(uart_driver_install(UART_NUM_0, BUFFER_BYTES, 0, 0, NULL, 0));
    port.read_byte = read_byte;
    port.write_byte = write_byte;
    port.clock = microseconds;
    port.clock_hz = 1000000;
    port.restart = restart;
    ${name}_link_init(&served, &state, &port);
    for (;;) (void)${name}_link_poll(&served);
}
