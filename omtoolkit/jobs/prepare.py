"""Rewriting a model so that a target runs it correctly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.data import load_or_invent
from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.runtime import quant
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.rewrites.dequantizing import float_twin, refitted_data
from omtoolkit.runtime.rewrites.draft import Change
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.support.markup import captioned, counted
from omtoolkit.runtime.support.messages import joined
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.common_rules import hybrid_warnings
from omtoolkit.targets.preparing import revised, trained_correctly
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import CheckReport, Verdict

if TYPE_CHECKING:
    import pandas as pd

_NOISE_SAMPLES = 16


@dataclass(frozen=True, repr=False)
class Prepared:
    """The result of `om.prepare`, whose `model` is the rewritten model.

    `largest_difference` and `same_top_class` compare it with the original. They are None if the
    toolkit cannot run the original.
    """

    model: Model
    report: CheckReport  # Of inference.
    largest_difference: float | None  # In real values, over all outputs.
    same_top_class: float | None  # A share of the samples.
    trainable_kernels: tuple[int, ...]  # The layers that the target trains correctly.
    problems: tuple[str, ...]  # What could not be mended.
    _original: Model
    _changes: tuple[Change, ...]
    _compared_on: str

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict

    @property
    def changes(self) -> "pd.DataFrame":
        """A row for each change. `kernel_index` is the original's."""
        import pandas as pd

        rows: list[tuple[int | None, int, str, str, str]] = []
        for subgraph, output, change, reason in self._changes:
            graph = self._original.graphs[subgraph]
            if output is None:
                rows.append((None, subgraph, "(the model)", change, reason))
            elif output in graph.producers:  # Else it is about a kernel that a rewrite made.
                op = graph.operators[graph.producers[output]]
                rows.append((op.index, subgraph, op.name, change, reason))
        table = pd.DataFrame(
            rows, columns=["kernel_index", "subgraph", "operator", "change", "reason"]
        )
        table = table.astype({"kernel_index": "Int64"})
        return table.sort_values(["subgraph", "kernel_index"], kind="stable", ignore_index=True)

    def __repr__(self) -> str:
        count, subject = len(self.changes), self.report.subject
        changes = counted(count, "change") if count else "no changes"
        lines = [
            f"{changes}; verdict: {self.verdict} (for {subject})",
            f"before: {self._original!r}\nafter:  {self.model!r}",
        ]
        if self.largest_difference is None:
            lines.append(f"not compared, since the original does not run on {self._compared_on}")
        else:
            lines.append(
                f"on {self._compared_on} the outputs differ by at most "
                f"{self.largest_difference:.3g}; the top class is the same for "
                f"{self.same_top_class:.1%}"
            )
        if self.trainable_kernels:
            noun = "kernel" if len(self.trainable_kernels) == 1 else "the kernels"
            lines.append(f"it can train {noun} {', '.join(map(str, self.trainable_kernels))}")
        lines += (f"warning: {text}" for text in hybrid_warnings(compile_model(self._original)))
        return joined("\n", (*lines, *("not mended: " + problem for problem in self.problems)))

    def _repr_html_(self) -> str:
        return captioned(repr(self), self.changes.to_html(index=False) * bool(self._changes))


def prepare(
    model: Model, target: str = DEFAULT_TARGET, for_training: bool = False, *, data: Any = None
) -> Prepared:
    """Rewrite what the target would get wrong, and compare the result with the original.

    With `for_training`, the layers that the target can train become float32, behind whatever is
    int8 before them. The comparison is on `data`, or else on noise.
    """
    job, original = resolve(model, target=target), compile_model(model, "tflite-micro")
    if data is None:
        inputs = random_inputs(original, _NOISE_SAMPLES)
    else:
        inputs = load_or_invent(model, data).inputs
    revision = revised(job, for_training)
    result = job.target.job(revision.model)
    report = check_job(result)
    problems, trainable = report.reasons, []
    if not problems:
        trainable = trained_correctly(result)
    if for_training and not (problems or trainable):
        problems = _why_nothing_trains(result)
    if problems:
        warn(f"not mended: {problems[0]}", DeviceWarning, stacklevel=2)
    count = max(map(len, inputs), default=1)
    return Prepared(
        revision.model,
        report,
        *_agreement(original, result.source, inputs),
        tuple(trainable),
        tuple(problems),
        model,
        tuple(revision.changes),
        f"{counted(count, 'sample')}{' of noise' * (data is None)}",
    )


def _why_nothing_trains(job: Job) -> list[str]:
    """Why not even the model's float twin can be trained."""
    twin = float_twin(compile_model(job.model))
    if not twin.trainable:
        return ["the model has no weights to train"]
    return check_job(job.target.job(twin.model, TrainPlan({max(twin.trainable): "all"}))).reasons


def _agreement(
    original: Program, result: Program, inputs: tuple[Array, ...]
) -> tuple[float | None, float | None]:
    try:
        taken = refitted_data(Dataset(inputs), original.model, result.model).inputs
        before, after = _real_outputs(original, inputs), _real_outputs(result, taken)
    except ToolkitError:
        return None, None
    # Equal infinities, or NaN on both sides, are no difference.
    gaps = [
        np.where(np.isclose(a, b, 0, 0, equal_nan=True), 0, np.abs(a - b)).max(initial=0)
        for a, b in zip(before, after, strict=True)
    ]
    head, main = signature(original).main_head, signature(original).main_position
    cells = (head.by_cell(side[main].reshape(len(side[main]), -1)) for side in (before, after))
    tops = [cell.argmax(axis=2) if head.classes > 1 else cell > 0.5 for cell in cells]
    return float(np.max(gaps)), float(np.mean(tops[0] == tops[1]))


def _real_outputs(program: Program, inputs: tuple[Array, ...]) -> list[Array]:
    program.require_fixed_shapes()
    pairs = zip(infer(program, inputs), program.outputs, strict=True)
    return [quant.real_values(*pair).astype(np.float64) for pair in pairs]
