"""A learner's library, built for a core and called in the emulator."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets.c.emulated import by_step, measured_flash, measured_ram
from omtoolkit.targets.c.learners.estimates import LEARNER, LearnerCosts, exact_ram
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.costs import EMULATED
from omtoolkit.targets.hardware import emulator
from omtoolkit.targets.hardware.emulator import Profile

_FUNCTIONS = ("init", "learn", "practice", "classify", "novelty", "forget", "saved", "load")
# Hand-written functions. What runs after a step returns would count towards that step otherwise.
_OWN = ("add_to_prototypes", "solve", "draw", "train_once", "check_once", "add_network")


class EmulatedLearner:
    """Its methods are the library's functions. While the machine counts, it notes each call."""

    def __init__(
        self,
        library: LearnerLibrary,
        core: str,
        flags: Sequence[str] = ("-O2",),
        compiler: str = "gcc",
    ) -> None:
        self.library, name = library, library.name
        entries = [f"{name}_{function}" for function in _FUNCTIONS]
        sources = {f"{name}.h": library.header, f"{name}.c": library.source}
        input_bytes = (tensor.size_bytes for tensor in library.lowering.inputs)
        sizes = (
            library.state.size_bytes,
            *input_bytes,
            4 * library.design.classes,
        )
        self._keys = {f.name: f.key for f in library.functions if f.key[0] != "input"}
        watched = [*(function.name for function in library.functions), *_OWN, *entries]
        elf = emulator.build(sources, entries, core, flags, compiler)
        self.machine = emulator.Machine(elf, core, sum(sizes) + 8 * len(sizes), watched)
        self._state, *self._inputs, self._scores = map(self.machine.allocate, sizes)
        # For each function, each of its calls.
        self.calls: dict[str, list[Profile]] = {function: [] for function in _FUNCTIONS}
        self.restart()

    def restart(self) -> None:
        self._call("init")

    def _call(self, function: str, *arguments: int) -> int:
        result = self.machine.call(f"{self.library.name}_{function}", self._state, *arguments)
        if self.machine.is_counting:
            self.calls[function].append(self.machine.last_call)
        return result

    def _write(self, sample: Sequence[Array]) -> None:
        """A sample has an array for each input."""
        for address, values in zip(self._inputs, sample, strict=True):
            self.machine.write(address, values.tobytes())

    def learn(self, sample: Sequence[Array], label: int) -> int:
        self._write(sample)
        return self._call("learn", *self._inputs, label % 2**32)

    def practice(self, steps: int) -> int:
        return self._call("practice", steps)

    def classify(self, sample: Sequence[Array]) -> Array:
        """The scores."""
        self._write(sample)
        self._call("classify", *self._inputs, self._scores)
        return np.frombuffer(
            self.machine.read(self._scores, 4 * self.library.design.classes), "<f4"
        )

    def saved(self) -> bytes:
        assert self.library.state.saved
        return self.machine.read(self._call("saved"), self.library.state.saved.size_bytes)

    def costs(self, steps_per_sample: float) -> LearnerCosts:
        """From the dearest call of each kind, but the mean for practice, in calls of one step."""
        learn, classified = (
            max(
                self.calls[name],
                key=lambda call: call.instructions.total(),
                default=Profile.empty(),
            )
            for name in ("learn", "classify")
        )
        steps = self.calls["practice"] if steps_per_sample else []
        practice = sum((step.instructions for step in steps), Counter[str]())
        # A network that fits no sample yet is not asked, but later it will be.
        asked = {f: n // len(steps) for f, n in practice.items() if f.startswith("network_forward")}
        classify = Counter({**asked, **classified.instructions} if classified.instructions else {})
        shares = [(learn, 1.0), *((step, steps_per_sample / len(steps)) for step in steps)]
        instructions, traffic = by_step(shares, self._keys, LEARNER)
        return LearnerCosts(
            (*exact_ram(self.library.lowering), *measured_ram(self.machine)),
            measured_flash(self.machine),
            instructions,
            basis=EMULATED,
            traffic=traffic,
            learn_instructions=learn.instructions.total(),
            classify_instructions=classify.total(),
            step_instructions=practice.total() // max(len(steps), 1),
        )
