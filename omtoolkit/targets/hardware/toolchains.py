"""The cross-compilers that turn C into an ELF file for a core."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware.cores import Core


class Toolchain(NamedTuple):
    compiler: str
    library_flags: tuple[str, ...]  # They choose a small C library that needs no system.
    how_to_install: str

    def require(self) -> None:
        if shutil.which(self.compiler) is None:
            raise ToolkitError(
                f"emulating needs {self.compiler} on the PATH: {self.how_to_install}"
            )

    def build(
        self,
        sources: Mapping[str, str],
        entries: Sequence[str],
        linker_script: str,
        flags: Sequence[str],
    ) -> bytes:
        """An ELF file with the functions `entries`, and all that they need of the C library."""
        self.require()
        command = [self.compiler, "-std=c99", *flags, "-ffunction-sections", "-fdata-sections"]
        command += [*self.library_flags, "-nostartfiles", "-Tlink.ld", "-Wl,--gc-sections"]
        command += [f"-Wl,--entry={entries[0]}", *(f"-Wl,--undefined={name}" for name in entries)]
        command += [*(name for name in sources if name.endswith(".c")), "-lm", "-o", "firmware.elf"]
        with tempfile.TemporaryDirectory(prefix="omtoolkit-") as folder:
            for name, content in {**sources, "link.ld": linker_script}.items():
                Path(folder, name).write_text(content)
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise ToolkitError(f"{self.compiler} failed: {' '.join(done.stderr.split())[:400]}")
            return Path(folder, "firmware.elf").read_bytes()


_BY_ARCHITECTURE = {
    "arm": Toolchain(
        compiler="arm-none-eabi-gcc",
        library_flags=("--specs=nano.specs", "--specs=nosys.specs"),
        how_to_install="on Debian or Ubuntu, apt install gcc-arm-none-eabi "
        "libnewlib-arm-none-eabi; elsewhere, install the Arm GNU Toolchain",
    ),
}


def toolchain_for(core: Core) -> Toolchain:
    return _BY_ARCHITECTURE[core.architecture]
