"""What a name in a plan stands for: a layer, a part of one, or a nested model."""

import re
from collections.abc import Iterable, Mapping, Sequence

from omtoolkit.runtime.kernel import Kernel, Rank
from omtoolkit.runtime.layers import Layer, is_recurrent, layer_of, layers
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.scopes import has_part
from omtoolkit.runtime.support.errors import ToolkitError

_BEFORE_ITS_OPERATION = re.compile(
    r"([^/;]+)/(?:MatMul|Tensordot|convolution|Conv2D|depthwise|separable_conv2d|conv_transpose"
    r"|conv2d_transpose|weights|kernel)\d*(?:[/;:]|$)"
)
_RECURRENT = ("rnn", "lstm", "gru")  # Each stands for the only recurrent layer without a name.
_READABLE = re.compile(r"[\w./-]+")  # By `TrainPlan.parse`.
_MOST_LISTED = 12


def learning_kernels(program: Program, layer: Layer) -> list[int]:
    """The kernels that a plan trains when it names this layer.

    A layer with one kernel with weights is that kernel, even if an offset follows it.
    """
    weighted = [index for index in layer.kernels if index in program.trainable]
    if len(weighted) == 1:
        return weighted
    return [index for index in layer.kernels if index in program.learnable]


def trainable_layers(program: Program) -> dict[str, list[int]]:
    """By name, in their order: the kernels that learn in each layer that has any."""
    return program.derived(_trainable_layers)


def _trainable_layers(program: Program) -> dict[str, list[int]]:
    found = ((layer.name, learning_kernels(program, layer)) for layer in layers(program))
    return dict(sorted((item for item in found if item[1]), key=lambda item: item[1]))


def kernels_named(program: Program, name: str) -> list[int]:
    """The kernels that a plan trains under this name."""
    own = trainable_layers(program)
    if name in own:
        return own[name]
    by_scope = [layer for layer in layers(program) if has_part("/".join(layer.scope), name)]
    namesakes = [x for x in by_scope if "/".join(("", *x.scope)).endswith(f"/{name}")]
    found = [layer.name for layer in namesakes if layer.name in own]
    if len(found) == 1:
        return own[found[0]]
    if not found:
        kernels = weighted_kernels_named(program, name)
        if len(kernels) != 1 and not namesakes and any(len(x.scope) > 2 for x in by_scope):
            nested = [index for layer in by_scope for index in own.get(layer.name, ())]
            if nested and len(nested) < sum(map(len, own.values())):
                return sorted(nested)
        kernels = kernels or _parts_named(program, name) or _unnamed_recurrent(program, name)
        found = list(dict.fromkeys(layer_of(program)[index].name for index in kernels))
        if len(found) == 1:
            return kernels
    if found:
        raise ToolkitError(
            f"{name!r} fits several layers: {_listed(program, found)}; put the layer's name "
            f"before it, as in '{found[0]}/{name}', or give a kernel's index"
        )
    choices = _listed(program, [*own])
    raise ToolkitError(f"no layer with weights is named {name!r}; there are: {choices}")


def _listed(program: Program, names: Sequence[str]) -> str:
    listed = []
    for name in names[-_MOST_LISTED:]:
        kernels = trainable_layers(program)[name]
        listed.append(f"{name!r} (kernel{'s' * (len(kernels) > 1)} {', '.join(map(str, kernels))})")
    return ", ".join(["..."] * (len(names) > _MOST_LISTED) + listed) or "none"


def weighted_kernels_named(program: Program, name: str) -> list[int]:
    """Those whose own scope has this name or, failing that, with this part in a tensor's name.

    So a batch normalization that was folded into a convolution stands for that convolution.
    """
    names = {index: _tensor_names(program.kernels[index]) for index in program.trainable}
    return [index for index, own in names.items() if _own_name(own) == name] or [
        index for index, own in names.items() if any(has_part(item, name) for item in own)
    ]


def _own_name(tensor_names: Sequence[str]) -> str:
    found = _BEFORE_ITS_OPERATION.search(";".join(tensor_names))
    return found[1] if found else tensor_names[-1]


