"""A board's time by kernel, beside the estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from omtoolkit.runtime.layers import layer_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import captioned, duration_text
from omtoolkit.targets.hardware.boards import Board

if TYPE_CHECKING:
    import pandas as pd

MEASURED, EMULATED, ON_HOST = "measured", "emulated", "on the host"
_CAUTIONS = {
    EMULATED: "An emulator is not a board: it takes one cycle for every instruction.",
    ON_HOST: "That is this computer's time, and says nothing of a board's.",
}


@dataclass(frozen=True, repr=False)
class Timing:
    """One inference by the board's own clock. `basis` is "measured" unless the board is virtual."""

    model: Model
    assumed: Board  # The estimates are for this one.
    basis: str
    seconds: float
    instructions: int  # Estimated, for the whole call.
    _seconds_by_kernel: Mapping[int, float]  # Empty if the firmware has no tracing.
    _instructions_by_kernel: Mapping[int, float]

    @property
    def estimated_seconds(self) -> float:
        return self.assumed.seconds(self.instructions)

    @property
    def cycles_per_instruction(self) -> float:
        """What makes the estimate equal the measurement, at the board's `clock_mhz`."""
        if self.basis == ON_HOST:
            raise ToolkitError("a program on the host cannot calibrate a board")
        if not self.seconds:
            raise ToolkitError("the board's clock is too coarse: it did not tick during the call")
        return self.seconds * self.assumed.clock_mhz * 1e6 / self.instructions

    @property
    def board(self) -> Board:
        """Calibrated. Give it to `om.footprint`, sweeps and studies."""
        return replace(self.assumed, cycles_per_instruction=self.cycles_per_instruction)

    @property
    def kernels(self) -> "pd.DataFrame":
        """A row per kernel. Without tracing, `seconds` is NaN."""
        import pandas as pd

        layers, absent = layer_of(compile_model(self.model)), 0 if self._seconds_by_kernel else None
        rows = [
            (
                op.index,
                op.name,
                layers[op.index].name,
                self._seconds_by_kernel.get(op.index, absent),
                self.assumed.seconds(self._instructions_by_kernel.get(op.index, 0)),
            )
            for op in self.model.operators
        ]
        columns = ["kernel_index", "operator", "layer", "seconds", "estimated_seconds"]
        return pd.DataFrame(rows, columns=columns).astype({"seconds": float})

    def summary(self) -> str:
        text = (
            f"one inference took {duration_text(self.seconds)} ({self.basis}). The estimate for a "
            f"{self.assumed.core} at {self.assumed.clock_mhz:g} MHz is "
            f"{duration_text(self.estimated_seconds)}"
        )
        if self.basis != ON_HOST and self.seconds:
            text += f", and cycles_per_instruction={self.cycles_per_instruction:.2f} would match"
        return f"{text}. {_CAUTIONS.get(self.basis, '')}".rstrip()

    def readable(self) -> "pd.DataFrame":
        """`kernels` as text."""
        table, times = self.kernels, {"seconds": "time", "estimated_seconds": "estimate"}
        texts = {new: table[old].map(duration_text, "ignore") for old, new in times.items()}
        return table.drop(columns=[*times]).assign(**texts).fillna("")

    def __repr__(self) -> str:
        return f"{self.readable().to_string(index=False, max_rows=40)}\n\n{self.summary()}"

    def _repr_html_(self) -> str:
        return captioned(self.summary(), self.readable().to_html(index=False, max_rows=40))
