"""What a model takes, what it gives, and what it keeps from one call to the next."""

from dataclasses import dataclass

from omtoolkit.runtime.heads import SOFTMAX, Head, head_of
from omtoolkit.runtime.id_inputs import id_range
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.support.markup import counted


@dataclass(frozen=True, eq=False)
class Signature:
    """Inputs and outputs are in the file's order."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    heads: tuple[Head, ...]  # What each output's values mean.
    state: tuple[Tensor, ...]  # Variable tensors, such as a fused LSTM's.
    variable_bytes: int  # Of the resource variables, which are a streaming model's state.
    id_ranges: tuple[range | None, ...]  # For each input that holds ids, those that it may hold.

    @property
    def input_bytes(self) -> int:
        """Of one sample."""
        return sum(tensor.size_bytes for tensor in self.inputs)

    @property
    def output_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.outputs)

    @property
    def main_position(self) -> int:
        """Of the output that class names, the confusion matrix and a learner are about.

        That is the first softmax, or else the first sigmoid, or the first with several values.
        """
        merits = [
            (h.ending == SOFTMAX, bool(h.ending), not h.ending and h.size > 1) for h in self.heads
        ]
        return merits.index(max(merits))

    @property
    def main_output(self) -> Tensor:
        return self.outputs[self.main_position]

    @property
    def main_head(self) -> Head:
        return self.heads[self.main_position]

    @property
    def is_one_to_one(self) -> bool:
        return len(self.inputs) == len(self.outputs) == 1

    def require_one_to_one(self, user: str) -> None:
        """For code that handles only one input and one output. `user` names it in the error."""
        if not self.is_one_to_one:
            raise UnsupportedError(
                f"{user} needs a model with one input and one output, and this one has "
                f"{counted(len(self.inputs), 'input')} and {counted(len(self.outputs), 'output')}"
            )


def signature(program: Program) -> Signature:
    return program.derived(_signature)


def _signature(program: Program) -> Signature:
    return Signature(
        tuple(program.inputs),
        tuple(program.outputs),
        tuple(head_of(program, index) for index in program.graph.outputs),
        tuple(program.graph.tensors[index] for index in program.state_tensors),
        program.variable_bytes,
        tuple(id_range(program, tensor) for tensor in program.inputs),
    )
