"""What firmware takes of a board, and how work is counted in order to estimate that.

An estimate is a sum of counts, such as a kernel's multiplications, each times a price. The prices
are in each target's `prices/`, and `scripts/fit_prices.py` fits them to an emulator's figures.
"""

import json
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.base.windows import Window
from omtoolkit.runtime.ops.control import While

Counts = dict[str, float]  # By what is counted.
Work = dict[str, Counts]  # By the routine that does it.
StepKey = tuple[str, int | None]  # A phase, with its kernel's index if it has one.

EXACT, ESTIMATE, EMULATED = "exact", "estimate", "emulated"  # What a figure rests on.
SCALED = "scaled"  # From an estimate for another core.
INSTRUCTIONS, CODE, STACK = "instructions", "code_bytes", "stack_bytes"  # What has prices.
ANY_ROUTINE = "*"  # The prices for a routine that was never measured.
ASSUMED_ROUNDS = 10  # Of a loop whose length depends on the data.


class Part(NamedTuple):
    name: str
    size_bytes: int
    basis: str


@dataclass(frozen=True)
class Costs:
    ram: tuple[Part, ...]
    flash: tuple[Part, ...]
    instructions: Mapping[StepKey, float]  # For one sample.
    heap_bytes: int = 0
    basis: str = ESTIMATE  # Of the instructions and the totals.
    # The loads and the stores of one sample, which only an emulator counts.
    traffic: Mapping[str, Mapping[StepKey, float]] = field(default_factory=dict)
    caveat: str = ""

    @property
    def ram_bytes(self) -> int:
        return sum(part.size_bytes for part in self.ram)

    @property
    def flash_bytes(self) -> int:
        return sum(part.size_bytes for part in self.flash)

    @property
    def recompute_instructions(self) -> int:
        return round(sum(n for (phase, _), n in self.instructions.items() if phase == "recompute"))

    @property
    def total_instructions(self) -> int:
        return round(sum(self.instructions.values()))

    def total_traffic(self, name: str) -> int:
        return round(sum(self.traffic[name].values()))


@cache
def prices_of(package: str, core: str) -> dict[str, Work]:
    """By unit. Each line of the file has a routine, a unit and their prices."""
    found: dict[str, Work] = {}
    for line in (resources.files(package) / "prices" / f"{core}.jsonl").read_text().splitlines():
        routine, unit, prices = json.loads(line)
        found.setdefault(unit, {})[routine] = prices
    return found


def only_with(extension: str, counts: Counts) -> Counts:
    """The counts of a routine's variant. They get prices only on cores with this extension.

    It may also be several, and those that the core must lack, as in "fpu, no helium".
    """
    return {f"{extension}: {name}": count for name, count in counts.items()}


def counts_on(name: str, extensions: Container[str]) -> bool:
    """Whether a count of this name may have a price on a core with these extensions."""
    needs, colon, _ = name.partition(": ")
    return not colon or all(
        (need.removeprefix("no ") in extensions) != need.startswith("no ")
        for need in needs.split(", ")
    )


def priced(work: Work, package: str, core: str, unit: str = "instructions") -> float:
    return at_prices(work, prices_of(package, core)[unit])


def at_prices(work: Work, prices: Work) -> float:
    """A routine without a price is a `KeyError`, unless there is one for `ANY_ROUTINE`."""
    has_any = ANY_ROUTINE in prices
    return sum(
        count * prices[routine if routine in prices or not has_any else ANY_ROUTINE].get(name, 0)
        for routine, counts in work.items()
        for name, count in counts.items()
    )


def add_work(total: Work, more: Work, times: float = 1) -> None:
    for routine, counts in more.items():
        sums = total.setdefault(routine, {})
        for name, count in counts.items():
            sums[name] = sums.get(name, 0) + count * times


def rounds(loop: While) -> int:
    return ASSUMED_ROUNDS if loop.iterations is None else loop.iterations


def sizes(kernel: Kernel) -> Counts:
    """What the work of any kernel grows with."""
    source = kernel.node.optional_input(kernel.typed_by)
    outputs = sum(tensor.size for tensor in kernel.node.outputs)
    return {"calls": 1, "inputs": source.size if source else 0, "outputs": outputs}


class Loops(NamedTuple):
    """The nest of loops in a layer or a pool. A dense layer has a window of one tap."""

    places: int  # Of the window.
    channels: int  # Outputs at each place.
    depth: int  # Products at each tap.
    height: int
    width: int
    rows_inside: float  # The mean number of the window's rows that lie on the image.
    columns_inside: float

    @property
    def is_padded(self) -> bool:
        return (self.rows_inside, self.columns_inside) != (self.height, self.width)

    @property
    def taps_inside(self) -> float:
        return self.rows_inside * self.columns_inside


def loops(kernel: Kernel) -> Loops | None:
    window: Window | None = getattr(kernel, "window", None)
    if window is None:
        if not isinstance(kernel, Linear):
            return None
        places = kernel.node.output.size // kernel.channels
        return Loops(places, kernel.channels, kernel.weights.shape[1], 1, 1, 1, 1)
    output = kernel.node.output
    channels = kernel.channels if isinstance(kernel, Linear) else kernel.node.input().shape[3]
    places = kernel.node.input(kernel.typed_by).shape[0] * math.prod(window.output)
    depth = kernel.macs // (places * channels * window.area) if kernel.macs and output.size else 1
    by_axis = (window.image, window.output, window.size, window.stride, window.dilation)
    return Loops(places, channels, depth, *window.size, *map(taps_inside, *by_axis, window.before))


@cache
def taps_inside(image: int, places: int, size: int, stride: int, dilation: int, pad: int) -> float:
    """Along one axis, the mean number of a window's taps that lie on the image."""
    taps = (np.arange(places) * stride - pad)[:, None] + np.arange(size) * dilation
    return float(((taps >= 0) & (taps < image)).sum() / max(places, 1))
