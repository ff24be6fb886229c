"""What onert-micro gets wrong in recurrent layers and loops."""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.ops.control import While
from omtoolkit.runtime.ops.recurrent import GRU, INITIAL_STATE, SVDF
from omtoolkit.targets.onert_micro.operators.rules import Fault, Role, faults, training_faults
from omtoolkit.targets.verdicts import Verdict


@faults.register
def _gru_faults(kernel: GRU) -> Iterator[Fault]:
    if kernel.node.input().shape[0] != kernel.params.time:
        cause = "takes the first axis for time, and so reads only the first step"
        yield Fault(Verdict.WRONG_RESULT, cause)
    state = kernel.node.input(INITIAL_STATE)
    if state.is_variable and not state.is_constant:
        yield Fault(Verdict.UNSUPPORTED, "crashes on an initial state without data")


@training_faults.register
def _gru_in_training(kernel: GRU, role: Role) -> Iterator[Fault]:
    if role.rank in (None, Rank.ONLY_BIAS):
        yield Fault(Verdict.UNSUPPORTED, "crashes at a GRU whose weights the plan leaves out")
    yield Fault(
        Verdict.WRONG_UPDATE,
        "gets its weight gradients wrong, and computes none for its biases or its input",
    )


@faults.register
def _svdf_faults(kernel: SVDF) -> Iterator[Fault]:
    if kernel.params.memory_size > 1:
        cause = "empties the memory at every call, so only the first call is right"
        yield Fault(Verdict.WRONG_RESULT, cause)


@faults.register
def _while_faults(kernel: While) -> Iterator[Fault]:
    for width in {tensor.dtype.itemsize for tensor in kernel.carried} - {4}:
        verdict = Verdict.UNSAFE if width < 4 else Verdict.WRONG_RESULT
        yield Fault(verdict, f"copies 4 bytes for each element of {width}")
