"""A core in QEMU, in a process of its own.

`templates/monitor.c` runs there, and reads, writes and calls as it is told through a pipe.
`templates/counter.c` is a plugin of QEMU's, which counts in a ledger that both processes map.
"""

import re
import struct
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import NoReturn

import numpy as np

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware import qemu
from omtoolkit.targets.hardware.ledgers import Ledger
from omtoolkit.targets.hardware.toolchains import folder_with, require_program, run_in

_READ, _WRITE, _CALL = range(3)
_REQUEST = struct.Struct("<7I")  # As in monitor.c.
_FAULT_STATUS = 70  # As in start.h.


def require_tools() -> None:
    if sys.platform == "win32":
        raise ToolkitError("this core is emulated in QEMU, which needs Linux, macOS or WSL here")
    qemu.require_qemu()
    require_program("cc", "on Debian or Ubuntu, apt install gcc; on macOS, xcode-select --install")


@cache
def _monitor(core: str) -> bytes:
    return qemu.build_program({"monitor.c": qemu.template("monitor.c")}, core)


@cache
def _plugin() -> bytes:
    with folder_with({"counter.c": qemu.template("counter.c")}) as folder:
        major = int(re.findall(r"\d+", run_in(folder, qemu.PROGRAM, "--version"))[0])
        flags = ["-O2", "-shared", "-fPIC", f"-DINTERFACE_VERSION={1 if major < 9 else 2}"]
        flags += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
        run_in(folder, "cc", *flags, "counter.c", "-o", "counter.so")
        return (folder / "counter.so").read_bytes()


class QemuCpu:
    argument_registers = 4

    def __init__(self, core: str, ledger: Ledger) -> None:
        files = {"monitor.elf": _monitor(core), "counter.so": _plugin()}
        cleanup = ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        # QEMU has read the files once it answers, so not even a killed Python leaves them behind.
        with folder_with({**files, "ledger": ledger.table.tobytes()}) as folder:
            ledger.table = np.asarray(
                np.memmap(folder / "ledger", np.int64, "r+", shape=ledger.table.shape)
            )
            command = [*qemu.command(core, "monitor.elf"), "-plugin", "./counter.so"]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe
            )
            cleanup.callback(_end, self._process)
            self.read(0, 4)

    def _ask(self, request: Sequence[int], content: bytes = b"", answer_bytes: int = 0) -> bytes:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            requests.write(_REQUEST.pack(*[*request, 0, 0, 0, 0][:7]) + content)
            requests.flush()
            answer = answers.read(answer_bytes)
        except BrokenPipeError:
            self._fail()
        except BaseException:  # Half of an exchange cannot be taken back.
            self.stop()
            raise
        if len(answer) < answer_bytes:
            self._fail()
        return answer

    def _fail(self) -> NoReturn:
        assert self._process.stderr
        said = self._process.stderr.read().decode(errors="replace")
        if self._process.wait() == _FAULT_STATUS or "Lockup" in said:
            raise ToolkitError("the firmware crashed in the emulator: the processor took a fault")
        words = " ".join(re.sub(r".*warning.*", "", said).split())[:400]
        raise ToolkitError(f"{qemu.PROGRAM} ended early: {words or 'it was stopped'}")

    def write(self, address: int, content: bytes) -> None:
        self._ask((_WRITE, address, len(content)), content)

    def read(self, address: int, size_bytes: int) -> bytes:
        return self._ask((_READ, address, size_bytes), answer_bytes=size_bytes)

    def run(self, address: int, stack_pointer: int, arguments: Sequence[int]) -> tuple[int, int]:
        answer = self._ask((_CALL, address, stack_pointer, *arguments), answer_bytes=8)
        return struct.unpack("<2I", answer)

    def stop(self) -> None:
        """For good."""
        self._process.kill()
        self._process.wait()


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:  # Leaving it closes the pipes, and waits.
        process.kill()
    process.wait()
