"""What a model keeps from one call to the next, and what that holds after a reset."""

from typing import NamedTuple

from omtoolkit.runtime.host.loop import forward, new_frame
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model.variables import Variable
from omtoolkit.runtime.ops.variables import CallOnce, VarHandle, VariableAccess
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError


class Kept(NamedTuple):
    """A variable tensor, such as an LSTM's state, or a resource variable."""

    owner: int  # The tensor that stands for it: itself, or its first handle.
    size_bytes: int


class Variables:
    def __init__(self, program: Program) -> None:
        self._program, graph = program, program.graph
        # By the index of each tensor that names one.
        self.kept = {i: Kept(i, graph.tensors[i].size_bytes) for i in program.state_tensors}
        self._resources: dict[int, Variable] = {}
        first_handles: dict[Variable, int] = {}
        for kernel in program.kernels:
            if isinstance(kernel, VarHandle) and (variable := kernel.variable):
                owner = first_handles.setdefault(variable, kernel.handle.index)
                self.kept[kernel.handle.index] = Kept(owner, variable.size_bytes)
                self._resources[owner] = variable
        self._first_values: dict[object, bytes] = {}

    def prepare(self, kernel: Kernel) -> bool:
        """Does the work of a VAR_HANDLE or a CALL_ONCE beforehand. False for any other kernel."""
        if not isinstance(kernel, VarHandle | CallOnce):
            return False
        program = self._program
        earlier = program.kernels[: kernel.node.operator.index]
        if isinstance(kernel, CallOnce) and (
            program.index or any(isinstance(other, VariableAccess) for other in earlier)
        ):
            raise UnsupportedError("needs it to come before all use of variables")
        try:
            frame = new_frame(program, {})
            frame.variables = [self._first_values]
            forward(kernel, frame)
        except ToolkitError as error:
            raise UnsupportedError(f"cannot work out its first values: {error}") from error
        return True

    def resting_bytes(self, owner: int) -> bytes:
        if variable := self._resources.get(owner):
            return self._first_values[variable.number]
        return bytes(new_frame(self._program, {}).values[owner].tobytes())
