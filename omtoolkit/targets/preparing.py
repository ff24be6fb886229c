"""The order in which a model is rewritten for a target."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from omtoolkit.runtime.builder import as_saved
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.rewrites.clamps import restore_clamps
from omtoolkit.runtime.rewrites.dequantizing import float_from, float_twin
from omtoolkit.runtime.rewrites.draft import Change, Revision
from omtoolkit.runtime.rewrites.metadata import INDEXED_METADATA
from omtoolkit.runtime.rewrites.tidying import TIDYING, without_unused_tensors
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.workarounds import tails

_ANY_LOSS = TrainConfig(loss="mse")  # It fits every output, on every target.


def revised(job: Job, for_training: bool) -> Revision:
    model, target = job.model, job.target
    revision = Revision(model)
    if job.source.placeholder_problem or job.source.missing_data:
        return revision
    if model.fixed_on_load:
        revision.model = replace(model, fixed_on_load="")
        revision.changes.append(Change(0, None, "fixed at a batch of 1", model.fixed_on_load))
    tidying = TIDYING if target.interprets else ()
    revision.apply(*tidying)
    if for_training:
        _make_tail(revision.apply(restore_clamps), target)
    for mending in target.mendings:
        revision.apply(*tidying, mending)
    if revision.changes:
        revision.model = without_unused_tensors(revision.model, model)
        for name in sorted(model.metadata.keys() & INDEXED_METADATA):
            reason = "the kernels and tensors that it lists have other indexes now"
            revision.changes.append(Change(0, None, f"its metadata {name} is dropped", reason))
        metadata = {k: v for k, v in model.metadata.items() if k not in INDEXED_METADATA}
        revision.model = replace(revision.model, metadata=metadata)
    for finding in list(target.file_findings(job))[:1]:
        revision.changes.append(Change(0, None, "written again", finding.cause))
    if revision.changes:
        revision.model = as_saved(revision.model)
    return revision


def trained_correctly(job: Job) -> list[int]:
    """The layers that the target trains correctly as a plan's first layer."""
    return [index for index in job.trained_form.trainable if is_trained_correctly(job, index)]


def is_trained_correctly(job: Job, index: int) -> bool:
    for rank in [rank for rank in job.trained_form.useful_ranks(index) if not rank.is_half]:
        found = job.target.findings(job.with_plan(TrainPlan({index: rank}), _ANY_LOSS))
        places = [finding.kernel_index for finding in found]
        if all(place is not None and place < index for place in places):
            return True
    return False


def _make_tail(revision: Revision, target: Target) -> None:
    if not target.interprets:
        revision.apply(partial(tails.own_constants, start=0))
        return
    model = revision.model
    twin = float_twin(compile_model(model)).model
    trial = _with_plain_tail(Revision(twin), 0).model
    with suppress(ToolkitError, IndexError):
        # Rewrites may rename a layer's output, but they keep the layers in their order.
        correct, layers = trained_correctly(target.job(trial)), compile_model(trial).trainable
        positions = [position for position, index in enumerate(layers) if index in correct]
        start = [*compile_model(model).trainable][positions[0]]
        if twin is not model:
            _cut(revision, twin, start)
        _with_plain_tail(revision, start + len(revision.model.operators) - len(model.operators))
        revision.apply(tails.float_inputs)


def _with_plain_tail(revision: Revision, start: int) -> Revision:
    rewrites = (partial(tail, start=start) for tail in (tails.own_constants, tails.plain_shapes))
    return revision.apply(*rewrites, *TIDYING)


def _cut(revision: Revision, twin: Model, start: int) -> None:
    model = revision.model
    for op in model.operators[start:]:
        if any(
            model.tensors[index].dtype != twin.tensors[index].dtype
            for index in (*op.inputs, *op.outputs)
            if index >= 0
        ):
            change = Change(0, op.outputs[0], "made float32", "only float32 kernels are trained")
            revision.changes.append(change)
            revision.model = twin
    if revision.model is twin:
        revision.model = float_from(model, twin, start) if start else twin
        if not start and twin.tensors[twin.inputs[0]].dtype != model.tensors[model.inputs[0]].dtype:
            reason = "the first kernel is trained"
            revision.changes.append(Change(0, None, "input 0 takes float32", reason))
