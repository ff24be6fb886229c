"""Opening and saving models."""

from dataclasses import replace
from pathlib import Path

from omtoolkit.runtime.formats import c_array, schema, wof as weight_files
from omtoolkit.runtime.formats.circle_reader import is_model, parse_model
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.formats.packed_files import with_archive
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.open_sizes import at_batch_of_one
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.limits import Limits

_IDENTIFIERS = {".circle": schema.CIRCLE_ID, ".tflite": schema.TFLITE_ID}
_HEADER_SUFFIXES = (".h", ".hpp")


def load(
    path: files.PathLike, wof: files.PathLike | None = None, *, limits: Limits | None = None
) -> Model:
    """Open a Circle or TFLite model, as a binary file or a C array, with its weight-only file."""
    if not isinstance(limits, Limits | None):
        raise ToolkitError(f"limits must be an om.Limits, not a {type(limits).__name__}")
    with files.reading(path, limits) as content:
        if Path(path).suffix.lower() in c_array.SUFFIXES and not is_model(content):
            content = _model_in_source(content)
        stored = parse_model(content, Path(path).name, limits)
        model = at_batch_of_one(stored)
        compile_model(model)  # The kernels check their options and shapes.
    if wof is not None:
        with files.reading(wof, limits) as content:
            # Fixing shapes adds tensors, and the weights may have been saved before or after it.
            if weight_files.tensor_count(content) == len(stored.tensors):
                model = at_batch_of_one(weight_files.merge_weights(stored, content))
            else:
                model = weight_files.merge_weights(model, content)
            compile_model(model)
    return model


def _model_in_source(source: bytes) -> bytes:
    arrays = c_array.parse_arrays(source)
    models = [array for array in arrays if is_model(array)]
    if len(models) > 1:
        raise ToolkitError(f"this source holds {len(models)} models; keep one to a file")
    return (models or arrays)[0]


def save(model: Model, path: files.PathLike, wof: files.PathLike | None = None) -> None:
    """Write Circle or TFLite, as the suffix says. With `wof`, the weights go there instead.

    "name.h" is a C header of the Circle file, and "name.tflite.h" one of the TFLite file.
    """
    content = model_file(model, path, without_weights=wof is not None)
    files.require_writable(path)
    if wof is not None:
        files.require_writable(wof, path)
        save_weights(model, wof)  # First, so that a failure leaves no model without its weights.
    files.write_atomically(path, content)


def model_file(model: Model, path: files.PathLike, *, without_weights: bool = False) -> bytes:
    """What `save` would write under this name."""
    compile_model(model)
    with files.opened(path) as file:
        suffix = file.suffix.lower()
        is_header = suffix in _HEADER_SUFFIXES
        if is_header:
            suffix = ".tflite" if file.stem.lower().endswith(".tflite") else ".circle"
        if suffix not in _IDENTIFIERS:
            raise ToolkitError("a model's name must end in .circle, .tflite or .h")
        moved = _weight_tensors(model) if without_weights else []
        emptied = {index: replace(model.tensors[index], buffer=None) for index in moved}
        content = serialize_model(model.with_tensors(emptied), _IDENTIFIERS[suffix])
    content = with_archive(content, model.packed_files)
    if not is_header:
        return content
    comment = f"The model {model.name}, as a {suffix} file. onert-micro takes it cast to char"
    return c_array.c_header(content, file.stem, comment, "const unsigned char").encode()


def save_weights(model: Model, path: files.PathLike) -> None:
    """Write a weight-only file for the model, and leave the model's own file alone."""
    files.write_atomically(path, weight_file(model))


def weight_file(model: Model) -> bytes:
    return weight_files.serialize_weights(model, _weight_tensors(model))


def _weight_tensors(model: Model) -> list[int]:
    """Shapes and other constants stay in the model, where the device's planner looks for them."""
    program = compile_model(model)
    program.require_data()
    weights = {
        model.operators[index].inputs[slot]
        for index, slots in program.plain_layers.items()
        for slot in (*slots.weights, *slots.bias)
    }
    return sorted(weights.union(model.weight_file_constants))
