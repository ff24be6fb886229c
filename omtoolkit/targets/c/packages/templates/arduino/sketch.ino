/* Runs the self-test, answers once, and then serves om.connect at 115,200 baud. Close the serial
 * monitor before you connect. */

#include <Arduino.h>
#include <${name}.h>
#include <${name}_link.h>

static ${name}_state state; /* Too large for most stacks. */
static ${name}_link served;
static ${name}_port port;
$answering

static int read_byte(void *) {
    return Serial.read();
}

static void write_byte(void *, uint8_t value) {
    Serial.write(value);
}

static uint32_t microseconds(void *) {
    return (uint32_t)micros();
}

void setup() {
    Serial.begin(115200);
    while (!Serial && millis() < 5000) delay(10); /* A USB port takes a while to open. */

    const int failed_check = ${name}_selftest(&state);
    if (failed_check) {
        Serial.print("the self-test failed at check ");
        Serial.println(failed_check);
    } else {
        Serial.println("the self-test passed");
    }
    ${name}_init(&state);
    Serial.print("the answer is ");
    Serial.println(answer());

    port.read_byte = read_byte;
    port.write_byte = write_byte;
    port.clock = microseconds;
    port.clock_hz = 1000000;
    ${name}_link_init(&served, &state, &port);
}

void loop() {
    (void)${name}_link_poll(&served);
}
