/* Stands for Arduino's core, Zephyr and ESP-IDF on the host, as far as the examples use them.
 * The names and signatures are from their references. The UART is the standard input and output. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static inline int host_read(void) {
    fflush(stdout);
    const int byte = getchar();
    if (byte == EOF) exit(0);
    return byte;
}

static inline uint32_t host_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000000 + now.tv_nsec / 1000);
}

static inline void host_restart(void) {
    fflush(stdout);
    execl("./firmware", "firmware", (char *)NULL);
}

#if defined(ARDUINO)

struct Uart {
    void begin(unsigned long) {}
    explicit operator bool() { return true; }
    int read() { return host_read(); }
    size_t write(uint8_t byte) { return putchar(byte) != EOF; }
    void print(const char *text) { fputs(text, stdout); }
    void println(const char *text) { puts(text); }
    void println(int number) { printf("%d\n", number); }
};
static Uart Serial;
static inline unsigned long micros() { return host_microseconds(); }
static inline unsigned long millis() { return micros() / 1000; }
static inline void delay(unsigned long) {}

#elif defined(__ZEPHYR__)

struct device;
#define DT_CHOSEN(name) name##_node
#define zephyr_console_node 1
#define DEVICE_DT_GET(node) ((const struct device *)(node))
#define SYS_REBOOT_COLD 1
#define printk printf
static inline int uart_poll_in(const struct device *uart, unsigned char *byte) {
    *byte = (unsigned char)host_read();
    return 0;
}
static inline void uart_poll_out(const struct device *uart, unsigned char byte) { putchar(byte); }
static inline uint32_t k_cycle_get_32(void) { return host_microseconds(); }
static inline int sys_clock_hw_cycles_per_sec(void) { return 1000000; }
static inline int32_t k_msleep(int32_t milliseconds) { return 0; }
static inline void sys_reboot(int type) { host_restart(); }

#else

typedef enum { UART_NUM_0 } uart_port_t;
#define pdMS_TO_TICKS(milliseconds) ((milliseconds) / 10)
#define ESP_ERROR_CHECK(call) ((call) ? abort() : (void)0)
static inline int uart_driver_install(uart_port_t uart, int receive_bytes, int send_bytes,
                                      int events, void **queue, int flags) {
    return receive_bytes <= 128; /* It must exceed the hardware's buffer. */
}
static inline int uart_read_bytes(uart_port_t uart, void *bytes, uint32_t count, uint32_t ticks) {
    *(uint8_t *)bytes = (uint8_t)host_read();
    return 1;
}
static inline int uart_write_bytes(uart_port_t uart, const void *bytes, size_t count) {
    return (int)fwrite(bytes, 1, count, stdout);
}
static inline int uart_wait_tx_done(uart_port_t uart, uint32_t ticks) { return 0; }
static inline int64_t esp_timer_get_time(void) { return host_microseconds(); }
static inline void esp_restart(void) { host_restart(); }

#endif
