$banner

/* The board's side of om.connect. It only ever answers, one reply for each request.
 *
 * A frame is a header, data and a CRC-32, between two FLAG bytes. It has no field for its length.
 * A damaged frame gets no reply, so the notebook sends it again. If only the reply was lost, the
 * same reply goes out again, and the request is not carried out twice. */

#include "${name}_link.h"

#include <stddef.h>
#include <string.h>

#define LINK_VERSION $version
#define FLAG 0x7e
#define ESCAPE 0x7d /* It stands before a FLAG or an ESCAPE in a frame, which is then flipped. */
#define FLIP 0x20
#define CRC_BYTES 4
#define TOO_LONG (${NAME}_LINK_FRAME_BYTES + 1)
#define MOST_DATA_BYTES (${NAME}_LINK_FRAME_BYTES - DATA - CRC_BYTES)

/* Where each field starts. A reply has a status in place of the command. */
enum { SESSION = 0, SEQUENCE = 4, COMMAND = 5, AREA = 6, FIRST = 7, SECOND = 11, DATA = 15 };
$enums

/* JSON that names the model, so that the notebook can refuse other firmware. */
$description

static uint32_t word_at(const uint8_t *bytes) {
    uint32_t word = 0;
    for (int i = 3; i >= 0; i--) word = (word << 8) | bytes[i];
    return word;
}

static void put_word(uint8_t *bytes, uint32_t word) {
    for (int i = 0; i < 4; i++) bytes[i] = (uint8_t)(word >> (8 * i));
}

/* The CRC-32 of zlib. */
static uint32_t crc_of(const uint8_t *bytes, uint32_t count) {
    uint32_t crc = UINT32_MAX;
    for (uint32_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ ((crc & 1u) ? 0xedb88320u : 0u);
    }
    return ~crc;
}

static uint32_t now(const ${name}_link *link) {
    return link->port->clock ? link->port->clock(link->port->context) : 0u;
}

static void send_reply(const ${name}_link *link) {
    const ${name}_port *port = link->port;
    port->write_byte(port->context, FLAG);
    for (uint32_t i = 0; i < link->reply_bytes; i++) {
        const uint8_t byte = link->reply[i];
        const int is_special = byte == FLAG || byte == ESCAPE;
        if (is_special) port->write_byte(port->context, ESCAPE);
        port->write_byte(port->context, is_special ? (uint8_t)(byte ^ FLIP) : byte);
    }
    port->write_byte(port->context, FLAG);
}

/* Any data is in the reply already. */
static void reply(${name}_link *link, uint8_t status, uint32_t first, uint32_t second,
                  uint32_t data_bytes) {
    memcpy(link->reply, link->request, FIRST);
    link->reply[COMMAND] = status;
    put_word(&link->reply[FIRST], first);
    put_word(&link->reply[SECOND], second);
    put_word(&link->reply[DATA + data_bytes], crc_of(link->reply, DATA + data_bytes));
    link->reply_bytes = DATA + data_bytes + CRC_BYTES;
    send_reply(link);
}

static void refuse(${name}_link *link) {
    reply(link, REFUSED, 0, 0, 0);
}

/* Takes one byte. Returns the length of the frame that it ends, or 0. */
static uint32_t take(${name}_link *link, uint8_t byte) {
    const uint32_t count = link->request_bytes;
    const int was_escaped = link->is_escaped;
    link->is_escaped = byte == ESCAPE;
    if (byte == FLAG) {
        link->request_bytes = 0;
        return count;
    }
    if (byte != ESCAPE && count < TOO_LONG) {
        if (count < sizeof link->request) {
            link->request[count] = was_escaped ? (uint8_t)(byte ^ FLIP) : byte;
        }
        link->request_bytes++;
    }
    return 0;
}

