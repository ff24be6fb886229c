"""Reading the names that converters give to tensors.

TensorFlow calls a tensor "model/dense_1/MatMul": a scope, and then an operation. It joins the names
of all that it fused into one kernel with semicolons. PyTorch's converter lists the modules, as in
"Net/torch.nn.modules.linear.Linear_fc1".
"""

import re
from collections.abc import Iterable, Iterator

Scope = tuple[str, ...]

_WITH_WEIGHTS = re.compile(
    r"(.+?)/(?:"
    r"(?:Tensordot|while)(?:_?\d+)*(?:/.*)?"
    r"|(?:MatMul|BiasAdd|Conv\dD|GatherV2|einsum/Einsum|embedding_lookup)[\d_]*(?:/[\w/]+)?"
    r"|\w*weights|kernel"
    r"|convolution|depthwise|separable_conv2d(?:/depthwise)?|conv_transpose|conv2d_transpose"
    r")(?:_?\d+)*(?::\d+)?"
)
_TORCH_MODULE = re.compile(r"(?:[\w.]+\.)?[A-Z][A-Za-z\d]*_(\w+)")
# What says nothing: a function's call, work on a loop's lists, and the reading of a variable.
_NOISE = re.compile(r"(?:Stateful)?PartitionedCall[\d_]*/|TensorArray\w+/|/read(?:/\w+)?$")
_CELL = re.compile(r"\w+_cell[\d_]*")
# Keras builds these as layers of their own, inside the one that the user wrote.
_PART = re.compile(rf"query|key|value|attention_output|(?:forward|backward)_\w+|{_CELL.pattern}")
_WRAPPER = re.compile(r"(?:time_distributed|bidirectional)[\d_]*")
_FUSED_ACTIVATION = re.compile(r"Relu[\d_]*")


def paths(name: str) -> list[Scope]:
    """The scope and the operation of each name that is fused in this one and has a scope.

    An activation comes last, since it was fused into the kernel and is not the kernel itself.
    """
    found = [path for path in map(_path, name.split(";")) if len(path) > 1]
    return sorted(found, key=lambda path: bool(_FUSED_ACTIVATION.fullmatch(path[-1])))


def _path(name: str) -> Scope:
    parts = [part for part in _NOISE.sub("", name).split("/") if part]
    if "torch.nn." in name or (len(parts) > 1 and name.startswith("__main__.")):
        modules = [found[1] for found in map(_TORCH_MODULE.fullmatch, parts[1:]) if found]
        return ("model", ".".join(modules), "forward") if modules else ()
    return tuple(parts)


def of_weights(names: Iterable[str]) -> Scope:
    """The scope of a kernel with weights, from its tensors' names, the most telling first."""
    return next(_likely_scopes([path for name in names for path in paths(name)]), ())


def _likely_scopes(found: list[Scope]) -> Iterator[Scope]:
    for path in found:
        if known := _WITH_WEIGHTS.fullmatch("/".join(path)):
            yield tuple(known[1].split("/"))
    yield from (path[:-1] for path in found)


def whole_layer(scope: Scope) -> Scope:
    """The layer that the user wrote, where the scope is that of one of its parts."""
    while len(scope) > 2 and (_PART.fullmatch(scope[-1]) or _WRAPPER.fullmatch(scope[-2])):
        scope = scope[:-1]
    return scope


def is_in_cell(name: str) -> bool:
    """Whether a tensor belongs to one step of a recurrent layer that was unrolled."""
    return any(_CELL.fullmatch(part) for path in paths(name) for part in path[:-1])


def has_part(name: str, part: str) -> bool:
    """Whether `part` stands in a tensor's name, whole: "dense" is not in "model/dense_1/MatMul"."""
    return bool(re.search(rf"(^|[/;]){re.escape(part)}([/;]|$)", name))
