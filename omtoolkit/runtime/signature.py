"""What a model takes, what it gives, and what it keeps from one call to the next."""

from dataclasses import dataclass

from omtoolkit.runtime.heads import Head, head_of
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

    @property
    def input_bytes(self) -> int:
        """Of one sample."""
        return sum(tensor.size_bytes for tensor in self.inputs)

    @property
    def output_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.outputs)

    @property
    def main_output(self) -> Tensor:
        """Class names, the top class and the confusion matrix are about the first output."""
        return self.outputs[0]

    @property
    def main_head(self) -> Head:
        return self.heads[0]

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
    )
