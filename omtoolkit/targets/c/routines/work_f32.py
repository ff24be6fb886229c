"""What the float layers' instructions and code grow with. It follows the choices that the C makes.

A core takes one of three paths: floats in software, in the FPU's registers, or in Helium's vectors.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from omtoolkit.targets.c.code import Call
from omtoolkit.targets.c.routines.windows import along_axes
from omtoolkit.targets.costs import Counts, only_with
from omtoolkit.targets.hardware.cores import FPU, HELIUM

_LANES = 4
_BLOCK, _SCALAR_DEPTHWISE_BLOCK = 16, 8
_TILE_CHANNELS = 4
_LEAST_VECTOR_PRODUCTS = 12  # In one run of a tile.

Fields = Mapping[str, Any]


class Tally(dict[str, float]):
    """Counts that start at 0, and need not be whole."""

    def __missing__(self, name: str) -> float:
        return 0

    def add(self, counts: Mapping[str, float]) -> None:
        for name, count in counts.items():
            self[name] += count


class Axis(NamedTuple):
    """How a window slides along one axis of an image."""

    pixels: int
    places: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def inside(self, tap: int, taps: int = 1) -> int:
        """The places at which these neighbouring taps all lie on the image."""
        first = tap * self.dilation - self.padding
        last = first + (taps - 1) * self.dilation
        end = min(self.places, math.ceil((self.pixels - last) / self.stride))
        return max(0, end - max(0, math.ceil(-first / self.stride)))

    @property
    def inner(self) -> int:
        return self.inside(0, self.taps)

    @property
    def visits(self) -> int:
        """Of a tap on the image, over all places."""
        return sum(map(self.inside, range(self.taps)))


class Layer(NamedTuple):
    """A dense layer is a line of places with a window of one tap."""

    images: int
    down: Axis
    across: Axis
    in_channels: int
    depth: int
    channels: int
    clamps: int
    is_int8: bool
    is_padded: bool
    share: float  # Of the gradients that are not zero.

    @property
    def places(self) -> int:
        return self.images * self.down.places * self.across.places

    @property
    def rows(self) -> int:
        """Of the window, on the image, for one column of places."""
        return self.images * self.down.visits

    @property
    def visits(self) -> int:
        return self.rows * self.across.visits

    @property
    def has_runs(self) -> bool:
        return self.across.dilation == 1 and self.depth == self.in_channels


class Path(NamedTuple):
    has_registers: bool
    lanes: int


def _layer(arguments: Fields, share: float) -> Layer:
    fields, weights = arguments["p"].fields, arguments.get("w")
    own, window = fields.get("layer", fields), fields.get("window")
    sizes = (
        own["depth"],
        own["channels"],
        (math.isfinite(own["low"]) + math.isfinite(own["high"])) * ("y" in arguments),
        isinstance(weights, Call) and weights.routine.name == "int8_weights",
    )
    if not window:
        return Layer(1, Axis(1, 1), Axis(own["rows"], own["rows"]), sizes[0], *sizes, False, share)
    down, across = (Axis(*values) for values in along_axes(window))
    image = (window["images"], down, across, window["in_channels"])
    return Layer(*image, *sizes, window["is_padded"], share)


def _places_in_tile(count: int, path: Path) -> int:
    if not path.has_registers or path.lanes > 1 or count < 2:
        return 1
    return count if count < 4 else 3 if count < 16 and count % 3 < count % 4 else 4


def _tiles(layer: Layer, path: Path) -> Iterator[tuple[int, int]]:
    """For each kind of tile: its channels, and how many of them cover the layer's."""
    fours, rest = divmod(layer.channels, _TILE_CHANNELS)
    kinds = [(_TILE_CHANNELS, fours), (rest, min(rest, 1)) if path.lanes > 1 else (1, rest)]
    return (kind for kind in kinds if kind[1])


def _dots(layer: Layer, path: Path, kind: str, places: int, sizes: Fields) -> tuple[Tally, Tally]:
    """`sizes` has the tiles, and their runs and inputs at one place, for one group of channels."""
    work, code = Tally(), Tally()
    longest = layer.depth * (layer.across.taps if layer.has_runs else 1)
    for channels, groups in _tiles(layer, path):
        rounds, own = groups * sizes["inputs"], kind
        if path.lanes > 1 and longest * channels >= _LEAST_VECTOR_PRODUCTS:
            length = sizes["inputs"] / max(sizes["runs"], 1)
            rounds, own = groups * sizes["runs"] * math.ceil(length / path.lanes), "vector"
        else:
            work[f"{own} macs"] += rounds * channels * places
        work[f"{own} rounds"] += rounds
        work[f"{own} runs"] += groups * sizes["runs"]
        work[f"{own} tiles"] += groups * sizes["tiles"]
        work["int8 loads"] += (
            rounds * (_TILE_CHANNELS if own == "vector" else channels) * layer.is_int8
        )
        copies = 1
        if own == "unrolled":
            copies = 7 if layer.is_padded else longest if longest <= 4 else 4 + longest % 4
        code.add({f"{own} tiles": 1, "outputs": channels * places})
        code["clamps"] += channels * places * layer.clamps
        code["macs"] += channels * places * copies * (own != "vector")
        code["int8 loads"] += channels * copies * layer.is_int8
    return work, code


