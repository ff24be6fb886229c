"""The cross-compilers that turn C into an ELF file for a core."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware.cores import Core

GCC, CLANG = "gcc", "clang"
_SOURCES = (".c", ".S")


def require_program(name: str, how_to_install: str) -> None:
    if shutil.which(name) is None:
        raise ToolkitError(f"emulating needs {name} on the PATH: {how_to_install}")


@contextmanager
def folder_with(files: Mapping[str, str | bytes]) -> Iterator[Path]:
    """A temporary one."""
    with tempfile.TemporaryDirectory(prefix="omtoolkit-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        yield Path(folder)


def run_in(folder: Path, *command: str) -> str:
    """What it prints."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolkitError(f"{command[0]} failed: {' '.join(done.stderr.split())[:400]}")
    return done.stdout + done.stderr


class Toolchain(NamedTuple):
    prefix: str  # Of its programs' names.
    library_flags: tuple[str, ...]  # They choose a small C library that needs no system.
    clang_flags: tuple[str, ...]  # They make Clang's objects fit that library.
    how_to_install: str

    @property
    def compiler(self) -> str:
        return f"{self.prefix}gcc"

    def require(self) -> None:
        require_program(self.compiler, self.how_to_install)

    def build(
        self,
        sources: Mapping[str, str],
        entries: Sequence[str],
        linker_script: str,
        flags: Sequence[str],
        compiler: str = GCC,
    ) -> bytes:
        """An ELF file with the functions `entries`, and all that they need of the C library.

        GCC links it, whichever `compiler` compiles it.
        """
        self.require()
        flags = ["-std=c99", *flags, "-ffunction-sections", "-fdata-sections"]
        units = [name for name in sources if name.endswith(_SOURCES)]
        linking = [*self.library_flags, "-nostartfiles", "-Tlink.ld", "-Wl,--gc-sections"]
        linking += ["-Wl,-z,noexecstack"] * (compiler == CLANG)  # Else the linker warns.
        linking += [f"-Wl,--entry={entries[0]}", *(f"-Wl,--undefined={name}" for name in entries)]
        with folder_with({**sources, "link.ld": linker_script}) as folder:
            if compiler == CLANG:
                units = self._compile_with_clang(folder, units, flags)
            run_in(folder, self.compiler, *flags, *linking, *units, "-lm", "-o", "firmware.elf")
            return (folder / "firmware.elf").read_bytes()

    def _compile_with_clang(self, folder: Path, units: list[str], flags: list[str]) -> list[str]:
        require_program(CLANG, "on Debian or Ubuntu, apt install clang")
        (folder / "empty.h").touch()
        report = run_in(folder, self.compiler, *flags, *self.library_flags, "-E", "-v", "empty.h")
        searched = re.findall(r"^ (\S+include\S*)$", report, re.MULTILINE)
        # The C library's headers, without those that are GCC's own.
        headers = [f"-idirafter{path}" for path in searched if Path(path, "math.h").exists()]
        known = [flag for flag in flags if flag != "-mfpu=auto"]  # That is Clang's default.
        run_in(folder, CLANG, *self.clang_flags, *known, *headers, "-c", *units)
        return [f"{Path(name).stem}.o" for name in units]

    def disassembly(self, elf: bytes, *options: str) -> str:
        with folder_with({"firmware.elf": elf}) as folder:
            command = (f"{self.prefix}objdump", "--disassemble", "--no-show-raw-insn")
            return run_in(folder, *command, *options, "firmware.elf")


_BY_ARCHITECTURE = {
    "arm": Toolchain(
        prefix="arm-none-eabi-",
        library_flags=("--specs=nano.specs", "--specs=nosys.specs"),
        clang_flags=("--target=arm-none-eabi", "-fshort-enums"),
        how_to_install="on Debian or Ubuntu, apt install gcc-arm-none-eabi "
        "libnewlib-arm-none-eabi; elsewhere, install the Arm GNU Toolchain",
    ),
    "riscv": Toolchain(
        prefix="riscv64-unknown-elf-",
        library_flags=("--specs=picolibc.specs",),
        clang_flags=("--target=riscv32-unknown-elf",),
        how_to_install="on Debian or Ubuntu, apt install gcc-riscv64-unknown-elf "
        "picolibc-riscv64-unknown-elf; elsewhere, install a RISC-V GCC with picolibc",
    ),
}


def toolchain_for(core: Core) -> Toolchain:
    return _BY_ARCHITECTURE[core.architecture]
