"""Dense and convolution layers in another form."""

from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.ops.conv import DepthwiseConv2D, ForwardConvolution, TransposeConv
from omtoolkit.runtime.ops.dense import FullyConnected
from omtoolkit.runtime.rewrites.draft import Draft


def dense_as_convolution(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, FullyConnected) and kernel.is_quantized and kernel.per_channel):
        return None
    node, rows, channels = kernel.node, kernel.rows, kernel.channels
    image = draft.reshaped(kernel.input, (1, 1, rows, kernel.depth))
    weights = draft.reshaped(kernel.weights, (channels, 1, 1, kernel.depth))
    result = draft.add(
        "CONV_2D",
        [image, weights, kernel.bias or draft.constant([0] * channels)],
        draft.copy(node.output, shape=(1, 1, rows, channels)),
        padding="VALID",
        fused_activation_function=node.option("fused_activation_function", "NONE"),
        **dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1),
    )
    draft.reshape(result, node.output)
    return "made a 1x1 CONV_2D"


def scale_per_channel(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, ForwardConvolution) and kernel.is_quantized):
        return None
    if kernel.per_channel or kernel.channels == 1 or not kernel.weights.is_constant:
        return None
    scales = quantization([kernel.weights.scale] * kernel.channels, 0, kernel.channel_axis)
    draft.repeat(
        kernel, [kernel.input, draft.copy(kernel.weights, quantization=scales), kernel.bias]
    )
    return "given its one weight scale for each channel"


def true_depth_multiplier(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, DepthwiseConv2D):
        return None
    if kernel.node.option("depth_multiplier") == kernel.params.depth_multiplier:
        return None
    draft.repeat(kernel, depth_multiplier=kernel.params.depth_multiplier)
    return f"given the depth_multiplier {kernel.params.depth_multiplier}"


def cropped_transpose_conv(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, TransposeConv) or kernel.is_quantized:
        return None
    if kernel.node.option("padding") != "SAME":
        return None
    shape = (kernel.output_shape[0], *kernel.window.padded, kernel.channels)
    whole = draft.copy(kernel.node.output, shape=shape)
    draft.repeat(kernel, [draft.constant(shape), *kernel.node.inputs[1:]], [whole], padding="VALID")
    box = map(draft.constant, ((0, *kernel.window.before, 0), kernel.output_shape))
    draft.add("SLICE", [whole, *box], kernel.node.output)
    return "run without padding, and cropped by a SLICE"
