"""A recurrent layer's WHILE as a `for` loop around the steps of its cell.

Training keeps only the states before each round. The backward loop computes the rest of a round
again, which costs one more forward pass and saves about three quarters of the RAM.
"""

from collections.abc import Iterator, Sequence, Set
from functools import cache
from typing import Any

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.base.recurrences import Recurrence, Rows, State
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Address, Block, Code, Comment, Pointer, Statement
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import Context, KernelSite
from omtoolkit.targets.c.steps import MEMO, Argument, aligned, buffers
from omtoolkit.targets.c_text import C_TYPES


def lowered_part(program: Program, name: str, wanted: frozenset[int] = frozenset()) -> Lowering:
    """A subgraph's steps, or the reason why its caller has no C."""
    part = Lowering(program, gradients_of=wanted)
    for index, problem in sorted(part.problems.items()):
        raise UnsupportedError(f"{problem} ({program.graph.operators[index].name} in its {name})")
    if part.variables:
        raise UnsupportedError(f"cannot keep variables in a loop's {name}")
    return part


def commented_steps(context: Context, name: str, phase: str = "forward") -> Statements:
    for position, step in enumerate(context.lowering.steps):
        if step.phase == phase and (statements := context.statements(position)):
            yield Comment(f"In its {name}: {context.heading(position)}")
            yield from statements


