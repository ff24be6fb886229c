"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR."""

from collections.abc import Set
from typing import Any

from omtoolkit.runtime.ops import resizing
from omtoolkit.targets.c.code import Record, Table
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call


class Resize(Emitter):
    def neighbours(self, site: Site, along: Any) -> dict[str, Table]:
        raise NotImplementedError

    def record(self, site: Site) -> Record:
        images, height, width, channels = self.node.input().shape
        _, out_height, out_width, _ = self.node.output.shape
        sizes = {"images": images, "in_height": height, "in_width": width}
        sizes |= {"out_height": out_height, "out_width": out_width, "channels": channels}
        axes = {
            name: self.neighbours(site, getattr(self.kernel, name)) for name in ("rows", "columns")
        }
        return site.record("resize_params", sizes | axes)


@emits(resizing.ResizeNearest)
class Nearest(Resize):
    def neighbours(self, site: Site, along: Any) -> dict[str, Table]:
        return {"lower": site.table("sources", along)}

    def forward(self, site: Site) -> Statements:
        value_bytes = self.node.output.dtype.itemsize
        yield call("resize_nearest", self.record(site), site.input(), value_bytes, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        yield call("resize_nearest_gradient", self.record(site), site.dy(), site.dx())


@emits(resizing.ResizeBilinear)
class Bilinear(Resize):
    def neighbours(self, site: Site, along: Any) -> dict[str, Table]:
        arrays = {"lower": along.lower, "upper": along.upper}
        arrays["weights" if self.is_int8 else "shares"] = along.upper_weight
        return {name: site.table(name, values) for name, values in arrays.items()}

    def forward(self, site: Site) -> Statements:
        yield call(f"resize_bilinear_{self.suffix}", self.record(site), site.input(), site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        yield call("resize_bilinear_gradient", self.record(site), site.dy(), site.dx())
