"""Rewrites for training: of the inputs, and of the kernels that a backward pass goes through."""

from collections import Counter
from dataclasses import replace

from omtoolkit.runtime.ops.dense import FullyConnected
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.rewrites.dequantizing import as_float
from omtoolkit.runtime.rewrites.draft import Change, Draft


def plain_shapes(draft: Draft, start: int) -> None:
    """From kernel `start` on, reshapes become RESHAPE, and dense layers take a matrix."""
    for kernel in draft.program.kernels:
        node, op = kernel.node, kernel.node.operator
        is_in_tail = draft.program.index == 0 and op.index >= start
        if is_in_tail and kernel.only_reshapes and op.opcode != "RESHAPE":
            draft.reshape(node.input(), node.output)
            draft.note(op, "made a RESHAPE", "only that kind of reshape has a backward pass")
        elif (
            is_in_tail
            and isinstance(kernel, FullyConnected)
            and kernel.input.shape != (kernel.rows, kernel.depth)
        ):
            matrix = draft.reshaped(kernel.input, (kernel.rows, kernel.depth))
            result = draft.copy(node.output, shape=(kernel.rows, kernel.channels))
            draft.repeat(kernel, [matrix, *node.inputs[1:]], [result], keep_num_dims=False)
            draft.reshape(result, node.output)
            draft.note(op, "given a matrix by a RESHAPE", "its gradients are right only for one")
        else:
            draft.operators.append(op)


def own_constants(draft: Draft, start: int) -> None:
    """From kernel `start` on, each layer gets its own copy of the weights that it shares."""
    graph, trainable = draft.program.graph, draft.program.trainable
    readers = Counter({index: len(kernels) for index, kernels in graph.readers.items()})
    for op in graph.operators:
        inputs = list(op.inputs)
        if draft.program.index == 0 and op.index >= start and op.index in trainable:
            for slot in (*trainable[op.index].weights, *trainable[op.index].bias):
                if readers[inputs[slot]] > 1:
                    readers[inputs[slot]] -= 1
                    inputs[slot] = draft.copy(graph.tensors[inputs[slot]]).index
        if tuple(inputs) != op.inputs:
            reason = "the converter stores equal constants once, and they would be trained as one"
            draft.note(op, "given its own weights", reason)
        draft.operators.append(replace(op, inputs=tuple(inputs)))


def float_inputs(draft: Draft) -> None:
    """A QUANTIZE goes in front of each int8 input."""
    inputs = list(draft.inputs)
    for position, tensor in enumerate(draft.program.inputs if draft.program.index == 0 else ()):
        if tensor.type_name == "int8" and is_quantized(tensor):
            real = draft.copy(as_float(tensor), name=tensor.name)
            draft.tensors[tensor.index] = replace(tensor, name=f"{tensor.name}_int8")
            draft.add("QUANTIZE", [real], tensor)
            inputs[position] = real.index
            reason = "in training, onert-micro copies 4 bytes for each value of a sample"
            draft.changes.append(Change(0, None, f"input {position} takes float32", reason))
    draft.inputs = tuple(inputs)
    draft.operators += draft.program.graph.operators
