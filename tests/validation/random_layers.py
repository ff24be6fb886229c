import omtoolkit as om
from omtoolkit.validation.layer.layers import ACTIVATIONS, LAYOUTS, PADDING_MODES

RANGES = {"F32": (-2, 2), "F16": (-2, 2), "QASYMM8": (0, 255), "QASYMM8_SIGNED": (-127, 127)}


def random_layer(rng, kind, type_name, padding_modes=PADDING_MODES):
    def draw(low, high, count=None):
        return rng.integers(low, high, count, endpoint=True).tolist()

    low, high = RANGES[type_name]
    span = {"range_low": low, "range_high": high}
    centre = 128 if type_name == "QASYMM8" else 0
    dilation = draw(1, 2 if kind in ("conv", "depthwise") else 1, 2)
    window, depth, outputs, multiplier = draw(1, 3, 2), draw(1, 3), draw(1, 4), draw(1, 2)
    image = [(size - 1) * step + draw(2, 5) for size, step in zip(window, dilation, strict=True)]
    channels = depth * multiplier if kind == "depthwise" else outputs
    per_channel = type_name == "QASYMM8_SIGNED" and "pool" not in kind and rng.random() < 0.5
    scale = tuple(rng.uniform(0.005, 0.02, channels)) if per_channel else rng.uniform(0.005, 0.02)
    mode = str(rng.choice(padding_modes))
    sides = [f"padding_{side}" for side in ("top", "bottom", "left", "right")]
    most = 1 if kind == "transpose-conv" else 2
    padding = dict(zip(sides, draw(0, most, 4), strict=True)) if mode == "Manual" else {}
    return om.Layer(
        kind,
        om.TensorParams(
            image[0] + 1, image[1] + 1, depth, draw(1, 2), (0.03, centre + draw(-50, 50)), **span
        ),
        om.TensorParams(*window, outputs, quant_info=(scale, centre), **span),
        type=type_name,
        layout=str(rng.choice(LAYOUTS)),
        padding_mode=mode,
        stride_x=draw(1, 3),
        stride_y=draw(1, 3),
        dilation_x=dilation[0],
        dilation_y=dilation[1],
        depth_multiplier=multiplier,
        activation=str(rng.choice(["NONE", *ACTIVATIONS])),
        seed=draw(0, 1000),
        **padding,
    )