def _tensor_names(kernel: Kernel) -> list[str]:
    assert kernel.trainable
    slots = (*kernel.trainable.weights, *kernel.trainable.bias)
    tensors = (*map(kernel.node.optional_input, slots), kernel.node.outputs[0])
    return [tensor.name for tensor in tensors if tensor]


def _parts_named(program: Program, name: str) -> list[int]:
    """A scale or an offset, as "layer_normalization/mul"."""
    outputs = {index: program.kernels[index].node.output for index in program.scalings}
    return [index for index, output in outputs.items() if has_part(output.name, name)]


def _unnamed_recurrent(program: Program, name: str) -> list[int]:
    return [
        index
        for index in program.trainable
        if name in _RECURRENT
        and is_recurrent(program.kernels[index])
        and not layer_of(program)[index].scope
    ]


def layer_ranks(program: Program, kernels: Sequence[int], rank: Rank) -> dict[int, Rank]:
    """What one rank for a layer means for each of its kernels.

    Offsets learn under every rank, as biases do, and scales and slopes only under "all".
    """
    if rank is Rank.ALL:
        return dict.fromkeys(kernels, rank)
    biases = {index: Rank.ONLY_BIAS for index in kernels if program.learnable[index].bias}
    halves = {i: rank for i in kernels if rank.is_half and rank in program.useful_ranks(i)}
    if not (halves if rank.is_half else biases):
        return {kernels[0]: rank}  # A warning or an error then says what it lacks.
    return dict(sorted((biases | halves).items()))


def rank_of_layer(ranks: Iterable[Rank]) -> Rank:
    """The inverse of `layer_ranks`, from the ranks of a layer's kernels."""
    return max(ranks, key=lambda rank: rank is not Rank.ONLY_BIAS)


def in_layers_words(program: Program, ranks: Mapping[int, Rank]) -> str:
    """The ranks as a plan's text, with a name for each layer that is trained as a whole.

    It is "" where each layer is one convolution or dense kernel, since indexes say as much there.
    """
    named = trainable_layers(program)
    if all(len(kernels) == 1 and kernels[0] in program.plain_layers for kernels in named.values()):
        return ""
    words = {index: f"{index}:{rank}" for index, rank in ranks.items()}
    for name, kernels in named.items():
        own = {index: ranks[index] for index in kernels if index in ranks}
        if own and layer_of(program)[kernels[0]].scope and _READABLE.fullmatch(name):
            rank = rank_of_layer(own.values())
            if own == layer_ranks(program, kernels, rank):
                words |= dict.fromkeys(own, "") | {min(own): f"{name}:{rank}"}
    return " ".join(filter(None, words.values()))


def output_kernel_named(program: Program, name: str) -> int:
    """The kernel that gives a layer's output. Of a layer with one kernel with weights, that one."""
    layer = next((layer for layer in layers(program) if layer.name == name), None)
    if layer is None:
        return kernels_named(program, name)[-1]
    weighted = [index for index in layer.kernels if index in program.trainable]
    is_plain = len(weighted) == 1 and not is_recurrent(program.kernels[weighted[0]])
    return weighted[0] if is_plain else layer.kernels[-1]


def same_layers(ranks: Mapping[int, Rank], program: Program, other: Program) -> dict[int, Rank]:
    """The ranks for another form of the model. A layer that is not the same there is left out."""
    found: dict[int, Rank] = {}
    for name, kernels in trainable_layers(program).items():
        theirs = trainable_layers(other).get(name, [])
        if not layer_of(program)[kernels[0]].scope:
            outputs = [_outputs(program, index) for index in kernels]
            theirs = [index for index in other.learnable if _outputs(other, index) in outputs]
        if len(theirs) == len(kernels):
            found |= {j: ranks[i] for i, j in zip(kernels, theirs, strict=True) if i in ranks}
    return found


def _outputs(program: Program, index: int) -> list[str]:
    return [tensor.name for tensor in program.kernels[index].node.outputs]
