"""Running a model one kernel at a time."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from omtoolkit.runtime.host import samples
from omtoolkit.runtime.host.loop import (
    execute,
    infer,
    new_frame,
    one_sample,
    release,
    separate_frame,
)
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.model.variables import VariableStore
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic, real_values
from omtoolkit.runtime.schedule import Schedule, Step, scheduler
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, concerning, require_choice, require_int
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig, batching, config_or_default
from omtoolkit.runtime.training.dataset import encode_targets
from omtoolkit.runtime.training.losses import objectives, taken_at_logits
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.stepping.history import History
from omtoolkit.targets import DEFAULT_TARGET, TARGETS, target_named
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job


class Interpreter:
    """Runs a model a step at a time, with the buffers as the target named by `device` has them.

    `target` is the wanted output. With it the interpreter is in train mode: the steps go on through
    the loss and the backward pass of `plan`, or of the last `num_train_layers` kernels. It computes
    gradients and changes no weights. The arithmetic is that of `runtime`, whatever the device.

    With `device="c"` it trains an int8 model as generated C does: in int8 up to the first trained
    kernel, and in float32 from there. Its tensors then hold real values.
    """

    def __init__(
        self,
        model: Model,
        *inputs: Any,
        target: Any = None,
        plan: TrainPlan | None = None,
        num_train_layers: int = 0,
        config: TrainConfig | None = None,
        runtime: str | Arithmetic = "onert-micro",
        device: str = DEFAULT_TARGET,
    ) -> None:
        self.model = model
        self._source = self._program = program = compile_model(model, runtime)
        self._at_logits: frozenset[int] = frozenset()
        self.is_train_mode = target is not None
        self.num_train_layers = 0
        self.plan, self.config = plan, config
        require_choice("device", device, TARGETS)
        self._job = Job(target_named(device), program, Board())
        if self.is_train_mode:
            self._prepare_training(plan or TrainPlan.last(num_train_layers), config)
        elif plan or num_train_layers:
            raise ToolkitError("train mode needs a target=")
        self._schedule = self._new_schedule()
        self._begin(inputs, target, {}, {})

    def _prepare_training(self, plan: TrainPlan, config: TrainConfig | None) -> None:
        interprets = self._job.target.interprets
        self._program = program = self._source if interprets else self._job.trained_form
        self.plan, self.config = plan, config_or_default(program, config)
        preconditions.require_trainable(program, self.config)
        self._selection = select(program, plan)
        if problem := preconditions.obstacle(program, self._selection):
            raise ToolkitError(problem)
        self.num_train_layers = len(program.kernels) - self._selection.first
        self._job = self._job.with_plan(plan, self.config)
        loss, from_logits = self.config.loss, self.config.from_logits
        self._at_logits = frozenset() if interprets else taken_at_logits(program, loss)
        self._objectives = objectives(program, loss, from_logits, self._at_logits)

    def _new_schedule(self) -> Schedule:
        job, plain = self._job, scheduler(self._program)
        if job.target.interprets:
            return job.schedule
        # Its own steps skip and join kernels, so each kernel gets the buffers that it needs.
        if job.config is None:
            return plain.inference
        return plain.training(self._selection, batching(job.config))

    def _begin(
        self, inputs: Sequence[Any], target: Any, state: dict[int, Any], variables: VariableStore
    ) -> None:
        # Copies, so that seeking back never sees an array that the caller has since changed.
        arrays = [array.copy() for array in samples.stack_for(self._source, inputs)]
        self._count = max(map(len, arrays), default=1)
        given = dict(zip(self.model.inputs, arrays, strict=True))
        frame = new_frame(self._program, state | given)
        self._front: Interpreter | None = None
        if self.is_train_mode:
            if self._program is not self._source:
                runtime, device = self._source.arithmetic, self._job.target.name
                with warnings.catch_warnings(action="ignore"):  # They were given just above.
                    self._front = Interpreter(self.model, *arrays, runtime=runtime, device=device)
                given = {index: self._widened(index, array) for index, array in given.items()}
            frame = separate_frame(self._program, given)  # Training starts each from a reset.
            frame.at_logits = self._at_logits
            self._targets = self._encode(target)
            frame.loss_gradient, frame.first_trained = self._loss_gradient, self._selection.first
        self._inputs, self._first_state = arrays, state
        self._variables_at = [variables]  # At each position, those of the last sample's call.
        self._frame, self._steps_done = frame, 0  # As far as the run has ever got.
        self._values, self._gradients = History(frame.values), History({})
        self._loss = 0.0
        self.position = 0

    def _widened(self, index: int, stored: Array) -> Array:
        is_kept = self._program.graph.tensors[index].dtype == stored.dtype
        return stored if is_kept else real_values(stored, self.model.tensors[index])

    def _is_in_front(self, kernel_index: int) -> bool:
        return bool(self._front) and kernel_index < min(self._selection.ranks, default=math.inf)

    def as_computed(self, kernel_index: int) -> tuple[Model, Callable[[int], Array]]:
        """The model in the form in which this kernel runs, and `tensor` for that form."""
        if self._front and self._is_in_front(kernel_index):
            return self.model, self._front.tensor
        return self._program.model, self.tensor

    def _encode(self, target: Any) -> list[Array]:
        outputs = self._program.outputs
        given = [target] if len(outputs) == 1 else target
        if target is None or not isinstance(given, tuple | list) or len(given) != len(outputs):
            raise ToolkitError(f"train mode needs a target for each of the {len(outputs)} outputs")
        with concerning("target"):
            return [
                encode_targets(samples.as_numbers(values), self._count, head)[:]
                for values, head in zip(given, signature(self._program).heads, strict=True)
            ]

    def _loss_gradient(self, outputs: Sequence[Array]) -> Iterator[Array]:
        for objective, output, targets in zip(
            self._objectives, outputs, self._targets, strict=True
        ):
            loss, gradient = objective.evaluate(output, targets)
            self._loss += loss / self._count
            yield gradient

    @property
    def steps(self) -> tuple[Step, ...]:
        """Each has a `phase` ("forward", "loss" or "backward") and a `kernel_index`."""
        return self._schedule.steps

    @property
    def is_done(self) -> bool:
        return self.position == len(self.steps)

    @property
    def kernel_index(self) -> int:
        """The kernel that runs next; the number of kernels at the loss and at the end."""
        return len(self.model.operators) if self.is_done else self.steps[self.position].kernel_index

    @property
    def loss(self) -> float:
        """The loss, as the mean over the samples."""
        if self.position <= len(self.model.operators):
            raise ToolkitError("the loss has not been computed yet")
        return self._loss

    def step(self) -> Step:
        if self.is_done:
            raise ToolkitError("the run is over; seek(0) starts it again")
        self.seek(self.position + 1)
        return self.steps[self.position - 1]

    def seek(self, position: int) -> None:
        """Go to where `position` steps are done. In the forward pass that is the kernel_index."""
        position = require_int("position", position, 0, len(self.steps))
        while self._steps_done < position:
            self.position = self._steps_done  # Where it stays if this step cannot run.
            self._advance(self.steps[self._steps_done])
        self.position = position

    def _advance(self, step: Step) -> None:
        frame, touched = self._frame, self.model.outputs
        if step.phase != "loss":
            operator = self._program.graph.operators[step.kernel_index]
            touched = (*operator.inputs, *operator.outputs)
        touched = (*touched, *(buffer.owner for buffer in step.frees))
        uses_variables = (
            step.phase == "forward" and self._program.kernels[step.kernel_index].uses_variables
        )
        if uses_variables and not frame.variables:
            frame.variables = self._variables_before_each_call()
        execute(self._program, [step], frame, free=False)
        if self._front and step.phase == "forward" and self._is_in_front(step.kernel_index):
            self._front.seek(step.kernel_index + 1)
            for index in operator.outputs:
                if (stored := self._front._values.latest(index, self._front.position)) is not None:
                    frame.values[index] = self._widened(index, stored)
        self._variables_at.append(
            dict(frame.variables[-1]) if uses_variables else self._variables_at[-1]
        )
        self._steps_done += 1
        for has_freed in (False, True):
            if has_freed:
                release(step, frame)
            self._values.note(self._steps_done, frame.values, touched)
            self._gradients.note(self._steps_done, frame.gradients, touched)

    def _variables_before_each_call(self) -> list[VariableStore]:
        """A step covers all samples, so the calls before the last are run through beforehand."""
        stores, state = [dict(self._variables_at[0])], dict(self._first_state)
        for call in range(self._count - 1):
            stores.append(dict(stores[-1]))
            infer(self._program, [one_sample(x, call) for x in self._inputs], stores[-1], state)
        return stores

    def run(self) -> Any:
        """Go to the end, and return the model's output as `om.predict` does."""
        self.seek(len(self.steps))
        outputs = tuple(self.tensor(index) for index in self.model.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def feed(self, *inputs: Any, target: Any = None) -> None:
        """Start the next call. Variables keep what they hold at the current position."""
        state = {i: self._values.latest(i, self.position) for i in self._program.state_tensors}
        self._begin(inputs, target, state, self._variables_at[self.position])

    def reset(self) -> None:
        """Go back to the start, and clear the variables."""
        targets = getattr(self, "_targets", [None])
        self._begin(self._inputs, targets[0] if len(targets) == 1 else targets, {}, {})

    @property
    def storage(self) -> Mapping[int, Array]:
        """The activations that are on the device's heap now, by tensor index."""
        live = self._values.live(self.position)
        on_heap = (*self.model.inputs, *self.model.graphs[0].producers)
        return MappingProxyType({i: self.tensor(i) for i in on_heap if i in live})

    @property
    def gradients(self) -> Mapping[int, Array]:
        """The gradients that are on the heap now. A weight's is summed over the samples."""
        live = sorted(self._gradients.live(self.position))
        return MappingProxyType({index: self.gradient(index) for index in live})

    @property
    def _tensors(self) -> Sequence[Tensor]:
        return self._program.graph.tensors

    def tensor(self, index: int) -> Array:
        """A tensor's value in this run, even if the device has freed it by now."""
        index = require_int("the tensor index", index, 0, len(self._tensors) - 1)
        values = self._values.latest(index, self.position)
        if values is None:
            raise ToolkitError(f"{self._tensors[index]} has not been computed yet")
        return _shown(values)

    def gradient(self, index: int) -> Array:
        """The loss's gradient for a tensor. For a half rank, the other rows are zero."""
        index = require_int("the tensor index", index, 0, len(self._tensors) - 1)
        gradient = self._gradients.latest(index, self.position)
        if gradient is None:
            raise ToolkitError(f"{self._tensors[index]} has no gradient at this step")
        return _shown(self._trained_rows(index, gradient))

    def has_gradient(self, index: int) -> bool:
        return self._gradients.latest(index, self.position) is not None

    def _trained_rows(self, index: int, gradient: Array) -> Array:
        for _, _, tensor, rows in self._selection.all_parameters():
            if tensor.index == index and tensor.shape:
                masked = np.zeros_like(gradient)
                masked[:, rows] = gradient[:, rows]
                return masked
        return gradient

    def __repr__(self) -> str:
        where = "done"
        if not self.is_done:
            step = self.steps[self.position]
            where = f"next: {describe_step(self.model, step)}"
        return f"Interpreter({self.model.name}, step {self.position} of {len(self.steps)}, {where})"


def describe_step(model: Model, step: Step) -> str:
    if step.kernel_index == len(model.operators):
        return "the loss"
    return f"{step.phase} {model.operators[step.kernel_index]}"


def _shown(array: Array) -> Array:
    view = samples.unstack(array).view()
    view.flags.writeable = False
    return view
