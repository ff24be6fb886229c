"""Reading the fields of the record `window_params`."""

from collections.abc import Mapping

from omtoolkit.targets.costs import taps_inside

# Along each axis: pixels, places, taps, stride, dilation and padding.
DOWN = ("in_height", "out_height", "height", "stride_y", "dilation_y", "pad_top")
ACROSS = ("in_width", "out_width", "width", "stride_x", "dilation_x", "pad_left")


def along_axes(window: Mapping[str, int]) -> list[list[int]]:
    """The values of `DOWN`, and those of `ACROSS`."""
    return [[window[name] for name in names] for names in (DOWN, ACROSS)]


def place_count(window: Mapping[str, int]) -> int:
    return window["images"] * window["out_height"] * window["out_width"]


def mean_taps(window: Mapping[str, int]) -> list[float]:
    """The mean number of its rows, and of its columns, that lie on the image."""
    return [taps_inside(*axis) for axis in along_axes(window)]
