"""From a program to the steps of its C, with a place for every value."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import NO_OWNER, Buffer, Buffers, Schedule, Step
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.training.losses import taken_at_logits
from omtoolkit.targets.c.analysis import analysis
from omtoolkit.targets.c.arena_schedule import ArenaSchedule
from omtoolkit.targets.c.emitters.base import Emitter
from omtoolkit.targets.c.saved_state import HEADER_BYTES, SavedState
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict

_ALIGNMENT_BYTES = 4
VARIABLE = "variable"  # The part of a buffer that lasts from one call to the next.
_WIDENED = "as float32"


class Argument(NamedTuple):
    """Memory of the caller's: one of the graph's inputs, or after those its output."""

    position: int


class Known(NamedTuple):
    tensor: Tensor
    values: Array


Place = Buffer | Argument | Known


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


@dataclass
class Use:
    """One kernel with the places of all that its two steps touch."""

    emitter: Emitter
    inputs: dict[int, Place]  # By slot.
    outputs: list[Place]
    scratch: Buffer | None = None
    # What the forward step notes for the backward step:
    signs: Buffer | None = None
    open_outputs: Buffer | None = None  # A bit for each output that its activation let through.
    winners: Buffer | None = None
    # Gradients:
    wanted: frozenset[int] = frozenset()
    dy: list[Buffer | None] = field(default_factory=list)
    dx: dict[int, Buffer] = field(default_factory=dict)


class Widening(NamedTuple):
    """Where the int8 kernels end, their results become floats."""

    tensor: Tensor
    stored: Place
    real: Buffer


class Lowering:
    """Inference of `source` or, given a job, its training.

    Then the kernels before the first trained one are `source`'s own, and the others its float
    twin's. `writes_output` lets the last kernel write straight into the caller's memory.
    """

    def __init__(
        self, source: Program, job: Retraining | None = None, *, writes_output: bool = False
    ) -> None:
        self.source, self.job, self._count = source, job, len(source.kernels)
        self.first = min(job.selection.ranks, default=self._count) if job else self._count
        self._front, self._tail = analysis(source), analysis(job.program if job else source)
        self.saved = SavedState(job) if job else None
        self.at_logits = taken_at_logits(job.program, job.config.loss) if job else frozenset()
        self.problems: dict[int, str] = {}
        self.needed = self._needed_kernels()
        self._places: dict[int, Place] = {i: Argument(n) for n, i in enumerate(source.graph.inputs)}
        self._widened: dict[int, Buffer] = {}
        self._in_output = self._last_written() if writes_output else None
        self.steps: list[Step] = []
        self.actions: list[Use | Widening | None] = []  # What each step is about.
        self.variables: list[Buffer] = []
        if not self.problems:
            self._lower()

    def _needed_kernels(self) -> dict[int, Emitter]:
        """Those that the outputs depend on, in their order."""
        graph, needed = self.source.graph, {}
        read = set(graph.outputs)
        for op in reversed(graph.operators):
            side = self._front if op.index < self.first else self._tail
            is_used = not op.outputs or read.intersection(op.outputs)
            if is_used and op.index in side.problems:
                self.problems[op.index] = side.problems[op.index]
                read.update(op.inputs)
            elif is_used and op.index in side.emitters:
                needed[op.index] = emitter = side.emitters[op.index]
                read.update(emitter.node.operator.inputs[slot] for slot in emitter.data_slots)
        return dict(reversed(needed.items()))

    def _last_written(self) -> int:
        """The tensor that the graph's output is, or is another name for."""
        graph = self.source.graph
        tensor = graph.outputs[0]
        while emitter := self.needed.get(graph.producers.get(tensor, -1)):
            operator = emitter.node.operator
            slot = emitter.aliases.get(operator.outputs.index(tensor))
            if slot is None:
                break
            tensor = operator.inputs[slot]
        return tensor

    def function_name(self, position: int) -> str:
        """Of a step, in the generated code."""
        step = self.steps[position]
        if isinstance(self.actions[position], Widening):
            return f"widen_{step.kernel_index}_{step.sets[0].owner}"
        return f"{step.phase}_{step.kernel_index}"

    def findings(self) -> Iterator[Finding]:
        for index, problem in sorted(self.problems.items()):
            reason = f"{self.source.graph.operators[index]}: generated C {problem}"
            yield Finding(Verdict.UNSUPPORTED, index, reason)

    @cached_property
    def updates_in_place(self) -> bool:
        """SGD on single samples can change each weight as soon as its gradient is known."""
        assert self.job and self.saved
        read = Counter(i for emitter in self.needed.values() for i in emitter.node.operator.inputs)
        is_shared = any(read[index] > 1 for index in self.saved.spans)
        return (
            self.job.config.optimizer == "sgd" and self.job.config.batch_size == 1 and not is_shared
        )

    def _add(self, step: Step, action: Use | Widening | None) -> None:
        self.steps.append(step)
        self.actions.append(action)

    def place(self, index: int, reader: int) -> Place:
        """Of a tensor, as the kernel with the index `reader` finds it."""
        side = self._front if reader < self.first else self._tail
        if index in side.known:
            return Known(side.program.graph.tensors[index], side.known[index])
        if index in self._widened:
            return self._widened[index]
        tensor, producer = (
            side.program.graph.tensors[index],
            self.source.graph.producers.get(index, -1),
        )
        if index not in self._places:
            self._places[index] = buffer = Buffer(
                "activations", index, aligned(tensor.size_bytes), VARIABLE
            )
            self.variables.append(buffer)
        stored = self.source.graph.tensors[index]
        if (
            producer < self.first <= reader
            and quant.is_quantized(stored)
            and tensor.dtype != stored.dtype
        ):
            self._widened[index] = real = Buffer("activations", index, tensor.size_bytes, _WIDENED)
            step = Step("forward", reader, _buffers(self._places[index]), (real,))
            self._add(step, Widening(stored, self._places[index], real))
            return real
        return self._places[index]

    def _lower(self) -> None:
        uses: dict[int, Use] = {}
        for index in range(self._count):
            if index in self.needed:
                uses[index] = self._forward(index, self.needed[index])
            else:
                self._add(Step("forward", index, (), ()), None)
        self.outputs = [
            self.place(index, self._count - (not self.job)) for index in self.source.graph.outputs
        ]
        if self.job:
            self._backward(self.job, uses)

    def _forward(self, index: int, emitter: Emitter) -> Use:
        node = emitter.node
        slots = (*emitter.data_slots, *emitter.constant_slots)
        use = Use(emitter, {slot: self.place(node.input(slot).index, index) for slot in slots}, [])
        written = []
        for position, tensor in enumerate(node.outputs):
            place: Place = Buffer("activations", tensor.index, aligned(tensor.size_bytes))
            if position in emitter.aliases:
                place = use.inputs[emitter.aliases[position]]
            elif tensor.index == self._in_output:
                place = Argument(len(self.source.graph.inputs))
            else:
                written.append(place)
            self._places[tensor.index] = place
            use.outputs.append(place)
        if emitter.scratch_bytes:
            use.scratch = Buffer("scratch", index, aligned(emitter.scratch_bytes))
        self._add(
            Step("forward", index, _buffers(*use.inputs.values()), _buffers(*written, use.scratch)),
            use,
        )
        return use

    def _backward(self, job: Retraining, uses: dict[int, Use]) -> None:
        learning: set[Place] = set()  # The buffers whose values depend on trained weights.
        for index, use in uses.items():
            trained = {item.slot for item in job.selection.parameters.get(index, ()) if item.rows}
            flowing = {s for s, p in use.inputs.items() if isinstance(p, Buffer) and p in learning}
            if (trained or flowing) and not use.emitter.aliases.keys() >= {
                *range(len(use.outputs))
            }:
                use.wanted = frozenset(trained | flowing)
                use.dx = {slot: _gradient(use.inputs[slot]) for slot in sorted(flowing)}
                learning.update(use.outputs)
        positions = {id(action): position for position, action in enumerate(self.actions)}
        output = self.outputs[0]
        self.seed = Buffer(
            "gradients", job.program.graph.outputs[0], job.program.outputs[0].size_bytes
        )
        if isinstance(output, Buffer):
            self.seed = _gradient(output)
        self._add(Step("loss", self._count, _buffers(output), (self.seed,)), None)
        has_gradient = {self.seed}
        for index in reversed(range(self.first, self._count)):
            if index not in uses or not uses[index].wanted:
                self._add(Step("backward", index, (), ()), None)
                continue
            use = uses[index]
            use.dy = [
                dy if (dy := _gradient(item)) in has_gradient else None for item in use.outputs
            ]
            notes, saved = self._saved_for(index, use)
            forward = self.steps[positions[id(use)]]
            self.steps[positions[id(use)]] = forward._replace(sets=forward.sets + notes)
            gradients = dict.fromkeys(use.dx.values())
            sets = tuple(buffer for buffer in gradients if buffer not in has_gradient)
            adds = tuple(buffer for buffer in gradients if buffer in has_gradient)
            has_gradient.update(sets)
            self._add(
                Step("backward", index, _buffers(*use.dy) + notes + saved, sets, adds, use.wanted),
                use,
            )
        self._add(Step("update", self._count, (), (), self._carried()), None)

    def _saved_for(self, index: int, use: Use) -> tuple[Buffers, Buffers]:
        """The masks and winners that the forward step notes, and the activations that must stay."""
        emitter, node = use.emitter, use.emitter.node
        try:
            if type(emitter).backward is Emitter.backward:
                raise UnsupportedError("runs it only forwards; train later kernels")
            reads = emitter.reads(use.wanted)
        except UnsupportedError as error:
            self.problems[index], reads = str(error), Reads()

        def note(size_bytes: float, part: str) -> Buffer | None:
            return (
                Buffer("scratch", index, aligned(math.ceil(size_bytes)), part)
                if size_bytes
                else None
            )

        use.signs = note(sum(node.input(slot).size for slot in reads.input_signs) / 8, "signs")
        use.open_outputs = note(node.outputs[0].size * reads.output_clamp / 8, "mask")
        use.winners = note(emitter.winners_bytes, "winners")
        saved = [*(use.inputs[slot] for slot in reads.inputs), *use.outputs * reads.output]
        return _buffers(use.signs, use.open_outputs, use.winners), _buffers(*saved)

    def _carried(self) -> Buffers:
        assert self.saved
        size_bytes, has_sums = 4 * self.saved.count, not self.updates_in_place
        buffers = (
            Buffer("weights", NO_OWNER, size_bytes, "the trained weights"),
            Buffer("gradients", NO_OWNER, (size_bytes + 4) * has_sums, "the batch's sum and count"),
            Buffer("optimizer", NO_OWNER, size_bytes * self.saved.moments, "Adam's two moments"),
            Buffer("optimizer", NO_OWNER, HEADER_BYTES, "the step, and the saved state's seal"),
        )
        return tuple(buffer for buffer in buffers if buffer.size_bytes)

    @cached_property
    def schedule(self) -> ArenaSchedule:
        """With each step writing over a buffer that it is the last to read, where it can."""
        if self.problems:
            raise UnsupportedError(next(self.findings()).reason)
        stays_until = {} if self.job else dict.fromkeys(_buffers(*self.outputs), len(self.steps))
        lifetimes = Schedule((), tuple(self.steps), stays_until).lifetimes
        work = []
        for position, step in enumerate(self.steps):
            pairs = self._possible_overwrites(step, self.actions[position])
            free = [pair for pair in pairs if lifetimes[pair[0]][1] == position]
            work.append(step._replace(overwrites=tuple(free[:1])))
        return ArenaSchedule((), tuple(work), stays_until)

    def _possible_overwrites(
        self, step: Step, action: Use | Widening | None
    ) -> Iterator[tuple[Buffer, Buffer]]:
        if step.phase == "loss":
            yield from ((output, self.seed) for output in step.reads)
        if not (isinstance(action, Use) and action.emitter.in_place):
            return
        node = action.emitter.node
        for slot in action.emitter.data_slots:
            if (node.input(slot).size, node.input(slot).dtype) != (
                node.output.size,
                node.output.dtype,
            ):
                continue
            old, new = action.inputs[slot], action.outputs[0]
            if step.phase == "forward" and isinstance(old, Buffer) and isinstance(new, Buffer):
                yield old, new
            dx = action.dx.get(slot)
            if (
                step.phase == "backward"
                and dx in step.sets
                and [*action.dx.values()].count(dx) == 1
            ):
                yield step.reads[0], action.dx[slot]


def _buffers(*places: Place | None) -> Buffers:
    return tuple(dict.fromkeys(place for place in places if isinstance(place, Buffer)))


def _gradient(place: Place) -> Buffer:
    """Reshapes share their input's buffer, and so its gradient too."""
    assert isinstance(place, Buffer)
    return Buffer("gradients", place.owner, place.size_bytes)
