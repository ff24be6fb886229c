"""A program's kernels, grouped into the layers that the user wrote.

Names decide where they have survived conversion. Where they have not, a layer is a kernel with
weights and the light kernels that follow it. A model and its float twin have the same layers.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omtoolkit.runtime import scopes
from omtoolkit.runtime.kernel import Kernel, Trainable, Unrunnable
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.program import NOT_PLAIN, Program
from omtoolkit.runtime.scalings import holds_real_constants
from omtoolkit.runtime.scopes import Scope

_LOOKUPS = ("GATHER", "EMBEDDING_LOOKUP")
# A layer is of the first kind whose operators it has.
_KINDS = (
    ("attention", "BATCH_MATMUL SOFTMAX"),
    ("convolution", "CONV_2D"),
    ("convolution", "DEPTHWISE_CONV_2D"),
    ("convolution", "TRANSPOSE_CONV"),
    ("dense", "FULLY_CONNECTED"),
    *(("embedding", opcode) for opcode in _LOOKUPS),
    ("normalization", "RSQRT"),
    ("normalization", "L2_NORMALIZATION"),
)
_FIRST_STATE = "zeros"  # Keras's name for it. It may be all that is left of a recurrent layer's.


class Layer(NamedTuple):
    name: str  # No other layer has it. "kernel_3" if none has survived.
    kernels: tuple[int, ...]
    scope: Scope  # The models that it is nested in, and itself. Empty if no name has survived.


def layers(program: Program) -> tuple[Layer, ...]:
    """In the order in which they are finished. Each kernel is in one."""
    return program.derived(_layers)


def layer_of(program: Program) -> dict[int, Layer]:
    """By kernel index."""
    return program.derived(_by_kernel)


def described(program: Program, index: int) -> str:
    """A kernel for a message, with its layer if that has a name."""
    return f"{program.graph.operators[index]} {in_layer(program, index)}".rstrip()


def in_layer(program: Program, index: int) -> str:
    """As "in layer 'dense'". It is empty if the kernel's layer has lost its name."""
    layer = layer_of(program)[index]
    return f"in layer {layer.name!r}" * bool(layer.scope)


def result_of(program: Program, layer: Layer) -> Tensor | None:
    """The last tensor that leaves the layer."""
    graph = program.graph
    made = (t for index in reversed(layer.kernels) for t in program.kernels[index].node.outputs)
    leaving = (
        tensor
        for tensor in made
        if tensor.index in graph.outputs
        or {*graph.readers.get(tensor.index, ())} - {*layer.kernels}
    )
    return next(leaving, None)


def kind_of(program: Program, layer: Layer) -> str:
    """In a word. A kind without one goes by its main operator, as "max_pool_2d"."""
    kernels = [program.kernels[index] for index in layer.kernels]
    opcodes = {kernel.node.operator.opcode for kernel in kernels}
    if any(map(is_recurrent, kernels)) or any(map(scopes.is_in_cell, _output_names(kernels))):
        return "recurrent"
    for kind, needed in _KINDS:
        if opcodes >= {*needed.split()}:
            return kind
    if opcodes <= {"MUL", "ADD", "SUB"} and program.scalings.keys() & {*layer.kernels}:
        return "scaling"
    working = (k for k in kernels if not (k.only_reshapes or k.only_requantizes))
    return next(working, kernels[0]).node.operator.name.lower()


def _output_names(kernels: Iterable[Kernel]) -> Iterator[str]:
    return (tensor.name for kernel in kernels for tensor in kernel.node.outputs)


def unrelated_readers(program: Program, index: int, tensor: int) -> list[int]:
    """The kernels that read this kernel's constant only because it was equal to their own."""
    layer, operators = layer_of(program)[index], program.graph.operators
    return [
        other
        for other in program.graph.readers[tensor]
        if other not in layer.kernels or operators[other].opcode != operators[index].opcode
    ]


def is_recurrent(kernel: Kernel) -> bool:
    opcode = kernel.node.operator.opcode
    return bool(kernel.state_slots) or opcode in ("WHILE", "GRU") or opcode.endswith("LSTM")


def is_plain(program: Program, index: int) -> bool:
    """Whether it is a convolution or a dense layer, even one whose weights are unpacked first."""
    kernel = program.kernels[index]
    return bool(kernel.trainable) and kernel.node.operator.opcode not in NOT_PLAIN


