import numpy as np

from tests.runtime.ops.cases.configured import one_kernel, random_shape
from tests.runtime.ops.harness import Case, case


def resized(rng, opcode, dtype, **options):
    batch, channels = random_shape(rng, 2, 2, 3)
    old, new = random_shape(rng, 2, 2, 12), random_shape(rng, 2, 2, 24)
    inputs, output = [[batch, *old, channels], np.int32(new)], [batch, *new, channels]
    return Case(one_kernel(rng, opcode, dtype, inputs, [output], **options), tolerance=0)


@case("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", np.float32, np.int8)
def from_the_top_left(rng, opcode, dtype):
    return resized(rng, opcode, dtype)


@case("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", np.float32, np.int8)
def aligned_corners(rng, opcode, dtype):
    return resized(rng, opcode, dtype, align_corners=True)


@case("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", np.float32, np.int8)
def half_pixel_centers(rng, opcode, dtype):
    return resized(rng, opcode, dtype, half_pixel_centers=True)


@case("RESIZE_NEAREST_NEIGHBOR", np.float32, np.int8)
def both_options(rng, opcode, dtype):
    return resized(rng, opcode, dtype, align_corners=True, half_pixel_centers=True)
