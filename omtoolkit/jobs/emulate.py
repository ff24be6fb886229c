"""Running generated C on an emulated core, to measure it and to check its results."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.data import load_or_invent
from omtoolkit.jobs import resolve
from omtoolkit.jobs.emulate_learner import LearnerEmulating, LearnerEmulation
from omtoolkit.jobs.export import require_exportable
from omtoolkit.jobs.footprint import EmulatedFootprint
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.jobs.train import JobTraining, training_data
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import unstack
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import DeviceWarning, require_count, warn
from omtoolkit.runtime.support.progress import progress_bar
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.epochs import sample_order
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.stopping import Stopped, StopSignal
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.c.packages.companions import TOLERANCE
from omtoolkit.targets.hardware import emulator
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job, Order
from omtoolkit.targets.verdicts import Verdict

MOST_INSTRUCTIONS = 5_000_000_000


@dataclass(frozen=True, repr=False)
class Emulation(EmulatedFootprint):
    """A footprint that was measured in an emulator. Only `seconds` is still an estimate."""

    model: Model  # With the weights that the emulated code learned, if it trained.
    outputs: Any  # Of an inference, as `om.predict` gives them.
    stack_bytes: int
    # From the toolkit's outputs or trained weights: relative or absolute, whichever is less.
    largest_difference: float
    equals_toolkit: bool  # Integers exactly, and floats within 0.001.

    def summary(self) -> str:
        what = "outputs" if self.plan is None else "trained weights"
        verb = "equal" if self.equals_toolkit else "DIFFER from"
        return (
            f"{super().summary()}\nits {what} {verb} the toolkit's; the largest difference is "
            f"{self.largest_difference:.2g}. An emulator is not a board."
        )


class Emulating:
    """An emulation in progress. Iterating yields the fraction that is done, and sets `result`."""

    def __init__(self, job: Job, data: Any, max_instructions: int = MOST_INSTRUCTIONS) -> None:
        self._job, self._limit = job, require_count("max_instructions", max_instructions)
        require_exportable(job)
        if job.training is None:
            self._data = load_or_invent(job.model, data)
        else:
            self._data, _ = training_data(job, data, None if job.has_default_config else job.config)
        self._calls = len(self._data) * (job.config.epochs if job.config else 1)
        # The estimate may be a little high, and the emulator's own count has the last word.
        emulator.require_within(job.costs.total_instructions * self._calls // 2, self._limit)
        emulator.require_tools(job.board.core)
        self._stop = StopSignal()
        self.result: Emulation | None = None

    def stop(self) -> None:
        self._stop.set()

    def __iter__(self) -> Iterator[float]:
        library = Library(lowered(self._job), Order())
        self._firmware = EmulatedLibrary(library, self._job.board.core)
        self._firmware.machine.instruction_limit = self._limit
        self._done = 0
        try:
            yield from self._train() if self._job.training else self._predict()
        except Stopped:
            return
        finally:
            self._firmware.machine.close()

    def _advance(self, calls: int) -> float:
        self._done += calls
        self._stop.check()
        return self._done / self._calls

    def _predict(self) -> Iterator[float]:
        # The toolkit goes first, because it ends a loop that would never end.
        expected, rows = infer(self._job.source, self._data.inputs), []
        for sample in zip(*self._data.inputs, strict=True):
            found = self._firmware.predict(*sample)
            rows.append(found if isinstance(found, tuple) else (found,))
            yield self._advance(1)
        outputs = [*map(np.stack, zip(*rows, strict=True))]
        shown = tuple(map(unstack, outputs)) if outputs[1:] else unstack(outputs[0])
        self._finish(self._job.model, shown, [*zip(outputs, expected, strict=True)])

    def _train(self) -> Iterator[float]:
        training, firmware, count = self._job.require_training(), self._firmware, len(self._data)
        expected = JobTraining(self._job, self._data)
        for _ in expected:
            self._stop.check()
        targets = [training.device_targets(rows, n) for n, rows in enumerate(self._data.targets)]
        starts = range(0, count, training.config.batch_size)
        for epoch in range(training.config.epochs):
            order = sample_order(training.config, epoch * len(starts), count)
            for rows in np.split(np.arange(count) if order is None else order, starts[1:]):
                for row in rows:
                    firmware.train(*(array[row] for array in (*self._data.inputs, *targets)))
                    self._stop.check()
                firmware.flush()
                yield self._advance(len(rows))
        firmware.machine.stop_counting()
        trained = GENERATED_C.trained_model(training, firmware.learned_weights())
        tensors = zip(trained.tensors, expected.run.model.tensors, strict=True)
        self._finish(trained, None, [(a.data, b.data) for a, b in tensors if a.buffer != b.buffer])

    def _finish(self, model: Model, outputs: Any, pairs: list[tuple[Any, Any]]) -> None:
        gaps = [_difference(ours, theirs) for ours, theirs in pairs]
        difference, job = float(np.max(gaps, initial=0)), self._job
        self.result = Emulation(
            job.plan,
            job.config,
            GENERATED_C.name,
            self._job.board,
            Verdict.OK,
            self._job.model,
            self._firmware.costs(self._done),
            model,
            outputs,
            self._firmware.machine.stack_bytes,
            difference,
            difference <= TOLERANCE,
        )


def _difference(ours: Array, theirs: Array) -> float:
    gaps = np.abs(ours.astype(float) - theirs)
    return float((gaps / np.maximum(np.abs(theirs), 1) if ours.dtype.kind == "f" else gaps).max())


def emulate(
    model: Model | Learner,
    data: Any = None,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    board: Board | None = None,
    max_instructions: int = MOST_INSTRUCTIONS,
    progress: bool | None = None,
) -> Emulation | LearnerEmulation:
    """Build the generated C for the board's core, and run or train it on `data` in an emulator.

    A learner learns the samples once each, practises, and then classifies them.
    Without data an inference runs on noise. The progress bar shows in a terminal or a notebook.
    """
    running: Emulating | LearnerEmulating
    if isinstance(model, Learner):
        job = LearnerJob(model, plan, config, board=board)
        running = LearnerEmulating(job, data, max_instructions)
    else:
        model_job = resolve(model, plan, config, target=GENERATED_C.name, board=board)
        running = Emulating(model_job, data, max_instructions)
    if progress is None:
        progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    with progress_bar("emulating", progress) as show:
        for fraction in running:
            show(fraction)
    assert running.result
    if not running.result.equals_toolkit:
        warn(running.result.summary().splitlines()[-1], DeviceWarning, stacklevel=2)
    return running.result
