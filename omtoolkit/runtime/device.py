"""Whether onert-micro does what the toolkit does.

These are the rules for a whole graph. Each kernel class adds its own, in `faults` and
`training_faults`. All of them describe the reference `mcu` kernels at `UPSTREAM_COMMIT`, built
for x86-64 without assertions.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.formats.schema import REQUIRED_OPTIONS
from omtoolkit.runtime.kernel import (
    REGISTRY,
    Fault,
    Kernel,
    Role,
    Unrunnable,
    Verdict,
    registration,
)
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Tensor
from omtoolkit.runtime.network import Network, Selection, row_count
from omtoolkit.runtime.plan import Rank

UPSTREAM_COMMIT = "de7f4736d"
TARGETS = ("onert-micro", "any")

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_AXES = 6, 5, 6
_ORDER = {verdict: position for position, verdict in enumerate(Verdict)}

Faults = Iterator[tuple[Operator, Fault]]


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    kernel_index: int | None
    reason: str


def findings(faults: Iterable[tuple[Operator, Fault]]) -> list[Finding]:
    return [
        Finding(fault.verdict, op.index, f"{op}: onert-micro {fault.cause}") for op, fault in faults
    ]


def by_severity(found: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(found, key=lambda finding: _ORDER[finding.verdict]))


def forward_faults(network: Network, *, in_place: bool = True) -> Faults:
    """In train mode nothing runs in place."""
    for index, kernel in enumerate(network.kernels):
        overruns = _in_place_faults(network, index) if in_place else ()
        for fault in (*_kernel_faults(kernel), *overruns):
            yield kernel.node.operator, fault
    # Without assertions, importing keeps only the last kernel's status.
    for kernel in network.kernels[-1:]:
        for objection in kernel.import_objections():
            cause = f"refuses a model whose last kernel has {objection}"
            yield kernel.node.operator, Fault(Verdict.UNSUPPORTED, cause)


def file_findings(model: Model, selection: Selection | None = None) -> list[Finding]:
    """Faults of the file and not of the model: saving it again mends them."""
    found = []
    for position, graph in enumerate(model.graphs):
        place = f" (in subgraph {position})" if position else ""
        # A plan and a weight file are about the main graph.
        in_weight_file = () if position else model.weight_file_constants
        for op in graph.operators:
            faults = [*_operator_file_faults(op), *_tensor_file_faults(graph, op, in_weight_file)]
            if not position and selection and op.index >= selection.first:
                faults += _backward_file_faults(model, op, selection)
            found += findings(
                (op, Fault(verdict, f"{cause}{place}; om.save mends the file"))
                for verdict, cause in faults
            )
    for index in set(model.outputs).difference(model.weight_file_constants):
        if model.tensors[index].has_data_behind_flatbuffer:
            reason = f"onert-micro {_behind_flatbuffer(model.tensors[index])}"
            found.append(Finding(Verdict.UNSAFE, None, f"{reason}; om.save mends the file"))
    return found


def _operator_file_faults(op: Operator) -> Iterator[Fault]:
    if op.has_only_deprecated_code:
        cause = "reads its operator code as ADD, from a field that this file leaves empty"
        yield Fault(Verdict.UNSAFE, f"{cause}, and crashes")
    table = REQUIRED_OPTIONS.get(op.opcode)
    if table and op.options_table != table:
        yield Fault(Verdict.UNSAFE, f"reads its {table}, which the file lacks, and crashes")


def _inputs(graph: Graph, op: Operator) -> list[Tensor]:
    return [graph.tensors[index] for index in dict.fromkeys(op.inputs) if index != ABSENT]


def _behind_flatbuffer(tensor: Tensor) -> str:
    return f"finds no data for {tensor}, which is stored behind the FlatBuffer"


def _tensor_file_faults(
    graph: Graph, op: Operator, in_weight_file: Collection[int]
) -> Iterator[Fault]:
    for tensor in _inputs(graph, op):
        index = tensor.index
        if tensor.has_data_behind_flatbuffer and index not in in_weight_file:
            yield Fault(Verdict.UNSAFE, _behind_flatbuffer(tensor))
        if tensor.has_empty_data_vector and index not in graph.outputs:
            # No reader keeps it alive, so it is freed after the kernel that writes it. An input
            # of the graph is freed after kernel 0.
            freed_after = 0 if index in graph.inputs else graph.producers.get(index, op.index)
            if op.index > freed_after:
                cause = f"takes {tensor}, which has an empty data vector, for a constant"
                yield Fault(Verdict.WRONG_RESULT, f"{cause}, and reads other bytes of the file")


def _backward_file_faults(model: Model, op: Operator, selection: Selection) -> Iterator[Fault]:
    """The device tells weights from activations by whether the model's file has a data vector."""
    graph, is_first = model.graphs[0], op.index == selection.first
    trains_weights = selection.ranks.get(op.index, Rank.ONLY_BIAS) is not Rank.ONLY_BIAS
    trained_rows = {item.tensor.index: item.rows for item in selection.parameters.get(op.index, ())}
    for tensor in _inputs(graph, op):
        index = tensor.index
        if tensor.has_empty_data_vector:
            is_activation = index in graph.inputs or index in graph.producers
            if is_activation and (trains_weights or not is_first):
                cause = f"takes {tensor}, which has an empty data vector, for weights"
                yield Fault(Verdict.WRONG_UPDATE, f"{cause}, and corrupts the model in training")
        elif index in model.external_constants or (
            tensor.has_data_behind_flatbuffer and index in model.weight_file_constants
        ):
            # Like an activation, it gets no gradient buffer in the first trained kernel, so its
            # gradient lands on it. Later kernels give it one, which is applied even if unfilled.
            is_filled = len(trained_rows.get(index, ())) == row_count(tensor)
            if (index in trained_rows) if is_first else not is_filled:
                cause = f"corrupts {tensor} in training, since it finds it only in the weight file"
                yield Fault(Verdict.WRONG_UPDATE, cause)


