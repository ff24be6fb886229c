"""What generated C cannot do with a model or a plan, beyond the kernels that it lacks."""

from collections.abc import Iterator, Sequence

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.layers import described, layer_of
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.support.messages import action
from omtoolkit.runtime.training import preconditions
from omtoolkit.targets.c.analysis import analysis
from omtoolkit.targets.c.emitters import emitter_for
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c_text import C_TYPES
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict

_OWN_WEIGHTS = (
    action("prepare", "om.prepare(model, target='c', for_training=True)")
    + " gives each layer its own"
)


def _unsupported(program: Program, kernel_index: int | None, cause: str) -> Finding:
    where = "" if kernel_index is None else f"{program.graph.operators[kernel_index]}: "
    return Finding(Verdict.UNSUPPORTED, kernel_index, f"{where}generated C {cause}")


def kernel_problem(program: Program, kernel: Kernel) -> str | None:
    """Why one kernel has no C, whether it is the program's own or one that a rewrite made."""
    index = kernel.node.operator.index
    if program.kernels[index] is kernel and index not in analysis(program).problems:
        return None
    try:
        emitter_for(kernel)
    except UnsupportedError as error:
        return f"generated C {error}"
    return None


def end_findings(program: Program) -> Iterator[Finding]:
    """Its functions take each input and output as an array of a type that C has."""
    graph = program.graph
    for role, tensors in (("input", program.inputs), ("output", program.outputs)):
        if not tensors:
            yield _unsupported(program, None, f"needs the model to have an {role}")
        for tensor in tensors:
            readers = graph.readers.get(tensor.index, [None])
            kernel = readers[0] if role == "input" else graph.producers.get(tensor.index)
            if tensor.type_name not in C_TYPES or not tensor.size:
                cause = f"needs an {role} of float32 or integer values, and {tensor} is not one"
                yield _unsupported(program, kernel, cause)


def plan_findings(training: Retraining, lowering: Lowering) -> Iterator[Finding]:
    program, selection, saved = training.program, training.selection, lowering.saved
    assert saved
    if not saved.count:
        yield _unsupported(program, None, "needs a plan that trains some weights")
    elif not lowering.problems and (problem := preconditions.obstacle(program, selection)):
        yield Finding(Verdict.UNSUPPORTED, None, problem, remedy=problem)
    for index, _, tensor, rows in selection.all_parameters():
        others = [k for k in program.graph.readers[tensor.index] if k in lowering.needed]
        sharers = selection.ranks if index in program.scalings else program.trainable
        is_layers_own = all(k >= lowering.first and k in sharers for k in others)
        if rows and not (is_layers_own and saved.spans[tensor.index].rows == rows):
            cause = f"cannot train {tensor}, which kernels {others} share, in this one alone"
            yield _unsupported(program, index, cause).with_remedy(_for_sharing(program, others))
    for index in program.state_tensors:
        *others, last = sorted({*program.graph.readers[index]})
        if others and last >= lowering.first:
            cause = f"trains only where one kernel alone reads {program.graph.tensors[index]}"
            yield _unsupported(program, last, cause)
    for position, head in enumerate(signature(program).heads):
        if (tensor := program.outputs[position]).dtype.kind != "f" and not is_quantized(tensor):
            cause = (
                f"trains only models whose outputs have a loss, and {tensor} is {tensor.type_name}"
            )
            finding = _unsupported(program, program.graph.producers.get(tensor.index), cause)
            yield finding.with_remedy("convert the model again without that output")
        elif training.is_sparse(position) and head.order is not None:
            cause = "needs cross_entropy where a TRANSPOSE follows the SOFTMAX"
            yield _unsupported(program, None, cause)


def _for_sharing(program: Program, kernels: Sequence[int]) -> str:
    name, *others = {layer_of(program)[index].name for index in kernels}
    return _OWN_WEIGHTS if others else f"name the layer {name!r} in the plan, for all of them"


def sharing_warnings(training: Retraining) -> Iterator[str]:
    """The converter stores equal weights or biases once, and they are trained as one."""
    program, warned = training.program, set()
    for index, _, tensor, rows in training.selection.all_parameters():
        layer = layer_of(program)[index]
        others = [k for k in program.graph.readers[tensor.index] if k not in layer.kernels]
        if rows and others and tensor.index not in warned:
            warned.add(tensor.index)
            yield (
                f"{described(program, index)} shares {tensor} with "
                f"{described(program, others[0])}, so the two are trained as one; " + _OWN_WEIGHTS
            )
