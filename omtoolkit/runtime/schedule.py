"""The work on one sample as steps that read and write buffers, and how long each buffer lives.

All RAM is in a schedule: activations, gradients, their sum over a batch, and the optimizer's
moments. The schedules built here hold only what the mathematics needs. A target changes the steps
to what its device does, and the memory figures, the stepper and the host all follow the result.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.program import Parameter, Program, Selection, row_count

# A "recompute" step is a forward step that runs again within the backward pass.
Phase = Literal["forward", "loss", "recompute", "backward", "update"]
Kind = Literal["activations", "gradients", "optimizer", "scratch", "weights"]

NO_OWNER = -1


class Buffer(NamedTuple):
    kind: Kind
    owner: int  # A tensor index; for scratch, a kernel index. NO_OWNER if it spans the plan.
    size_bytes: int
    part: str = ""  # Tells apart the buffers of one owner.


Buffers = tuple[Buffer, ...]


class Step(NamedTuple):
    phase: Phase
    kernel_index: int  # The number of kernels, for the loss and the update.
    reads: Buffers
    sets: Buffers  # It writes these without reading them.
    adds: Buffers = ()  # It adds to what these hold.
    wanted: frozenset[int] = frozenset()  # The input slots whose gradients it computes.
    # (old, new): it writes `new` over `old`, which is no larger and which no later step reads.
    overwrites: tuple[tuple[Buffer, Buffer], ...] = ()
    # Filled in by the schedule:
    allocates: Buffers = ()
    frees: Buffers = ()


# The positions of the first and the last step during which a buffer is live. They are -1 if it is
# there before the first step, and the number of steps if it is still there after the last.
Lifetime = tuple[int, int]


@dataclass(frozen=True)
class Schedule:
    """`work` ends with the update, if there is one. That runs once for a batch of samples."""

    inputs: Buffers
    work: tuple[Step, ...]
    # Buffers that stay up to the step at this position, even if nothing reads them that late.
    stays_until: Mapping[Buffer, int] = field(default_factory=dict)

    @cached_property
    def lifetimes(self) -> dict[Buffer, Lifetime]:
        """Each buffer lives from its first write to its last read.

        One that is read before any step sets it carries over between samples, so it always lives.
        """
        first, last = dict.fromkeys(self.inputs, -1), dict.fromkeys(self.inputs, 0)
        for position, step in enumerate(self.work):
            for buffer in step.sets:
                first.setdefault(buffer, position)
                last[buffer] = position
            for buffer in step.reads + step.adds:
                last[buffer] = position
        for buffer, position in self.stays_until.items():
            if position > last[buffer]:
                last[buffer] = position
        always = (-1, len(self.work))
        return {b: (first[b], end) if b in first else always for b, end in last.items()}

    @cached_property
    def step_bytes(self) -> list[int]:
        """The bytes that are live during each step of `work`."""
        return self.bytes_by_step(None)

    def bytes_by_step(self, kind: Kind | None) -> list[int]:
        """The same for one kind of buffer."""
        changes = [0] * (len(self.work) + 2)
        for buffer, (first, last) in self.lifetimes.items():
            if kind is None or kind == buffer.kind:
                changes[first if first > 0 else 0] += buffer.size_bytes
                changes[last + 1] -= buffer.size_bytes
        for position, step in enumerate(self.work):
            for old, _ in step.overwrites:
                if kind is None or kind == old.kind:
                    changes[position] -= old.size_bytes
                    changes[position + 1] += old.size_bytes
        return list(accumulate(changes[:-2]))

    @property
    def peak_bytes(self) -> int:
        return max(self.step_bytes, default=sum(buffer.size_bytes for buffer in self.inputs))

    @property
    def floor_bytes(self) -> int:
        """A lower bound on the peak, however many values were dropped and computed again."""
        droppable: tuple[Kind, ...] = ("activations", "scratch")
        rows = zip(self.work, self.step_bytes, *map(self.bytes_by_step, droppable), strict=True)
        return max(
            total_bytes
            - sum(kinds_bytes)
            + sum(b.size_bytes for b in step.reads if b.kind in droppable)
            for step, total_bytes, *kinds_bytes in rows
        )

    @cached_property
    def offsets(self) -> dict[Buffer, int]:
        """Where each buffer lies in the target's arena. Empty if it has none."""
        return {}

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The steps for one sample, each with what it allocates before it runs and frees after."""
        frees: list[list[Buffer]] = [[] for _ in range(len(self.work) + 1)]
        for buffer, (_, last) in self.lifetimes.items():
            frees[last].append(buffer)
        steps = []
        for position, step in enumerate(self.work):
            handed_on = {buffer for pair in step.overwrites for buffer in pair}
            born = [b for b in step.sets if self.lifetimes[b][0] == position]
            allocates = tuple(buffer for buffer in born if buffer not in handed_on)
            taken_over = {old for old, _ in step.overwrites}
            freed = tuple(buffer for buffer in frees[position] if buffer not in taken_over)
            if step.phase != "update":
                steps.append(step._replace(allocates=allocates, frees=freed))
        return tuple(steps)

    def live_buffers(self, position: int) -> list[Buffer]:
        """What is live during one step, the oldest first, and last what carries over."""
        overwritten = {old for old, _ in self.work[position].overwrites}
        live = [
            buffer
            for buffer, (first, last) in self.lifetimes.items()
            if first <= position <= last and buffer not in overwritten
        ]
        return sorted(live, key=lambda buffer: buffer.owner == NO_OWNER)


class Batching(NamedTuple):
    """What the update needs."""

    sums_samples: bool  # A batch has several samples.
    moments: int  # The values that the optimizer keeps for each trained weight.


class Scheduler:
    """Builds a program's schedules. It keeps what they share, since a sweep wants thousands."""

    def __init__(self, program: Program) -> None:
        self._program, graph = program, program.graph
        self.activation = [Buffer("activations", t.index, t.size_bytes) for t in graph.tensors]
        self.gradient = [Buffer("gradients", t.index, t.size_bytes) for t in graph.tensors]
        self.inputs = self._activations(graph.inputs)
        variables = Buffer("activations", NO_OWNER, program.variable_bytes, "the variables")
        kept = (variables,) if variables.size_bytes else ()
        states = {*program.state_tensors}
        results = ([index for index in op.outputs if index not in states] for op in graph.operators)
        ends = zip(program.activation_inputs, results, strict=True)
        self.forward_steps = tuple(
            Step("forward", index, self._activations(sources), self._activations(made), kept)
            for index, (sources, made) in enumerate(ends)
        )
        self._outputs = self._activations(i for i in graph.outputs if self._is_activation(i))
        # (slot, tensor) for each input that is no constant, and through which a gradient can flow.
        self._float_inputs = [
            [
                (slot, tensor)
                for slot, tensor in enumerate(op.inputs)
                if self._is_activation(tensor) and graph.tensors[tensor].dtype.kind == "f"
            ]
            for op in graph.operators
        ]
        self._backward_step = cache(self._new_backward_step)
        self.round_steps = cache(self._new_round_steps)

    def _is_activation(self, tensor: int) -> bool:
        return tensor in self._program.graph.producers or tensor in self._program.graph.inputs

    def _activations(self, tensors: Iterable[int]) -> Buffers:
        return tuple(self.activation[index] for index in dict.fromkeys(tensors))

    @cached_property
    def inference(self) -> Schedule:
        outputs_stay = dict.fromkeys(self._outputs, len(self.forward_steps))
        return Schedule(self.inputs, self.forward_steps, outputs_stay)

    def learning(
        self, selection: Selection, known: Container[int] = (), inputs: Iterable[int] = ()
    ) -> set[int]:
        """The tensors that depend on trained weights, or on `inputs`, and so need gradients.

        Those that are `known` beforehand, such as zeros in another's shape, do not.
        """
        found = set(inputs)
        for op in self._program.graph.operators[selection.first :]:
            is_trained = any(item.rows for item in selection.parameters.get(op.index, ()))
            if is_trained or found.intersection(op.inputs):
                found.update(index for index in op.outputs if index not in known)
        return found

    def training(self, selection: Selection, batching: Batching) -> Schedule:
        sample = self.sample_steps(selection, self.learning(selection).__contains__)
        trained = self.weight_gradients(selection).values()
        return Schedule(self.inputs, (*sample, self.update_step(tuple(trained), batching)))

    def _new_round_steps(self, wanted: frozenset[int], known: frozenset[int]) -> list[Step]:
        """For a loop's cell: its forward pass, and back to the `wanted` inputs and constants.

        The loss step stands for the gradients that its outputs get from the loop.
        """
        graph = self._program.graph
        weights = {index: graph.tensors[index] for index in wanted.difference(graph.inputs)}
        parameters = {
            op.index: tuple(
                Parameter(op.index, slot, weights[index], range(row_count(weights[index])))
                for slot, index in enumerate(op.inputs)
                if index in weights
            )
            for op in graph.operators
        }
        selection = Selection(0, False, {}, parameters)
        learning = self.learning(selection, known, wanted.intersection(graph.inputs))
        return self.sample_steps(selection, learning.__contains__)

    def weight_gradients(self, selection: Selection) -> dict[int, Buffer]:
        """By tensor index. Where two kernels train one tensor, it has the rows of both."""
        rows: dict[int, Parameter] = {}
        for item in selection.all_parameters():
            other = rows.get(item.tensor.index, item).rows
            if item.rows:
                both = range(min(item.rows.start, other.start), max(item.rows.stop, other.stop))
                rows[item.tensor.index] = item if other == item.rows else item._replace(rows=both)
        return {i: Buffer("gradients", i, item.trained_bytes) for i, item in rows.items()}

    def update_step(self, gradients: Buffers, batching: Batching) -> Step:
        size_bytes = sum(buffer.size_bytes for buffer in gradients)
        carried = (
            Buffer("gradients", NO_OWNER, size_bytes * batching.sums_samples, "the batch's sum"),
            Buffer("optimizer", NO_OWNER, size_bytes * batching.moments, "Adam's two moments"),
        )
        adds = tuple(buffer for buffer in carried if buffer.size_bytes)
        return Step("update", len(self.forward_steps), gradients, (), adds)

    def sample_steps(
        self,
        selection: Selection,
        needs_gradient: Callable[[int], bool],
        weight_gradients: Mapping[int, Buffer] | None = None,
    ) -> list[Step]:
        """The forward pass, the loss, and the backward pass down to the first trained kernel."""
        graph, steps = self._program.graph, list(self.forward_steps)
        seeds = tuple(self.gradient[index] for index in dict.fromkeys(graph.outputs))
        steps.append(Step("loss", len(steps), self._outputs, seeds))
        if weight_gradients is None:
            weight_gradients = self.weight_gradients(selection)
        has_gradient = set(graph.outputs)
        for op in reversed(graph.operators[selection.first :]):
            arriving = tuple(filter(has_gradient.__contains__, op.outputs))
            flows = []  # (slot, its gradient, whether that is computed, whether it holds a sum yet)
            for slot, tensor in self._float_inputs[op.index] if arriving else ():
                if needs_gradient(tensor):
                    flows.append((slot, self.gradient[tensor], True, tensor in has_gradient))
                    has_gradient.add(tensor)
            for _, slot, weights, rows in selection.parameters.get(op.index, ()):
                if buffer := weight_gradients.get(weights.index):
                    is_computed = bool(rows and arriving)
                    flows.append((slot, buffer, is_computed, weights.index in has_gradient))
                    has_gradient.add(weights.index)
            step, memo = self._backward_step(op.index, arriving, tuple(flows))
            if memo:
                steps[op.index] = steps[op.index]._replace(sets=steps[op.index].sets + memo)
            steps.append(step)
        return steps

    def _new_backward_step(
        self,
        index: int,
        arriving: tuple[int, ...],
        flows: tuple[tuple[int, Buffer, bool, bool], ...],
    ) -> tuple[Step, Buffers]:
        """The step, with what its kernel declares that it reads, and the memo among that."""
        kernel = self._program.kernels[index]
        operator = kernel.node.operator
        wanted = frozenset(slot for slot, _, is_computed, _ in flows if is_computed)
        declared = kernel.backward_reads(wanted) if wanted else Reads()
        tensors = [operator.inputs[slot] for slot in (*declared.inputs, *declared.input_signs)]
        tensors += operator.outputs if declared.output or declared.output_clamp else ()
        memo = (Buffer("scratch", index, declared.memo_bytes, "memo"),) * bool(declared.memo_bytes)
        reads = tuple(self.gradient[tensor] for tensor in arriving)
        reads += self._activations(filter(self._is_activation, tensors)) + memo
        sets = tuple(buffer for _, buffer, _, is_added in flows if not is_added)
        adds = tuple(buffer for _, buffer, _, is_added in flows if is_added)
        return Step("backward", index, reads, sets, adds, wanted), memo


def scheduler(program: Program) -> Scheduler:
    return program.derived(Scheduler)
