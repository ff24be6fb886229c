"""A `Layer` from flat options with Arm's names and defaults, for the command line and the form."""

from collections.abc import Callable, Mapping
from typing import Any

from omtoolkit.validation.layer.layers import UNSET, Layer, QuantInfo, TensorParams

Options = dict[str, tuple[Callable[[str], Any], Any]]  # The parser and the default of each.

_SIDES = ("top", "bottom", "left", "right")
_PASSED_ON = (
    *("type", "layout", "padding_mode", *(f"padding_{side}" for side in _SIDES)),
    *("stride_x", "stride_y", "dilation_x", "dilation_y", "depth_multiplier", "activation", "seed"),
    "exclude_padding",
)


def _with_defaults(**defaults: Any) -> Options:
    return {name: (type(value), value) for name, value in defaults.items()}


def scales(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "1")


def arm_options(kind: str) -> Options:
    options = _with_defaults(type="F32", batch=1)
    if kind == "fully-connected":
        options |= _with_defaults(width=3, num_outputs=1, input_scale=1.0, input_offset=0)
    else:
        options |= _with_defaults(width=9, height=9, channels=1, weights_width=3, weights_height=3)
        options |= _with_defaults(stride_x=1, stride_y=1, padding_mode="Valid")
        options |= _with_defaults(**{f"padding_{side}": 0 for side in _SIDES})
        options |= _with_defaults(layout="NHWC", scale=1.0, offset=0)
    if kind in ("conv", "depthwise"):
        options |= _with_defaults(dilation_x=1, dilation_y=1)
    if kind in ("conv", "transpose-conv"):
        options |= _with_defaults(OFM=1)
    if kind == "depthwise":
        options |= _with_defaults(depth_multiplier=1)
    if kind in ("average-pool", "l2-pool"):
        options["exclude_padding"] = (truth, None)
    options |= _with_defaults(activation="NONE")
    options |= {"input_range_low": (float, None), "input_range_high": (float, None)}
    if not kind.endswith("pool"):
        options |= {"weights_range_low": (float, None), "weights_range_high": (float, None)}
        options |= {"weights_scale": (scales, 1.0), "weights_offset": (int, 0)}
        options |= {"output_scale": (float, None), "output_offset": (int, None)}
        options |= _with_defaults(weights_npy="", bias_image="")
    return options | _with_defaults(input_image="", seed=0)


def layer_from_options(kind: str, given: Mapping[str, Any]) -> Layer:
    options = {name: given.get(name, default) for name, (_, default) in arm_options(kind).items()}
    get = options.get
    input_range = {
        "range_low": options["input_range_low"],
        "range_high": options["input_range_high"],
    }
    scale, offset = get("output_scale"), get("output_offset")
    fitted = scale is None and offset is None
    return Layer(
        kind,
        input=TensorParams(
            options["width"],
            get("height", 1),
            get("channels", 1),
            options["batch"],
            QuantInfo(get("scale", get("input_scale")), get("offset", get("input_offset", 0))),
            options["input_image"],
            **input_range,
        ),
        weights=TensorParams(
            get("weights_width", 1),
            get("weights_height", 1),
            get("OFM", get("num_outputs", 1)),
            quant_info=QuantInfo(get("weights_scale", 1.0), get("weights_offset", 0)),
            npy=get("weights_npy", ""),
            range_low=get("weights_range_low"),
            range_high=get("weights_range_high"),
        ),
        bias=TensorParams(npy=get("bias_image", ""), **input_range),
        output=TensorParams(
            quant_info=UNSET if fitted else QuantInfo(1.0 if scale is None else scale, offset or 0)
        ),
        **{name: options[name] for name in _PASSED_ON if name in options},
    )
