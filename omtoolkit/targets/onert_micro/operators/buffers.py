"""What onert-micro's kernels keep and allocate, beyond what the mathematics needs."""

from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.conv import Convolution
from omtoolkit.runtime.ops.recurrent import GRU, INPUT_WEIGHTS, STATE_WEIGHTS, SVDF
from omtoolkit.runtime.ops.reduction import Reduction
from omtoolkit.runtime.ops.softmax import Softmax
from omtoolkit.targets.kernel_rules import Rule

Sizes = tuple[int, ...]  # In bytes, one for each allocation.

_FLOAT_BYTES = 4
_GRU_VECTORS_PER_STEP = 9

# In training, even if no gradient needs it.
keeps_output = Rule("onert_keeps_output", False)
# Allocated after the outputs, and freed on return.
scratch_bytes = Rule[Sizes]("onert_scratch_bytes", ())
backward_scratch_bytes = Rule[Sizes]("onert_backward_scratch_bytes", ())
# Allocated in the forward step, and freed in the backward step.
memo_bytes = Rule("onert_memo_bytes", 0)
# The C++ containers that the forward step makes and frees, which the peak leaves out.
container_bytes = Rule[Sizes]("onert_container_bytes", ())


@keeps_output.register
def _linear_keeps_output(kernel: Linear) -> bool:
    return True


@container_bytes.register
def _convolution_containers(kernel: Convolution) -> Sizes:
    """Each channel's real multiplier as a double, and its integer multiplier and shift."""
    return tuple(width * kernel.channels for width in (8, 4, 4)) if kernel.is_quantized else ()


@container_bytes.register
def _reduction_containers(kernel: Reduction) -> Sizes:
    """A hash map with an entry for each output, and small ones for the axes."""
    return (44 * kernel.node.output.size + 320,)


@backward_scratch_bytes.register
def _softmax_backward_scratch(kernel: Softmax) -> Sizes:
    return (kernel.node.output.size_bytes,)


@scratch_bytes.register
def _gru_scratch(kernel: GRU) -> Sizes:
    """It needs a vector for each product, but allocates the size of each matrix."""
    return tuple(kernel.node.input(slot).size_bytes for slot in (INPUT_WEIGHTS, STATE_WEIGHTS))


@memo_bytes.register
def _gru_memo(kernel: GRU) -> int:
    units: int = kernel.params.output_size
    return kernel.node.input().shape[0] * _GRU_VECTORS_PER_STEP * units * _FLOAT_BYTES


@backward_scratch_bytes.register
def _gru_backward_scratch(kernel: GRU) -> Sizes:
    return (3 * kernel.params.output_size * _FLOAT_BYTES,) * 2


@scratch_bytes.register
def _svdf_scratch(kernel: SVDF) -> Sizes:
    """It sizes the memory at 4 bytes an element, whatever the type."""
    memory_bytes = kernel.node.input(*kernel.state_slots).size * _FLOAT_BYTES
    features_bytes = kernel.node.input().shape[0] * kernel.params.num_filters * _FLOAT_BYTES
    return (memory_bytes,) if kernel.is_quantized else (memory_bytes, features_bytes)
