"""How onert-micro uses its heap: the plain schedule, plus what it keeps, leaks and adds."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.model import ABSENT
from omtoolkit.runtime.program import Program, Selection, parts_of
from omtoolkit.runtime.schedule import Buffer, Buffers, Schedule, Step, scheduler
from omtoolkit.runtime.training.config import TrainConfig, batching
from omtoolkit.targets.onert_micro.operators import may_run_in_place
from omtoolkit.targets.onert_micro.operators.buffers import (
    backward_scratch_bytes,
    keeps_output,
    memo_bytes,
    scratch_bytes,
)


def _scratch(kernel_index: int, sizes_bytes: tuple[int, ...], phase: str) -> Buffers:
    return tuple(
        Buffer("scratch", kernel_index, size_bytes, f"{phase} {position}")
        for position, size_bytes in enumerate(sizes_bytes)
    )


class Heap:
    def __init__(self, program: Program) -> None:
        self._program, self._plain = program, scheduler(program)
        self._forward_steps = [
            step._replace(sets=step.sets + self._forward_scratch(step.kernel_index))
            for step in self._plain.forward_steps
        ]
        # The kernels that keep these in range, whichever of their gradients the plan needs.
        self._keep_inputs, self._keep_output = [], []
        for index, kernel in enumerate(program.kernels):
            inputs, sources = kernel.node.operator.inputs, program.activation_inputs[index]
            reads = kernel.backward_reads({s for s, i in enumerate(inputs) if i in sources})
            if any(inputs[slot] in sources for slot in (*reads.inputs, *reads.input_signs)):
                self._keep_inputs.append(index)
            if keeps_output(kernel) or reads.output or reads.output_clamp:
                self._keep_output.append(index)
        self._weight_gradients = cache(self._new_weight_gradients)
        self._with_extras = [
            index
            for index, kernel in enumerate(program.kernels)
            if memo_bytes(kernel) or backward_scratch_bytes(kernel)
        ]

    def _forward_scratch(self, index: int) -> Buffers:
        kernel = self._program.kernels[index]
        # It runs one subgraph at a time, and clears it before the next. A loop that never enters
        # its body may need less.
        inner = [part.derived(Heap).inference.peak_bytes for part in parts_of(kernel).values()]
        return _scratch(index, (max(inner),) if inner else scratch_bytes(kernel), "forward")

    def reused_input(self, index: int) -> int | None:
        """The tensor whose buffer a kernel takes over in inference."""
        graph, sources = self._program.graph, self._program.activation_inputs[index]
        operator = graph.operators[index]
        if not may_run_in_place(operator.opcode, type(self._program.kernels[index])) or not sources:
            return None
        output = graph.tensors[operator.outputs[0]]
        variable = [i for i in operator.inputs if i != ABSENT and not graph.tensors[i].is_constant]
        for tensor in (*variable, output.index):
            if (
                len(graph.readers.get(tensor, ())) > 1
                or tensor in graph.outputs
                or len(graph.tensors[tensor].shape) != len(output.shape)
            ):
                return None
        return sources[0]

    @cached_property
    def inference(self) -> Schedule:
        buffers, steps = list(self._plain.activation), []
        stays_until = dict(self._plain.inference.stays_until)
        for index, step in enumerate(self._forward_steps):
            step = step._replace(reads=tuple(buffers[item.owner] for item in step.reads))
            reused = self.reused_input(index)
            if reused is not None:
                # The output gets the old buffer's size, even if that is too small for it.
                old, owner = buffers[reused], step.sets[0].owner
                buffers[owner] = new = old._replace(owner=owner)
                step = step._replace(sets=(new, *step.sets[1:]), overwrites=((old, new),))
                # It frees no input of an in-place kernel, so a second one leaks.
                leaked = (item for item in step.reads if item != old)
                stays_until |= dict.fromkeys(leaked, len(self._forward_steps))
            steps.append(step)
        return Schedule(self._plain.inputs, tuple(steps), stays_until)

    def read_later(self, selection: Selection) -> set[int]:
        """The tensors that onert-micro keeps for a backward step or the loss to read."""
        first, inputs = selection.first, self._program.activation_inputs
        keeping: Iterable[int] = range(first, len(inputs))
        if not selection.is_last_n:
            keeping = (
                *(i for i in self._keep_inputs if i >= first),
                *_with_trained_weights(selection),
            )
        return set(self._program.graph.outputs).union(*map(inputs.__getitem__, keeping))

    def _new_weight_gradients(self, index: int, rank: Rank) -> dict[int, Buffer]:
        """A kernel's weight gradients. For a half of no rows, onert-micro allocates all rows."""
        return {
            p.tensor.index: Buffer(
                "gradients", p.tensor.index, p.trained_bytes or p.tensor.size_bytes
            )
            for p in self._program.parameters(index, rank)
        }

    def training(self, selection: Selection, config: TrainConfig) -> Schedule:
        producers, count = self._program.graph.producers, len(self._forward_steps)
        gradients: dict[int, Buffer] = {}
        for index, rank in selection.ranks.items():
            gradients |= self._weight_gradients(index, rank)
        # It computes every gradient in range, even one that reaches no trained weight.
        steps = self._plain.sample_steps(
            selection, lambda tensor: producers.get(tensor, -1) >= selection.first, gradients
        )
        steps[:count] = self._forward_steps
        steps.append(self._plain.update_step(tuple(gradients.values()), batching(config)))
        stays_until = self._late_frees(selection, steps)
        for index in self._with_extras:
            self._add_extras(index, selection, steps, stays_until)
        return Schedule(self._plain.inputs, tuple(steps), stays_until)

    def resumed(self, selection: Selection, config: TrainConfig, moment_bytes: int) -> Schedule:
        """The schedule of training after a checkpoint with this many bytes of moments is loaded."""
        schedule = self.training(selection, config)
        *steps, update = schedule.work
        adds = tuple(
            item._replace(size_bytes=moment_bytes) if item.kind == "optimizer" else item
            for item in update.adds
        )
        return replace(schedule, work=(*steps, update._replace(adds=adds)))

    def _late_frees(self, selection: Selection, steps: list[Step]) -> dict[Buffer, int]:
        """A backward step frees its kernel's output, and the last its input. The rest leaks."""
        graph, first, count = self._program.graph, selection.first, len(self._forward_steps)
        saved = self.read_later(selection)
        for index in {
            *(i for i in self._keep_output if i >= first),
            *_with_trained_weights(selection),
        }:
            saved.update(graph.operators[index].outputs)
        first_inputs = self._program.activation_inputs[first] if first < count else ()
        stays_until = {}
        for tensor in saved:
            producer = graph.producers.get(tensor, -1)
            if producer >= first or tensor in first_inputs:
                stays_until[self._plain.activation[tensor]] = 2 * count - max(producer, first)
            elif producer >= 0 or tensor in graph.inputs:
                stays_until[self._plain.activation[tensor]] = len(steps)
        for tensor in graph.outputs:
            if graph.producers.get(tensor, -1) < first:
                stays_until[self._plain.gradient[tensor]] = len(steps)
        return stays_until

    def _add_extras(
        self, index: int, selection: Selection, steps: list[Step], stays_until: dict[Buffer, int]
    ) -> None:
        """A kernel's own memo, in place of the one that it declares, and its backward scratch."""
        kernel, position = self._program.kernels[index], 2 * len(self._forward_steps) - index
        is_in_range = index >= selection.first
        # Under a plan of ranks it takes every kernel for one that it will train.
        if memo_bytes(kernel) and (is_in_range or not selection.is_last_n):
            memo = Buffer("scratch", index, memo_bytes(kernel), "memo")
            steps[index] = steps[index]._replace(sets=(*steps[index].sets, memo))
            stays_until[memo] = position if is_in_range else len(steps)
        if is_in_range and (step := steps[position]).wanted:
            steps[position] = step._replace(
                reads=tuple(buffer for buffer in step.reads if buffer.kind != "scratch"),
                sets=step.sets + _scratch(index, backward_scratch_bytes(kernel), "backward"),
            )


def _with_trained_weights(selection: Selection) -> list[int]:
    only_bias = Rank.ONLY_BIAS
    return [index for index, rank in selection.ranks.items() if rank is not only_bias]