class Recurrent(Emitter):
    """Its outputs hold the states, and its scratch the cell's values."""

    types = ("float32", "int8", "uint8", "int16", "int32", "bool")

    def __init__(self, kernel: Any) -> None:
        self.loop: Recurrence = kernel.recurrence
        super().__init__(kernel)
        assert isinstance(self.loop.cell, Program)
        self._cell = cell = self.loop.cell
        self._lowered = cache(lambda wanted: lowered_part(cell, "cell", wanted))
        self._forward = self._lowered(frozenset())
        self.scratch_bytes = self._forward.schedule.arena_bytes
        self.aliases = {n: n for n in self.data_slots if n not in self.loop.changed_slots}
        self._states = self._states_in_safe_order()

    @property
    def data_slots(self) -> Sequence[int]:
        return [n for n in range(len(self.node.outputs)) if n not in self.loop.counts]

    @property
    def constant_slots(self) -> Sequence[int]:
        return range(len(self.node.outputs), len(self.node.inputs))

    def _result(self, cell: Context, tensor: int) -> Address:
        place = cell.lowering.outputs[self._cell.graph.outputs.index(tensor)]
        return cell.pointer(place, self._cell.graph.tensors[tensor].type_name)

    def forward(self, site: Site) -> Statements:
        assert isinstance(site, KernelSite)
        loop, carried, each = self.loop, self.node.outputs, _EachRound(site, self.loop)
        for slot, value in loop.counts.items():
            if site.is_read(slot):
                last = site.table("count", value)
                yield call("copy_bytes", site.output(slot), last, carried[slot].size_bytes)
        for slot, _, _ in loop.remembered:
            yield call("copy_bytes", site.output(slot), site.input(slot), carried[slot].size_bytes)
        states = [site.output(state.slot) for state in loop.remembered]
        cell = each.context(self._forward, [*states, *each.inputs()], 0)
        body: list[Statement] = []
        for (slot, _, _), kept in zip(loop.remembered, each.history(), strict=False):
            body.append(call("copy_bytes", kept, site.output(slot), carried[slot].size_bytes))
        body += [*commented_steps(cell, "cell"), Comment("What this round leaves.")]
        for rows in loop.writes:
            row, size_bytes = each.row("output", site.output(rows.slot), rows), each.row_bytes(rows)
            body.append(call("copy_bytes", row, self._result(cell, rows.tensor), size_bytes))
        for slot, _, after in self._states:
            result = self._result(cell, after)
            if result != site.output(slot):
                body.append(call("copy_bytes", site.output(slot), result, carried[slot].size_bytes))
        yield each.loop(body, backwards=False)

    def _states_in_safe_order(self) -> list[State]:
        """One that takes another's old value, as a delay does, goes before that is replaced."""
        places = dict(zip(self._cell.graph.outputs, self._forward.outputs, strict=True))
        old: dict[object, State] = {Argument(n): s for n, s in enumerate(self.loop.remembered)}
        takes = {
            state: old.get(place) if isinstance(place := places[state.after], Argument) else None
            for state in self.loop.states
        }
        ordered: list[State] = []
        while takes:
            needed = {source for state, source in takes.items() if source != state}
            if not (free := [state for state in takes if state not in needed]):
                raise UnsupportedError("cannot run a loop whose body exchanges its states")
            ordered += free
            takes = {state: source for state, source in takes.items() if state not in free}
        return ordered

    def reads(self, wanted: Set[int]) -> Reads:
        self._lowered(self.loop.tensors_for(wanted))  # It raises if a gradient is lacking.
        return self.kernel.backward_reads(wanted)

    def _float_states(self) -> dict[int, int]:
        """By slot, where each state's gradient starts in the backward step's scratch, in floats."""
        starts, size = {}, 0
        for state in self.loop.states:
            if self.node.outputs[state.slot].type_name == "float32":
                starts[state.slot], size = size, size + self.node.outputs[state.slot].size
        return starts

    def _states_bytes(self) -> int:
        return sum(self.node.outputs[slot].size_bytes for slot in self._float_states())

    def backward_scratch_bytes(self, wanted: Set[int]) -> int:
        """The states' gradients after a round, those before it, and the cell's values."""
        part = self._lowered(self.loop.tensors_for(wanted))
        return 2 * self._states_bytes() + part.schedule.arena_bytes

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        assert isinstance(site, KernelSite) and site.step.scratch
        loop, carried, each = self.loop, self.node.outputs, _EachRound(site, self.loop)
        starts, size = self._float_states(), self._states_bytes() // 4
        after = site.context.in_state(site.step.scratch, "float32")
        before = after + size
        yield call("fill_f32", after, size, 0.0)
        for slot, start in starts.items():
            if dy := site.dy(slot):
                yield call("copy_bytes", after + start, dy, carried[slot].size_bytes)
        gradients: list[Any] = [before + starts.get(state.slot, 0) for state in loop.remembered]
        gradients += [
            each.row("gradient", site.dx(rows.slot), rows) if rows.slot in wanted else None
            for rows in loop.reads
        ]
        gradients += [site.dx(slot) if slot in wanted else None for slot in loop.fixed]
        part, given = self._lowered(loop.tensors_for(wanted)), [*each.history(), *each.inputs()]
        cell = each.context(part, [*given, *gradients], 2 * self._states_bytes())
        arriving = [(s.after, after + starts[s.slot]) for s in loop.states if s.slot in starts]
        for rows in loop.writes:
            if dy := site.dy(rows.slot):
                arriving.append((rows.tensor, each.row("dy", dy, rows)))
        body = [
            *commented_steps(cell, "cell"),
            Comment("The gradients of what this round left."),
            call("fill_f32", before, size, 0.0),
            *self._seeds(cell, arriving),
            *commented_steps(cell, "cell", "backward"),
            call("copy_bytes", after, before, 4 * size),
        ]
        yield each.loop(body, backwards=True)
        for slot, _, _ in loop.remembered:
            if slot in wanted:
                first = after + starts[slot]
                yield call("add_scaled", site.dx(slot), first, carried[slot].size, 1.0)

    def _seeds(self, cell: Context, arriving: Sequence[tuple[int, Pointer]]) -> Statements:
        """Outputs that are reshapes of one another share a gradient, which gets the sum."""
        graph, seeds = self._cell.graph, cell.lowering.loss.dx
        unset = dict.fromkeys(buffers(*seeds.values()))
        for tensor, gradient in arriving:
            place, size = seeds[graph.outputs.index(tensor)], graph.tensors[tensor].size
            seed = cell.pointer(place, "float32")
            if place in unset:
                del unset[place]
                yield call("copy_bytes", seed, gradient, 4 * size)
            elif seed:
                yield call("add_scaled", seed, gradient, size, 1.0)
        for buffer in unset:
            yield call("fill_f32", cell.in_state(buffer, "float32"), buffer.size_bytes // 4, 0.0)


class _EachRound:
    """The loop of one step, and the pointers that move with its counter."""

    def __init__(self, site: KernelSite, loop: Recurrence) -> None:
        self._site, self._loop, self._tensors = site, loop, loop.cell.graph.tensors
        # A loop within a loop needs names of its own.
        self._suffix = f"_{site.label}" if site.context.prefix else ""
        self._counter = f"step{self._suffix}"
        self._declarations: list[Statement] = []

    def _moving(self, name: str, tensor: Tensor, first: Address, stride: int) -> Pointer:
        written = ("output", "kept") if self._site.step.phase == "forward" else ("gradient",)
        qualifier = "" if name in written else "const "
        name = f"{name}_{len(self._declarations)}{self._suffix}"
        c_type = getattr(first, "cast", "") or C_TYPES[tensor.type_name]
        shift = f"{'-' if stride < 0 else '+'} {self._counter} * {abs(stride)}"
        self._declarations.append(Code(f"{qualifier}{c_type} *{name} = {{}} {shift}", first))
        return Pointer(name)

    def row(self, name: str, sequence: Address, rows: Rows) -> Pointer:
        tensor = self._tensors[rows.tensor]
        first = sequence + rows.first * tensor.size
        return self._moving(name, tensor, first, rows.step * tensor.size)

    def row_bytes(self, rows: Rows) -> int:
        return self._tensors[rows.tensor].size_bytes

    def inputs(self) -> list[Address]:
        """The cell's inputs after its states."""
        site, loop = self._site, self._loop
        rows = [self.row("input", site.input(item.slot), item) for item in loop.reads]
        return [*rows, *map(site.input, loop.fixed)]

    def history(self) -> Iterator[Pointer]:
        """Where each state is kept for this round's gradients. Nothing, if none are wanted."""
        memo, start_bytes = self._site.step.notes.get(MEMO), 0
        for state in self._loop.remembered if memo else ():
            assert memo and state.before is not None
            tensor = self._tensors[state.before]
            row_bytes, value_bytes = aligned(tensor.size_bytes), tensor.dtype.itemsize
            first = self._site.context.in_state(memo, tensor.type_name) + start_bytes // value_bytes
            yield self._moving("kept", tensor, first, row_bytes // value_bytes)
            start_bytes += row_bytes * self._loop.rounds

    def context(self, part: Lowering, arguments: Sequence[Address], skipped_bytes: int) -> Context:
        site, scratch = self._site, self._site.step.scratch
        start_bytes = site.context.start_bytes(scratch) + skipped_bytes if scratch else 0
        assert site.step.emitter
        node, outer = site.step.emitter.node, site.context
        spans = {
            index: outer.trained[node.input(slot).index]
            for slot, index in self._loop.constants.items()
            if node.input(slot).index in outer.trained
        }
        as_filed: Any = outer.lowering.source.kernels[site.step.kernel_index]
        stored = as_filed.recurrence.cell.graph.tensors
        prefix = f"{site.label}_{'cell' if site.step.phase == 'forward' else 'again'}_"
        return Context(part, arguments, start_bytes, prefix, spans, stored)

    def loop(self, body: Sequence[Statement], *, backwards: bool) -> Block:
        rounds, n = self._loop.rounds, self._counter
        counting = f"{rounds - 1}; {n} >= 0; {n}--" if backwards else f"0; {n} < {rounds}; {n}++"
        return Block(Code(f"for (int {n} = {counting})"), [*self._declarations, *body], rounds)
