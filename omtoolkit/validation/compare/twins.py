"""A quantized model beside its float twin."""

from difflib import SequenceMatcher
from typing import Any

from omtoolkit.runtime import quant
from omtoolkit.runtime.host import input_doubts, samples
from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.validation.compare.tracing import trace

Values = dict[int, Array]


def run_both(program: Program, twin: Program, x: Any) -> tuple[dict[int, Tensor], list[Values]]:
    """The twin's tensor for each of ours, and both sides' values as they ran and on equal inputs.

    For equal inputs the float side reruns each kernel on the quantized side's values, which it can
    hold exactly. The other way round would count the input's rounding as the kernel's own error.
    """
    pairs = _matching_tensors(program.model, twin.model)
    sides, starts = (program, twin), _inputs(program, twin, x)
    runs = [trace(side, side.kernels, start, {}) for side, start in zip(sides, starts, strict=True)]
    stored = 0 if any(quant.is_quantized(program.graph.tensors[i]) for i in pairs) else 1
    real, source = sides[1 - stored], starts[stored] | runs[stored]
    own_values = starts[1 - stored] | runs[1 - stored]
    reruns = list(runs)
    reruns[1 - stored] = {}
    for pair in pairs.items():
        theirs, ours = (_producer(sides[side], pair[side]) for side in (stored, 1 - stored))
        # What the quantized kernel really read, which is behind any QUANTIZE.
        given = {
            mine.index: _converted(source[other.index], other, mine)
            for mine, other in zip(ours.inputs, theirs.inputs, strict=False)
            if mine and other and other.index in source and mine.size == other.size
            if mine.index in own_values and mine.index in real.graph.varying
        }
        inputs = {i: own_values[i] for i in ours.operator.inputs if i in own_values} | given
        reruns[1 - stored] |= trace(real, real.kernels, inputs, {}, [ours.operator.index])

    def as_ours(values: Values) -> Values:
        shapes = {i: program.graph.tensors[i].shape for i, j in pairs.items() if j in values}
        return {i: values[pairs[i]].reshape(-1, *shape) for i, shape in shapes.items()}

    tensors = {i: twin.graph.tensors[j] for i, j in pairs.items()}
    return tensors, [runs[0], as_ours(runs[1]), reruns[0], as_ours(reruns[1])]


def _producer(program: Program, tensor: int) -> Node:
    return program.kernels[program.graph.producers[tensor]].node


def _inputs(program: Program, twin: Program, x: Any) -> list[Values]:
    """Real values, or the quantized side's integers, serve both."""
    given = [x] if len(program.inputs) == 1 else x
    sizes = [[tensor.size for tensor in side.inputs] for side in (program, twin)]
    if sizes[0] != sizes[1] or len(given) != len(sizes[0]):
        raise ToolkitError("the model, its twin and x do not have the same inputs")
    starts: list[Values] = [{}, {}]
    for values, *tensors in zip(given, program.inputs, twin.inputs, strict=True):
        array = samples.shaped(samples.as_numbers(values), tensors[0])
        is_real = array.dtype.kind == "f"
        source = None if is_real else next(filter(quant.is_quantized, tensors), None)
        for start, tensor, side in zip(starts, tensors, (program, twin), strict=True):
            start[tensor.index] = stored = _converted(array, source, tensor)
            input_doubts.warn_of_float_input(
                stored, side, side.graph.inputs.index(tensor.index), "x"
            )
            if is_real and quant.is_quantized(tensor):
                input_doubts.warn_of_units(array, tensor, "x")
        if source:
            remedy = samples.QUANTIZE_OR_CAST.format(source.type_name)
            input_doubts.warn_if_taken_as_stored(array, source, "x", remedy)
    return starts


def _converted(values: Array, source: Tensor | None, target: Tensor) -> Array:
    real = quant.real_values(values, source) if source else values
    stored = quant.quantize(real, target) if quant.is_quantized(target) else real
    return samples.typed(stored, target).reshape(-1, *target.shape)


def _matching_tensors(model: Model, twin: Model) -> dict[int, int]:
    """From the model's tensors to the twin's. Converters add and drop kernels, but keep order."""

    def outline(subject: Model) -> list[tuple[tuple[str, int], int]]:
        return [
            ((kernel.node.operator.opcode, tensor.size), tensor.index)
            for kernel in compile_model(subject).kernels
            for tensor in kernel.node.outputs
            if not kernel.only_requantizes and tensor.index in subject.graphs[0].varying
        ]

    ours, theirs = outline(model), outline(twin)
    our_keys, their_keys = ([key for key, _ in side] for side in (ours, theirs))
    blocks = SequenceMatcher(None, our_keys, their_keys, autojunk=False).get_matching_blocks()
    pairs = {ours[a + n][1]: theirs[b + n][1] for a, b, size in blocks for n in range(size)}
    if 2 * len(pairs) < len(ours) or not pairs:
        raise ToolkitError(f"{twin.name} is no twin of {model.name}: their kernels do not line up")
    return pairs
