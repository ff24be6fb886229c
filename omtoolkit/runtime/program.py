"""A model, compiled: its kernels, its schedules and a way to run them."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from omtoolkit.runtime import device, ops, tflite_micro  # noqa: F401  (`ops` fills the registry)
from omtoolkit.runtime.errors import ToolkitError, UnsupportedError, concerning
from omtoolkit.runtime.execution import Frame, execute
from omtoolkit.runtime.integrity import missing_constants
from omtoolkit.runtime.kernel import REGISTRY, Kernel, Node, Unrunnable, registration
from omtoolkit.runtime.model import ABSENT, Array, Model, Operator, Tensor
from omtoolkit.runtime.network import Network, Selection
from omtoolkit.runtime.plan import TrainPlan
from omtoolkit.runtime.quant import Arithmetic, is_quantized
from omtoolkit.runtime.schedule import Scheduler

# Samples go through in chunks whose largest tensor has about this many elements, to stay in cache.
_CHUNK_ELEMENTS = 2**18
_MOST_SAMPLES_IN_CHUNK = 1024
_RECYCLED_BYTES = 30 * 2**20


def compile_model(model: Model, runtime: str | Arithmetic = "onert-micro") -> "Program":
    if not isinstance(model, Model):
        raise ToolkitError(f"expected a model from om.load, not a {type(model).__name__}")
    return _compiled(model, Arithmetic.of(runtime))


@lru_cache(maxsize=8)
def _compiled(model: Model, arithmetic: Arithmetic) -> "Program":
    return Program(model, arithmetic, (0,), {})


class Program(Network):
    """One subgraph. `path` lists the subgraphs that call it, and ends with its own index."""

    def __init__(
        self,
        model: Model,
        arithmetic: Arithmetic,
        path: tuple[int, ...],
        subprograms: dict[int, "Program"],
    ) -> None:
        self.model, self.arithmetic = model, arithmetic
        self._path, self._subprograms = path, subprograms
        self.graph = model.graphs[path[-1]]
        super().__init__(self.graph, [self._kernel(op) for op in self.graph.operators])
        self.scheduler = Scheduler(self)
        # A search meets each kernel in the same few roles again and again.
        self._findings_in = cache(partial(device.backward_findings, self))
        # Once glibc has seen a block this large freed, it recycles smaller ones instead of mapping
        # and faulting in fresh pages for every activation.
        np.empty(_RECYCLED_BYTES, np.uint8)

    def _kernel(self, operator: Operator) -> Kernel:
        tensors = self.graph.tensors
        node = Node(
            operator,
            tuple(None if index == ABSENT else tensors[index] for index in operator.inputs),
            tuple(tensors[index] for index in operator.outputs),
            self.arithmetic,
            self._subprogram,
            self.model.limits.enforce,
        )
        with concerning(operator):
            try:
                return _construct(node)
            except UnsupportedError as error:
                return Unrunnable(node, str(error))

    def _subprogram(self, index: int) -> "Program":
        if not 0 <= index < len(self.model.graphs) or index in self._path:
            raise ToolkitError(f"it calls subgraph {index}, which is missing or is its own caller")
        self.model.limits.enforce("subgraph_depth", len(self._path), "nested subgraphs")
        if index not in self._subprograms:
            with concerning(f"subgraph {index}"):
                path = (*self._path, index)
                program = Program(self.model, self.arithmetic, path, self._subprograms)
            self._subprograms[index] = program
        return self._subprograms[index]

    @property
    def inputs(self) -> list[Tensor]:
        return [self.graph.tensors[index] for index in self.graph.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.graph.tensors[index] for index in self.graph.outputs]

    @property
    def peak_bytes(self) -> int:
        return self.scheduler.inference.peak_bytes

    def faults(self) -> device.Faults:
        return device.forward_faults(self)

    @cached_property
    def findings(self) -> list[device.Finding]:
        """What is wrong in inference, with the model and with its file. The gravest first."""
        found = (*device.findings(self.faults()), *device.file_findings(self.model))
        return list(device.by_severity(found))

    @cached_property
    def tflite_micro_refusals(self) -> list[str]:
        return tflite_micro.refusals(self)

    @cached_property
    def _train_mode_findings(self) -> list[device.Finding]:
        forward = device.findings(device.forward_faults(self, in_place=False))
        return [*forward, *device.model_training_findings(self.model)]

    def training_findings(self, selection: Selection) -> list[device.Finding]:
        backward = (item for role in self.roles(selection) for item in self._findings_in(*role))
        return [*self._train_mode_findings, *backward]

    @cached_property
    def state_tensors(self) -> list[int]:
        return [
            kernel.node.input(slot).index for kernel in self.kernels for slot in kernel.state_slots
        ]

    @cached_property
    def missing_data(self) -> str | None:
        # What only an unknown operator reads may well be its scratch, as an NPU's is.
        missing = [
            index
            for index in missing_constants(self.graph)
            if index in self.graph.outputs
            or any(self.graph.operators[k].opcode in REGISTRY for k in self.graph.readers[index])
        ]
        advice = "if the weights are in a weight-only file, pass it as wof= or --wof"
        return f"{self.graph.tensors[missing[0]]} has no data; {advice}" if missing else None

    def require_data(self) -> None:
        if self.missing_data:
            raise ToolkitError(self.missing_data)

    def select(self, plan: TrainPlan) -> Selection:
        self.require_data()
        return super().select(plan)

    @cached_property
    def _resting_values(self) -> dict[int, Any]:
        """Constants, and variables as they are after a reset."""
        self.require_data()
        values: dict[int, Any] = {ABSENT: None}
        for tensor in self.graph.tensors:
            data = tensor.data
            if tensor.is_constant:
                values[tensor.index] = None if data is None else data[None]
            elif tensor.is_variable or not tensor.size:
                rest = tensor.zero_point if is_quantized(tensor) and tensor.dtype == np.int8 else 0
                values[tensor.index] = np.full((1, *tensor.shape), rest).astype(tensor.dtype)
        return values

    def frame(self, values: Mapping[int, Array]) -> Frame:
        return Frame({**self._resting_values, **values})

    def state_of(self, frame: Frame) -> dict[int, Array]:
        return {index: frame.values[index] for index in self.state_tensors}

    @cached_property
    def chunk_samples(self) -> int:
        computed = (*self.graph.inputs, *self.graph.producers)
        largest = max((self.graph.tensors[index].size for index in computed), default=1)
        return min(max(_CHUNK_ELEMENTS // max(largest, 1), 1), _MOST_SAMPLES_IN_CHUNK)

    def chunks(self, count: int) -> list[slice]:
        """Slices of nearly equal length that cover `count` samples."""
        pieces = -(-count // self.chunk_samples)
        return [slice(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Samples count as consecutive calls, starting from a reset."""
        count = max(map(len, inputs), default=1)
        outputs = [np.empty((count, *tensor.shape), tensor.dtype) for tensor in self.outputs]
        state: dict[int, Array] = {}
        for chunk in self.chunks(count):
            given = (array if len(array) == 1 else array[chunk] for array in inputs)
            frame = self.frame(state | dict(zip(self.graph.inputs, given, strict=True)))
            execute(self, self.scheduler.inference.steps, frame)
            state = self.state_of(frame)
            for output, index in zip(outputs, self.graph.outputs, strict=True):
                output[chunk] = frame.values[index]
        return outputs


def _construct(node: Node) -> Kernel:
    operator = node.operator
    if operator.opcode not in REGISTRY:
        raise UnsupportedError("the toolkit does not have this operator")
    entry = registration(node)
    if entry is None:
        types = ", ".join(REGISTRY[operator.opcode])
        raise UnsupportedError(f"the toolkit has this operator only for {types}")
    for tensor in (*node.inputs, *node.outputs):
        if tensor and not tensor.has_numpy_type:
            raise UnsupportedError(f"the toolkit cannot read {tensor}, of type {tensor.type_name}")
    return entry.kernel(node)
