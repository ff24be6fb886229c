"""The processor cores that firmware can be built for."""

from typing import NamedTuple

FPU, DSP, HELIUM = "fpu", "dsp", "helium"
THUMB_1 = "thumb-1"  # The small instruction set. It has variants of its own, as an extension does.


class Core(NamedTuple):
    architecture: str  # It decides the toolchain.
    flags: tuple[str, ...]  # What tells GCC to build for this core.
    extensions: tuple[str, ...]
    unicorn_model: str | None  # None for a core that Unicorn lacks, which runs in QEMU.
    priced_as: str | None = None  # A core that runs nearly the same instructions.
    # Assumed, not measured: loads and branches take two cycles or more, and flash has wait states.
    cycles_per_instruction: float = 1.5

    @property
    def has_fpu(self) -> bool:
        return FPU in self.extensions


def _cortex(name: str, fpu: str | None = None) -> tuple[str, ...]:
    floats = ("-mfloat-abi=hard", f"-mfpu={fpu}") if fpu else ("-mfloat-abi=soft",)
    return (f"-mcpu=cortex-{name}", "-mthumb", *floats)


CORES = {
    "cortex-m0plus": Core("arm", _cortex("m0plus"), (THUMB_1,), "CORTEX_M0"),
    "cortex-m3": Core("arm", _cortex("m3"), (), "CORTEX_M3"),
    "cortex-m4f": Core("arm", _cortex("m4", "fpv4-sp-d16"), (FPU, DSP), "CORTEX_M4"),
    "cortex-m7": Core("arm", _cortex("m7", "fpv5-sp-d16"), (FPU, DSP), "CORTEX_M7"),
    "cortex-m33": Core("arm", _cortex("m33", "fpv5-sp-d16"), (FPU, DSP), "CORTEX_M33", "cortex-m7"),
    "cortex-m55": Core("arm", _cortex("m55", "auto"), (FPU, DSP, HELIUM), None),
    "rv32imc": Core("riscv", ("-march=rv32imc", "-mabi=ilp32"), (), "SIFIVE_E31"),
}
PRICED_CORES = tuple(name for name, core in CORES.items() if not core.priced_as)
