"""A program as generated C sees it: what is known beforehand, and an emitter for the rest."""

from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.emitters import Emitter, emitter_for
from omtoolkit.targets.c.variables import Variables


class Analysis:
    """Each kernel is folded into a constant, or has an emitter, or has a problem."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.known = known_values(program)  # By tensor index.
        self.emitters: dict[int, Emitter] = {}
        self.problems: dict[int, str] = {}  # Each completes "generated C ...".
        self.variables = Variables(program)
        for index, kernel in enumerate(program.kernels):
            outputs = kernel.node.operator.outputs
            if not outputs or not self.known.keys() >= {*outputs}:
                try:
                    if not self.variables.prepare(kernel):
                        self.emitters[index] = self._emitter(kernel)
                except UnsupportedError as error:
                    self.problems[index] = str(error)

    def _emitter(self, kernel: Kernel) -> Emitter:
        emitter = emitter_for(kernel)
        for tensor in map(kernel.node.input, emitter.constant_slots):
            if tensor.index not in self.known:
                raise UnsupportedError(f"needs a constant for {tensor}, which is computed")
        return emitter


def analysis(program: Program) -> Analysis:
    return program.derived(Analysis)