def _kernel_faults(kernel: Kernel) -> Iterator[Fault]:
    node = kernel.node
    types = REGISTRY.get(node.operator.opcode, {})
    if not any(entry.on_device for entry in types.values()):
        yield Fault(Verdict.UNSUPPORTED, "lacks this operator")
        return
    entry = registration(node)
    if entry is None or not entry.on_device:
        tensor = node.input(next(iter(types.values())).kernel.typed_by)
        yield Fault(Verdict.UNSUPPORTED, f"lacks this operator for {tensor.type_name}")
        return
    if isinstance(kernel, Unrunnable):
        yield Fault(Verdict.UNSUPPORTED, f"is not known to run this kernel: {kernel.reason}")
    if len(node.inputs) > _MOST_INPUTS or len(node.outputs) > _MOST_OUTPUTS:
        limit = f"{_MOST_INPUTS} inputs and {_MOST_OUTPUTS} outputs"
        yield Fault(Verdict.UNSUPPORTED, f"takes at most {limit} for a kernel")
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if any(len(tensor.shape) > _MOST_AXES for tensor in tensors):
        yield Fault(Verdict.UNSAFE, f"has room for only {_MOST_AXES} axes in a shape")
    if any(tensor.size == 0 for tensor in node.outputs):
        yield Fault(Verdict.UNSUPPORTED, "cannot allocate an empty tensor")
    yield from kernel.faults()


def _in_place_faults(network: Network, index: int) -> Iterator[Fault]:
    reused = network.reused_input(index)
    if reused is None:
        return
    source = network.graph.tensors[reused]
    if source.size_bytes < network.kernels[index].node.output.size_bytes:
        yield Fault(Verdict.UNSAFE, f"runs it in place and writes past the smaller {source}")


def backward_findings(network: Network, index: int, role: Role) -> list[Finding]:
    operator = network.graph.operators[index]
    return findings((operator, fault) for fault in _backward_faults(network, index, role))


