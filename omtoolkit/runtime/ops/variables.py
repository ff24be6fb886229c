"""VAR_HANDLE, READ_VARIABLE, ASSIGN_VARIABLE and CALL_ONCE: the state of streaming models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import NO_TYPE, Kernel, Node, explained, implements
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.model.variables import Variable, VariableStore
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted

_VALUE_TYPES = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool)


@dataclass(frozen=True, kw_only=True)
class VariableParams:
    resource_id: int | None = explained("The variable's number, which is its handle's value")
    container: str | None = explained("With shared_name, what names it in every subgraph")
    shared_name: str | None = explained("The variable's name")


@dataclass(frozen=True, kw_only=True)
class CallOnceParams:
    init_subgraph_index: int = explained("The subgraph that runs in the first call after a reset")


class VariableKernel(Kernel):
    uses_variables = True

    def __init__(self, node: Node, handle: Tensor) -> None:
        super().__init__(node)
        if handle.dtype != np.int32 or handle.size != 1:
            raise ToolkitError(f"{handle} is not a single handle of type resource")
        self.handle = handle
        # None for a handle that a loop passes in, which is known only when it runs.
        self.variable: Variable | None = node.variables.get(handle.index)
        self.params = VariableParams()
        if self.variable:
            self.params = VariableParams(
                resource_id=self.variable.number,
                container=self.variable.container,
                shared_name=self.variable.shared_name,
            )


@implements("VAR_HANDLE", NO_TYPE)
class VarHandle(VariableKernel):
    @classmethod
    def type_name(cls, node: Node) -> str:
        return NO_TYPE.name

    def __init__(self, node: Node) -> None:
        node.expect_inputs(0)
        super().__init__(node, node.output)

    def forward(self, *, variables: Any = None, **unused: Any) -> Array:
        assert self.variable
        if self.variable.template and self.variable.number not in variables:
            variables[self.variable.number] = self.variable.resting_bytes()
        return np.array([self.variable.number], np.int32)


class VariableAccess(VariableKernel):
    """Like TFLite Micro it copies bytes, and never converts between types or scales."""

    def __init__(self, node: Node, value: Tensor) -> None:
        super().__init__(node, node.input(0))
        self.value = value
        if self.variable is None:
            return
        if self.variable.template is None:
            raise UnsupportedError(f"no ASSIGN_VARIABLE gives {self.variable} a size")
        self._expect_size(self.variable.size_bytes)

    def _expect_size(self, size_bytes: int) -> None:
        if self.value.size_bytes != size_bytes:
            raise UnsupportedError(
                f"{self.value} takes {self.value.size_bytes:,} bytes, but its variable holds "
                f"{size_bytes:,}, and a variable cannot change its size"
            )

    def number(self, handle: Array, variables: VariableStore) -> int:
        """The number of the handle's variable, once that is known to fit the value."""
        number: int = handle.item()
        if number not in variables:
            raise UnsupportedError(f"{self.handle} leads to no variable that has a size")
        self._expect_size(len(variables[number]))
        return number


@implements("READ_VARIABLE", *_VALUE_TYPES)
class ReadVariable(VariableAccess):
    @classmethod
    def type_name(cls, node: Node) -> str:
        return node.output.type_name

    def __init__(self, node: Node) -> None:
        node.expect_inputs(1)
        super().__init__(node, node.output)

    def forward(self, handle: Array, *, variables: Any = None, **unused: Any) -> Array:
        return np.frombuffer(variables[self.number(handle, variables)], self.value.dtype)[None]


@implements("ASSIGN_VARIABLE", *_VALUE_TYPES)
class AssignVariable(VariableAccess):
    typed_by = 1

    def __init__(self, node: Node) -> None:
        node.expect_inputs(2)
        _expect_no_outputs(node)
        super().__init__(node, node.input(1))

    def forward(
        self, handle: Array, value: Array, *, variables: Any = None, **unused: Any
    ) -> list[Array]:
        variables[self.number(handle, variables)] = value.tobytes()
        return []


@implements("CALL_ONCE", NO_TYPE)
class CallOnce(Kernel):
    """Runs the subgraph that gives the variables their first values."""

    uses_variables = True

    @classmethod
    def type_name(cls, node: Node) -> str:
        return NO_TYPE.name

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(0)
        _expect_no_outputs(node)
        self.params = CallOnceParams(init_subgraph_index=node.option("init_subgraph_index"))
        self.initializer = node.subprogram(self.params.init_subgraph_index)
        if self.initializer.inputs:
            raise ToolkitError("its subgraph takes inputs, and it has none to give")
        self.subprograms = {"initializer": self.initializer}

    def forward(self, *, variables: Any = None, infer: Any = None) -> list[Array]:
        if self.node.operator not in variables:
            infer(self.initializer, [])
            variables[self.node.operator] = b""
        return []


def _expect_no_outputs(node: Node) -> None:
    if node.outputs:
        raise ToolkitError(f"it has {counted(len(node.outputs), 'output')}, but takes none")