/* Returns the bytes of data in a whole new request, or -1 if none has come. */
static int32_t receive(${name}_link *link) {
    const uint8_t *request = link->request;
    uint32_t count = 0;
    /* Endless noise must not hold up the main loop. */
    for (int i = 0; i < 2 * TOO_LONG && !count; i++) {
        const int byte = link->port->read_byte(link->port->context);
        if (byte < 0) return -1;
        count = take(link, (uint8_t)byte);
    }
    if (count < DATA + CRC_BYTES || count >= TOO_LONG) return -1;
    count -= CRC_BYTES;
    if (crc_of(request, count) != word_at(&request[count])) return -1;
    if (request[COMMAND] >= DONE) return -1; /* An echo of a reply. */
    if (link->reply_bytes && memcmp(link->reply, request, COMMAND) == 0) {
        send_reply(link);
        return -1;
    }
    if (request[COMMAND] != HELLO && (!link->session || link->session != word_at(request))) {
        reply(link, RESTARTED, 0, 0, 0);
        return -1;
    }
    return (int32_t)(count - DATA);
}

#ifdef ${NAME}_TRACE

#define STEPS $steps
#define IN_STATE(member, bytes) STATE, (int32_t)offsetof(${name}_state, member) + (bytes)

/* What each step leaves until the next one starts. A tensor of -1 means nothing to read. */
static const struct {
    int32_t step, kernel, tensor, area, offset;
} outputs[] = {
$outputs
};

/* ${name}.c has no pointer to the link, so the call that is being traced is noted here. */
static struct {
    ${name}_link *link;
    uint32_t how, started;
    int step;
    uint32_t ticks[STEPS + 1]; /* The last is for all that is no step of the model. */
} trace;

#endif

typedef struct {
    const uint8_t *readable;
    uint8_t *writable;
    size_t size_bytes;
} span;

static span read_only(const void *start, size_t size_bytes) {
    const span found = {(const uint8_t *)start, NULL, size_bytes};
    return found;
}

static span writable(void *start, size_t size_bytes) {
    const span found = {(const uint8_t *)start, (uint8_t *)start, size_bytes};
    return found;
}

/* The memory that the request names. */
static span area_of(${name}_link *link) {
    switch (link->request[AREA]) {
    case ABOUT: return read_only(about, sizeof about);
#ifdef ${NAME}_SAVED_BYTES
    case SAVED: return writable(&link->state->saved, ${NAME}_SAVED_BYTES);
#endif
#ifdef ${NAME}_TRACE
    case STATE: return read_only(link->state, sizeof *link->state);
    case OUTPUTS: return read_only(outputs, sizeof outputs);
    case TICKS: return read_only(trace.ticks, sizeof trace.ticks);
#endif
$array_cases
    default: return read_only(NULL, 0);
    }
}

/* The reply tells the area's size, and has no more than is left of it. */
static void serve_read(${name}_link *link) {
    const span area = area_of(link);
    const uint32_t offset = word_at(&link->request[FIRST]);
    uint32_t count = word_at(&link->request[SECOND]);
    if (!area.readable || offset > area.size_bytes || count > MOST_DATA_BYTES) {
        refuse(link);
        return;
    }
    if (count > area.size_bytes - offset) count = (uint32_t)(area.size_bytes - offset);
    memcpy(&link->reply[DATA], &area.readable[offset], count);
    reply(link, DONE, (uint32_t)area.size_bytes, 0, count);
}

static void serve_write(${name}_link *link, uint32_t count) {
    const span area = area_of(link);
    const uint32_t offset = word_at(&link->request[FIRST]);
    if (!area.writable || offset > area.size_bytes || count > area.size_bytes - offset) {
        refuse(link);
        return;
    }
    if (link->request[AREA] == SAVED) link->is_loading = 1;
    memcpy(&area.writable[offset], &link->request[DATA], count);
    reply(link, DONE, 0, 0, 0);
}

#ifdef ${NAME}_TRACE

/* Answers reads until the notebook goes on. Any other request ends the stepping, and is carried out
 * when it comes again. */
static void pause_before(${name}_link *link, int step) {
    reply(link, PAUSED, (uint32_t)step, 0, 0);
    for (;;) {
        if (receive(link) < 0) continue;
        if (link->request[COMMAND] != READ) break;
        serve_read(link);
    }
    if (link->request[COMMAND] != GO_ON) trace.how = ABANDONED;
}

