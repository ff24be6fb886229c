"""What a routine's instructions and its code grow with, from its arguments.

A routine's first parameter says which kind it is. One without a record needs nothing here: its work
follows from those of its parameters that are named in `_SIZES`.

Each core has its own prices. Where a variant's work grows with other things than the plain
form's, as when Helium takes 16 values at once, add those counts through `only_with`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from omtoolkit.targets.c.code import Effort, Parameter
from omtoolkit.targets.c.routines import work_f32, work_i8
from omtoolkit.targets.c.routines.recurrent_work import GATES, recurrent_work
from omtoolkit.targets.c.routines.windows import mean_taps, place_count
from omtoolkit.targets.costs import Counts, Loops, only_with
from omtoolkit.targets.hardware.cores import HELIUM

_SIZES = ("count", "rows", "size", "cells", "classes", "channels")
_ENUMS = ("operation", "loss_input")  # Their values pick another path through the routine.
_BY_BYTES = ("mark_inside", "keep_marked")  # They take eight values at once, and then the rest.
_AT_ONCE = 4  # Output channels in one pass, and rounds in an unrolled loop.
_FLOAT_LANES = 4  # In one of Helium's vectors.
_SHORT = 16  # The compiler writes out a copy or a loop of up to this many values.

Fields = Mapping[str, Any]


def work_of(name: str, parameters: Sequence[Parameter]) -> Callable[[Fields, float], Effort]:
    return partial(_effort, name, parameters)


def _effort(
    name: str, parameters: Sequence[Parameter], arguments: Fields, nonzero_share: float
) -> Effort:
    kind = parameters[0].type_name if parameters else ""
    shape = {"calls": 1.0}
    if name in work_f32.ROUTINES:
        counts, shape = work_f32.layer_work(name, arguments, nonzero_share)
    elif name == "bias_gradient":
        counts, shape = work_f32.bias_work(arguments)
    elif name in work_i8.BY_ROUTINE:
        counts, shape = work_i8.BY_ROUTINE[name](arguments)
    elif kind in _NESTS:
        counts, shape = _nest(*_NESTS[kind](arguments["p"].fields), arguments)
    elif kind in GATES:
        counts, shape = recurrent_work(kind, arguments)
    elif kind in _WALKS:
        counts = {"calls": 1, **_WALKS[kind](arguments["p"].fields)}
        shape["axes"] = arguments["p"].fields.get("axes", 0)
        if arguments.get("table") is not None:
            counts["looked_up"] = counts["values"]
    else:
        counts = _plain(arguments)
        shape["long"] = counts["values"] > _SHORT
        if name in _BY_BYTES:
            whole, rest = divmod(counts["values"], 8)
            counts["rest"], shape["rest"], shape["bytes"] = rest, rest, whole > 0
    for path in (arguments[item.name] for item in parameters if item.type_name in _ENUMS):
        counts[f"values, {path}"], shape[f"calls, {path}"] = counts["values"], 1
    return Effort({name: counts}, {name: shape})


def _plain(arguments: Fields) -> Counts:
    sizes = [arguments[name] for name in _SIZES if name in arguments]
    values = math.prod(sizes) if sizes else arguments.get("inputs", 0) + arguments.get("outputs", 0)
    rows = sizes[0] if sizes[1:] else 0
    counts = {"calls": 1, "rows": rows, "values": values, "long_values": values * (values > _SHORT)}
    return counts | only_with(HELIUM, {"vectors": math.ceil(values / _FLOAT_LANES)})


def _walk(walk: Fields) -> Counts:
    rows = walk["rows"]
    counts = {"rows": rows, "axes": rows * (walk["axes"] - 1), "values": math.prod(walk["lengths"])}
    # The compiler copies values that lie side by side in whole words.
    counts["scattered"] = counts["values"] * any(strides[-1] != 1 for strides in walk["strides"])
    return counts | only_with(HELIUM, {"odd_values": rows * (walk["lengths"][-1] % _AT_ONCE)})


def _reduction(fields: Fields) -> Counts:
    outputs, each = (math.prod(fields[name]["lengths"]) for name in ("kept", "reduced"))
    values = outputs * each
    return {
        "outputs": outputs,
        "values": values,
        "strided": values * (fields["reduced"]["rows"] > 1),
    }


def _resizing(fields: Fields) -> Counts:
    pixels = fields["images"] * fields["out_height"] * fields["out_width"]
    return {"pixels": pixels, "values": pixels * fields["channels"]}


def _features(fields: Fields) -> Counts:
    means, is_int8 = fields["cells"] ** 2 * fields["channels"], fields["scale"] > 0
    values = fields["height"] * fields["width"] * fields["channels"]
    folded = means * (means > fields["size"])
    return {"means": means, "folded": folded, "values": values, "floats": values * (not is_int8)}


def _gathering(fields: Fields) -> Counts:
    slices = fields["batches"] * fields["outer"] * fields["picks"]
    values, is_long = slices * fields["inner"], fields["inner"] > _SHORT
    return {
        "numbers": slices * fields["axes"],
        "slices": slices,
        "values": values,
        "bytes": values * fields["value_bytes"],
        "long_slices": slices * is_long,
    }


def _product(fields: Fields) -> Counts:
    depth, columns = fields["depth"], fields["columns"]
    single_macs = depth * (columns % _AT_ONCE)
    return {
        "inputs": depth,
        "outputs": columns,
        "macs": depth * columns,
        "single_macs": single_macs,
    }


_WALKS: dict[str, Callable[[Fields], Counts]] = {
    "walk_params": _walk,
    "gather_params": _gathering,
    "reduce_params": _reduction,
    "resize_params": _resizing,
    "product_params": _product,
    "feature_params": _features,
}


def _sliding(window: Fields, layer: Fields) -> tuple[Loops, Fields, int]:
    """Its loops, the fields of its layer, and the values that it reads."""
    places, inside = place_count(window), mean_taps(window)
    channels, depth = layer.get("channels", window["in_channels"]), layer.get("depth", 1)
    image = math.prod(window[name] for name in ("images", "in_height", "in_width", "in_channels"))
    return Loops(places, channels, depth, window["height"], window["width"], *inside), layer, image


_NESTS: dict[str, Callable[[Fields], tuple[Loops, Fields, int]]] = {
    "conv_i8_params": lambda fields: _sliding(fields["window"], fields["layer"]),
    "integer_layer_params": lambda fields: _sliding(fields["window"], fields),
    "window_params": lambda fields: _sliding(fields, {}),
}


def _nest(loops: Loops, layer: Fields, inputs: int, arguments: Fields) -> tuple[Counts, Counts]:
    bounds = {**arguments, **layer}
    limits = (bounds.get(name) for name in ("low", "high"))
    clamps = sum(isinstance(limit, float) and math.isfinite(limit) for limit in limits)
    outputs = loops.places * loops.channels
    counts = {"calls": 1, "inputs": inputs, "outputs": outputs, "clamps": outputs * clamps}
    counts["winners"] = outputs * (arguments.get("winners") is not None)
    shape = {"calls": 1, "clamps": clamps}
    return counts | _loop_counts(loops), shape | _loop_shape(loops)


def _loop_counts(loops: Loops) -> Counts:
    outputs = loops.places * loops.channels
    passes = loops.places * sum(divmod(loops.channels, _AT_ONCE))
    products = loops.taps_inside * loops.depth
    whole_window = loops.height * loops.width * loops.depth
    return {
        "places": loops.places,
        "active": outputs,
        "rows": outputs * loops.rows_inside,
        "padded_rows": outputs * loops.rows_inside * loops.is_padded,
        "macs": outputs * products,
        "padded_macs": outputs * products * loops.is_padded,
        "passes": passes,
        "pass_macs": passes * products,
        "padded_pass_rows": passes * loops.rows_inside * loops.is_padded,
        "window_macs": outputs * whole_window,
        "odd_run_macs": outputs * loops.rows_inside * (loops.width * loops.depth % _AT_ONCE),
        "single_macs": loops.places * (loops.channels % _AT_ONCE) * products,
        "long_macs": outputs * products * (loops.width * loops.depth > 4 * _AT_ONCE),
        "odd_macs": outputs * (whole_window % _AT_ONCE),
        "patch_bytes": loops.places * whole_window * (loops.height * loops.width > 1),
    }


def _loop_shape(loops: Loops) -> Counts:
    """What decides how far the compiler unrolls it."""
    rows, run = min(loops.height, _AT_ONCE), loops.width * loops.depth
    has_fours, has_rest = loops.channels >= _AT_ONCE, bool(loops.channels % _AT_ONCE)
    products = rows * (run if run <= _AT_ONCE else _AT_ONCE + run % _AT_ONCE)
    return {
        "padded": loops.is_padded,
        "padded_rows": loops.is_padded * rows,
        "fours": has_fours,
        "rest": has_rest,
        "products": products,
        "products_in_fours": products * has_fours,
        "products_in_rest": products * has_rest,
        # A short loop of constant length is unrolled whole.
        "whole_products": rows * run * (run <= 4 * _AT_ONCE and not loops.is_padded),
        "whole_fours": rows * run * (run <= 4 * _AT_ONCE and not loops.is_padded) * has_fours,
        "rows_in_fours": rows * has_fours * (not loops.is_padded),
    }
