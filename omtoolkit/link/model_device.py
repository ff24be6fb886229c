"""A board that runs a model, or trains it."""

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from omtoolkit.jobs.train import training_data
from omtoolkit.link.connection import Connection
from omtoolkit.link.device import Device
from omtoolkit.runtime.host import samples
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, require_int, warn
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.epochs import sample_order
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.link_protocol import Area, Command
from omtoolkit.targets.c.slots import Saved, reading_saved
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining


class ModelDevice(Device):
    """`plan` and `config` are those of the firmware, or None if it does not train."""

    def __init__(self, connection: Connection, job: Job, basis: str) -> None:
        self._saving = lowered(job).saved
        super().__init__(
            connection, job, basis, self._saving.format.size_bytes if self._saving else 0
        )
        self.plan, self.config = job.plan, job.config

    def _inputs(self, x: Any) -> Sequence[Array]:
        arrays = samples.stack_for(self._job.source, x if isinstance(x, tuple) else [x])
        count = max(map(len, arrays))
        return [np.broadcast_to(array, (count, *array.shape[1:])) for array in arrays]

    @cached_property
    def _answer_instructions(self) -> int:
        counts = self._job.costs.instructions.items()
        return round(sum(count for (phase, _), count in counts if phase in ("forward", "input")))

    @property
    def _sample_instructions(self) -> int:
        return self._job.costs.total_instructions

    @cached_property
    def _computed(self) -> Model:
        return (
            GENERATED_C.trained_model(self._job.training, {}) if self._job.training else self.model
        )

    def _start_calls(self) -> None:
        if lowered(self._job).variables:
            self._call(Command.CLEAR_MEMORY)

    def predict(self, *inputs: Any, reset: bool = True) -> Any:
        """As `om.predict`. With `reset=False` a model with state goes on from its last call."""
        arrays, outputs, rows = self._inputs(inputs), self._job.signature.outputs, []
        if reset:
            self._start_calls()
        for sample in zip(*arrays, strict=True):
            self._connection.write_arrays(sample)
            self._call(Command.ANSWER, 0, self._answer_instructions)
            areas = range(Area.ARRAYS + len(sample), Area.ARRAYS + len(sample) + len(outputs))
            rows.append([*map(self._connection.read, areas)])
        found = tuple(
            samples.unstack(np.frombuffer(b"".join(parts), y.dtype).reshape(-1, *y.shape).copy())
            for y, parts in zip(outputs, zip(*rows, strict=True), strict=True)
        )
        return found if found[1:] else found[0]

    def _require_training(self) -> Retraining:
        if self._job.training is None:
            raise ToolkitError("this firmware does not train; export the model with a plan")
        return self._job.training

    def train(self, data: Any, epochs: int | None = None) -> Array:
        """Send the samples in the order of `om.train`, and return each epoch's mean loss.

        `epochs` is by default that of the firmware's config.
        """
        training = self._require_training()
        data, config = training_data(self._job, data, training.config)
        epochs = config.epochs if epochs is None else require_int("epochs", epochs, 1)
        targets = [training.device_targets(rows, n) for n, rows in enumerate(data.targets)]
        losses = np.empty((epochs, len(data)))
        for epoch in range(epochs):
            order = sample_order(config, epoch * -(-len(data) // config.batch_size), len(data))
            for row in range(len(data)) if order is None else order:
                losses[epoch, row] = self._train_on(
                    [array[row] for array in data.inputs], [array[row] for array in targets]
                )
            self._call(Command.FLUSH, 0, config.batch_size * self._sample_instructions)
        if refused := int(np.isnan(losses).sum()):
            message = (
                f"the board refused {counted(refused, 'sample')}, on which the model overflowed"
            )
            warn(message + "; lower the learning rate", DeviceWarning, stacklevel=2)
        return losses.mean(axis=1)

    def _train_on(self, inputs: Sequence[Array], targets: Sequence[Array]) -> float:
        self._connection.write_arrays(inputs)
        first_target = len(inputs) + len(targets)  # Each target has an output before them.
        self._connection.write_arrays([np.asarray(t, np.float32) for t in targets], first_target)
        # A batch's last sample does the whole batch's update.
        instructions = self._require_training().config.batch_size * self._sample_instructions
        return struct.unpack(
            "<f", self._call(Command.TRAIN, 0, instructions).to_bytes(4, "little")
        )[0]

    def trained_model(self) -> Model:
        """The model with the weights that the board has now."""
        training = self._require_training()
        assert self._saving
        return GENERATED_C.trained_model(training, self._saving.parse(self.saved()))

    def _loadable(self, saved: Saved) -> bytes:
        self._require_training()
        assert self._saving
        with reading_saved(saved, self.model.limits) as content:
            self._saving.format.read(content)
        return content[: self._saved_bytes]
