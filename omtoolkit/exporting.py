"""Writing firmware, and reading back what it has learned."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from omtoolkit.data import load_or_invent
from omtoolkit.reports import check
from omtoolkit.runs import Training
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError
from omtoolkit.runtime.training.heads import heads
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.protocol import Examples, Job, Target
from omtoolkit.targets.templating import require_c_name

_MOST_EXAMPLES = 4
_EXAMPLE_BYTES = 16_384  # More than one example must fit in this much flash.


def export(
    model: Model,
    folder: files.PathLike,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
    name: str = "net",
    data: Any = None,
    force: bool = False,
) -> list[Path]:
    """Write the firmware that runs the model or, given a plan, trains it. Returns the files.

    The self-test takes the first few samples of `data`, or else noise. A verdict other than ok is
    refused. `force` exports for onert-micro all the same.
    """
    contents = firmware_files(model, plan, config, target, name, data, force=force)
    return write_files(contents, folder)


def firmware_files(
    model: Model,
    plan: TrainPlan | None,
    config: TrainConfig | None,
    target: str,
    name: str,
    data: Any,
    *,
    force: bool = False,
) -> dict[str, str]:
    """The text of each file that `export` writes, by its name."""
    device = target_named(target)
    require_c_name(name)
    require_exportable(model, plan, config, device, force=force)
    job = device.job(model, plan, config) if plan else None
    if job:
        preconditions.require_trainable(job.program, job.config)
        if job.config.shuffle:
            message = "firmware trains in the order that it is given; shuffle the samples yourself"
            warnings.warn(message, DeviceWarning, stacklevel=3)
    examples = _examples(device, model, plan, job, data)
    return device.firmware(device.program(model), job, name, examples)


def write_files(contents: Mapping[str, str], folder: files.PathLike) -> list[Path]:
    with files.opened(folder) as place:
        paths = [place / file_name for file_name in contents]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        files.require_writable(path)
    for path, content in zip(paths, contents.values(), strict=True):
        files.write_atomically(path, content.encode())
    return paths


def require_exportable(
    model: Model,
    plan: TrainPlan | None,
    config: TrainConfig | None,
    device: Target,
    *,
    force: bool = False,
) -> None:
    report = check(model, plan, config, target=device.name)
    if report.verdict == Verdict.OK and device.interprets:
        report = check(model, target=device.name)  # Its predictions run in another mode.
    if report.verdict != Verdict.OK:
        problem = f"the verdict for {device.name} is {report.verdict}: {report.reasons[0]}"
        if not (force and device.can_be_forced):
            raise ToolkitError(problem)
        warnings.warn(problem, DeviceWarning, stacklevel=3)


def _examples(
    device: Target, model: Model, plan: TrainPlan | None, job: Job | None, data: Any
) -> Examples:
    sources = device.program(model).inputs
    sample_bytes = max(sum(tensor.size_bytes for tensor in sources), 1)
    count = min(max(_EXAMPLE_BYTES // sample_bytes, 1), _MOST_EXAMPLES)
    samples = Dataset(tuple(random_samples(tensor, count) for tensor in sources))
    if data is not None:
        samples = load_or_invent(model, data).take(slice(count))
    inputs = samples.inputs
    if plan is None or job is None:
        return Examples(inputs, _outputs(device, model, inputs))
    examples = Examples(inputs, _outputs(device, device.trained_model(job, {}), inputs))
    if len(inputs) != 1 or len(examples.outputs) != 1:
        return examples
    if not samples.targets:
        samples = replace(samples, targets=(invented_targets(job, len(samples)),))
    config = replace(job.config, epochs=1, shuffle=False)
    # A rate that suits real data may diverge on noise. The self-test then checks only the outputs.
    with suppress(DivergedError), warnings.catch_warnings(action="ignore"):
        first = Training(model, samples.take(slice(1)), plan, config, target=device.name)
        first_loss = next(iter(first)).loss
        training = Training(model, samples, plan, config, target=device.name)
        list(training)
        (outputs,) = _outputs(device, training.run.model, inputs)
        return examples._replace(training=(device_targets(job, samples), first_loss, outputs))
    return examples


def device_targets(job: Job, data: Dataset) -> Array:
    """A row for each sample, as firmware takes it: a sparse target is a class number."""
    if not job.is_sparse:
        return data.targets[0]
    return heads(job.program)[0].by_cell(data.targets[0]).argmax(axis=2).astype(np.float32)


def _outputs(device: Target, model: Model, inputs: Sequence[Array]) -> list[Array]:
    """Each sample from a reset."""
    program = device.program(model)
    calls = [infer(program, [x[None] for x in sample]) for sample in zip(*inputs, strict=True)]
    return [np.concatenate(rows) for rows in zip(*calls, strict=True)]


def invented_targets(job: Job, count: int) -> Array:
    head, rng = heads(job.program)[0], np.random.default_rng(0)
    if LOSSES[job.config.loss].metric != "cross_entropy":
        return rng.uniform(size=(count, head.size)).astype(np.float32)
    labels = rng.integers(head.classes, size=(count, head.cells))
    return head.from_cells((labels[..., None] == np.arange(head.classes)).astype(np.float32))


def load_state(
    model: Model, saved: files.PathLike | bytes, plan: TrainPlan, config: TrainConfig | None = None
) -> Model:
    """The model with the weights that generated C saved, from a file or from the bytes.

    The model, the plan and the config are those that were given to `om.export`.
    """
    job = GENERATED_C.job(model, plan, config)
    if isinstance(saved, bytes | bytearray | memoryview):
        weights = SavedState(job).parse(bytes(saved))
    else:
        with files.reading(saved, model.limits) as content:
            weights = SavedState(job).parse(content)
    return GENERATED_C.trained_model(job, weights)
