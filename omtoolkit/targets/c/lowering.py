"""From a program to the steps of its C, by the passes in their order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from omtoolkit.runtime import schedule
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Buffers
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.deriving import Deriving
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.training.losses import taken_at_logits
from omtoolkit.targets.c.arena_schedule import ArenaSchedule
from omtoolkit.targets.c.passes import (
    fusing,
    multiplying,
    noting,
    pruning,
    recomputing,
    reordering,
    sharing,
    streaming,
    tapping,
    widening,
)
from omtoolkit.targets.c.passes.starting import Subject, first_steps
from omtoolkit.targets.c.saved_state import RATE_FIELD, SavedState
from omtoolkit.targets.c.state import Field, StateLayout
from omtoolkit.targets.c.steps import VARIABLE, Place, Steps, buffers, scheduled
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict


class Lowering(Deriving):
    """Inference of `source` or, given a `training`, that.

    `writes_output` lets the last kernel write straight into the caller's memory. `taps` are
    tensors that are wanted in place of the outputs, and those `given` replace the inputs.
    For a loop's cell, a backward pass gives the `gradients_of` some inputs and constants. Those of
    the inputs are added to the caller's memory, whose arguments follow those for the inputs.
    Where the steps are part of a larger state, `bytes_beside_arena` gives the size of its rest.
    """

    def __init__(
        self,
        source: Program,
        training: Retraining | None = None,
        *,
        writes_output: bool = False,
        taps: Sequence[Tensor] = (),
        given: Sequence[Tensor] = (),
        gradients_of: frozenset[int] = frozenset(),
        bytes_beside_arena: Callable[[], int] | None = None,
    ) -> None:
        self._bytes_beside_arena = bytes_beside_arena or self._own_bytes_beside_arena
        self.source, self.training = source, training
        self.signature = training.signature if training else signature(source)
        self.saved = SavedState(training) if training else None
        self.at_logits = (
            taken_at_logits(training.program, training.config.loss) if training else frozenset()
        )
        subject = Subject(source, training, gradients_of)
        self._has_loss = bool(training or gradients_of)
        self.first, self.resting_bytes = subject.first, subject.resting_bytes
        self.inputs = given or signature(source).inputs
        steps, inputs = first_steps(subject), [tensor.index for tensor in self.inputs]
        steps = pruning.drop_unused(tapping.tap(steps, taps) if taps else steps, inputs)
        self.needed = {step.kernel_index: step.emitter for step in steps if step.emitter}
        if not any(step.problem for step in steps):
            ends = {*inputs, *source.graph.outputs, *(tensor.index for tensor in taps)}
            steps = reordering.cancel_transposes(steps, source.graph, ends)
            steps = widening.widen(steps, subject)
            steps = sharing.share_reshapes(steps)
            steps = sharing.separate_seeds(steps) if training else steps
            callers = [*map(subject.buffer, inputs)]
            callers += map(subject.gradient, inputs if gradients_of else ())
            steps = sharing.leave_to_caller(steps, callers, writes_outputs=writes_output)
            steps = streaming.write_in_place(streaming.read_in_place(steps))
            steps = noting.add_scratch(steps)
            steps = noting.keep_what_gradients_read(steps)
        self._before_overwrites = steps
        self.problems = {step.kernel_index: step.problem for step in steps if step.problem}
        self.loss = next(step for step in steps if step.phase == "loss")
        self.outputs: list[Place] = [*self.loss.inputs.values()]

    def findings(self) -> Iterator[Finding]:
        for index, problem in sorted(self.problems.items()):
            reason = f"{self.source.graph.operators[index]}: generated C {problem}"
            yield Finding(Verdict.UNSUPPORTED, index, reason)

    @cached_property
    def steps(self) -> Steps:
        """A verdict needs none of this, so the last passes wait until something does."""
        if self.problems:
            raise UnsupportedError(next(self.findings()).reason)
        steps = multiplying.fuse_attention(multiplying.fold_transposes(self._before_overwrites))
        steps = fusing.fuse_formulas(steps)
        if self.training and (max_ram_bytes := self.training.config.max_ram_bytes):
            return recomputing.recompute_to_fit(steps, max_ram_bytes - self._bytes_beside_arena())
        steps = sharing.overwrite_in_place(steps)
        return steps if self._has_loss else steps[:-1]

    def _own_bytes_beside_arena(self) -> int:
        return sum(buffer.size_bytes for buffer in (*self.carried.buffers(), *self.variables))

    @cached_property
    def variables(self) -> Buffers:
        steps = self._before_overwrites
        used = (place for step in steps for place in (*step.inputs.values(), *step.outputs))
        return buffers(*(b for place in used for b in buffers(place) if b.part == VARIABLE))

    @cached_property
    def updates_in_place(self) -> bool:
        """SGD on single samples can change each weight as soon as its gradient is known."""
        if not (self.training and self.saved) or self.saved.folded:
            return False
        read = Counter(i for emitter in self.needed.values() for i in emitter.node.operator.inputs)
        is_shared = any(read[index] > 1 for index in self.saved.spans)
        config, ranks = self.training.config, self.training.selection.ranks
        all_can = all(self.needed[i].updates_in_place for i in self.needed.keys() & ranks)
        return config.optimizer == "sgd" and config.batch_size == 1 and all_can and not is_shared

    @cached_property
    def carried(self) -> StateLayout:
        """What training keeps from one sample to the next."""
        if not self.saved:
            return StateLayout(None, ())
        batch = () if self.updates_in_place else self.saved.batch
        return StateLayout(self.saved.format, (RATE_FIELD, *batch))

    @cached_property
    def schedule(self) -> ArenaSchedule:
        work = scheduled(self.steps)
        if not self._has_loss:
            return ArenaSchedule((), tuple(work), dict.fromkeys(buffers(*self.outputs), len(work)))
        update = schedule.Step("update", self.loss.kernel_index, (), (), self.carried.buffers())
        return ArenaSchedule((), (*work, update))

    @cached_property
    def state(self) -> StateLayout:
        """All of the struct. Its variables and its arena are in the schedule buffer by buffer."""
        sizes_bytes = {
            "variables": sum(buffer.size_bytes for buffer in self.variables),
            "arena": self.schedule.arena_bytes,
        }
        fields = [Field(name, "float32", size // 4) for name, size in sizes_bytes.items() if size]
        if not (fields or self.saved):
            fields = [Field("arena", "float32", 1)]  # C has no empty struct.
        return StateLayout(self.carried.saved, (*self.carried.working, *fields))
