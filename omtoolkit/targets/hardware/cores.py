"""The processor cores that firmware can be built for."""

from typing import NamedTuple


class Core(NamedTuple):
    architecture: str  # It decides the toolchain.
    flags: tuple[str, ...]  # What tells GCC to build for this core.
    has_fpu: bool
    # Assumed, not measured: loads and branches take two cycles or more, and flash has wait states.
    cycles_per_instruction: float


CORES = {
    "cortex-m4f": Core(
        architecture="arm",
        flags=("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
        has_fpu=True,
        cycles_per_instruction=1.5,
    ),
    "cortex-m3": Core(
        architecture="arm",
        flags=("-mcpu=cortex-m3", "-mthumb", "-mfloat-abi=soft"),
        has_fpu=False,
        cycles_per_instruction=1.5,
    ),
}
