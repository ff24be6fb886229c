"""Tensors dumped from a board: a folder, an .npz or a mapping."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from omtoolkit.data import arrays
from omtoolkit.runtime.host import samples
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.markup import counted, shape_text
from omtoolkit.runtime.support.messages import action

_SUFFIXES = (".npy", ".bin", ".raw", ".dat")
_NUMBERED = re.compile(r"(?:(kernel|k|op|layer)|(tensor|t))?_?(\d+)(?:_(\d+))?")


class BoardRun(dict[str, Array]):
    """A dump of generated C, by names such as "tensor_3", which knows what the board computes.

    Where firmware trains a quantized `model`, the `computed` one is its partly float32 form.
    """

    def __init__(self, tensors: Mapping[int, Array], model: Model, computed: Model) -> None:
        super().__init__((f"tensor_{index}", values) for index, values in tensors.items())
        self.tensors, self.model, self.computed = tensors, model, computed


def read_dump(model: Model, source: Any, numbered_by: str | None) -> dict[int, Array]:
    """Arrays of (samples, *shape), by tensor index."""
    if isinstance(source, BoardRun) and model is source.computed:
        return dict(source.tensors)
    found: dict[int, Array] = {}
    for name, label, read in _entries(source):
        with concerning(label):
            tensor = _tensor_named(model, name, numbered_by)
            if tensor.index in found:
                raise ToolkitError(f"{tensor} is in the dump twice")
        values = read(tensor)
        with concerning(label):
            values = samples.as_numbers(values)
            if not values.size or values.size % max(tensor.size, 1):
                raise ToolkitError(
                    f"it has {counted(values.size, 'value')}, "
                    f"but {tensor} is {shape_text(tensor.shape)}"
                )
            found[tensor.index] = samples.typed(values, tensor).reshape(-1, *tensor.shape)
    if not found:
        raise ToolkitError(f"the dump holds no tensors (files end in {', '.join(_SUFFIXES)})")
    return found


def _entries(source: Any) -> list[tuple[str, str, Callable[[Tensor], Any]]]:
    """(name, what errors call it, a reader) for each tensor."""
    if not isinstance(source, Mapping):
        with files.opened(source) as path:
            paths = sorted(path.iterdir()) if path.suffix.lower() != ".npz" else None
        if paths is not None:
            dumped = [p for p in paths if p.suffix.lower() in _SUFFIXES and p.name[0] != "."]
            return [(file.stem, str(file), partial(_read_file, file)) for file in dumped]
        source = arrays.read_npz(path)
    return [(str(key), str(key), partial(_given, value)) for key, value in source.items()]


def _given(value: Any, _tensor: Tensor) -> Any:
    return value


def _read_file(path: Any, tensor: Tensor) -> Array:
    if path.suffix.lower() == ".npy":
        return arrays.read_npy(path)
    return arrays.read_raw(path, tensor.dtype)


def _plain(name: str) -> str:
    """A name without case and punctuation, some of which a file's name cannot hold."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def _tensor_named(model: Model, name: str, numbered_by: str | None) -> Tensor:
    named = [tensor for tensor in model.tensors if tensor.name == name]
    named = named or [tensor for tensor in model.tensors if _plain(tensor.name) == _plain(name)]
    if len(named) == 1 and not (numbered_by and name.isdigit()):
        return named[0]
    match = _NUMBERED.fullmatch(_plain(name))
    if not match:
        raise ToolkitError(
            "this names no one tensor; use kernel_3 (its output), tensor_12 or a tensor's name"
        )
    by = "kernel" if match[1] else "tensor" if match[2] else numbered_by
    if by is None:
        raise ToolkitError(
            "a bare number is ambiguous; say "
            + action("choose_numbering", "numbered_by='kernel' or 'tensor'")
        )
    try:
        if by == "tensor":
            return model.tensors[int(match[3])]
        return model.tensors[model.operators[int(match[3])].outputs[int(match[4] or 0)]]
    except IndexError as error:
        raise ToolkitError(f"the model has no such {by}") from error
