"""What a model or a plan costs on the device, and whether the device gets it right."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from warnings import warn

from omtoolkit.runtime import device
from omtoolkit.runtime.device import Finding
from omtoolkit.runtime.errors import DeviceWarning, ToolkitError
from omtoolkit.runtime.formats.checkpoint import Checkpoint, serialize_checkpoint
from omtoolkit.runtime.interpreter import describe_step
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.markup import html_table
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.network import Selection
from omtoolkit.runtime.plan import TrainPlan
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.training import metadata, readiness
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.metadata import train_info

if TYPE_CHECKING:
    import pandas as pd

MEMORY_KINDS = ("activations", "gradients", "optimizer", "scratch")


@dataclass(frozen=True, repr=False)
class CheckReport:
    """`warnings` are traps in how the files are used. They leave the verdict alone."""

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.OK

    @property
    def reasons(self) -> list[str]:
        """The gravest first."""
        return [finding.reason for finding in self.findings]

    def __repr__(self) -> str:
        notes = (*self.reasons, *(f"warning: {text}" for text in self.warnings))
        heading = f"verdict: {self.verdict} (for onert-micro at commit {device.UPSTREAM_COMMIT})"
        return "\n  ".join((heading, *notes))


def check(
    model: Model, plan: TrainPlan | None = None, config: TrainConfig | None = None
) -> CheckReport:
    """Whether onert-micro runs the model correctly or, given a plan, trains it correctly."""
    program, info = compile_model(model), train_info(model)
    warnings = list(device.trainable_ops_warnings(program, info.trainable_ops if info else ()))
    if plan is None:
        found = list(program.findings)
        if program.missing_data:
            found.append(Finding(Verdict.UNSUPPORTED, None, program.missing_data))
        warnings += device.external_weight_warnings(model)
        warnings += device.weight_file_warnings(model, model.weight_file_constants)
        return CheckReport(device.by_severity(found), tuple(warnings))
    config, selection = config_or_default(program, config), program.select(plan)
    trained = {item.tensor.index for items in selection.parameters.values() for item in items}
    warnings += device.shared_buffer_warnings(program.graph, trained)
    warnings += device.weight_file_warnings(model, trained)
    warnings += readiness.idle_warnings(program, selection)
    warnings += filter(None, [readiness.loss_misfit(program, config)])
    warnings += device.checkpoint_warnings(program, selection, config.optimizer)
    found = device.file_findings(model, selection)
    found += training_findings(program, selection, config)
    return CheckReport(device.by_severity(found), tuple(warnings))


def training_findings(
    program: Program, selection: Selection, config: TrainConfig
) -> tuple[Finding, ...]:
    """For the model as om.save would write it, so without the faults of its file."""
    found = program.training_findings(selection)
    if config.from_logits or not LOSSES[config.loss].on_device:
        loss = f"{config.loss} from logits" if config.from_logits else config.loss
        found.append(Finding(Verdict.UNSUPPORTED, None, f"onert-micro lacks the loss {loss}"))
    if config.optimizer == "sgd" and not any(selection.parameters.values()):
        found.append(Finding(Verdict.UNSUPPORTED, None, "onert-micro's SGD fails without weights"))
    return device.by_severity(found)


@dataclass(frozen=True, repr=False)
class MemoryReport:
    """The device's heap in steady state: after the first step, from a batch's second sample."""

    model: Model
    plan: TrainPlan | None
    config: TrainConfig | None
    _schedule: Schedule

    @property
    def peak_bytes(self) -> int:
        return self._schedule.peak_bytes + self._accumulator_bytes + self._optimizer_bytes

    @property
    def model_bytes(self) -> int:
        """Not part of the peak. Training writes into the model, so then it sits in RAM too."""
        return self.model.size_bytes

    @property
    def peak_step(self) -> int:
        """The first row of `timeline` at the peak."""
        step_bytes = self._schedule.step_bytes
        return step_bytes.index(max(step_bytes)) if step_bytes else 0

    @property
    def is_modelled(self) -> bool:
        """Whether the device cannot run this at all, so that the figures extend its rules."""
        return check(self.model, self.plan, self.config).verdict == Verdict.UNSUPPORTED

    @property
    def _accumulator_bytes(self) -> int:
        return self._schedule.gradient_bytes if self.config and self.config.batch_size > 1 else 0

    @property
    def _optimizer_bytes(self) -> int:
        is_adam = self.config and self.config.optimizer == "adam"
        return 2 * self._schedule.gradient_bytes if is_adam else 0

    @cached_property
    def _split(self) -> list[dict[str, int]]:
        rows = []
        for buffers in self._schedule.live_buffers(compile_model(self.model)):
            row = dict.fromkeys(MEMORY_KINDS, 0)
            row["gradients"], row["optimizer"] = self._accumulator_bytes, self._optimizer_bytes
            for buffer in buffers:
                row[buffer.kind] += buffer.size_bytes
            rows.append(row)
        return rows

    @property
    def timeline(self) -> "pd.DataFrame":
        """A row per step, with the bytes that are live while it runs."""
        import pandas as pd

        names = [*(op.name for op in self.model.operators), "loss"]
        sizes = [f"{kind}_bytes" for kind in (*MEMORY_KINDS, "total")]
        rows = [
            (*step[:2], names[step.kernel_index], *split.values(), sum(split.values()))
            for step, split in zip(self._schedule.steps, self._split, strict=True)
        ]
        columns = ["phase", "kernel_index", "operator", *sizes]
        return pd.DataFrame(rows, columns=columns).rename_axis("step")

    def live_buffers(self, step: int) -> "pd.DataFrame":
        """What is on the heap during one step of `timeline`."""
        import pandas as pd

        rows: list[tuple[str, str, int]] = []
        for kind, owner, size_bytes in [*self._schedule.live_buffers(compile_model(self.model))][
            step
        ]:
            holder = self.model.operators[owner] if kind == "scratch" else self.model.tensors[owner]
            rows.append((kind, str(holder), size_bytes))
        rows.append(("gradients", "the batch's sum", self._accumulator_bytes))
        rows.append(("optimizer", "Adam's two moments", self._optimizer_bytes))
        return pd.DataFrame(
            [row for row in rows if row[2]], columns=["kind", "holds", "size_bytes"]
        )

    def __repr__(self) -> str:
        work = "one inference" if self.plan is None else f"training '{self.plan}'"
        steps = self._schedule.steps
        where = f" in {describe_step(self.model, steps[self.peak_step])}" if steps else ""
        modelled = " (modelled: onert-micro cannot run this)" if self.is_modelled else ""
        return (
            f"{work}: a peak of {self.peak_bytes:,} bytes{where}{modelled}, "
            f"beside a model of {self.model_bytes:,} bytes"
        )

    def _repr_html_(self) -> str:
        at_peak = self._split[self.peak_step] if self._split else {}
        rows = ((kind, f"{size_bytes:,}") for kind, size_bytes in at_peak.items())
        return html_table(("at the peak", "bytes"), rows, repr(self))


def memory(
    model: Model, plan: TrainPlan | None = None, config: TrainConfig | None = None
) -> MemoryReport:
    """The device's RAM for one inference or, given a plan, for training."""
    program = compile_model(model)
    if plan is None:
        return MemoryReport(model, None, None, program.scheduler.inference)
    selection = program.select(plan)
    if problem := readiness.integer_obstacle(program, selection):
        raise ToolkitError(f"the plan has no memory figure: {problem}")
    schedule = program.scheduler.training(selection)
    return MemoryReport(model, plan, config_or_default(program, config), schedule)


