"""An ELF file to emulate: where its parts lie, and what each instruction loads and stores."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from omtoolkit.targets.hardware.cores import HELIUM, Core
from omtoolkit.targets.hardware.toolchains import toolchain_for

# Every Cortex-M may run code from here, and QEMU's board for the Cortex-M55 has ample memory here.
FLASH, RAM, STACK = 0x6000_0000, 0x6800_0000, 0x7F00_0000
STACK_BYTES = 2**16
LINKER_SCRIPT = f"""SECTIONS {{
  .text {FLASH:#x} : {{ *(.text*) }}
  .rodata : {{ *(.rodata*) *(.srodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  . = {RAM:#x};
  .data : {{ *(.data*) *(.sdata*) }}
  .bss : {{ *(.bss*) *(.sbss*) *(COMMON) }}
  /DISCARD/ : {{ *(.eh_frame*) }}
}}"""

_INSTRUCTION = r"^ *([0-9a-f]+):\t(\S+)[ \t]*(.*)"
_LOAD = re.compile(r"v?(?:ldr|ldm|pop)|vld[24]|tb[bh]|l[bhw]u?$")
_STORE = re.compile(r"v?(?:str|stm|push)|vst[24]|s[bhw]$")
_VECTOR_ACCESS = re.compile(r"v(?:ld|st)r([bhwd])[te]?\.\D?(\d+)")
_REGISTERS = re.compile(r"([a-z]+)(\d*)(?:-[a-z](\d+))?")  # Such as lr, r4 and d8-d11.
_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4, "d": 8}
_VECTOR_BITS, _WORD_BYTES = 128, 4


class Instruction(NamedTuple):
    address: int
    loads: int
    stores: int


class Image:
    def __init__(self, elf: bytes, core: Core) -> None:
        from elftools.elf.elffile import ELFFile

        # Without this option, objdump reads Helium's instructions as those of a coprocessor.
        options = ["--architecture=armv8.1-m.main"] * (HELIUM in core.extensions)
        self._disassembly = partial(toolchain_for(core).disassembly, elf, *options)
        parsed: Any = ELFFile(io.BytesIO(elf))
        sections = [item for item in parsed.iter_sections() if item["sh_addr"]]
        self.contents: dict[int, bytes] = {item["sh_addr"]: item.data() for item in sections}
        sizes = Counter({item.name: item["sh_size"] for item in sections})
        self.static_ram_bytes = sizes[".data"] + sizes[".bss"]  # The C library's, such as errno.
        self.flash_bytes = sizes.total() - sizes[".bss"]
        self.code_bytes = sizes[".text"]
        symbols = parsed.get_section_by_name(".symtab").iter_symbols()
        # The compiler names its clones of a function "name.constprop.0" and the like.
        functions = [
            (s.name.partition(".")[0], s) for s in symbols if s["st_info"]["type"] == "STT_FUNC"
        ]
        self.function_bytes = {name: symbol["st_size"] for name, symbol in functions}
        self.addresses = {name: symbol["st_value"] for name, symbol in functions}
        # The lowest bit of an address only says that the code is Thumb.
        self.entries = [(symbol["st_value"] & ~1, name) for name, symbol in functions]

    def instructions(self) -> Iterator[Instruction]:
        listing = self._disassembly()
        for address, mnemonic, operands in re.findall(_INSTRUCTION, listing, re.MULTILINE):
            yield Instruction(int(address, 16), *traffic(mnemonic, operands))

    def routines(self) -> dict[int, str]:
        """By address, the function that an instruction is from. Inlined ones show only with -g."""
        listing, routine, found = self._disassembly("--line-numbers"), "", {}
        pattern = rf"^(?:[0-9a-f]+ <)?(\w+)[\w.]*(?:>|\(\)):$|{_INSTRUCTION}"
        for name, address, *_ in re.findall(pattern, listing, re.MULTILINE):
            routine = name or routine
            if address:
                found[int(address, 16)] = routine
        return found


def traffic(mnemonic: str, operands: str) -> tuple[int, int]:
    """An instruction's loads and stores, of up to 32 bits each. So a whole vector takes four."""
    loads, stores = bool(_LOAD.match(mnemonic)), bool(_STORE.match(mnemonic))
    accesses = _accesses(mnemonic, operands) if loads or stores else 0
    return loads * accesses, stores * accesses


def _accesses(mnemonic: str, operands: str) -> int:
    if mnemonic.startswith(("vld2", "vld4", "vst2", "vst4")):
        return _VECTOR_BITS // 8 // _WORD_BYTES
    if operands.startswith("q") and (vector := _VECTOR_ACCESS.match(mnemonic)):
        lanes, is_scattered = _VECTOR_BITS // int(vector[2]), "q" in operands.partition("[")[2]
        words = lanes * _ELEMENT_BYTES[vector[1]] // _WORD_BYTES
        return max(lanes, words) if is_scattered else words
    if "{" in operands:
        return sum(
            (int(last) - int(first) + 1 if last else 1) * (2 if kind == "d" else 1)
            for kind, first, last in _REGISTERS.findall(re.split("[{}]", operands)[1])
        )
    return 2 if mnemonic.startswith(("ldrd", "strd")) or re.match(r"d\d", operands) else 1
