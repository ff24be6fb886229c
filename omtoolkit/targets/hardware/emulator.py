"""Calling the functions of an ELF file on an emulated core, and counting what they do.

An emulator is not a board: it knows nothing of cycles, caches or wait states.
"""

import struct
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from importlib import import_module
from typing import NamedTuple

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware import qemu_cpu
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.hardware.images import LINKER_SCRIPT, RAM, STACK, STACK_BYTES, Image
from omtoolkit.targets.hardware.ledgers import Ledger
from omtoolkit.targets.hardware.toolchains import GCC, toolchain_for
from omtoolkit.targets.hardware.unicorn_cpu import UnicornCpu

_POLL_SECONDS = 0.05  # A wait without an end cannot be interrupted on every system.
_PAINT = 0xA7  # Stack that still holds this was never used.
_ALIGNMENT_BYTES = 16  # Enough for the stack and the data of every core.
_SLACK_BYTES = 4096  # For aligning what is allocated.


def require_tools(core: str) -> None:
    toolchain_for(CORES[core]).require()
    in_unicorn = CORES[core].unicorn_model is not None
    for module in ("elftools", *["unicorn"] * in_unicorn):
        try:
            import_module(module)
        except ImportError as error:
            raise ToolkitError(
                "emulating needs omtoolkit's extra [emulate]: pip install unicorn pyelftools"
            ) from error
    if not in_unicorn:
        qemu_cpu.require_tools()


def build(
    sources: Mapping[str, str],
    entries: Sequence[str],
    core: str,
    flags: Sequence[str] = ("-O2",),
    compiler: str = GCC,
) -> bytes:
    """An ELF file with these functions, laid out for the memory of `Machine`."""
    require_tools(core)
    chosen = CORES[core]
    flags = (*chosen.flags, *flags)
    return toolchain_for(chosen).build(sources, entries, LINKER_SCRIPT, flags, compiler)


def require_within(instructions: float, limit: float) -> None:
    if instructions > limit:
        raise ToolkitError(
            f"emulating this takes more than the limit of {limit:,} instructions; give it fewer "
            "samples or epochs, or raise max_instructions"
        )


class Profile(NamedTuple):
    """Each by function. A load or a store moves up to 32 bits, so an instruction may do several."""

    instructions: Counter[str]
    loads: Counter[str]
    stores: Counter[str]

    @classmethod
    def empty(cls) -> "Profile":
        return cls(Counter(), Counter(), Counter())

    def add(self, rows: Iterable[tuple[str, list[int]]]) -> None:
        for function, counts in rows:
            for counter, count in zip(self, counts, strict=True):
                counter[function] += count


class Machine:
    """`counts`, `loads` and `stores` have those so far, by the `watched` function entered last.

    So what a function calls counts towards it. `close` ends the emulator's process, if it has one,
    as does dropping the machine.
    """

    def __init__(self, elf: bytes, core: str, spare_bytes: int, watched: Sequence[str]) -> None:
        self._image = image = Image(elf, CORES[core])
        self.static_ram_bytes, self.flash_bytes = image.static_ram_bytes, image.flash_bytes
        self.code_bytes, self.function_bytes = image.code_bytes, image.function_bytes
        self._next_free = RAM + _aligned(image.static_ram_bytes)
        self._ledger = Ledger(image, watched)
        ram_bytes = image.static_ram_bytes + spare_bytes + _SLACK_BYTES
        self._cpu = (
            UnicornCpu(CORES[core], self._ledger, image.flash_bytes, ram_bytes)
            if CORES[core].unicorn_model
            else qemu_cpu.QemuCpu(core, self._ledger)
        )
        for address, content in {STACK: bytes([_PAINT]) * STACK_BYTES, **image.contents}.items():
            self.write(address, content)
        self.profile = Profile.empty()
        self.counts, self.loads, self.stores = self.profile
        self.last_call = Profile.empty()
        self.instruction_limit = float("inf")  # For all calls together, counted or not.
        self.is_counting = True
        self._spent = self._float_bits = 0

    def close(self) -> None:
        self._cpu.close()

    def reset_counts(self) -> None:
        for counter in self.profile:
            counter.clear()
        self._ledger.forget_runs()
        self._spent = 0

    def stop_counting(self) -> None:
        self.is_counting = False

    def by_routine(self) -> Profile:
        """All that has run, by the function whose own code it is. Inlined ones need -g."""
        profile = Profile.empty()
        profile.add(self._ledger.by_routine())
        return profile

    def allocate(self, size_bytes: int) -> int:
        address, self._next_free = self._next_free, self._next_free + _aligned(size_bytes)
        return address

    def write(self, address: int, content: bytes) -> None:
        self._cpu.write(address, content)

    def read(self, address: int, size_bytes: int) -> bytes:
        return self._cpu.read(address, size_bytes)

    def call(self, function: str, *arguments: int) -> int:
        """Each argument is a pointer or an unsigned 32-bit number."""
        split = self._cpu.argument_registers
        stacked = b"".join(struct.pack("<I", value) for value in arguments[split:])
        stack_pointer = STACK + STACK_BYTES - _aligned(len(stacked))
        if stacked:
            self.write(stack_pointer, stacked)
        self._ledger.enter(function)
        result, self._float_bits = self._run(function, stack_pointer, arguments[:split])
        self._spent += self._ledger.instructions
        taken, self.last_call = self._ledger.take(), Profile.empty()
        self.last_call.add(taken)
        if self.is_counting:
            self.profile.add(taken)
        require_within(self._spent, self.instruction_limit)
        return result

    def _run(self, function: str, stack_pointer: int, arguments: Sequence[int]) -> tuple[int, int]:
        """In a thread of its own, so that this one sees Ctrl-C, and a call that never ends."""
        address, running = self._image.addresses[function], Future[tuple[int, int]]()

        def run() -> None:
            if running.set_running_or_notify_cancel():
                try:
                    running.set_result(self._cpu.run(address, stack_pointer, arguments))
                except Exception as error:
                    running.set_exception(error)

        try:
            threading.Thread(target=run).start()
            while not wait([running], _POLL_SECONDS).done:
                require_within(self._spent + self._ledger.instructions, self.instruction_limit)
        finally:
            running.cancel()  # If it has not begun.
            while not running.done():  # A stop is lost if it comes before the start.
                self._cpu.stop()
                wait([running], _POLL_SECONDS)
        return running.result()

    def float_result(self) -> float:
        """The float that the last call returned."""
        return struct.unpack("<f", struct.pack("<I", self._float_bits))[0]

    @property
    def stack_bytes(self) -> int:
        """The most stack that any call has used so far."""
        return len(self.read(STACK, STACK_BYTES).lstrip(bytes([_PAINT])))


def _aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
