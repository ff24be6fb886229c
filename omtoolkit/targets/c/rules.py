"""What generated C cannot do with a model or a plan, beyond the kernels that it lacks."""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.training import preconditions
from omtoolkit.targets.c.analysis import analysis
from omtoolkit.targets.c.emitters import emitter_for
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict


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
    """Its functions take one input and give one output, each float32 or int8."""
    graph = program.graph
    if not program.inputs:
        yield _unsupported(program, None, "needs the model to have an input")
    for role, tensors in (("input", program.inputs), ("output", program.outputs)):
        for position, tensor in enumerate(tensors):
            readers = graph.readers.get(tensor.index, [None])
            kernel = readers[0] if role == "input" else graph.producers.get(tensor.index)
            if position:
                finding = _unsupported(program, kernel, f"has one {role}, and {tensor} is another")
                yield finding.with_remedy(f"join the {role}s into one in Keras, and convert again")
            elif tensor.type_name not in ("float32", "int8") or not tensor.size:
                cause = f"needs an {role} of float32 or int8 values, and {tensor} is not one"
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
        is_layers_own = all(k >= lowering.first and k in program.trainable for k in others)
        if rows and not (is_layers_own and saved.spans[tensor.index].rows == rows):
            cause = f"cannot train {tensor}, which kernels {others} share, in this one alone"
            yield _unsupported(program, index, cause)
    for index, emitter in lowering.needed.items():
        if emitter.kernel.state_slots and index >= lowering.first:
            yield _unsupported(
                program, index, "keeps variables only before the first trained kernel"
            )
    if (
        training.config.loss == "sparse_cross_entropy"
        and signature(program).main_head.order is not None
    ):
        yield _unsupported(
            program, None, "needs cross_entropy where a TRANSPOSE follows the SOFTMAX"
        )