def has_weights(kernel: Kernel) -> bool:
    """Whether it is a layer in its own right, such as a convolution, an embedding or a loop."""
    if kernel.trainable or is_recurrent(kernel):
        return True
    is_lookup = kernel.node.operator.opcode in _LOOKUPS
    return bool(kernel.macs or is_lookup or isinstance(kernel, Unrunnable)) and any(
        tensor and len(tensor.shape) > 1 and holds_real_constants(tensor)
        for tensor in kernel.node.inputs
    )


def _by_kernel(program: Program) -> dict[int, Layer]:
    return dict(sorted((index, layer) for layer in layers(program) for index in layer.kernels))


def _layers(program: Program) -> tuple[Layer, ...]:
    grouping = _Grouping(program)
    members: dict[Scope | int, list[int]] = {}
    for index in sorted(grouping.keys):
        members.setdefault(grouping.keys[index], []).append(index)
    names = _shortest_names([key for key in members if isinstance(key, tuple)])
    return tuple(
        Layer(names[key], tuple(kernels), key)
        if isinstance(key, tuple)
        else Layer(f"kernel_{key}", tuple(kernels), ())
        for key, kernels in sorted(members.items(), key=lambda item: item[1][-1])
    )


def _shortest_names(found: list[Scope]) -> dict[Scope, str]:
    """Each one's last part, with as many before it as set it apart."""
    endings = Counter(scope[start:] for scope in found for start in range(len(scope)))
    names = {}
    for scope in found:
        own = (scope[start:] for start in reversed(range(len(scope))))
        # A plan would take a bare number for a kernel's index.
        fit = (end for end in own if endings[end] == 1 and not end[0].replace(".", "").isdigit())
        names[scope] = "/".join(next(fit, scope))
    return names


