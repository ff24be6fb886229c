"""Whole programs on QEMU's Cortex-M boards: how to build one, and the command that starts it."""

from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.hardware.toolchains import require_program, toolchain_for

PROGRAM = "qemu-system-arm"
_MIB = 2**20


class QemuBoard(NamedTuple):
    name: str
    flash_address: int
    flash_bytes: int
    ram_address: int
    ram_bytes: int
    uart_address: int
    clock_mhz: int
    options: tuple[str, ...] = ()


_LARGER_MICROBIT = tuple(
    word
    for memory in ("flash", "sram")
    for word in ("-global", f"nrf51-soc.{memory}-size={4 * _MIB}")
)
_USUAL_MEMORY = (0, 4 * _MIB, 0x2000_0000, 4 * _MIB)
BOARDS = {
    "cortex-m0plus": QemuBoard("microbit", *_USUAL_MEMORY, 0x4000_2000, 16, _LARGER_MICROBIT),
    "cortex-m3": QemuBoard("mps2-an385", *_USUAL_MEMORY, 0x4000_4000, 25),
    "cortex-m4f": QemuBoard("mps2-an386", *_USUAL_MEMORY, 0x4000_4000, 25),
    "cortex-m7": QemuBoard("mps2-an500", *_USUAL_MEMORY, 0x4000_4000, 25),
    "cortex-m33": QemuBoard(
        "mps2-an505", 0x1000_0000, 4 * _MIB, 0x3800_0000, 2 * _MIB, 0x5020_0000, 20
    ),
    "cortex-m55": QemuBoard("mps3-an547", 0, _MIB // 2, 0x2100_0000, 4 * _MIB, 0x5930_3000, 32),
}


def require_tools(core: str) -> None:
    toolchain_for(CORES[core]).require()
    require_qemu()


def require_qemu() -> None:
    require_program(
        PROGRAM, "on Debian or Ubuntu, apt install qemu-system-arm; on macOS, brew install qemu"
    )


def template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text()


def build_program(sources: Mapping[str, str], core: str, flags: Sequence[str] = ("-O2",)) -> bytes:
    """An ELF file that starts at the sources' `main`. QEMU ends with that, or at a fault."""
    script = Template(template("board.ld")).substitute(BOARDS[core]._asdict())
    sources = {**sources, "start.c": template("start.c"), "start.h": template("start.h")}
    chosen = CORES[core]
    return toolchain_for(chosen).build(sources, ["reset"], script, (*chosen.flags, *flags))


def command(core: str, elf_path: str) -> list[str]:
    """With no window, no network and no serial port."""
    board = BOARDS[core]
    quiet = ("-nodefaults", "-display", "none", "-semihosting-config", "enable=on,target=native")
    return [PROGRAM, "-machine", board.name, *board.options, *quiet, "-kernel", elf_path]