def warn_of_resuming(model: Model, plan: TrainPlan, config: TrainConfig, saved: Checkpoint) -> None:
    """The device's loader allocates every moment in a checkpoint, those of frozen layers too."""
    report = memory(model, plan, config)
    moment_bytes = 2 * sum(array.nbytes for array in saved.first_moments.values())
    resumed_bytes = report.peak_bytes - report._optimizer_bytes + moment_bytes
    if resumed_bytes > report.peak_bytes:
        file_bytes = len(serialize_checkpoint(saved, model))
        warn(
            f"resuming from this checkpoint on onert-micro takes a peak of {resumed_bytes:,} bytes "
            f"and not {report.peak_bytes:,}, because it keeps Adam's moments for frozen weights "
            f"too; the file's {file_bytes:,} bytes are read into RAM as well",
            DeviceWarning,
            stacklevel=3,
        )


def with_train_info(model: Model, plan: TrainPlan, config: TrainConfig) -> Model:
    """A copy of the model whose CIRCLE_TRAINING metadata holds these settings."""
    described = metadata.with_train_info(model, plan, config)
    program = compile_model(model)
    config, first = config_or_default(program, config), program.select(plan).first
    really = TrainPlan.last(len(model.operators) - first)
    planned_bytes, real_bytes = (memory(model, item, config).peak_bytes for item in (plan, really))
    if real_bytes > planned_bytes:
        warn(
            f"onert-micro's C API trains every kernel from {first} on with this metadata, which "
            f"takes a peak of {real_bytes:,} bytes and not {planned_bytes:,}; its C++ API takes "
            "the plan itself, from plan.save",
            DeviceWarning,
            stacklevel=2,
        )
    if config.loss == "sparse_cross_entropy":
        message = "onert-micro's C API crashes on sparse_cross_entropy in the metadata"
        warn(message, DeviceWarning, stacklevel=2)
    return described
