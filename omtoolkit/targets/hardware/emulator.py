"""Calling the functions of an ELF file in Unicorn, which counts instructions.

An emulator is not a board: it knows nothing of cycles, caches or wait states.
"""

import io
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from typing import Any

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.hardware.toolchains import toolchain_for

_UNICORN_MODELS = {"cortex-m4f": "UC_CPU_ARM_CORTEX_M4", "cortex-m3": "UC_CPU_ARM_CORTEX_M3"}
_FLASH, _RAM, _STACK, _RETURN = 0x0800_0000, 0x2000_0000, 0x6000_0000, 0x0700_0000
_PAGE_BYTES, _STACK_BYTES = 4096, 2**16
_POLL_SECONDS = 0.05  # A wait without an end cannot be interrupted on every system.
_PAINT = 0xA7  # Stack that still holds this was never used.
_FIRST_WIDE_HALFWORD = 0xE800  # In Thumb-2, a halfword from here on starts a 32-bit instruction.
_LINKER_SCRIPT = f"""SECTIONS {{
  .text {_FLASH:#x} : {{ *(.text*) }}
  .rodata : {{ *(.rodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  . = {_RAM:#x};
  .data : {{ *(.data*) }}
  .bss : {{ *(.bss*) *(COMMON) }}
}}"""


def require_tools(core: str) -> None:
    toolchain_for(CORES[core]).require()
    for module in ("unicorn", "elftools"):
        try:
            import_module(module)
        except ImportError as error:
            raise ToolkitError(
                "emulating needs omtoolkit's extra [emulate]: pip install unicorn pyelftools"
            ) from error


def build(
    sources: Mapping[str, str], entries: Sequence[str], core: str, flags: Sequence[str] = ("-O2",)
) -> bytes:
    """An ELF file with these functions, laid out for the memory of `Machine`."""
    require_tools(core)
    chosen = CORES[core]
    return toolchain_for(chosen).build(sources, entries, _LINKER_SCRIPT, (*chosen.flags, *flags))


def require_within(instructions: float, limit: float) -> None:
    if instructions > limit:
        raise ToolkitError(
            f"emulating this takes more than the limit of {limit:,} instructions; give it fewer "
            "samples or epochs, or raise max_instructions"
        )


