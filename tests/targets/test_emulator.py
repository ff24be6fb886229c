"""The two emulators: what they count, and how they end."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

import omtoolkit as om
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.hardware import emulator, qemu
from omtoolkit.targets.protocol import Order
from tests.support import ROOT, needs_emulator, program_named

IN_UNICORN, IN_QEMU = "cortex-m4f", "cortex-m55"
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# The signal is sent once the endless loop has begun, so no outcome depends on timing.
_SIGNALLED = """
import os, signal, sys, threading, time
from omtoolkit.targets.hardware import emulator

signal.signal(signal.SIGINT, signal.default_int_handler)
core, number = sys.argv[1], int(sys.argv[2])
elf = emulator.build({"a.c": "void spin(void) { for (;;); }"}, ["spin"], core)
machine = emulator.Machine(elf, core, 8, [])
print(open(f"/proc/self/task/{os.getpid()}/children").read(), flush=True)

def send():
    while not machine._ledger.instructions:
        time.sleep(0.01)
    os.kill(os.getpid(), number)

threading.Thread(target=send, daemon=True).start()
try:
    machine.call("spin")
except KeyboardInterrupt:
    print("interrupted")
"""
_FAULTY = """
void spin(void) { for (;;); }
int read(const int *address) { return *address; }
int sum(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j) {
    return a + b + c + d + e + f + g + h + 100 * i + 1000 * j;
}
"""
_THUMB = ".syntax unified; .thumb; .global f; .type f, %function; f:"
# Each with its instructions, loads, stores and bytes of stack, worked out by hand.
_BY_HAND = {
    "cortex-m0plus": (
        f"{_THUMB} push {{r4-r6, lr}}; movs r4, #5; 1: ldrb r1, [r0]; strh r1, [r0]; subs r4, #1;"
        "bne 1b; pop {r4-r6, pc}",
        (3 + 5 * 4, 4 + 5, 4 + 5, 16),
    ),
    "cortex-m4f": (
        f"{_THUMB} vpush {{d8-d9}}; ldrd r1, r2, [r0]; vldr s0, [r0]; vstr d0, [r0];"
        "ldm r0, {r1-r3}; cmp r0, #0; it eq; moveq r1, r2; vpop {d8-d9}; bx lr",
        (10, 2 + 1 + 3 + 4, 4 + 2, 16),
    ),
    "cortex-m55": (
        f"{_THUMB} push {{r4, lr}}; movs r1, #40; dlstp.8 lr, r1; 1: vldrb.u8 q0, [r0];"
        "vldrb.s16 q1, [r0]; vstrb.32 q1, [r0]; letp lr, 1b; vmov.i32 q2, #0;"
        "vldrb.u16 q0, [r0, q2]; pop {r4, pc}",
        (6 + 3 * 4, 3 * (4 + 2) + 8 + 2, 2 + 3, 8),
    ),
    "rv32imc": (
        ".global f; .type f, @function; f: li a1, 3; 1: lbu a2, 0(a0); sw a2, -4(sp);"
        "slli a2, a2, 1; addi a1, a1, -1; bnez a1, 1b; ret",
        (2 + 3 * 5, 3, 3, 4),
    ),
}


def machine_with(source, core, name="a.c", entries=("spin", "read", "sum")):
    needs_emulator(core)
    return emulator.Machine(emulator.build({name: source + "\n"}, entries, core), core, 64, [])


def children():
    return set(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())


def is_alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("core", _BY_HAND)
def test_counts_are_those_worked_out_by_hand(core):
    source, expected = _BY_HAND[core]
    machine = machine_with(source, core, "a.S", ["f"])
    machine.call("f", machine.allocate(64))
    assert (*(counts["f"] for counts in machine.profile), machine.stack_bytes) == expected
    assert machine.by_routine() == machine.profile


def test_qemu_and_unicorn_agree_on_the_same_firmware(watch, monkeypatch):
    needs_emulator(IN_QEMU)
    job = GENERATED_C.job(watch.model, om.TrainPlan({2: "all", 7: "all"}))
    library, seen = Library(lowered(job), Order()), []
    entries = [f"net_{name}" for name in ("init", "train", "flush")]
    sources = {"net.h": library.header, "net.c": library.source}
    elf = emulator.build(sources, entries, IN_UNICORN, ["-O2", "-g"])
    monkeypatch.setattr(emulator, "build", lambda *_: elf)
    for core in (IN_UNICORN, IN_QEMU):
        firmware = EmulatedLibrary(library, core)
        loss, machine = firmware.train(watch.train[0][0], [0, 1, 0, 0, 0, 0, 0]), firmware.machine
        firmware.flush()
        seen.append((loss, machine.profile, machine.by_routine(), machine.stack_bytes))
    assert seen[0] == seen[1]
    _, by_step, by_routine, _ = seen[0]
    assert by_step.instructions.total() == by_routine.instructions.total() > 100_000
    assert "adam_update" in by_routine.instructions.keys() - by_step.instructions.keys()


@pytest.mark.parametrize("core", ["cortex-m0plus", IN_QEMU, "rv32imc"])
def test_arguments_beyond_the_registers(core):
    assert machine_with(_FAULTY, core).call("sum", *range(10)) == 28 + 800 + 9000


def test_clang_builds_against_the_same_library():
    needs_emulator(IN_QEMU), program_named("clang")
    source = "#include <math.h>\nfloat f(int n) { return expf(n) * __clang__; }"
    elf = emulator.build({"a.c": source}, ["f"], IN_QEMU, compiler="clang")
    machine = emulator.Machine(elf, IN_QEMU, 0, [])
    machine.call("f", 1)
    assert machine.float_result() == pytest.approx(2.7182818)


@needs_proc
@pytest.mark.parametrize("core", [IN_UNICORN, IN_QEMU])
def test_a_hang_and_a_crash_are_errors_that_leave_no_process(core):
    before, hanging, crashing = children(), *(machine_with(_FAULTY, core) for _ in range(2))
    assert len(children() - before) == 2 * (core == IN_QEMU)
    hanging.instruction_limit = 1000
    with pytest.raises(om.ToolkitError, match="more than the limit"):
        hanging.call("spin")
    with pytest.raises(om.ToolkitError, match="the firmware crashed"):
        crashing.call("read", 0xF000_0000)
    assert children() <= before


def test_a_cortex_m0_faults_on_an_unaligned_word():
    lenient, strict = (machine_with(_FAULTY, core) for core in ("cortex-m3", "cortex-m0plus"))
    assert lenient.call("read", lenient.allocate(8) + 1) == 0
    with pytest.raises(om.ToolkitError, match="the firmware crashed"):
        strict.call("read", strict.allocate(8) + 1)


@needs_proc
def test_qemu_ends_with_its_machine():
    before, closed, dropped = children(), *(machine_with(_FAULTY, IN_QEMU) for _ in range(2))
    closed.close()
    assert len(children() - before) == 1
    del dropped
    assert children() <= before


@needs_proc
@pytest.mark.parametrize(
    ("core", "name"), [(IN_UNICORN, "SIGINT"), (IN_QEMU, "SIGINT"), (IN_QEMU, "SIGKILL")]
)
def test_a_signal_ends_a_call_that_would_never_return(core, name):
    needs_emulator(core)
    command = [sys.executable, "-c", _SIGNALLED, core, str(getattr(signal, name).value)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT)
    started, _, said = done.stdout.partition("\n")
    assert (said, done.stderr) == ("interrupted\n" * (name == "SIGINT"), "")
    assert len(started.split()) == (core == IN_QEMU)
    deadline = time.monotonic() + 120
    while any(map(is_alive, started.split())):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("core", qemu.BOARDS)
def test_a_whole_program_starts_on_each_board(tmp_path, core):
    needs_emulator(IN_QEMU)
    source = "volatile float half = 0.5f, zero;\nint main(void) { return 84 * half + zero; }"
    (tmp_path / "a.elf").write_bytes(qemu.build_program({"a.c": source}, core))
    done = subprocess.run(qemu.command(core, "a.elf"), cwd=tmp_path, timeout=120)
    assert done.returncode == 42


def test_the_declared_unicorn_is_recent_enough():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (floor,) = (item for item in project["optional-dependencies"]["emulate"] if "unicorn" in item)
    assert [*map(int, floor.removeprefix("unicorn>=").split("."))] >= [2, 1, 2]
