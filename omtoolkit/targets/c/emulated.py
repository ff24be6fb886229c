"""A generated library, built for a core and called in the emulator."""

from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets.c.estimates import exact_ram
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.costs import EMULATED, Costs, Part, StepKey
from omtoolkit.targets.hardware import emulator


class EmulatedLibrary:
    """Its methods are the library's functions. `machine.counts` has the instructions by step."""

    def __init__(
        self, library: Library, core: str, flags: Sequence[str] = ("-O2",), compiler: str = "gcc"
    ) -> None:
        self.library, name = library, library.name
        functions = [
            "init",
            "predict",
            *("train", "flush", "saved", "load") * bool(library.training),
        ]
        entries = [f"{name}_{function}" for function in functions]
        sources = {f"{name}.h": library.header, f"{name}.c": library.source}
        self.state_bytes = library.lowering.schedule.peak_bytes
        # A target is at most a float for each output.
        sizes = (self.state_bytes, library.input.size_bytes, 4 * library.output.size)
        self._keys = {function.name: function.key for function in library.functions}
        elf = emulator.build(sources, entries, core, flags, compiler)
        self.machine = emulator.Machine(elf, core, sum(sizes), [*self._keys, *entries])
        self._state, self._input, self._other = map(self.machine.allocate, sizes)
        self._call("init")
        self.machine.reset_counts()

    def _call(self, function: str, *arguments: int) -> int:
        return self.machine.call(f"{self.library.name}_{function}", self._state, *arguments)

    def predict(self, sample: Array) -> Array:
        output = self.library.output
        self.machine.write(self._input, sample.tobytes())
        self._call("predict", self._input, self._other)
        content = self.machine.read(self._other, output.size_bytes)
        return np.frombuffer(content, output.dtype).reshape(output.shape)

    def train(self, sample: Array, target: Array) -> float:
        self.machine.write(self._input, sample.tobytes())
        self.machine.write(self._other, np.asarray(target, np.float32).tobytes())
        self._call("train", self._input, self._other)
        return self.machine.float_result()

    def flush(self) -> None:
        self._call("flush")

    def learned_weights(self) -> dict[int, Array]:
        saved = self.library.lowering.saved
        assert saved
        return saved.parse(self.machine.read(self._call("saved"), saved.format.size_bytes))

    def costs(self, samples: int) -> Costs:
        """As measured so far, over this many counted samples."""
        machine, lowering = self.machine, self.library.lowering
        instructions: dict[StepKey, float] = {}
        for function, count in machine.counts.items():
            key = self._keys.get(function, ("input", None))
            instructions[key] = instructions.get(key, 0) + count / samples
        ram = (*exact_ram(lowering), *measured_ram(machine))
        return Costs(ram, measured_flash(machine), instructions, basis=EMULATED)


def measured_ram(machine: emulator.Machine) -> tuple[Part, ...]:
    return (
        Part("the stack", machine.stack_bytes, EMULATED),
        Part("the C library's data", machine.static_ram_bytes, EMULATED),
    )


def measured_flash(machine: emulator.Machine) -> tuple[Part, ...]:
    return (
        Part("the weights and tables", machine.flash_bytes - machine.code_bytes, EMULATED),
        Part("the code", machine.code_bytes, EMULATED),
    )
