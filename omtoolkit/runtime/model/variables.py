"""Resource variables, in which a streaming model keeps its state from one call to the next."""

from dataclasses import dataclass

from omtoolkit.runtime.model.graph import ABSENT, Model, Tensor

# What lasts between calls: each variable's bytes by its number, and a mark for each CALL_ONCE
# that has run. It is empty after a reset.
VariableStore = dict[object, bytes]


@dataclass(eq=False)
class Variable:
    number: int  # The value of its handles.
    container: str
    shared_name: str
    # The value of its first ASSIGN_VARIABLE, from which TFLite Micro takes its size.
    template: Tensor | None = None

    @property
    def size_bytes(self) -> int:
        return self.template.size_bytes if self.template else 0

    def resting_bytes(self) -> bytes:
        """Its bytes before any assignment. TFLite Micro repeats the zero point's low byte."""
        fill = self.template.zero_point if self.template and self.template.quantization else 0
        return bytes([fill % 256]) * self.size_bytes

    def __str__(self) -> str:
        return f"the variable {self.shared_name!r}"


def variables_by_handle(model: Model) -> list[dict[int, Variable]]:
    """For each subgraph, the variable behind each tensor that a VAR_HANDLE writes."""
    variables: list[Variable] = []
    found = []
    for graph in model.graphs:
        handles: dict[int, Variable] = {}
        for op in graph.operators:
            if op.opcode == "VAR_HANDLE":
                names = op.options.get("container"), op.options.get("shared_name")
                handles |= dict.fromkeys(op.outputs, _find_or_add(variables, *names))
            elif op.opcode == "ASSIGN_VARIABLE" and len(op.inputs) == 2:
                handle, value = op.inputs
                if handle in handles and value != ABSENT and handles[handle].template is None:
                    handles[handle].template = graph.tensors[value]
        found.append(handles)
    return found


def _find_or_add(
    variables: list[Variable], container: bytes | str | None, shared_name: bytes | str | None
) -> Variable:
    """As in TFLite Micro, a handle that leaves out its container matches any container."""
    place, name = _text(container), _text(shared_name)
    for variable in variables:
        if variable.shared_name == name and (container is None or variable.container == place):
            return variable
    variables.append(Variable(len(variables), place, name))
    return variables[-1]


def _text(name: bytes | str | None) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name or ""
