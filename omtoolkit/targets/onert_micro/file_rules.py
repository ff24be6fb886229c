"""Files that onert-micro misreads, although the model in them is sound."""

from collections.abc import Collection, Iterator

from omtoolkit.runtime.formats.schema import REQUIRED_OPTIONS
from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Tensor
from omtoolkit.runtime.program import Program, Selection, row_count
from omtoolkit.targets.onert_micro.graph_rules import findings
from omtoolkit.targets.onert_micro.operators import Fault
from omtoolkit.targets.verdicts import Finding, Verdict


def file_findings(program: Program, selection: Selection | None) -> list[Finding]:
    """What onert-micro misreads in the model's file. Saving the model again mends all of it."""
    found = list(program.derived(_findings_in_any_mode))
    if selection is not None and program.derived(_stores_tensors_oddly):
        for op in program.graph.operators[selection.first :]:
            faults = _backward_file_faults(program.model, op, selection)
            found += findings((op, fault) for fault in faults)
    return [finding.with_remedy("om.save mends the file") for finding in found]


def left_open_reason(model: Model) -> str:
    """Why it cannot run a file whose shapes were fixed on loading, or "" for any other."""
    flaw = model.fixed_on_load
    return flaw and f"onert-micro cannot run the file as it was converted: {flaw}"


def _stores_tensors_oddly(program: Program) -> bool:
    is_odd = (
        t.has_empty_data_vector or t.has_data_behind_flatbuffer for t in program.graph.tensors
    )
    return bool(program.model.external_constants) or any(is_odd)


def _findings_in_any_mode(program: Program) -> list[Finding]:
    model, found = program.model, []
    for position, graph in enumerate(model.graphs):
        place = f" (in subgraph {position})" if position else ""
        # A plan and a weight file are about the main graph.
        in_weight_file = () if position else model.weight_file_constants
        for op in graph.operators:
            faults = [*_operator_file_faults(op), *_tensor_file_faults(graph, op, in_weight_file)]
            found += findings((op, Fault(verdict, cause + place)) for verdict, cause in faults)
    for index in set(model.outputs).difference(model.weight_file_constants):
        if model.tensors[index].has_data_behind_flatbuffer:
            reason = f"onert-micro {_behind_flatbuffer(model.tensors[index])}"
            found.append(Finding(Verdict.UNSAFE, None, reason))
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