def _outputs(layer: Layer, count: float) -> Tally:
    each = {"outputs": 1, "clamps": layer.clamps, "scales": layer.is_int8}
    return Tally({name: count * times for name, times in each.items()})


def _forward(layer: Layer, path: Path) -> tuple[Tally, Tally]:
    across, lines = layer.across, layer.images * layer.down.places
    places = _places_in_tile(across.inner, path)
    tiles = across.inner // places * (places > 1)
    singles = across.places - tiles * places
    work, code = _outputs(layer, layer.places * layer.channels), Tally()
    for kind, width, columns, taps in (
        ("wide", places, tiles, tiles * across.taps),
        (
            "rolled" if tiles else "unrolled",
            1,
            singles,
            across.visits - tiles * places * across.taps,
        ),
    ):
        if columns:
            runs = layer.rows * (columns if layer.has_runs else taps)
            sizes = {
                "tiles": lines * columns,
                "runs": runs,
                "inputs": layer.rows * taps * layer.depth,
            }
            more_work, more_code = _dots(layer, path, kind, width, sizes)
            work.add(more_work)
            work["padded runs"] += more_work["unrolled runs"] * layer.is_padded
            work["padded places" if layer.is_padded else "places"] += lines * columns
            code.add(more_code)
            code.add({"padded": layer.is_padded, "rows": layer.down.taps > 1})
    return work, code


def _transposed(layer: Layer, path: Path) -> tuple[Tally, Tally]:
    sizes = {"tiles": layer.visits, "runs": layer.visits, "inputs": layer.visits * layer.depth}
    work, code = _dots(layer, path, "rolled", 1, sizes)
    pixels = layer.images * layer.down.pixels * layer.across.pixels
    work.add(_outputs(layer, pixels * layer.channels))
    work["taps"] += layer.visits
    return work, code


class _Blocks:
    """Adds up the work of loops that keep a block of sums in registers."""

    def __init__(self, path: Path, layer: Layer | None = None, size: int = _BLOCK) -> None:
        self._path, self._size = path, size
        self._is_int8, self._clamps = (layer.is_int8, layer.clamps) if layer else (False, 0)
        self.work, self.code = Tally(), Tally({"padded": bool(layer and layer.is_padded)})

    def add(self, count: int, calls: float, lines: float, points: float, share: float) -> None:
        """The lines and points are those of all calls, and each has `count` sums."""
        lanes, is_int8 = self._path.lanes, self._is_int8
        if not self._path.has_registers or count < lanes:
            blocks, registers = 1, count
            self.work["macs in memory"] += count * points * share
            self.code.add({"loops in memory": 1})
        else:
            blocks, rest = divmod(count, self._size)
            if 0 < rest < lanes:
                blocks, rest = blocks - 1, rest + self._size
            written = math.ceil((self._size * bool(blocks) + rest) / lanes)
            self.code.add({"blocks": bool(blocks) + bool(rest), "sums": written})
            self.code.add({"int8 loads": written * is_int8, "clamps": written * self._clamps})
            blocks, registers = blocks + bool(rest), math.ceil(count / lanes)
            self.work.add({"sums": registers * calls, "macs": registers * points * share})
            self.work.add({"clamps": registers * calls * self._clamps})
        self.work.add(
            {"blocks": blocks * calls, "lines": blocks * lines, "points": blocks * points}
        )
        self.work.add({"active points": blocks * points * share})
        self.work.add({"int8 loads": registers * points * share * is_int8})


def _takes_whole_rows(layer: Layer, path: Path) -> bool:
    is_part_empty = layer.depth % _BLOCK or not path.has_registers
    return bool(layer.has_runs and layer.across.taps > 1 and is_part_empty and layer.across.inner)


def _input_gradient(layer: Layer, path: Path, *, by_rows: bool = True) -> tuple[Tally, Tally]:
    blocks, across = _Blocks(path, layer), layer.across
    whole = across.inner * (by_rows and _takes_whole_rows(layer, path))
    for taps, columns in ((across.taps, whole), (1, across.visits - whole * across.taps)):
        if calls := layer.rows * columns:
            blocks.add(taps * layer.depth, calls, 0, calls * layer.channels, layer.share)
    blocks.work["padded places" if layer.is_padded else "places"] += layer.places
    return blocks.work, blocks.code


