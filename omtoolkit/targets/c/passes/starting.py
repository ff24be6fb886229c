"""The first steps: the runtime's own, with a buffer for each tensor that is not known."""

from functools import cached_property

from omtoolkit.runtime import schedule
from omtoolkit.runtime.model import ABSENT
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Buffer, scheduler
from omtoolkit.targets.c.analysis import Analysis, analysis
from omtoolkit.targets.c.steps import VARIABLE, Known, Place, Step, Steps, aligned
from omtoolkit.targets.retraining import Retraining


class Subject:
    """What is lowered: inference of `source` or, given a `training`, that.

    Then the kernels before the `first` trained one are `source`'s own, and the others its float
    twin's. Both have the same kernel and tensor indexes.
    For a loop's cell, `gradients_of` has the inputs and constants whose gradients are wanted.
    """

    def __init__(
        self,
        source: Program,
        training: Retraining | None = None,
        gradients_of: frozenset[int] = frozenset(),
    ) -> None:
        self.gradients_of = gradients_of
        self.source, self.training, self.count = source, training, len(source.kernels)
        self.first = min(training.selection.ranks, default=self.count) if training else self.count
        self._front, self.tail = (
            analysis(source),
            analysis(training.program if training else source),
        )

    def side(self, kernel_index: int) -> Analysis:
        return self._front if kernel_index < self.first else self.tail

    def place(self, index: int, reader: int) -> Place:
        """Of a tensor, as the kernel with the index `reader` finds it."""
        side = self.side(reader)
        if index in side.known and index not in side.variables.kept:
            return Known(side.program.graph.tensors[index], side.known[index])
        return self.buffer(index)

    def buffer(self, index: int) -> Buffer:
        graph, side = self.source.graph, self._holder(index)
        if kept := side.variables.kept.get(index):
            return Buffer("activations", kept.owner, aligned(kept.size_bytes), VARIABLE)
        size_bytes = side.program.graph.tensors[index].size_bytes
        is_computed = index in graph.producers or index in graph.inputs
        return Buffer("activations", index, aligned(size_bytes), "" if is_computed else VARIABLE)

    def is_from_front(self, index: int) -> bool:
        """Whether a tensor has its type in `source`. A variable goes by its first reader."""
        graph = self.source.graph
        first_use = -1 if index in graph.inputs else graph.readers.get(index, [-1])[0]
        return graph.producers.get(index, first_use) < self.first

    def _holder(self, index: int) -> Analysis:
        return self._front if self.is_from_front(index) else self.tail

    def resting_bytes(self, variable: Buffer) -> bytes:
        """What it holds after a reset. The last byte fills its padding."""
        content = self._holder(variable.owner).variables.resting_bytes(variable.owner)
        return content.ljust(variable.size_bytes, content[-1:])

    def gradient(self, index: int) -> Buffer:
        return scheduler(self.tail.program).gradient[index]

    def seeds(self, output: int) -> bool:
        """Whether the backward pass starts from this output. A cell's counters have no gradient."""
        if self.gradients_of:
            return self.source.graph.tensors[output].dtype.kind == "f"
        return self.training is not None

    @cached_property
    def backward_pass(self) -> list[schedule.Step]:
        """It is the same for every target."""
        if self.gradients_of:
            known = frozenset(self.tail.known)
            return scheduler(self.source).round_steps(self.gradients_of, known)[self.count + 1 :]
        if not self.training:
            return []
        plain, selection = (
            scheduler(self.training.program),
            self.training.selection._replace(first=self.first),
        )
        learning = plain.learning(selection, self.tail.known)
        return plain.sample_steps(selection, learning.__contains__)[self.count + 1 :]


def first_steps(subject: Subject) -> Steps:
    forward, outputs = (
        [_forward(subject, k) for k in range(subject.count)],
        subject.source.graph.outputs,
    )
    loss = Step(
        "loss",
        subject.count,
        inputs={n: subject.place(index, subject.count) for n, index in enumerate(outputs)},
        dx={n: subject.gradient(index) for n, index in enumerate(outputs) if subject.seeds(index)},
    )
    backward = (
        _backward(subject, step, forward[step.kernel_index]) for step in subject.backward_pass
    )
    if subject.training and subject.source.uses_variables:
        index = next(n for n, kernel in enumerate(subject.source.kernels) if kernel.uses_variables)
        problem = "cannot train a streaming model, where each sample depends on those before it"
        forward[index] = Step("forward", index, problem=problem)
    return [*forward, loss, *backward]


def _forward(subject: Subject, index: int) -> Step:
    side = subject.side(index)
    operator, emitter = side.program.graph.operators[index], side.emitters.get(index)
    if not (emitter or index in side.problems):
        return Step("forward", index)  # Its results are known beforehand.
    slots = [slot for slot, tensor in enumerate(operator.inputs) if tensor != ABSENT]
    if emitter:
        slots = [*emitter.data_slots, *emitter.constant_slots]
    inputs = {slot: subject.place(operator.inputs[slot], index) for slot in slots}
    outputs = [*map(subject.buffer, operator.outputs)]
    return Step("forward", index, emitter, inputs, outputs, problem=side.problems.get(index, ""))


def _backward(subject: Subject, plain: schedule.Step, forward: Step) -> Step:
    """It still names all of its kernel's inputs and outputs, whether it reads them or not."""
    if not (plain.wanted and forward.emitter):
        return Step("backward", plain.kernel_index)
    operator = forward.emitter.node.operator
    flowing = (
        slot for slot in sorted(plain.wanted) if isinstance(forward.inputs.get(slot), Buffer)
    )
    return forward._replace(
        phase="backward",
        wanted=plain.wanted,
        dy=[dy if dy in plain.reads else None for dy in map(subject.gradient, operator.outputs)],
        dx={slot: subject.gradient(operator.inputs[slot]) for slot in flowing},
    )