def model_training_findings(model: Model) -> Iterator[Finding]:
    if len(model.graphs) > 1:
        reason = (
            f"onert-micro cannot train a model with {len(model.graphs)} subgraphs: "
            "it applies the plan and the loss to each of them"
        )
        yield Finding(Verdict.UNSUPPORTED, None, reason)
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        reason = "onert-micro has not been recorded training with several inputs or outputs"
        yield Finding(Verdict.UNVERIFIED, None, reason)


def _backward_faults(network: Network, index: int, role: Role) -> Iterator[Fault]:
    kernel = network.kernels[index]
    tensors = (kernel.node.optional_input(0), *kernel.node.outputs)
    if any(tensor and tensor.dtype != np.float32 for tensor in tensors):
        yield Fault(Verdict.UNSUPPORTED, "trains only float32")
    elif not kernel.device_trains:
        yield Fault(Verdict.UNSUPPORTED, "has no backward pass for it, and crashes")
    else:
        yield from kernel.training_faults(role)
        yield from _computed_input_faults(network, index, role)
    trained = network.parameters(index, role.rank) if role.rank else ()
    for tensor in (*network.activation_inputs[index], *(item.tensor.index for item in trained)):
        if len(network.graph.readers[tensor]) > 1:
            cause = f"has not been recorded training where tensor {tensor} has two readers"
            yield Fault(Verdict.UNVERIFIED, cause)


def _computed_input_faults(network: Network, index: int, role: Role) -> Iterator[Fault]:
    """The device's backward kernels expect only their first input to be computed."""
    kernel = network.kernels[index]
    slots = kernel.trainable
    for slot, tensor in enumerate(kernel.node.inputs):
        # The first trained kernel allocates no gradient for a computed input. That does no harm
        # to a shape, or to a layer's only bias.
        is_spared = role.is_first and (slots is None or slots.bias == (slot,))
        if slot and not is_spared and tensor and tensor.index in network.activation_inputs[index]:
            cause = f"needs a constant for {tensor} in the backward pass, but it is computed"
            yield Fault(Verdict.UNSUPPORTED, cause)


def shared_buffer_warnings(graph: Graph, trained: Collection[int]) -> Iterator[str]:
    owners: dict[int, list[int]] = {}
    for tensor in graph.tensors:
        if tensor.stored is not None and tensor.stored.buffer and tensor.is_constant:
            owners.setdefault(tensor.stored.buffer, []).append(tensor.index)
    for indexes in owners.values():
        if len(indexes) > 1 and any(index in trained for index in indexes):
            yield (
                f"tensors {indexes} share one buffer in the file, so onert-micro would train them "
                "as one; om.save writes them apart"
            )


def external_weight_warnings(model: Model) -> Iterator[str]:
    """For a check without a plan. With one, `file_findings` says whether this trap is sprung."""
    if external := sorted(model.external_constants):
        yield (
            f"tensors {external} exist only in the weight file, and onert-micro corrupts such "
            "weights in training; give it a model that has them too (om.save merges them)"
        )


def weight_file_warnings(model: Model, trained: Collection[int]) -> Iterator[str]:
    in_both_files = set(model.weight_file_constants) - model.external_constants
    if in_both_files.intersection(trained):
        yield "onert-micro trains the weight file's copy of the weights, not the model's"


def checkpoint_warnings(network: Network, selection: Selection, optimizer: str) -> Iterator[str]:
    if optimizer != "adam" or selection.is_last_n:
        return
    if any(selection.ranks.get(index) != "all" for index in network.trainable):
        yield (
            "onert-micro crashes if it saves a checkpoint under Adam with a plan of ranks that "
            "leaves out weights; save the model instead, or use SGD or a last-n plan"
        )


def trainable_ops_warnings(network: Network, listed: tuple[int, ...]) -> Iterator[str]:
    if not listed:
        return
    trained = [index for index in network.trainable if index >= listed[0]]
    if trained != [index for index in network.trainable if index in listed]:
        yield (
            f"the model's trainable_ops lists {list(listed)}, but onert-micro's C API reads only "
            f"the first and would train kernels {trained}"
        )
