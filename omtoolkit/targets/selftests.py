"""The samples and results that firmware checks itself against."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from omtoolkit.runtime.heads import LOGISTIC, SOFTMAX, Head
from omtoolkit.runtime.host.loop import infer, infer_apart
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.protocol import Examples, Job, Lesson, Probe
from omtoolkit.targets.retraining import Retraining

_MOST_SAMPLES = 4
_SAMPLE_BYTES = 16_384  # More than one sample must fit in this much flash.
_PROBES_PER_TENSOR = 3
# A probe may miss by this share of its change, and by the rounding of a few updates.
_SHARE_OF_CHANGE, _ROUNDINGS = 0.02, 4
_LEAST_GRADIENT_SHARE = 1e-4  # Of the largest in the plan. Below that it may be rounding alone.


def examples(job: Job, data: Dataset | None, first_weights: Mapping[int, Array]) -> Examples:
    """The first samples of `data`, or else noise. It has a lesson if any samples give one."""
    signature = job.signature
    count = sample_count(signature.input_bytes)
    noise = random_inputs(job.source, count)
    given = noise if data is None else data.take(slice(count)).inputs
    if job.training is None:
        # As consecutive calls, so that a model's state is checked too.
        return Examples(given, infer(job.source, given))
    untrained = _with_weights(job, first_weights)
    # Noise may saturate the model, and a rate that suits real data may diverge in four steps.
    for inputs in (given, [x[:1] for x in given], *_quieter(noise, signature.inputs)):
        outputs = infer_apart(untrained, inputs)
        if lesson := _lesson(job, inputs, outputs, first_weights):
            return Examples(inputs, outputs, lesson)
    return Examples(given, infer_apart(untrained, given))


def sample_count(sample_bytes: int) -> int:
    return min(max(_SAMPLE_BYTES // max(sample_bytes, 1), 1), _MOST_SAMPLES)


def _with_weights(job: Job, weights: Mapping[int, Array]) -> Program:
    return job.target.program(job.target.trained_model(job.require_training(), weights))


def training_loop(
    training: Retraining, data: Dataset, config: TrainConfig, first_weights: Mapping[int, Array]
) -> EpochLoop:
    cached = CachedData(training.program, data, source=training.source)
    loop = EpochLoop(cached, TrainPlan(training.selection.ranks), config)
    for index, values in first_weights.items():
        loop.weights[index][...] = values.reshape(loop.weights[index].shape)
    return loop


def _quieter(noise: Sequence[Array], tensors: Sequence[Tensor]) -> Iterator[list[Array]]:
    """The first sample, and then copies of it scaled ever closer to a real value of 0."""
    for factor in (1, 1 / 8, 1 / 64):
        yield [_scaled(x[:1], tensor, factor) for x, tensor in zip(noise, tensors, strict=True)]


def _scaled(values: Array, tensor: Tensor, factor: float) -> Array:
    rest = 0 if values.dtype.kind == "f" or not tensor.quantization else tensor.zero_point
    return (rest + (values.astype(float) - rest) * factor).astype(values.dtype)


def _contrary_targets(head: Head, loss: str, outputs: Array) -> Array:
    """Answers that the model does not give, since one that it gives already teaches nothing."""
    link, rows = LOSSES[loss].link, outputs.reshape(len(outputs), -1)
    if link == SOFTMAX:
        runners_up = np.argsort(head.by_cell(rows), axis=2)[..., -min(2, head.classes), None]
        return head.from_cells((runners_up == np.arange(head.classes)).astype(np.float32))
    if link == LOGISTIC or head.ending:
        return (rows < (0.5 if head.ending else 0)).astype(np.float32)
    return (rows - np.copysign(0.5 + np.abs(rows) / 8, rows)).astype(np.float32)


def _lesson(
    job: Job, inputs: Sequence[Array], outputs: Sequence[Array], first_weights: Mapping[int, Array]
) -> Lesson | None:
    """None if training on these samples diverges, or changes too little to be seen."""
    training = job.require_training()
    if not (training.selection.ranks and all(np.isfinite(y).all() for y in outputs)):
        return None
    config, by_head = (
        training.config,
        zip(job.signature.heads, training.losses, outputs, strict=True),
    )
    targets = tuple(_contrary_targets(*each) for each in by_head)
    data = Dataset(tuple(inputs), targets)
    loop = training_loop(training, data, replace(config, shuffle=False), first_weights)
    before, first_loss = loop.optimizer.weights.copy(), loop.accumulate(0, 1)
    try:
        list(loop.batches(1))
    except DivergedError:
        return None
    trained = infer_apart(_with_weights(job, loop.weights), inputs)
    probes = list(probes_of(loop, before))
    if not (
        all(np.isfinite(y).all() for y in trained) and any(probe.moment == 0 for probe in probes)
    ):
        return None
    as_taken = [training.device_targets(rows, n) for n, rows in enumerate(targets)]
    return Lesson(as_taken, first_loss, trained, probes)


def probes_of(loop: EpochLoop, before: Array) -> Iterator[Probe]:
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
