"""What the instructions and the code of int8 layers and pools grow with, in each variant.

A pass computes several outputs at once. The counts follow the passes that the C makes, so they
include the outputs that an overlapping last pass computes again.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from omtoolkit.targets.c.routines.windows import along_axes, mean_taps, place_count
from omtoolkit.targets.costs import Counts, only_with
from omtoolkit.targets.hardware.cores import DSP, HELIUM, THUMB_1

Fields = Mapping[str, Any]
Growth = tuple[Counts, Counts]  # Of the instructions, and of the code.

_AT_ONCE = 4  # Sums in a pass, and values in a word.
_VECTOR_BYTES = 16  # Of Helium.
_MOST_WRITTEN_TAPS = 9


def _times(factor: float, counts: Counts, prefix: str = "") -> Counts:
    return {prefix + name: factor * count for name, count in counts.items()}


def _groups(count: int, most: int) -> tuple[int, int]:
    """How many, and of what size."""
    return math.ceil(count / most), min(count, most)


def _share_at_the_edge(window: Fields) -> float:
    whole = 1.0
    for image, places, size, stride, dilation, pad in along_axes(window):
        starts = np.arange(places) * stride - pad
        whole *= float(np.mean((starts >= 0) & (starts + (size - 1) * dilation < image)))
    return 1 - whole


def _storing(output: Fields) -> Counts:
    """What one output takes beyond the shortest way to int8."""
    zero_point, low, high = output["range"]
    if not output["shrinks"]:
        return {"long_rescalings": 1}
    return {"negatives": low < zero_point, "clamps": (low > -128) + (high < 127)}


def _passes(layer: Fields, vectors: int, most_channels: int) -> Growth:
    lines, depth = math.ceil(layer["rows"] / vectors), layer["depth"]
    groups, channels = _groups(layer["channels"], most_channels)
    sums, odd = vectors * channels, depth % _AT_ONCE
    in_round = 2 * vectors * _AT_ONCE  # With the DSP extension.
    each = {
        "passes": 1,
        "sums": sums,
        "scales": channels * layer["output"]["per_channel"],
        "products": sums * (depth - odd),
        "odd_products": sums * odd,
        "inputs": depth,
        "loops": depth >= 2 * in_round,
        "overlaps": layer["channels"] % channels > 0,
        **_times(sums, _storing(layer["output"])),
    }
    written = depth - odd if depth < in_round else in_round + depth % in_round - odd
    shape = each | {"products": sums * (depth >= _AT_ONCE), "inputs": 0}
    shape |= only_with(DSP, {"products": sums * written})
    return _times(lines * groups, each) | {"lines": lines}, shape | {"lines": lines > 1}


def _products(layer: Fields) -> Growth:
    """Most cores take two vectors at once if they may. Helium and Thumb-1 always take one."""
    counts, shape = _passes(layer, 1, _AT_ONCE)
    kind = "narrow" if layer["channels"] < _AT_ONCE else "single"
    vectors = counts["passes"] * math.ceil(layer["depth"] / _VECTOR_BYTES)
    on_helium = _prefixed(kind, counts | {"vectors": vectors}), _prefixed(kind, shape)
    usual = _passes(layer, layer["rows_at_once"], _AT_ONCE // layer["rows_at_once"])
    on_thumb_1 = _passes(layer, 1, 2)
    counts, shape = (
        {"calls": 1}
        | _prefixed("paired" if layer["rows_at_once"] == 2 else "single", usual[part])
        | only_with(HELIUM, {k: n for k, n in on_helium[part].items() if ":" not in k})
        | only_with(THUMB_1, {k: n for k, n in on_thumb_1[part].items() if ":" not in k})
        for part in range(2)
    )
    return counts, shape


def _prefixed(kind: str, counts: Counts) -> Counts:
    """An extension's name stays in front."""
    parts = {name: name.rpartition(": ") for name in counts}
    return {f"{a}{colon}{kind}_{b}": counts[name] for name, (a, colon, b) in parts.items()}


def _dense(arguments: Fields) -> Growth:
    return _products(arguments["p"].fields)


