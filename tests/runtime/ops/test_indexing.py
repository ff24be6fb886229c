"""Settings and indices that arrive at run time, and slices beyond TFLite Micro."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.program import compile_model
from tests.runtime.ops.cases.configured import one_kernel


def float_kernel(opcode, inputs, *output_shapes, **options):
    return one_kernel(None, opcode, np.float32, inputs, output_shapes, **options)


@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize("opcode", ["GATHER", "GATHER_ND"])
def test_an_index_out_of_range_is_refused(opcode, index):
    with pytest.raises(om.ToolkitError, match=f"index {index} is out of range"):
        compile_model(float_kernel(opcode, [[4], np.int32([index])], [1]))
    with pytest.raises(om.ToolkitError, match=f"index {index} is out of range"):
        om.predict(float_kernel(opcode, [[4], (1,)], [1]), np.zeros(4), [index])


def test_computed_bounds_must_give_the_declared_shape():
    model = float_kernel("STRIDED_SLICE", [[5], (1,), (1,), np.int32([1])], [2])
    assert om.params(model, 0).start_indices is None
    picked = om.predict(model, np.arange(5), [[0], [3], [0]], [[2], [5], [2]])
    assert picked.tolist() == [[0, 1], [3, 4], [0, 1]]
    with pytest.raises(om.ToolkitError, match="it computes 3"):
        om.predict(model, np.arange(5), [0], [3])


@pytest.mark.parametrize(
    ("bounds", "options", "subscript"),
    [
        ([[1, 1], [2, 3], [1, 1]], {"offset": True}, np.s_[1:3, 1:4]),
        ([[1], [3], [1]], {}, np.s_[1:3]),
        ([[0, 2], [0, 3], [1, 1]], {"ellipsis_mask": 1}, np.s_[..., 2:3]),
    ],
)
def test_slices_that_the_device_misreads(bounds, options, subscript):
    x = np.arange(20, dtype=np.float32).reshape(4, 5)
    inputs = [[4, 5], *np.int32(bounds)]
    model = float_kernel("STRIDED_SLICE", inputs, x[subscript].shape, **options)
    with pytest.warns(om.DeviceWarning):
        np.testing.assert_array_equal(om.predict(model, x), x[subscript])


@pytest.mark.parametrize(
    ("opcode", "inputs", "output", "options", "message"),
    [
        ("STRIDED_SLICE", [[4], *np.int32([[0], [4], [0]])], [4], {}, "stride of 0"),
        ("STRIDED_SLICE", [[4], *np.int32([[4], [5], [1]])], [], {"shrink_axis_mask": 1}, "pick"),
        ("SLICE", [[4], *np.int32([[2], [3]])], [3], {}, "is outside"),
        ("TRANSPOSE", [[2, 2], np.int32([1, 1])], [2, 2], {}, "not an order"),
        ("PAD", [[4], np.int32([[-1, 0]])], [3], {}, "must not be negative"),
        ("SPLIT", [np.int32(2), [4]], [4], {"num_splits": 1}, "axis 2"),
        ("CONCATENATION", [[2, 3], [3, 2]], [5, 3], {"axis": 0}, "cannot join"),
        ("SPACE_TO_DEPTH", [[1, 3, 4, 1]], [1, 1, 2, 4], {"block_size": 2}, "do not tile"),
    ],
)
def test_malformed_settings_are_refused(opcode, inputs, output, options, message):
    with pytest.raises(om.ToolkitError, match=message):
        compile_model(float_kernel(opcode, inputs, output, **options))
