"""The names that layers had before conversion, which survive in the names of their tensors.

A converter calls a tensor "model/dense_1/MatMul", and joins the names of all that it fused into
one kernel with semicolons.
"""

import re
from collections.abc import Mapping

from omtoolkit.runtime.kernel import Kernel, Rank
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import ToolkitError

_BEFORE_ITS_OPERATION = re.compile(
    r"([^/;]+)/(?:MatMul|Tensordot|convolution|Conv2D|depthwise|separable_conv2d|conv_transpose"
    r"|conv2d_transpose|weights|kernel)\d*(?:[/;:]|$)"
)
_MOST_LISTED = 12


def layer_names(program: Program) -> dict[int, str]:
    """The layer's name for each kernel with weights, or its output's name if none has survived."""
    return program.derived(_names)


def _names(program: Program) -> dict[int, str]:
    names = {}
    for index, kernel in enumerate(program.kernels):
        if kernel.trainable:
            found = _BEFORE_ITS_OPERATION.search(";".join(_tensor_names(kernel)))
            names[index] = found[1] if found else kernel.node.output.name
    return names


def _tensor_names(kernel: Kernel) -> list[str]:
    assert kernel.trainable
    slots = (*kernel.trainable.weights, *kernel.trainable.bias)
    tensors = (*map(kernel.node.optional_input, slots), kernel.node.output)
    return [tensor.name for tensor in tensors if tensor]


def kernel_named(program: Program, name: str) -> int:
    """The kernel with this layer name or, failing that, with this part in a tensor's name."""
    names = layer_names(program)
    part = re.compile(rf"(^|[/;]){re.escape(name)}([/;]|$)")
    found = [index for index, own in names.items() if own == name] or [
        index for index in names if any(map(part.search, _tensor_names(program.kernels[index])))
    ]
    if len(found) == 1:
        return found[0]
    listed = [f"{names[index]!r} (kernel {index})" for index in found or names]
    choices = ", ".join(["..."] * (len(listed) > _MOST_LISTED) + listed[-_MOST_LISTED:]) or "none"
    if found:
        raise ToolkitError(f"{name!r} fits several layers: {choices}; give a kernel's index")
    raise ToolkitError(f"no layer with weights is named {name!r}; there are: {choices}")


def same_layers(ranks: Mapping[int, Rank], program: Program, other: Program) -> dict[int, Rank]:
    """The ranks for another form of the model. A layer whose name is not there once is left out."""
    names, others = layer_names(program), layer_names(other)
    places = {i: [j for j in other.trainable if others[j] == names.get(i)] for i in ranks}
    return {found[0]: ranks[i] for i, found in places.items() if len(found) == 1}
