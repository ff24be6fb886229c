"""MAX_POOL_2D, AVERAGE_POOL_2D and L2_POOL_2D."""

from collections.abc import Set
from typing import Any

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops import pool
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.windows import Window
from omtoolkit.targets.c.code import Record
from omtoolkit.targets.c.emitters.base import (
    Emitter,
    Site,
    Statements,
    emits,
    is_aligned,
    winners_bytes,
)
from omtoolkit.targets.c.routines import call


def window_fields(window: Window, images: int, channels: int) -> dict[str, int]:
    names = (
        *("in_height", "in_width", "in_channels", "out_height", "out_width", "height", "width"),
        *("stride_y", "stride_x", "dilation_y", "dilation_x", "pad_top", "pad_left"),
    )
    sizes = (*window.image, channels, *window.output, *window.size)
    values = dict(
        zip(names, (*sizes, *window.stride, *window.dilation, *window.before), strict=True)
    )
    return {"images": images, **values, "is_padded": window.padded != window.image}


class Pool(Emitter):
    def window(self, site: Site) -> Record:
        images, _, _, channels = self.node.input().shape
        return site.record("window_params", window_fields(self.kernel.window, images, channels))


@emits(pool.MaxPool2D)
class MaxPool(Pool):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.winners_bytes = winners_bytes(self.node.output.size, kernel.window.area)

    def reads(self, wanted: Set[int]) -> Reads:
        return Reads(output_clamp=fused.is_fused(self.node))  # The winners stand in for the input.

    def forward(self, site: Site) -> Statements:
        x, y = site.input(), site.output()
        more = is_aligned(x, y, steps=self.node.output.shape[3:]) if self.is_int8 else site.winners
        yield call(f"max_pool_{self.suffix}", self.window(site), x, *self.bounds, more, y)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        yield call("max_pool_gradient", self.window(site), site.dy(), site.winners, site.dx())


@emits(pool.AveragePool2D)
class AveragePool(Pool):
    def forward(self, site: Site) -> Statements:
        arguments = (site.input(), *self.bounds, site.output())
        yield call(f"average_pool_{self.suffix}", self.window(site), *arguments)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        yield call("average_pool_gradient", self.window(site), site.dy(), site.dx())


@emits(pool.L2Pool2D)
class L2Pool(Pool):
    def forward(self, site: Site) -> Statements:
        yield call("l2_pool_f32", self.window(site), site.input(), *self.bounds, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        values = (site.dy(), site.output(), site.input())
        yield call("l2_pool_gradient", self.window(site), *values, site.dx())
