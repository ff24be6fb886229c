"""Rewrites that take work away and change no result."""

import copy
from dataclasses import replace

from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator
from omtoolkit.runtime.rewrites.draft import Draft


def fold_constants(draft: Draft) -> None:
    graph, known = draft.program.graph, known_values(draft.program)
    for op in graph.operators:
        # A graph's output has to be written by a kernel.
        if not op.outputs or any(
            index not in known or index in graph.outputs or not known[index].size
            for index in op.outputs
        ):
            draft.operators.append(op)
            continue
        for index in op.outputs:
            draft.tensors[index] = replace(
                graph.tensors[index], buffer=known[index].tobytes(), has_empty_data_vector=False
            )
        reason = "its result never changes, and kernels that are trained need constants"
        draft.note(op, "folded into a constant", reason)


def merge_reshapes(draft: Draft) -> None:
    """Each reshape reads the start of its chain, and one that changes nothing is left out."""
    graph = draft.program.graph
    starts: dict[int, int] = {}
    renamed: dict[int, int] = {}
    for kernel in draft.program.kernels:
        op = _with_tensors_renamed(kernel.node.operator, renamed)
        if not kernel.only_reshapes:
            draft.operators.append(op)
            continue
        output = kernel.node.output
        source = graph.tensors[starts.get(op.inputs[0], op.inputs[0])]
        starts[output.index] = source.index
        is_same = (source.shape, source.quantization) == (output.shape, output.quantization)
        can_be_output = source.index in graph.producers and source.index not in draft.outputs
        if is_same and (can_be_output or output.index not in draft.outputs):
            renamed[output.index] = source.index
            if output.index in draft.outputs:
                draft.tensors[source.index] = replace(source, name=output.name)
                draft.outputs = tuple(renamed.get(index, index) for index in draft.outputs)
            draft.note(op, "left out", "the values already had this shape")
        elif source.index != op.inputs[0]:
            draft.reshape(source, output)
            draft.note(op, "merged with the reshape before it", "each reshape costs a copy")
        else:
            draft.operators.append(op)


def drop_unread(draft: Draft) -> None:
    read = set(draft.outputs)
    for kernel in reversed(draft.program.kernels):
        op = kernel.node.operator
        if read.intersection(op.outputs) or not op.outputs or kernel.uses_variables:
            read.update(op.inputs)
            draft.operators.append(op)
        else:
            draft.note(op, "left out", "nothing reads its result any more")
    draft.operators.reverse()


def store_densely(draft: Draft) -> None:
    for kernel in draft.program.kernels:
        draft.operators.append(op := kernel.node.operator)
        for tensor in kernel.node.inputs if op.outputs and op.opcode != "DENSIFY" else ():
            if tensor and tensor.is_sparse:
                draft.tensors[tensor.index] = replace(tensor, sparse=None)
                draft.note(op, "its pruned weights stored whole", "no micro runtime unpacks them")


TIDYING = (store_densely, fold_constants, merge_reshapes, drop_unread)


def without_unused_tensors(model: Model, original: Model) -> Model:
    """Drop the tensors that no kernel uses, and renumber those in `original`'s signatures."""
    model = replace(model, graphs=tuple(map(_compacted, model.graphs)))
    signatures = copy.deepcopy(original.signatures)
    for signature in signatures:
        if not 0 <= signature.subgraphIndex < len(model.graphs):
            continue
        old, new = (item.graphs[signature.subgraphIndex] for item in (original, model))
        ends = dict(zip((*old.inputs, *old.outputs), (*new.inputs, *new.outputs), strict=True))
        for entry in (*(signature.inputs or ()), *(signature.outputs or ())):
            entry.tensorIndex = ends.get(entry.tensorIndex, 0)
    return replace(model, signatures=signatures)


def _compacted(graph: Graph) -> Graph:
    if any(getattr(op.stored, "intermediates", None) is not None for op in graph.operators):
        return graph  # An int8 LSTM names tensors in a field that only the file's record has.
    used = sorted({*graph.inputs, *graph.outputs, *graph.producers, *graph.readers})
    renamed = {old: new for new, old in enumerate(used)} | {ABSENT: ABSENT}
    return replace(
        graph,
        tensors=tuple(replace(graph.tensors[old], index=renamed[old]) for old in used),
        operators=tuple(_with_tensors_renamed(op, renamed) for op in graph.operators),
        inputs=tuple(renamed[index] for index in graph.inputs),
        outputs=tuple(renamed[index] for index in graph.outputs),
    )


def _with_tensors_renamed(op: Operator, renamed: dict[int, int]) -> Operator:
    inputs, outputs = (tuple(renamed.get(i, i) for i in side) for side in (op.inputs, op.outputs))
    return replace(op, inputs=inputs, outputs=outputs)
