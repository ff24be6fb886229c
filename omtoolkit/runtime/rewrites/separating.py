"""Undoing the converter's merging of equal constants, for the sake of training."""

from dataclasses import replace

from omtoolkit.runtime.layers import layer_of, unrelated_readers
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.runtime.rewrites.metadata import as_rewritten


def with_own_scalings(program: Program) -> Program:
    """Each layer gets a copy of the scales, offsets and slopes that others read too.

    The copies are appended, so every index stays. It is the program itself if nothing is shared.
    """
    graph, draft = program.graph, Draft(program)
    copies: dict[tuple[int, str, str], int] = {}
    for operator in graph.operators:
        inputs, slots = list(operator.inputs), program.scalings.get(operator.index)
        for slot in (*slots.weights, *slots.bias) if slots else ():
            if unrelated_readers(program, operator.index, inputs[slot]):
                key = (inputs[slot], layer_of(program)[operator.index].name, operator.opcode)
                if key not in copies:
                    name = graph.tensors[operator.outputs[0]].name  # Its own may be another's.
                    copies[key] = draft.copy(graph.tensors[inputs[slot]], name=name).index
                inputs[slot] = copies[key]
        draft.operators.append(replace(operator, inputs=tuple(inputs)))
    if not copies:
        return program
    model = replace(program.model, graphs=(draft.graph(), *program.model.graphs[1:]))
    return compile_model(as_rewritten(model, program.model), program.arithmetic)