def _conv(arguments: Fields) -> Growth:
    fields = arguments["p"].fields
    window, layer, is_aligned = fields["window"], fields["layer"], fields["has_aligned_pixels"]
    (rows, columns), depth = (
        mean_taps(window),
        layer["depth"] // window["height"] // window["width"],
    )
    is_one_run = window["dilation_x"] == 1 and depth == window["in_channels"]
    runs, run = (rows, window["width"] * depth) if is_one_run else (rows * columns, depth)
    copied, at_edge = rows * columns * depth, _share_at_the_edge(window)
    each = {
        "places": 1,
        "padded_places": window["is_padded"],
        "filled": at_edge * layer["step"],
        "runs": runs,
        "padded_runs": runs * window["is_padded"],
        "aligned_bytes" if is_aligned else "bytes": copied,
        "odd_bytes": runs * (run % _AT_ONCE),
        **only_with(HELIUM, {"run_vectors": runs * math.ceil(run / _VECTOR_BYTES)}),
    }
    copying = {"padded": window["is_padded"], "unaligned": not is_aligned, "taps": not is_one_run}
    counts, shape = _products(layer)
    return counts | _times(layer["rows"], each), shape | copying


def _depthwise(arguments: Fields) -> Growth:
    window, layer = (arguments["p"].fields[name] for name in ("window", "layer"))
    (groups, channels), (rows, columns) = _groups(layer["channels"], _AT_ONCE), mean_taps(window)
    is_packed = channels == _AT_ONCE and layer["channels"] == window["in_channels"]
    area, is_wide = window["height"] * window["width"], window["width"] > _AT_ONCE
    is_written = is_packed and area <= _MOST_WRITTEN_TAPS
    kind = "written" if is_written else "packed" if is_packed else "unpacked"
    each = {
        "passes": 1,
        "sums": channels,
        "narrow_sums": channels * (channels < _AT_ONCE),
        **_times(channels, _storing(layer["output"])),
    }
    taps = {
        f"{kind}_products": rows * columns * channels,
        f"{kind}_rows": rows * (not is_written),
        "padded_rows": rows * window["is_padded"],
        "looped_taps": rows * columns * is_wide * (not is_written),
    }
    counts = _times(layer["rows"] * groups, each | taps)
    counts |= _times(layer["rows"], {"places": 1, "padded_places": window["is_padded"]})
    in_a_row = channels * (1 if is_wide else window["width"])
    shape = each | {"padded": window["is_padded"], f"{kind}_products": in_a_row}
    return counts | {"calls": 1}, shape | only_with(DSP, {"taps": area * is_written})


def _pool(window: Fields, at_once: int) -> Growth:
    (groups, channels), (rows, columns) = _groups(window["in_channels"], at_once), mean_taps(window)
    kind = "padded" if window["is_padded"] else "whole"
    each = {"passes": 1, "rows": rows, "taps": rows * columns}
    counts = _times(place_count(window) * groups, each) | {"places": place_count(window)}
    shape = {"calls": 1, "taps": min(window["height"], _AT_ONCE) * min(window["width"], _AT_ONCE)}
    return _prefixed(f"{kind}_{channels}", counts), _prefixed(f"{kind}_{channels}", shape)


def _max_pool(arguments: Fields) -> Growth:
    window = arguments["p"].fields
    counts, shape = _pool(window, 1)
    if window["in_channels"] < _AT_ONCE:
        return counts, shape
    in_words = _pool(window, _AT_ONCE)[0]
    return _prefixed("wide", counts) | only_with(DSP, in_words), shape


def _average_pool(arguments: Fields) -> Growth:
    window = arguments["p"].fields
    is_small = window["in_channels"] < _AT_ONCE or window["height"] * window["width"] <= _AT_ONCE
    return _pool(window, 1 if is_small else _AT_ONCE)


BY_ROUTINE: dict[str, Callable[[Fields], Growth]] = {
    "dense_i8": _dense,
    "conv_i8": _conv,
    "depthwise_i8": _depthwise,
    "max_pool_i8": _max_pool,
    "average_pool_i8": _average_pool,
}