def _weight_gradient(layer: Layer, path: Path, *, by_rows: bool = True) -> tuple[Tally, Tally]:
    blocks, across = _Blocks(path, layer), layer.across
    whole = across.inner * (by_rows and _takes_whole_rows(layer, path))
    spans = [count for tap in range(across.taps) if (count := across.inside(tap) - whole)]
    for taps, counts in ((across.taps, [whole] * bool(whole)), (1, spans)):
        if boxes := layer.images * layer.down.taps * len(counts):
            lines, points = (layer.rows * layer.channels * n for n in (len(counts), sum(counts)))
            blocks.add(taps * layer.depth, boxes * layer.channels, lines, points, layer.share)
            blocks.work["boxes"] += boxes
            blocks.code["rows"] += layer.down.places > 1
    return blocks.work, blocks.code


def _dense_weight_gradient(layer: Layer, path: Path) -> tuple[Tally, Tally]:
    if layer.places > 1:
        return _weight_gradient(layer, path)
    active = layer.channels * layer.share
    macs = active * math.ceil(layer.depth / path.lanes)
    work = Tally({"tests": layer.channels, "single rows": active, "single macs": macs})
    return work, Tally({"single rows": 1, "single macs": min(layer.depth, 4 + layer.depth % 4)})


def _depthwise(layer: Layer, path: Path, calls: int, lines: int) -> tuple[Tally, Tally]:
    has_blocks = path.has_registers and layer.channels == layer.in_channels
    size = _BLOCK if path.lanes > 1 else _SCALAR_DEPTHWISE_BLOCK
    blocks = _Blocks(path._replace(has_registers=has_blocks), layer, size)
    blocks.add(layer.channels, calls, lines, layer.visits, 1)
    if blocks.code["loops in memory"]:
        blocks.work["outputs in memory"] += layer.places * layer.channels
    blocks.work["padded places" if layer.is_padded else "places"] += calls
    return blocks.work, blocks.code


def _depthwise_input_gradient(layer: Layer, path: Path) -> tuple[Tally, Tally]:
    if layer.down.dilation > 1 or layer.across.dilation > 1:
        path = path._replace(has_registers=False)
    pixels = layer.images * layer.down.pixels * layer.across.pixels
    return _depthwise(layer, path, pixels, layer.rows * layer.across.pixels)


ROUTINES: dict[str, Callable[[Layer, Path], tuple[Tally, Tally]]] = {
    "dense_f32": _forward,
    "dense_input_gradient": _input_gradient,
    "dense_weight_gradient": _dense_weight_gradient,
    "conv_f32": _forward,
    "conv_input_gradient": _input_gradient,
    "conv_weight_gradient": _weight_gradient,
    "transpose_conv_f32": _transposed,
    "transpose_conv_input_gradient": lambda *both: _input_gradient(*both, by_rows=False),
    "transpose_conv_weight_gradient": lambda *both: _weight_gradient(*both, by_rows=False),
    "depthwise_f32": lambda layer, path: _depthwise(
        layer, path, layer.places, layer.rows * layer.across.places
    ),
    "depthwise_input_gradient": _depthwise_input_gradient,
    "depthwise_weight_gradient": lambda layer, path: _depthwise(
        layer, path, layer.down.taps * layer.across.taps, layer.rows * layer.across.taps
    ),
}


def _on_each_path(count: Callable[[Path], tuple[Tally, Tally]]) -> tuple[Counts, Counts]:
    plain, scalar, vector = map(count, (Path(False, 1), Path(True, 1), Path(True, _LANES)))
    work, code = (
        {"calls": 1, **only_with(f"no {FPU}", soft), **only_with(f"{FPU}, no {HELIUM}", single)}
        | only_with(HELIUM, several)
        for soft, single, several in zip(plain, scalar, vector, strict=True)
    )
    return work, code


def layer_work(name: str, arguments: Fields, nonzero_share: float) -> tuple[Counts, Counts]:
    """The counts of a call's instructions, and those of its code."""
    layer = _layer(arguments, nonzero_share)
    return _on_each_path(lambda path: ROUTINES[name](layer, path))


def bias_work(arguments: Fields) -> tuple[Counts, Counts]:
    rows, channels = arguments["rows"], arguments["channels"]

    def count(path: Path) -> tuple[Tally, Tally]:
        blocks = _Blocks(path)
        blocks.add(channels, 1, 0, rows, 1)
        return blocks.work, blocks.code

    return _on_each_path(count)