class Machine:
    """`counts` has the instructions so far, by the `watched` function that was entered last.

    So what a function calls counts towards it.
    """

    def __init__(self, elf: bytes, core: str, spare_bytes: int, watched: Sequence[str]) -> None:
        import unicorn
        from elftools.elf.elffile import ELFFile

        self._arm: Any = import_module("unicorn.arm_const")
        self._cpu: Any = unicorn.Uc(
            unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS
        )
        self._cpu.ctl_set_cpu_model(getattr(self._arm, _UNICORN_MODELS[core]))
        self._has_fpu = CORES[core].has_fpu
        image: Any = ELFFile(io.BytesIO(elf))
        sections = {item.name: item for item in image.iter_sections() if item["sh_addr"]}
        sizes = Counter({name: item["sh_size"] for name, item in sections.items()})
        self.static_ram_bytes = sizes[".data"] + sizes[".bss"]  # The C library's, such as errno.
        self.flash_bytes = sizes.total() - sizes[".bss"]
        self.code_bytes = sizes[".text"]
        self._next_free = _RAM + _pages(self.static_ram_bytes + 1)
        self._cpu.mem_map(
            _FLASH, _pages(self.flash_bytes + 64), unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        )
        self._cpu.mem_map(_RAM, self._next_free - _RAM + _pages(spare_bytes + _PAGE_BYTES))
        self._cpu.mem_map(_STACK, _STACK_BYTES)
        self._cpu.mem_map(_RETURN, _PAGE_BYTES)
        self.write(_STACK, bytes([_PAINT]) * _STACK_BYTES)
        for section in sections.values():
            self.write(section["sh_addr"], section.data())
        symbols = image.get_section_by_name(".symtab").iter_symbols()
        # The compiler names its clones of a function "name.constprop.0" and the like.
        functions = [
            (s.name.partition(".")[0], s) for s in symbols if s["st_info"]["type"] == "STT_FUNC"
        ]
        self.function_bytes = {name: symbol["st_size"] for name, symbol in functions}
        self._addresses = {name: symbol["st_value"] for name, symbol in functions}
        self._entries = {
            symbol["st_value"] & ~1: name for name, symbol in functions if name in watched
        }
        self.counts: Counter[str] = Counter()
        self.instruction_limit = float("inf")
        self._blocks: dict[tuple[int, int], int] = {}
        self._function, self._uncounted = "", 0
        self._allowed = self.instruction_limit
        self._hook = self._cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._enter_block)
        self.is_counting = True

    def stop_counting(self) -> None:
        if self.is_counting:
            self._cpu.hook_del(self._hook)
            self._cpu.ctl_flush_tb()  # The code that it has translated calls the hook.
            self.is_counting = False

    def _enter_block(self, cpu: Any, address: int, size_bytes: int, _data: object) -> None:
        if address in self._entries:
            self._count()
            self._function = self._entries[address]
        count = self._blocks.get((address, size_bytes))
        if count is None:
            count = self._blocks[address, size_bytes] = _instructions(
                self.read(address, size_bytes)
            )
        self._uncounted += count
        if self._uncounted > self._allowed:
            cpu.emu_stop()

    def _count(self) -> None:
        self.counts[self._function] += self._uncounted
        self._allowed -= self._uncounted
        self._uncounted = 0

    def allocate(self, size_bytes: int) -> int:
        address, self._next_free = self._next_free, self._next_free + -(-size_bytes // 8) * 8
        return address

    def write(self, address: int, content: bytes) -> None:
        self._cpu.mem_write(address, content)

    def read(self, address: int, size_bytes: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size_bytes))

    def call(self, function: str, *arguments: int) -> int:
        arm, cpu = self._arm, self._cpu
        for number, value in enumerate(arguments):
            cpu.reg_write(getattr(arm, f"UC_ARM_REG_R{number}"), value)
        cpu.reg_write(arm.UC_ARM_REG_SP, _STACK + _STACK_BYTES)
        cpu.reg_write(arm.UC_ARM_REG_LR, _RETURN | 1)
        self._function, self._allowed = function, self.instruction_limit - self.counts.total()
        self._run(self._addresses[function])
        self._count()
        require_within(self.counts.total(), self.instruction_limit)
        return cpu.reg_read(arm.UC_ARM_REG_R0)

    def _run(self, address: int) -> None:
        """In a thread of its own, so that Ctrl-C reaches this one.

        Unicorn loses an interrupt that is raised in a hook, and sees none while it runs without.
        """
        with ThreadPoolExecutor(1) as worker:
            running = worker.submit(self._cpu.emu_start, address, _RETURN)
            try:
                while not wait([running], _POLL_SECONDS).done:
                    pass
            finally:
                while not running.done():  # A stop is lost if it comes before the start.
                    self._cpu.emu_stop()
                    wait([running], _POLL_SECONDS)
        running.result()

    def float_result(self) -> float:
        """The float that the last call returned."""
        register = self._arm.UC_ARM_REG_S0 if self._has_fpu else self._arm.UC_ARM_REG_R0
        return struct.unpack("<f", struct.pack("<I", self._cpu.reg_read(register)))[0]

    @property
    def stack_bytes(self) -> int:
        """The most stack that any call has used so far."""
        return len(self.read(_STACK, _STACK_BYTES).lstrip(bytes([_PAINT])))


def _pages(size_bytes: int) -> int:
    return -(-size_bytes // _PAGE_BYTES) * _PAGE_BYTES


def _instructions(code: bytes) -> int:
    count = position = 0
    while position < len(code):
        is_wide = int.from_bytes(code[position : position + 2], "little") >= _FIRST_WIDE_HALFWORD
        count, position = count + 1, position + (4 if is_wide else 2)
    return count
