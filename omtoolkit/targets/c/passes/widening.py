"""Where the int8 kernels end, their results become floats."""

from omtoolkit.runtime import quant
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.passes.starting import Subject
from omtoolkit.targets.c.steps import Step, Steps, buffers


def widen(steps: Steps, subject: Subject) -> Steps:
    """A step of its own goes before the first float kernel that reads each such tensor."""
    stored_graph, real_graph = subject.source.graph, subject.tail.program.graph
    if stored_graph is real_graph:
        return steps
    found, widened = Steps(), dict[Buffer, Buffer]()
    for step in steps:
        for buffer in buffers(*step.inputs.values()) if step.kernel_index >= subject.first else ():
            stored, real = stored_graph.tensors[buffer.owner], real_graph.tensors[buffer.owner]
            is_from_front = subject.is_from_front(buffer.owner)
            changes_type = quant.is_quantized(stored) and stored.dtype != real.dtype
            if is_from_front and changes_type and buffer not in widened:
                widened[buffer] = Buffer("activations", real.index, real.size_bytes, "as float32")
                index, outputs = step.kernel_index, [widened[buffer]]
                found.append(Step("forward", index, None, {0: buffer}, outputs, widens=stored))
        found.append(step.renamed(widened))
    return found
