"""Pictures of one tensor's values."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from omtoolkit.plots.style import BLUE, RED, labelled, whole_numbers
from omtoolkit.runtime.model import Array

_MOST_TILES = 64
_MOST_NAMED = 6
_MOST_ROWS_AND_COLUMNS = (128, 256)
_MOST_BARS = 64
_MOST_BINS = 64


def histogram(values: Array, unit: str = "value", *, ax: Axes | None = None) -> Axes:
    """A histogram of the finite values.

    Integers get bins of equal whole width, which avoids false spikes.
    """
    ax = labelled(ax, unit, "elements")
    finite = values[np.isfinite(values)].astype(float)
    if finite.size:
        low, high = finite.min(), finite.max()
        edges = (
            np.linspace(low, high, _MOST_BINS + 1) if high > low else np.array([-0.5, 0.5]) + low
        )
        if values.dtype.kind != "f":
            width = math.ceil((high - low + 1) / _MOST_BINS)
            edges = low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1)
        counts, _ = np.histogram(finite, edges)
        ax.fill_between(edges, np.append(counts, 0), step="post", color=BLUE, linewidth=0)
        ax.set_ylim(0, counts.max() * 1.05)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    whole_numbers(ax.yaxis, 3)
    return ax


def feature_map(values: Array, *, centred: bool = False, ax: Axes | None = None) -> Axes:
    """An image's channels as tiles, a matrix as it is, a short vector as bars. NaN is red.

    `centred` gives zero the neutral colour, as suits gradients and differences. Where there is too
    much to draw, it also picks the channels or the elements that are furthest from zero.
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(float)
    is_image = values.ndim == 4 and values.shape[0] == 1 and values[0, :, :, 0].size > 1
    if not is_image and values.squeeze().ndim <= 1 and values.size <= _MOST_BARS:
        ax = labelled(ax, "element", "value")
        ax.bar(np.arange(values.size), values.ravel(), color=BLUE)
        whole_numbers(ax.xaxis)
        ax.yaxis.set_major_locator(MaxNLocator(4))
        return ax
    finite = values[~np.isnan(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if centred:
        high = max(-low, high) or 1
        low = -high
    colours = colormaps["PuOr_r" if centred else "viridis"].with_extremes(bad=RED)
    pixels = colours((values - low) / ((high - low) or 1), bytes=True)
    ends = ("purple", "orange") if centred else ("dark", "yellow")
    scale = f"{ends[0]} {low:.4g} to {ends[1]} {high:.4g}"
    if is_image:
        _, height, width, channels = values.shape
        chosen, which = _chosen_channels(values[0], centred)
        tiles = f"{channels} channels of {height}x{width}" if channels > 1 else f"{height}x{width}"
        ax = labelled(ax, f"{which.format(tiles)}\n{scale}", "")
        ax.imshow(_tiles(pixels[0][:, :, chosen]), interpolation="none", aspect="auto")
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
        return ax
    rows = len(values.squeeze()) if values.squeeze().ndim > 1 else 1
    ax = labelled(ax, f"element within the row\n{scale}", "row")
    grid, pixels = values.reshape(rows, -1), pixels.reshape(rows, -1, 4)
    extent = (-0.5, grid.shape[1] - 0.5, rows - 0.5, -0.5)
    if centred:
        pixels = _strongest_pixels(pixels, _magnitudes(grid))
    ax.imshow(pixels, interpolation="none", aspect="auto", extent=extent)
    whole_numbers(ax.xaxis, 4)
    whole_numbers(ax.yaxis, 3)
    return ax


def _magnitudes(values: Array) -> Array:
    return np.where(np.isnan(values), np.inf, np.abs(values))


def _chosen_channels(image: Array, centred: bool) -> tuple[Array, str]:
    """The channels to draw, and words for them with a place for the image's size."""
    channels = image.shape[-1]
    if channels <= _MOST_TILES:
        return np.arange(channels), "{}"
    sizes = (_magnitudes(image) if centred else np.isnan(image)).max(axis=(0, 1)).astype(float)
    chosen = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_TILES)]
    if not len(chosen):
        return np.arange(_MOST_TILES), f"the first {_MOST_TILES} of {{}}"
    names = ", ".join(map(str, chosen[:_MOST_NAMED])) + ", …" * (len(chosen) > _MOST_NAMED)
    return chosen, f"{len(chosen)} of {{}}\n{'largest first' if centred else 'with NaN'}: {names}"


def _strongest_pixels(pixels: Array, sizes: Array) -> Array:
    """Each block's pixel of the largest size, since a screen would shrink a lone one to nothing."""
    for axis, most in enumerate(_MOST_ROWS_AND_COLUMNS):
        if sizes.shape[axis] > most:
            blocks = np.array_split(np.arange(sizes.shape[axis]), most)
            best = np.stack([b[sizes.take(b, axis).argmax(axis)] for b in blocks], axis)
            sizes = np.take_along_axis(sizes, best, axis)
            pixels = np.take_along_axis(pixels, best[..., None], axis)
    return pixels


def _tiles(pixels: Array) -> Array:
    """From (height, width, channels, RGBA) to one wide picture with clear gaps."""
    height, width, channels, _ = pixels.shape
    zoom = math.ceil(24 / max(min(height, width), 3))  # So that a gap is thinner than a pixel.
    pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    across = min(channels, max(round(math.sqrt(channels * 2.6 * height / width)), 1))
    down = math.ceil(channels / across)
    across = math.ceil(channels / down)
    padded = np.pad(pixels, ((0, 2), (0, 2), (0, across * down - channels), (0, 0)))
    tiles = padded.reshape(*padded.shape[:2], down, across, 4).transpose(2, 0, 3, 1, 4)
    return tiles.reshape(down * padded.shape[0], -1, 4)
