"""Other ways to compute what one kernel does. None of them knows which target needs it."""

from omtoolkit.targets.workarounds import arithmetic, floats, layers, movement, settings

# Those that keep a kernel's type and cost come first.
WORKAROUNDS = (
    settings.plain_axes,
    settings.plain_axis_option,
    settings.plain_slice,
    layers.true_depth_multiplier,
    layers.scale_per_channel,
    layers.dense_as_convolution,
    layers.cropped_transpose_conv,
    movement.as_reshape,
    movement.cut_as_slices,
    movement.joined_in_groups,
    movement.copies_as_gathers,
    arithmetic.reduced_by_axis,
    arithmetic.transposed_first,
    arithmetic.hard_swish_from_relu6,
    arithmetic.prelu_from_relu,
    arithmetic.clamp_from_extremes,
    arithmetic.bilinear_from_gathers,
    floats.float_weights,
    floats.in_float,
)
