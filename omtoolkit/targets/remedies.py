"""What a user can do about each finding. A remedy is named only where it was seen to work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from omtoolkit.runtime import placeholders, quant
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.layers import in_layer
from omtoolkit.runtime.ops.base.formulas import Formula
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import Program, parts_of
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.runtime.support.messages import (
    DEQUANTIZE,
    PREPARE_FOR_TRAINING,
    action,
    joined,
    setting,
)
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.onert_micro.file_rules import left_open_reason
from omtoolkit.targets.protocol import Target
from omtoolkit.targets.rehearsals import last_trained, works
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding


class Remedies:
    """Finds remedies for one model. Another of the real `devices` may be one of them."""

    def __init__(self, source: Program, devices: Sequence[Target]) -> None:
        self._source, self._devices = source, devices
        self._mended: dict[tuple[str, int], bool] = {}
        self._completed: dict[object, dict[Finding, Finding]] = {}
        self._trainers: dict[tuple[str, int], bool] = {}
        self._last_trained = cache(partial(last_trained, source.model))
        self._inference_findings = cache(lambda t: set(t.findings(t.job(source.model))))

    def added(
        self, found: Iterable[Finding], target: Target, training: Retraining | None
    ) -> list[Finding]:
        # A remedy depends on the plan only through where it starts, and a sweep meets many plans.
        start = training and (training.selection.first, min(training.selection.ranks, default=None))
        known, completed = self._completed.setdefault((target.name, start), {}), []
        for item in found:
            if (whole := known.get(item)) is None:
                whole = known[item] = self._with_layer(self._with_remedy(item, target, training))
            completed.append(whole)
        return completed

    def _with_layer(self, finding: Finding) -> Finding:
        index, remedy = finding.kernel_index, finding.remedy
        where = "" if index is None else in_layer(self._source, index)
        if not where or where in finding.reason or finding.reason == remedy:
            return finding
        return replace(finding, reason=f"{finding.cause} ({where}); " + remedy)

    def _with_remedy(
        self, finding: Finding, target: Target, training: Retraining | None
    ) -> Finding:
        is_untried = finding.remedy.startswith(PREPARE_FOR_TRAINING)
        if finding.remedy and (not is_untried or self._trains_once_prepared(target)):
            return finding
        return finding.with_remedy(self._remedy(finding, target, training))

    def _trains_once_prepared(self, target: Target) -> bool:
        return works(self._source.model, target, training=True, prepared=True)

    def _remedy(self, finding: Finding, target: Target, training: Retraining | None) -> str:
        index, ways = finding.kernel_index, []
        kernel = None if index is None else self._source.kernels[index]
        is_in_tail = training and index is not None and index >= training.selection.first
        if kernel and is_in_tail and target.interprets:
            ways = _for_training(self._source, kernel)
            ways = ways if ways and self._trains_once_prepared(target) else []
        # Mending makes a kernel run, but gives it no backward pass.
        is_mendable = finding in self._inference_findings(target)
        is_mended = index is not None and is_mendable and self._is_mended(target, index)
        if finding.cause == left_open_reason(self._source.model):
            is_mended = works(self._source.model, target, training=False, prepared=True)
        if is_mended and not ways:
            call = action("prepare", f"om.prepare(model, target={target.name!r})")
            ways.append(self._for_whole_model(target, training) or call + " mends this")
        for other in self._devices:
            if other is not target and self._can(other, training):
                verb = "trains" if training else "runs"
                ways.append(setting("target", other.name) + f" {verb} it as it is")
        return joined(", and ", ways) or self._last_resort(kernel, target, training)

    def _for_whole_model(self, target: Target, training: Retraining | None) -> str | None:
        """Mending one kernel is no use while another cannot run, but the float twin may do."""
        if any(isinstance(kernel, Unrunnable) for kernel in self._source.kernels):
            return self._as_float(target, training=bool(training))
        return None

    def _is_mended(self, target: Target, index: int) -> bool:
        if (target.name, index) not in self._mended:
            program = target.program(self._source.model)
            self._mended[target.name, index] = _is_mended(target, program, program.kernels[index])
        return self._mended[target.name, index]

    @cached_property
    def _runners(self) -> list[Target]:
        return [device for device in self._devices if not self._inference_findings(device)]

    def _can(self, other: Target, training: Retraining | None) -> bool:
        if training is None or other not in self._runners:
            return other in self._runners
        if other.interprets:  # Its verdict depends on the whole plan, and is nearly always worse.
            return False
        # A sweep asks for many plans, and what a compiler can do depends on where they start.
        key = (other.name, min(training.selection.ranks, default=training.selection.first))
        if key not in self._trainers:
            plan = TrainPlan.last(len(self._source.kernels) - key[1])
            if key[1] in training.program.scalings:
                plan = TrainPlan({key[1]: "all"})
            self._trainers[key] = not any(
                other.findings(other.job(self._source.model, plan, training.config))
            )
        return self._trainers[key]

    def _last_resort(
        self, kernel: Kernel | None, target: Target, training: Retraining | None
    ) -> str:
        if self._source.placeholder_problem:
            return placeholders.advice(self._source.model)
        if training and training.program.trainable and not training.selection.ranks:
            return "give the plan a kernel that has weights"
        is_about_variables = training or target.interprets or (kernel and kernel.uses_variables)
        if self._source.uses_variables and is_about_variables:
            return "convert the model's non-streaming form"
        return (
            (training and self._another_plan(kernel, target))
            or self._as_float(target, training=bool(training))
            or _in_int32(kernel, target)
            or _in_keras(kernel)
        )

    def _another_plan(self, kernel: Kernel | None, target: Target) -> str | None:
        last = None if self._inference_findings(target) else self._last_trained(target)
        if last is None:
            trains = self._trains_once_prepared(target)
            call = action(
                "prepare", f"om.prepare(model, target={target.name!r}, for_training=True)"
            )
            return call + " gives a model with layers that it trains" if trains else None
        if kernel and kernel.node.operator.index < last:
            return "train only the kernels behind it"
        return f"choose another plan or loss, since it can train kernel {last}"

    def _as_float(self, target: Target, *, training: bool) -> str | None:
        types = {
            tensor.type_name
            for tensor in self._source.graph.tensors
            if quant.is_quantized(tensor) or (tensor.type_name == "float16" and not tensor.buffer)
        }
        rehearse = partial(works, self._source.model, target, training=training, dequantized=True)
        if types and rehearse():
            call = DEQUANTIZE
        elif types and rehearse(prepared=True):
            option = ", for_training=True" * training
            call = action(
                "prepare_twin_for_training" if training else "prepare_twin",
                f"om.prepare(om.dequantize(model), target={target.name!r}{option})",
            )
        else:
            return None
        remedy = call + " gives a float32 model"
        if types.isdisjoint({"uint8", "int16"}) or (training and target.interprets):
            return remedy
        return (
            remedy + "; or convert with supported_ops = [TFLITE_BUILTINS_INT8] and tf.int8 at "
            "both ends"
        )


def _in_keras(kernel: Kernel | None) -> str:
    if kernel is None:
        return "no rewrite is known, so change the model in Keras and convert again"
    if kernel.node.operator.custom_code == "ethos-u":
        return "load the file that Vela was given, since only an Ethos-U runs what it makes"
    if kernel.node.operator.custom_code:
        return "convert with supported_ops = [TFLITE_BUILTINS] alone, and replace its layer"
    for part in parts_of(kernel).values():  # Unrolling would leave an unknown operator as it is.
        for inner in part.kernels:
            if (code := inner.node.operator.custom_code) and "TensorList" not in code:
                return _in_keras(inner)
    if kernel.subprograms:
        return "give the recurrent layer unroll=True in Keras, and convert again"
    return "no rewrite is known, so replace its layer in Keras and convert again"


def _in_int32(kernel: Kernel | None, target: Target) -> str | None:
    """A compiler has every formula in int32."""
    if target.interprets or not isinstance(kernel, Formula):
        return None
    is_int64 = kernel.node.input(kernel.typed_by).type_name == "int64"
    return "cast its values to int32 in the model, and convert again" if is_int64 else None


def _for_training(program: Program, kernel: Kernel) -> list[str]:
    node, known = kernel.node, known_values(program)
    computed = [t for t in (*node.inputs, *node.outputs) if t and not t.is_constant]
    if any(tensor.index in known for tensor in computed):
        return [PREPARE_FOR_TRAINING + " folds what never changes into constants"]
    is_hybrid = isinstance(kernel, Linear) and kernel.is_hybrid
    if is_hybrid or any(quant.is_quantized(t) or t.dtype == np.float16 for t in computed):
        return [PREPARE_FOR_TRAINING + " makes as many layers float32 as can be trained"]
    if kernel.only_reshapes and node.operator.opcode != "RESHAPE":
        return [PREPARE_FOR_TRAINING + " makes it a RESHAPE"]
    return []


def _is_mended(target: Target, program: Program, kernel: Kernel) -> bool:
    outputs = kernel.node.operator.outputs
    if outputs and known_values(program).keys() >= {*outputs}:
        return target.interprets and not {*outputs} & {*program.graph.outputs}
    if target.interprets and any(tensor and tensor.is_sparse for tensor in kernel.node.inputs):
        return works(program.model, target, training=False, prepared=True)
    if kernel.subprograms:
        return _only_its_parts_are_wrong(target, program, kernel)
    applying = [mending for mending in target.mendings if mending.problem(program, kernel)]
    return bool(applying) and all(mending.mend(kernel, Draft(program)) for mending in applying)


def _only_its_parts_are_wrong(target: Target, program: Program, loop: Kernel) -> bool:
    wrong = [
        (part, kernel)
        for part in parts_of(loop).values()
        for kernel in part.kernels
        if any(mending.problem(part, kernel) for mending in target.mendings)
    ]
    is_sound = not any(mending.problem(program, loop) for mending in target.mendings)
    return is_sound and bool(wrong) and all(_is_mended(target, *pair) for pair in wrong)
