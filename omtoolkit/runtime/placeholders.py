"""Tells a kernel that only a placeholder in a shape keeps from fitting from a damaged one.

A converter declares an axis that it does not know, such as an open batch size, as 1. LiteRT works
out the real length when it runs. A microcontroller runtime takes the 1 as it is, and so does the
toolkit where `open_sizes/` cannot work out the length either.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice, product

from omtoolkit.runtime.kernel import Kernel, Node, Unrunnable
from omtoolkit.runtime.model import Model, Operator, Tensor
from omtoolkit.runtime.support.errors import ToolkitError

_USUAL_LENGTHS = (*range(2, 9), 16, 32, 64)  # Of windows, strides and blocks.
_MOST_TRIALS = 1000


class HasPlaceholders(Unrunnable):
    """A kernel that would fit if its open axes had other lengths."""

    def __init__(self, node: Node, model: Model) -> None:
        super().__init__(node, f"its shapes are placeholders; {advice(model)}")


def list_operation(operator: Operator) -> str | None:
    """Such as "Stack" for FlexTensorListStack, and for LiteRT's own TensorListStack."""
    name = (operator.custom_code or "").removeprefix("Flex")
    return name.removeprefix("TensorList") if name.startswith("TensorList") else None


def has_lists(model: Model) -> bool:
    return any(list_operation(op) for graph in model.graphs for op in graph.operators)


def is_left_open(kernel: Kernel) -> bool:
    is_on_list = isinstance(kernel, Unrunnable) and list_operation(kernel.node.operator)
    return isinstance(kernel, HasPlaceholders) or bool(is_on_list)


def inputs_of_open_size(model: Model) -> list[Tensor]:
    """Those with an open axis besides the batch, such as time. No file says how long that is."""
    return [model.tensors[index] for index in model.inputs if any(model.tensors[index].open_axes)]


def advice(model: Model) -> str:
    for tensor in inputs_of_open_size(model):
        axes = [str(axis) for axis in tensor.open_axes if axis]
        return (
            f"convert the model again with a fixed length for {'axes' if axes[1:] else 'axis'} "
            f"{' and '.join(axes)} of its input, {tensor}, in place of None in keras.Input"
        )
    if any(model.tensors[index].open_axes for index in model.inputs):
        return "convert the model again with batch_size=1, as in keras.Input(shape, batch_size=1)"
    return (
        "replace the layer in Keras with one whose shapes are fixed, or give a recurrent layer "
        "unroll=True, and convert again"
    )


def problem(model: Model, first: Operator) -> str:
    """What to do about a model whose shapes are open from this kernel on, and why."""
    if model.why_not_fixed:
        return f"{advice(model)}: its shapes cannot be worked out, at {model.why_not_fixed}"
    if any(model.tensors[index].open_axes for index in model.inputs):
        cause = "it was converted with an open size, which left placeholders for shapes"
    else:
        cause = "its shapes are known only when it runs"
    return f"{advice(model)}: {cause}, first at {first}"


def fits_other_lengths(node: Node, construct: Callable[[Node], Kernel]) -> bool:
    """Whether the kernel is sound once one or two open axes of a tensor have another length."""
    # Its subgraphs have shapes of their own, which no trial would change.
    if any(name.endswith("subgraph_index") for name in node.operator.options):
        return False
    for changed in islice(_resized_tensors(node), _MOST_TRIALS):
        inputs = tuple(changed if t and t.index == changed.index else t for t in node.inputs)
        outputs = tuple(changed if t.index == changed.index else t for t in node.outputs)
        with suppress(ToolkitError):
            construct(replace(node, inputs=inputs, outputs=outputs))
            return True
    return False


def has_open_inner_axis(node: Node) -> bool:
    """Whether an axis other than the first is open. Most sound Keras files leave the first open."""
    return any(any(tensor.open_axes) for tensor in _tensors(node))


def _tensors(node: Node) -> list[Tensor]:
    return [tensor for tensor in (*node.inputs, *node.outputs) if tensor]


def _resized_tensors(node: Node) -> Iterator[Tensor]:
    tensors = _tensors(node)
    declared = {length for tensor in tensors for length in tensor.shape}
    for count, tensor in product((1, 2), tensors):
        ratios = {other.size // max(tensor.size, 1) for other in tensors}
        lengths = sorted({*declared, *ratios, *_USUAL_LENGTHS} - {0, 1})
        for axes in combinations(tensor.open_axes, count):
            for chosen in product(lengths, repeat=count):
                changes = dict(zip(axes, chosen, strict=True))
                shape = tuple(changes.get(axis, old) for axis, old in enumerate(tensor.shape))
                yield replace(tensor, shape=shape)
