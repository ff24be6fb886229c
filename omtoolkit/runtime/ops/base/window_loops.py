"""The loops behind `Window` and the max pool.

Images are (images, pixels, channels), and `sources` holds the pixel under each tap, or -1.
"""

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.jit import compiled


@compiled(outputs=1)
def fold(patches: Array, sources: Array, out: Array) -> None:
    count, taps, channels = patches.shape
    for image in range(count):
        for tap in range(taps):
            pixel = sources[tap]
            if pixel >= 0:
                for channel in range(channels):
                    out[image, pixel, channel] += patches[image, tap, channel]


@compiled(outputs=1)
def weigh(images: Array, sources: Array, weights: Array, out: Array) -> None:
    count, windows, channels = out.shape
    for image in range(count):
        for window in range(windows):
            for tap in range(len(weights)):
                pixel = sources[window, tap]
                if pixel >= 0:
                    for c in range(channels):
                        out[image, window, c] += images[image, pixel, c] * weights[tap, c]


@compiled(outputs=1)
def spread(dy: Array, sources: Array, weights: Array, out: Array) -> None:
    count, windows, channels = dy.shape
    for image in range(count):
        for window in range(windows):
            for tap in range(len(weights)):
                pixel = sources[window, tap]
                if pixel >= 0:
                    for c in range(channels):
                        out[image, pixel, c] += dy[image, window, c] * weights[tap, c]


@compiled(outputs=1)
def correlate(images: Array, sources: Array, dy: Array, out: Array) -> None:
    count, windows, channels = dy.shape
    for image in range(count):
        for window in range(windows):
            for tap in range(len(out)):
                pixel = sources[window, tap]
                if pixel >= 0:
                    for c in range(channels):
                        out[tap, c] += images[image, pixel, c] * dy[image, window, c]


@compiled(outputs=2)
def route(images: Array, sources: Array, largest: Array, out_dy: Array, out: Array) -> None:
    """Move each window's gradient to its largest pixel: the first of equals, as on the device."""
    count, windows, channels = largest.shape
    for image in range(count):
        for window in range(windows):
            for tap in range(sources.shape[1]):
                pixel = sources[window, tap]
                if pixel >= 0:
                    for c in range(channels):
                        left = out_dy[image, window, c]
                        wins = images[image, pixel, c] == largest[image, window, c]
                        moved = left if wins else left - left
                        out[image, pixel, c] += moved
                        out_dy[image, window, c] = left - moved