class _Grouping:
    """Gives each kernel a key: its layer's scope or, without one, that layer's leading kernel."""

    def __init__(self, program: Program) -> None:
        self._program, self._graph = program, program.graph
        self.keys: dict[int, Scope | int] = {}
        self._constant: set[int] = set()  # The kernels that only compute from constants.
        self._models: set[Scope] = set()  # The scopes that have layers in them.
        self._place_weights()
        self._own = {key for key in self.keys.values() if isinstance(key, tuple)}
        self._models |= {key[:end] for key in self._own for end in range(1, len(key))}
        for index, kernel in enumerate(program.kernels):
            if index not in self.keys:
                self._place_light(index, kernel)
        for index in reversed(range(len(program.kernels))):
            if index not in self.keys or index in self._constant:
                self._place_with_reader(index)
        self._join_directions()

    def _place_weights(self) -> None:
        """Kernels that share their weights are one layer, which was called several times."""
        kernels, first_readers = self._program.kernels, dict[int, int]()
        leaders = {index: index for index, kernel in enumerate(kernels) if has_weights(kernel)}
        for index in leaders:
            slots = (kernels[index].trainable or Trainable((), ())).weights
            weights = kernels[index].node.optional_input(slots[0]) if len(slots) == 1 else None
            if weights and self._is_stored(weights):
                leaders[index] = first_readers.setdefault(weights.index, index)
        found = {
            index: scopes.of_weights(t.name for t in self._telling_tensors(kernels[index]))
            for index in leaders.values()
        }
        counts = Counter(found.values())
        for index, leader in leaders.items():
            scope = found[leader]
            # Without Keras, all of a model's operations may stand in one scope.
            is_model = counts[scope] > 1 and (len(scope) == 1 or counts[scope] == len(found) > 2)
            self._models |= {scope} if is_model else set()
            self.keys[index] = scopes.whole_layer(scope) if scope and not is_model else leader

    def _telling_tensors(self, kernel: Kernel) -> Iterator[Tensor]:
        """Equal constants are merged under one name, so those that others read say least."""
        node = kernel.node
        # A loop's further inputs are weights that were lifted out of its body for training.
        inputs = node.inputs[: len(node.outputs)] if kernel.subprograms else node.inputs
        constants = [tensor for tensor in inputs if tensor and self._is_stored(tensor)]
        own = [t for t in constants if {*self._graph.readers[t.index]} == {node.operator.index}]
        if is_recurrent(kernel):
            yield from node.outputs
            filled = [t for t in node.inputs if t and self._is_filled_for_one_loop(t)]
            states = (t for t in node.inputs if t and (t in own or t in filled or t.is_variable))
            yield from (t for t in states if _FIRST_STATE in t.name and self._is_one_layers(t))
        yield from (tensor for tensor in own if len(tensor.shape) > 1 and not tensor.is_variable)
        yield from node.outputs
        yield from (tensor for tensor in own if not is_recurrent(kernel))

    def _is_stored(self, tensor: Tensor) -> bool:
        """Whether it is a constant of real values, or one that was unpacked from float16."""
        if tensor.index in self._graph.producers:
            source = self._program.kernels[self._graph.producers[tensor.index]]
            return source.only_requantizes and source.node.input().is_constant
        return holds_real_constants(tensor)

    def _is_filled_for_one_loop(self, tensor: Tensor) -> bool:
        """With an open batch size, a first state is the result of a FILL and no constant."""
        source, kernels = self._graph.producers.get(tensor.index), self._program.kernels
        if source is None or self._graph.operators[source].opcode != "FILL":
            return False
        return len({k for k in self._graph.readers[tensor.index] if is_recurrent(kernels[k])}) == 1

    def _is_one_layers(self, state: Tensor) -> bool:
        """The converter gives the variables of two layers of one size the same scope."""
        scope = scopes.of_weights([state.name])
        alike = (t for t in self._graph.tensors if t.is_variable and t.index in self._graph.readers)
        others = (t for t in alike if scopes.of_weights([t.name]) == scope)
        return len({k for t in others for k in self._graph.readers[t.index]}) <= 1

    def _place_light(self, index: int, kernel: Kernel) -> None:
        node, sources = kernel.node, self._sources(index)
        computed = self._program.activation_inputs[index]
        if all(self._graph.producers.get(tensor) in self._constant for tensor in computed):
            self._constant.add(index)
        earlier = self.keys[max(sources)] if sources else None
        names = [tensor.name for tensor in node.outputs]
        if index in self._program.scalings:
            names += [tensor.name for tensor in self._telling_tensors(kernel)]
        named = [key for name in names for key in map(self._layer_at, scopes.paths(name)) if key]
        if named:
            is_tail = earlier in named and (kernel.only_reshapes or kernel.only_requantizes)
            self.keys[index] = earlier if earlier and is_tail else named[0]
        elif index in self._program.scalings and earlier not in self._unnamed_scalings():
            self.keys[index] = index
        elif earlier is not None:
            self.keys[index] = earlier

    def _sources(self, index: int) -> list[int]:
        """The kernels that feed this one with values of a sample, and that have their layer."""
        found = map(self._graph.producers.get, self._program.activation_inputs[index])
        return [k for k in found if k is not None and k in self.keys and k not in self._constant]

    def _unnamed_scalings(self) -> set[int]:
        return {index for index in self._program.scalings if self.keys.get(index) == index}

    def _layer_at(self, path: Scope) -> Scope:
        """Empty for an operation that stands in a model itself, as `x + y` does."""
        for end in range(len(path) - 1, 0, -1):
            if path[:end] in self._own:
                return path[:end]
            if path[:end] in self._models:
                is_loose = end == len(path) - 1 or path[end].startswith("tf.")
                return () if is_loose else path[: end + 1]
        return path[: 2 if len(path) > 2 else 1]

    def _place_with_reader(self, index: int) -> None:
        """For what comes before any layer, such as a CAST, and for what unpacks weights."""
        outputs = self._graph.operators[index].outputs
        readers = [k for tensor in outputs for k in self._graph.readers.get(tensor, ())]
        if not readers and index in self._constant:  # In a twin, they read the constant itself.
            inputs = self._graph.operators[index].inputs[:1]
            readers = [k for t in inputs for k in self._graph.readers.get(t, ()) if k > index]
        placed = [k for k in readers if k in self.keys]
        self.keys[index] = self.keys[min(placed)] if placed else self.keys.get(index, index)

    def _join_directions(self) -> None:
        """Fused LSTMs lose their names, but the kernel that joins two directions keeps its own."""
        for index, key in list(self.keys.items()):
            parts = {self.keys[source] for source in self._sources(index)}
            loops = [
                k for k in parts if isinstance(k, int) and is_recurrent(self._program.kernels[k])
            ]
            if isinstance(key, tuple) and len(loops) == 2 and any(map(self._runs_backwards, loops)):
                self.keys |= {k: key for k, own in self.keys.items() if own in loops}

    def _runs_backwards(self, index: int) -> bool:
        return any(self._graph.operators[k].opcode == "REVERSE_V2" for k in self._sources(index))