void ${name}_link_before_step(int step) {
    if (trace.how == STEPPED) pause_before(trace.link, step);
    if (trace.how == TIMED) {
        trace.ticks[trace.step] += now(trace.link) - trace.started;
        trace.step = step >= 0 && step < STEPS ? step : STEPS;
        trace.started = now(trace.link);
    }
}

static void start_trace(${name}_link *link, uint32_t how) {
    memset(&trace, 0, sizeof trace);
    trace.link = link;
    trace.how = how == STEPPED || how == TIMED ? how : (uint32_t)PLAIN;
    trace.step = STEPS;
    trace.started = now(link);
}

/* Returns 0 if the notebook no longer waits for this call. */
static int end_trace(void) {
    const uint32_t how = trace.how;
    if (how == TIMED) ${name}_link_before_step(STEPS);
    trace.how = PLAIN;
    return how != ABANDONED;
}

#endif

/* As after a reset. */
static void start_afresh(const ${name}_link *link) {
#ifdef ${NAME}_SAVED_BYTES
    if (link->port->flash) {
        (void)${name}_restore(link->state, link->port->flash);
        return;
    }
#endif
    ${name}_init(link->state);
}

/* Makes the call that the request names. Returns 0 if this firmware has no such call. */
static int call(${name}_link *link, int number, uint32_t *result) {
    ${name}_state *state = link->state;
    (void)number;
    switch (link->request[COMMAND]) {
    case INIT:
        ${name}_init(state);
        return 1;
    case SELFTEST:
        *result = (uint32_t)${name}_selftest(state);
        return 1;
#ifdef ${NAME}_SAVED_BYTES
    case SEAL:
        *result = crc_of((const uint8_t *)${name}_saved(state), ${NAME}_SAVED_BYTES);
        return 1;
    case LOAD:
        if (!link->is_loading) return 0;
        link->is_loading = 0;
        *result = (uint32_t)${name}_load(state, &state->saved);
        if (*result) start_afresh(link);
        return 1;
    case STORE:
        if (!link->port->flash) return 0;
        *result = (uint32_t)${name}_store(state, link->port->flash);
        return 1;
#endif
$calls
    default:
        return 0;
    }
}

static void serve_call(${name}_link *link) {
    const uint32_t first = word_at(&link->request[FIRST]);
    uint32_t result = 0;
#ifdef ${NAME}_TRACE
    if (link->request[COMMAND] == ANSWER) start_trace(link, first);
#endif
    const uint32_t started = now(link);
    const int is_known = call(link, first > INT32_MAX ? -1 : (int)first, &result);
    const uint32_t ticks = now(link) - started;
#ifdef ${NAME}_TRACE
    if (!end_trace()) return;
#endif
    reply(link, is_known ? DONE : REFUSED, result, ticks, 0);
}

static void serve(${name}_link *link, uint32_t data_bytes) {
    const ${name}_port *port = link->port;
    const uint8_t command = link->request[COMMAND];
    const int writes_saved = command == WRITE && link->request[AREA] == SAVED;
    if (link->is_loading && command != LOAD && !writes_saved) {
        link->is_loading = 0;
        start_afresh(link);
    }
    if (command == HELLO) {
        link->session = word_at(link->request);
        reply(link, DONE, LINK_VERSION, port->clock ? port->clock_hz : 0u, 0);
    } else if (command == READ) {
        serve_read(link);
    } else if (command == WRITE) {
        serve_write(link, data_bytes);
    } else if (command == RESTART && port->restart) {
        reply(link, DONE, 0, 0, 0);
        port->restart(port->context);
    } else {
        serve_call(link);
    }
}

void ${name}_link_init(${name}_link *link, ${name}_state *state, const ${name}_port *port) {
    memset(link, 0, sizeof *link);
    link->state = state;
    link->port = port;
}

int ${name}_link_poll(${name}_link *link) {
    const int32_t data_bytes = receive(link);
    if (data_bytes >= 0) serve(link, (uint32_t)data_bytes);
    return link->is_loading;
}
