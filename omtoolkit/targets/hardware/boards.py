"""The microcontroller that firmware is meant for."""

import math
from dataclasses import dataclass
from numbers import Real

from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_count
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.messages import argument
from omtoolkit.runtime.support.scalars import make_fields_plain
from omtoolkit.targets.hardware.cores import CORES


@dataclass(frozen=True, kw_only=True)
class Board:
    """A size of None sets no limit.

    `core` is cortex-m0plus, cortex-m3, cortex-m4f, cortex-m7, cortex-m33, cortex-m55 or rv32imc.
    "cortex-m3" also stands for an M4 or M33 without an FPU.
    """

    ram_bytes: int | None = None
    flash_bytes: int | None = None
    core: str = "cortex-m4f"
    clock_mhz: float = 64
    cycles_per_instruction: float | None = None  # By default 1.5, which is an assumption.

    def __post_init__(self) -> None:
        make_fields_plain(self)
        require_choice("core", self.core, CORES)
        for name in ("ram_bytes", "flash_bytes"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, require_count(argument(name), getattr(self, name)))
        if self.cycles_per_instruction is None:
            assumed = CORES[self.core].cycles_per_instruction
            object.__setattr__(self, "cycles_per_instruction", assumed)
        for name in ("clock_mhz", "cycles_per_instruction"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ToolkitError(argument(name) + f" must be a number above 0, not {value!r}")

    @property
    def is_bounded(self) -> bool:
        return bool(self.ram_bytes or self.flash_bytes)

    def excess(self, ram_bytes: int, flash_bytes: int) -> str:
        """Words for how far the RAM or the flash is over the board's size, or "" if both fit."""
        sizes = (("RAM", ram_bytes, self.ram_bytes), ("flash", flash_bytes, self.flash_bytes))
        return ", and ".join(
            f"{counted(needed - limit, 'byte')} over the board's {name}"
            for name, needed, limit in sizes
            if limit and needed > limit
        )

    def seconds(self, instructions: float) -> float:
        return instructions * (self.cycles_per_instruction or 0) / (self.clock_mhz * 1e6)


def board_or_default(board: Board | None) -> Board:
    if not isinstance(board, Board | None):
        raise ToolkitError(f"expected an om.Board, not a {type(board).__name__}")
    return board or Board()
