"""The samples and results that firmware checks itself against."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.heads import LOGISTIC, SOFTMAX, heads
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.protocol import Examples, Job, Lesson, Probe, Target

_MOST_SAMPLES = 4
_SAMPLE_BYTES = 16_384  # More than one sample must fit in this much flash.
_PROBES_PER_TENSOR = 3
# A probe may miss by this share of its change, and by the rounding of a few updates.
_SHARE_OF_CHANGE, _ROUNDINGS = 0.02, 4
_LEAST_GRADIENT_SHARE = 1e-4  # Of the largest in the plan. Below that it may be rounding alone.


def examples(
    target: Target,
    source: Program,
    job: Job | None,
    data: Dataset | None,
    first_weights: Mapping[int, Array],
) -> Examples:
    """The first samples of `data`, or else noise. It has a lesson if any samples give one."""
    sample_bytes = max(sum(tensor.size_bytes for tensor in source.inputs), 1)
    count = min(max(_SAMPLE_BYTES // sample_bytes, 1), _MOST_SAMPLES)
    noise = tuple(random_samples(tensor, count) for tensor in source.inputs)
    given = noise if data is None else data.take(slice(count)).inputs
    if job is None:
        return Examples(given, _outputs(source, given))
    untrained = target.program(target.trained_model(job, first_weights))
    if len(source.inputs) == len(source.outputs) == 1:
        # Noise may saturate the model, and a rate that suits real data may diverge in four steps.
        for inputs in (given[0], given[0][:1], *_quieter(noise[0][:1], source)):
            outputs = _outputs(untrained, [inputs])
            if lesson := _lesson(target, job, inputs, outputs[0], first_weights):
                return Examples([inputs], outputs, lesson)
    return Examples(given, _outputs(untrained, given))


def training_loop(
    job: Job, data: Dataset, config: TrainConfig, first_weights: Mapping[int, Array]
) -> EpochLoop:
    cached = CachedData(job.program, data, source=job.source)
    loop = EpochLoop(cached, TrainPlan(job.selection.ranks), config)
    for index, values in first_weights.items():
        loop.weights[index][...] = values.reshape(loop.weights[index].shape)
    return loop


def _quieter(noise: Array, source: Program) -> Iterator[Array]:
    tensor = source.inputs[0]
    rest = 0 if noise.dtype.kind == "f" or not tensor.quantization else tensor.zero_point
    for factor in (1, 1 / 8, 1 / 64):
        yield (rest + (noise.astype(float) - rest) * factor).astype(noise.dtype)


def _outputs(program: Program, inputs: Sequence[Array]) -> list[Array]:
    """Each sample from a reset."""
    calls = [infer(program, [x[None] for x in sample]) for sample in zip(*inputs, strict=True)]
    return [np.concatenate(rows) for rows in zip(*calls, strict=True)]


def _contrary_targets(job: Job, outputs: Array) -> Array:
    """Answers that the model does not give, since one that it gives already teaches nothing."""
    head, link = heads(job.program)[0], LOSSES[job.config.loss].link
    rows = outputs.reshape(len(outputs), -1)
    if link == SOFTMAX:
        runners_up = np.argsort(head.by_cell(rows), axis=2)[..., -min(2, head.classes), None]
        return head.from_cells((runners_up == np.arange(head.classes)).astype(np.float32))
    if link == LOGISTIC or head.ending:
        return (rows < (0.5 if head.ending else 0)).astype(np.float32)
    return (rows - np.copysign(0.5 + np.abs(rows) / 8, rows)).astype(np.float32)


def _lesson(
    target: Target, job: Job, inputs: Array, outputs: Array, first_weights: Mapping[int, Array]
) -> Lesson | None:
    """None if training on these samples diverges, or changes too little to be seen."""
    if not (job.selection.ranks and np.isfinite(outputs).all()):
        return None
    data = Dataset((inputs,), (_contrary_targets(job, outputs),))
    loop = training_loop(job, data, replace(job.config, shuffle=False), first_weights)
    before, first_loss = loop.optimizer.weights.copy(), loop.accumulate(0, 1)
    try:
        list(loop.batches(1))
    except DivergedError:
        return None
    (trained,) = _outputs(target.program(target.trained_model(job, loop.weights)), [inputs])
    probes = list(_probes(loop, before))
    if not (np.isfinite(trained).all() and any(probe.moment == 0 for probe in probes)):
        return None
    return Lesson(job.device_targets(data.targets[0]), first_loss, trained, probes)


def _probes(loop: EpochLoop, before: Array) -> Iterator[Probe]:
    """In each trained tensor, the values with the steadiest gradients."""
    optimizer = loop.optimizer
    moments = (optimizer.first_moments, optimizer.second_moments)
    arrays = [optimizer.weights, *(array for array in moments if array.size)]
    changes = [np.abs(optimizer.weights - before), *map(np.abs, arrays[1:])]
    # Adam moves all weights about equally, so there the first moment tells gradients apart.
    pull = changes[0] * changes[1] if changes[1:] else changes[0]
    for index, span in loop.spans.items():
        for position in np.argsort(-pull[span], kind="stable")[:_PROBES_PER_TENSOR]:
            place = span.start + position
            if pull[place] <= _LEAST_GRADIENT_SHARE * pull.max():
                continue
            for moment, (array, change) in enumerate(zip(arrays, changes, strict=True)):
                rounding = _ROUNDINGS * np.spacing(np.abs(array[place]))
                margin = float(_SHARE_OF_CHANGE * change[place] + rounding)
                # An FPU may take numbers below the smallest normal one for 0.
                if change[place] > 2 * margin > np.finfo(np.float32).tiny:
                    yield Probe(index, int(position), moment, float(array[place]), margin)
