"""A generated library, built for a core and called in the emulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets.c.estimates import REST, exact_ram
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
        # A target shares its output's memory. It is at most a float for each value.
        sizes = [self.state_bytes, *(end.tensor.size_bytes for end in library.inputs)]
        sizes += [max(4 * tensor.size, tensor.size_bytes) for _, tensor in library.outputs]
        self._keys = {function.name: function.key for function in library.functions}
        elf = emulator.build(sources, entries, core, flags, compiler)
        self.machine = emulator.Machine(elf, core, sum(sizes), [*self._keys, *entries])
        self._state, *self._arrays = map(self.machine.allocate, sizes)
        self._call("init")
        self.machine.reset_counts()

    def _call(self, function: str, *arguments: int) -> int:
        return self.machine.call(f"{self.library.name}_{function}", self._state, *arguments)

    def _write(self, arrays: Sequence[Array]) -> None:
        for address, array in zip(self._arrays, arrays, strict=False):
            self.machine.write(address, array.tobytes())

    def predict(self, *inputs: Array) -> Any:
        """An array, or a tuple for several outputs."""
        self._write(inputs)
        self._call("predict", *self._arrays)
        outputs = tuple(
            np.frombuffer(self.machine.read(address, y.size_bytes), y.dtype).reshape(y.shape)
            for address, (_, y) in zip(
                self._arrays[len(inputs) :], self.library.outputs, strict=True
            )
        )
        return outputs if outputs[1:] else outputs[0]

    def train(self, *sample: Array) -> float:
        """Give it the inputs, and then the targets."""
        count = len(self.library.inputs)
        self._write([*sample[:count], *(np.asarray(t, np.float32) for t in sample[count:])])
        self._call("train", *self._arrays)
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
        instructions, traffic = by_step([(machine.profile, 1 / samples)], self._keys, REST)
        ram = (*exact_ram(lowering), *measured_ram(machine))
        return Costs(ram, measured_flash(machine), instructions, basis=EMULATED, traffic=traffic)


def by_step(
    profiles: Sequence[tuple[emulator.Profile, float]], keys: Mapping[str, StepKey], rest: StepKey
) -> tuple[dict[StepKey, float], dict[str, dict[StepKey, float]]]:
    """The instructions and the traffic of these profiles, each of which counts so many times."""
    sums: dict[str, dict[StepKey, float]] = {name: {} for name in emulator.Profile._fields}
    for profile, times in profiles:
        for steps, counts in zip(sums.values(), profile, strict=True):
            for function, count in counts.items():
                key = keys.get(function, rest)
                steps[key] = steps.get(key, 0) + count * times
    return sums.pop("instructions"), sums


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
