"""The single-layer check."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.jobs.check import check
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic, integer_range
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.messages import joined
from omtoolkit.targets import target_named
from omtoolkit.targets.verdicts import CheckReport
from omtoolkit.validation.layer import building, reference
from omtoolkit.validation.layer.layers import Layer
from omtoolkit.validation.tolerance import Tolerance

# Arm's defaults for F32, F16 and the quantized types. Other layers take the conv's.
_DEFAULTS = {
    "conv": ((0.01, 0.002, 0), (0.2, 0.2, 0.07), (0, 0, 0)),
    "depthwise": ((0.01, 0.002, 0), (0.01, 0.2, 0.05), (1, 0, 0)),
    "fully-connected": ((0.01, 0.1, 0), (0.2, 0.3, 0.07), (1, 1, 0)),
}


@dataclass(frozen=True, repr=False)
class LayerReport:
    """`actual`, `expected` and the places of `mismatches` are in the layer's layout.

    `input` and `output` are in the model's own, NHWC. `target_report` is `om.check` of the layer,
    if a target was given.
    """

    model: Model
    input: Array
    output: Array
    actual: Array
    expected: Array
    tolerance: Tolerance
    mismatches: Array  # A row of indexes for each.
    warnings: tuple[str, ...]
    target_report: CheckReport | None = None

    @property
    def passed(self) -> bool:
        """Whether the values agree, and the target, if one was given, runs the layer correctly."""
        agrees = len(self.mismatches) <= self.tolerance.fraction * self.actual.size
        return agrees and not (self.target_report and self.target_report.findings)

    def __repr__(self) -> str:
        relative, absolute, fraction = self.tolerance
        bounds = f"relative {relative:g} or absolute {absolute:g}"
        if self.actual.dtype.kind != "f":
            bounds = counted(max(relative, absolute), "step")
        title, report = (
            f"{'PASS' if self.passed else 'FAIL'}: {self.model.name}",
            self.target_report,
        )
        values = (
            f"{len(self.mismatches):,} of {counted(self.actual.size, 'element')} differ beyond "
            f"{bounds} ({fraction:.0%} may)"
        )
        lines = [f"{title}, {values}"]
        if report and report.findings:
            lines = [f"{title}, " + repr(report), f"in the toolkit's own kernel, {values}"]
        elif report:
            lines.append(repr(report))
        for place in map(tuple, self.mismatches[:5].tolist()):
            lines.append(f"at {place}: {self.actual[place]!s}, expected {self.expected[place]!s}")
        return joined("\n  ", (*lines, *("warning: " + text for text in self.warnings)))


def validate_layer(
    layer: Layer,
    reference_image: Any = None,
    *,
    rel_tolerance: float | None = None,
    abs_tolerance: float | None = None,
    tolerance_num: float | None = None,
    runtime: str = "onert-micro",
    target: str | None = None,
) -> LayerReport:
    """Compare the toolkit's kernel with the plain reference, or with an array or .npy file.

    With a `target`, a layer that it lacks or gets wrong fails, and the arithmetic is the target's
    unless `runtime` is changed. Without one, onert-micro's faults are only warnings.
    """
    if target is not None and runtime == Arithmetic().runtime:
        runtime = target_named(target).arithmetic.runtime
    tolerance = _tolerance(layer, (rel_tolerance, abs_tolerance, tolerance_num))
    operands = building.make_operands(layer)
    model, x = building.assemble(layer, operands)
    program = compile_model(model, runtime)
    output = building.cropped(layer, infer(program, [x[None]])[0][0])
    given = layer.output.npy or None if reference_image is None else reference_image
    if given is None:
        in_double = _multiplies_in_double(layer, operands, runtime)
        expected = reference.compute(layer, operands, product_in_double=in_double)
    else:
        expected = building.from_layout(given, layer.output_shape, layer.dtype, layer.layout)
    report = None if target is None else check(model, target=target)
    notes = (*_vacuity_warnings(output), *(() if report else check(model).reasons))
    actual, expected = (building.to_layout(array, layer.layout) for array in (output, expected))
    places = np.argwhere(tolerance.mismatches(actual, expected))
    return LayerReport(model, x, output, actual, expected, tolerance, places, notes, report)


def _multiplies_in_double(layer: Layer, operands: reference.Operands, runtime: str) -> bool:
    """Whether scales multiply in double, as in TFLite Micro. It stands in for missing kernels."""
    is_per_channel_dense = layer.is_dense and np.size(operands.weights_info.scale) > 1
    return runtime == "tflite-micro" or is_per_channel_dense or layer.kind == "transpose-conv"


def _tolerance(layer: Layer, given: tuple[float | None, ...]) -> Tolerance:
    defaults = _DEFAULTS.get(layer.kind, _DEFAULTS["conv"])[{"F32": 0, "F16": 1}.get(layer.type, 2)]
    if layer.is_quantized and given[:2] != (None, None):
        defaults = (
            0,
            0,
            0,
        )  # Both bounds are steps, so the other's default would undo the one given.
    pairs = zip(given, defaults, strict=True)
    tolerance = Tolerance(*(default if value is None else value for value, default in pairs))
    if not all(0 <= value < math.inf for value in tolerance) or tolerance.fraction > 1:
        raise ToolkitError("tolerances must be 0 or more, and tolerance_num a fraction up to 1")
    return tolerance


def _vacuity_warnings(output: Array) -> list[str]:
    ends = (-np.inf, np.inf) if output.dtype.kind == "f" else integer_range(output.dtype)
    if np.isin(output, ends).all():
        return ["the output is wholly saturated, so a pass proves nothing"]
    if not output.any() or (output.size > 1 and output.min() == output.max()):
        return ["the output is constant, so a pass proves nothing"]
    return []
