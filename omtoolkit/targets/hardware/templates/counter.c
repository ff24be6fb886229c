/* A plugin for QEMU that counts in the file "ledger", as count_block in ledgers.py does. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Distributions do not ship QEMU's header for plugins, so this declares the little that it uses. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *),
                                          int flags, void *data);
uint64_t qemu_plugin_tb_vaddr(const void *block);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);

int qemu_plugin_version = INTERFACE_VERSION;

#define BLOCKS_BETWEEN_CHECKS (1u << 22)

typedef struct {
    int64_t counts[3], enters_row, runs_change;
} row;

static struct {
    int64_t code_start, code_bytes, current_row;
} *header;
static row *rows;
static pid_t parent;

/* `span` has the block's first row in its upper half, and the row after its end in the lower. */
static void count_block(unsigned cpu, void *span) {
    static unsigned blocks;
    row *first = rows + ((uint64_t)span >> 32), *end = rows + (uint32_t)(uint64_t)span;
    if (first->enters_row) header->current_row = first->enters_row;
    for (int n = 0; n < 3; n++) {
        rows[header->current_row].counts[n] += end->counts[n] - first->counts[n];
    }
    first->runs_change++;
    end->runs_change--;
    /* Firmware that hangs must not outlive a Python that was killed. */
    if (++blocks % BLOCKS_BETWEEN_CHECKS == 0 && getppid() != parent) _exit(1);
}

static void watch_block(uint64_t id, void *block) {
    const void *last = qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
    const int64_t start = qemu_plugin_tb_vaddr(block) - header->code_start;
    /* An instruction counts at its first halfword. QEMU 7 overstates its size at a page's end. */
    const int64_t end = qemu_plugin_insn_vaddr(last) + 2 - header->code_start;
    if (start >= 0 && end <= header->code_bytes) {
        const uint64_t span = (uint64_t)(1 + start / 2) << 32 | (uint64_t)(1 + end / 2);
        qemu_plugin_register_vcpu_tb_exec_cb(block, count_block, 0, (void *)span);
    }
}

int qemu_plugin_install(uint64_t id, const void *about, int count, char **arguments) {
    const int file = open("ledger", O_RDWR);
    void *mapped = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) return 1;
    header = mapped;
    rows = mapped;
    parent = getppid();
    qemu_plugin_register_vcpu_tb_trans_cb(id, watch_block);
    return 0;
}
