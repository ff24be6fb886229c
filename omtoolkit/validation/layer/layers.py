"""One layer, described in the terms of Arm Compute Library's validation examples."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.ops.base.fused import BOUNDS
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.support.scalars import make_fields_plain, plain

OPCODES = {
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "fully-connected": "FULLY_CONNECTED",
    "transpose-conv": "TRANSPOSE_CONV",
    "max-pool": "MAX_POOL_2D",
    "average-pool": "AVERAGE_POOL_2D",
    "l2-pool": "L2_POOL_2D",
}
TYPES = {"F32": np.float32, "F16": np.float16, "QASYMM8": np.uint8, "QASYMM8_SIGNED": np.int8}
LAYOUTS = ("NHWC", "NCHW")
PADDING_MODES = ("Valid", "Same", "Manual")
ACTIVATIONS = tuple(BOUNDS)

_MOST_ELEMENTS = 2**22  # The reference is slow on purpose.
_MOST_WINDOWS = 2**20


class QuantInfo(NamedTuple):
    """A scale and an offset. Signed weights may have a tuple of scales, one per output channel."""

    scale: Any = 1.0
    offset: int = 0


UNSET = QuantInfo()
DEFAULT_RANGE = (-16, 16)  # Without negatives, wrong padding and clamping would pass.


@dataclass(frozen=True)
class TensorParams:
    """`npy` names a file of values. Without it they are uniform in the range, in stored units.

    With neither end given the range is -16 to 16, cut to what the type holds. With one end given,
    the other is 0 or 16. An output whose `quant_info` is left out gets a scale and an offset that
    fit its values.
    """

    width: int = 1
    height: int = 1
    fm: int = 1
    batch: int = 1
    quant_info: QuantInfo = UNSET
    npy: files.PathLike = ""
    range_low: Any = None
    range_high: Any = None

    def __post_init__(self) -> None:
        make_fields_plain(self)
        if self.range_low is None:
            object.__setattr__(
                self, "range_low", 0 if self.range_high is not None else DEFAULT_RANGE[0]
            )
        if self.range_high is None:
            object.__setattr__(self, "range_high", DEFAULT_RANGE[1])
        for name in ("width", "height", "fm", "batch"):
            require_int(name, getattr(self, name), 1)
        if self.quant_info is not UNSET:
            object.__setattr__(self, "quant_info", QuantInfo(*map(plain, self.quant_info)))
        scales = np.asarray(self.quant_info.scale, float)
        if not (scales.size and (scales > 1e-30).all() and (scales < 1e30).all()):
            raise ToolkitError(f"a scale must be a positive number, not {self.quant_info.scale}")
        if not -math.inf < self.range_low <= self.range_high < math.inf:
            raise ToolkitError(f"{self.range_low} to {self.range_high} is not a range")


@dataclass(frozen=True)
class Layer:
    """`weights` gives the window and, in `fm`, the outputs of a conv or a dense layer.

    Shapes that follow from the others are derived. Without `bias`, it takes the input's range.
    `layout` is that of the user's arrays; the model itself is always NHWC.
    """

    kind: str
    input: TensorParams
    weights: TensorParams = TensorParams()
    bias: TensorParams | None = None
    output: TensorParams = TensorParams()
    type: str = "F32"
    layout: str = "NHWC"
    padding_mode: str = "Valid"
    padding_top: int = 0
    padding_bottom: int = 0
    padding_left: int = 0
    padding_right: int = 0
    stride_x: int = 1
    stride_y: int = 1
    dilation_x: int = 1
    dilation_y: int = 1
    depth_multiplier: int = 1
    activation: str = "NONE"
    seed: int = 0  # Input, weights and bias take this seed and the next two.
    # Whether an average or L2 pool divides by the pixels inside the image alone. By default Same
    # padding does, as in both runtimes, and Manual padding counts as zeros.
    exclude_padding: bool | None = None

    def __post_init__(self) -> None:
        make_fields_plain(self)
        for name, choices in (
            ("kind", tuple(OPCODES)),
            ("type", tuple(TYPES)),
            ("layout", LAYOUTS),
            ("padding_mode", PADDING_MODES),
            ("activation", ACTIVATIONS),
        ):
            given = getattr(self, name)
            spelled = next((item for item in choices if item.lower() == str(given).lower()), given)
            require_choice(name, spelled, choices)
            object.__setattr__(self, name, spelled)
        for name in ("stride_x", "stride_y", "dilation_x", "dilation_y", "depth_multiplier"):
            require_int(name, getattr(self, name), 1, _MOST_WINDOWS)
        for name in ("padding_top", "padding_bottom", "padding_left", "padding_right"):
            if require_int(name, getattr(self, name), 0) and self.padding_mode != "Manual":
                raise ToolkitError(f"{name} applies only when padding_mode is Manual")
        require_int("seed", self.seed, 0)
        if self.dilation != (1, 1) and self.kind not in ("conv", "depthwise"):
            raise ToolkitError(f"{self.kind} has no dilation")
        if self.kind == "l2-pool" and self.is_quantized:
            raise ToolkitError("l2-pool exists only for F32 and F16")
        if self.exclude_padding is not None and self.kind not in ("average-pool", "l2-pool"):
            raise ToolkitError("exclude_padding is for average-pool and l2-pool")
        self._check_sizes()

    def _check_sizes(self) -> None:
        if min(self.output_shape) < 1:
            raise ToolkitError("the window and the padding leave no output")
        shapes = (self.input_shape, self.weights_shape, self.output_shape)
        windows = max(math.prod(shape[:3]) for shape in (self.input_shape, self.output_shape))
        if max(map(math.prod, shapes)) > _MOST_ELEMENTS or (
            windows * self.weights.width * self.weights.height > _MOST_WINDOWS
        ):
            raise ToolkitError(
                f"the layer is past the limits of the plain reference: {_MOST_ELEMENTS:,} "
                f"elements in a tensor, and {_MOST_WINDOWS:,} pixels times window taps"
            )
        if self.exclude_padding and not all((*self.pixels_seen(0), *self.pixels_seen(1))):
            raise ToolkitError("a window lies wholly in the padding, and so sees no pixel")
        stated = (self.output.batch, self.output.height, self.output.width, self.output.fm)
        computed = (self.input.batch, 1, 1, self.channels) if self.is_dense else self.output_shape
        if any(given not in (1, real) for given, real in zip(stated, computed, strict=True)):
            raise ToolkitError(
                f"the output is {computed} as (batch, height, width, fm), not {stated}"
            )

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self.type])

    @property
    def is_quantized(self) -> bool:
        return self.dtype.kind != "f"

    @property
    def is_pool(self) -> bool:
        return self.kind.endswith("pool")

    @property
    def counts_padding(self) -> bool:
        """Whether a pool takes its padding for zeros. Padding never wins a max pool."""
        if self.exclude_padding is None:
            return self.kind != "max-pool" and self.padding_mode == "Manual"
        return not self.exclude_padding

    def pixels_seen(self, axis: int) -> list[range]:
        """Down (0) or across (1): the image's pixels under each window of a pool."""
        count, before, _ = self.axis(axis)
        length, span = self.input_shape[1 + axis], self.weights_shape[1 + axis]
        starts = (position * self.stride[axis] - before for position in range(count))
        return [range(max(start, 0), min(start + span, length)) for start in starts]

    @property
    def is_dense(self) -> bool:
        return self.kind == "fully-connected"

    @property
    def stride(self) -> tuple[int, int]:
        return self.stride_y, self.stride_x

    @property
    def dilation(self) -> tuple[int, int]:
        return self.dilation_y, self.dilation_x

    @property
    def channels(self) -> int:
        if self.kind == "depthwise":
            return self.input.fm * self.depth_multiplier
        return self.input.fm if self.is_pool else self.weights.fm

    @property
    def input_shape(self) -> tuple[int, ...]:
        source = self.input
        if self.is_dense:
            return source.batch, source.height * source.width * source.fm
        return source.batch, source.height, source.width, source.fm

    @property
    def weights_shape(self) -> tuple[int, ...]:
        window = (self.weights.height, self.weights.width)
        if self.is_dense:
            return self.channels, self.input_shape[1]
        if self.kind == "depthwise" or self.is_pool:
            return 1, *window, self.channels
        return self.channels, *window, self.input.fm

    @property
    def output_shape(self) -> tuple[int, ...]:
        if self.is_dense:
            return self.input.batch, self.channels
        return self.input.batch, self.axis(0)[0], self.axis(1)[0], self.channels

    def axis(self, axis: int) -> tuple[int, int, int]:
        """Down (0) or across (1): the output's length, and the padding before and after."""
        length, stride = self.input_shape[1 + axis], self.stride[axis]
        span = (self.weights_shape[1 + axis] - 1) * self.dilation[axis] + 1
        is_transposed = self.kind == "transpose-conv"
        sides = ((self.padding_top, self.padding_bottom), (self.padding_left, self.padding_right))
        before, after = sides[axis]
        if self.padding_mode == "Same":
            count = length if is_transposed else math.ceil(length / stride)
            image = length * stride if is_transposed else length
            total = max(0, (count - 1) * stride + span - image)
            return image if is_transposed else count, total // 2, total - total // 2
        if is_transposed:
            return (length - 1) * stride + span - before - after, before, after
        return (length + before + after - span) // stride + 1, before, after
