"""Interrupting the emulator, and the Unicorn that it needs."""

import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT, needs_emulator

# The signal is sent once the endless loop has begun, so no outcome depends on timing.
_INTERRUPTED = """
import os, signal, sys, threading, time
from omtoolkit.targets.hardware import emulator

signal.signal(signal.SIGINT, signal.default_int_handler)
source = "void spin(volatile int *flag) { for (;;) *flag = 1; }"
elf = emulator.build({"a.c": source}, ["spin"], "cortex-m4f")
machine = emulator.Machine(elf, "cortex-m4f", 8, [])
flag = machine.allocate(4)
if sys.argv[1] == "running":
    machine.stop_counting()

def interrupt():
    while not any(machine.read(flag, 4)):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
try:
    machine.call("spin", flag)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
@pytest.mark.parametrize("mode", ["counting", "running"])
def test_ctrl_c_ends_a_call_that_would_never_return(mode):
    needs_emulator()
    command = [sys.executable, "-c", _INTERRUPTED, mode]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


def test_the_declared_unicorn_is_recent_enough():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (floor,) = (item for item in project["optional-dependencies"]["emulate"] if "unicorn" in item)
    assert [*map(int, floor.removeprefix("unicorn>=").split("."))] >= [2, 1, 2]
