"""Makes the weights inside a recurrent layer's loop trainable like any other kernel's.

Plans, checkpoints and saved states name weights by their tensors in the main graph. So for training
a loop's weights are *lifted*: they become further inputs of its WHILE. No file can hold that form,
and a trained model has them *put back*.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.model import Graph, Model, Tensor
from omtoolkit.runtime.ops.base.recurrences import LIFTED, cell_weights
from omtoolkit.runtime.ops.control import While
from omtoolkit.runtime.program import Program, compile_model


def with_lifted_weights(program: Program) -> Program:
    """It has the same kernel and tensor indexes. Without such loops it is the program itself."""
    loops = [k for k in program.kernels if isinstance(k, While) and k.recurrence]
    if not loops or program.missing_data:
        return program
    graphs, main = [*program.model.graphs], program.graph
    tensors, operators = [*main.tensors], [*main.operators]
    calls = Counter(op.options.get("body_subgraph_index") for g in graphs for op in g.operators)
    for loop in loops:
        operator, place = loop.node.operator, loop.params.body_subgraph_index
        body, weights = _with_plain_weights(loop)
        if not weights:
            continue
        if calls[place] > 1:  # Each of its callers learns on its own.
            place = len(graphs)
        graphs[place : place + 1] = [body]
        copies = [replace(body.tensors[i], index=len(tensors) + n) for n, i in enumerate(weights)]
        tensors += copies
        operators[operator.index] = replace(
            operator,
            inputs=(*operator.inputs, *(tensor.index for tensor in copies)),
            options={**operator.options, "body_subgraph_index": place, LIFTED: weights},
        )
    if len(tensors) == len(main.tensors):
        return program
    graphs[0] = replace(main, tensors=tuple(tensors), operators=tuple(operators))
    return compile_model(replace(program.model, graphs=tuple(graphs)), program.arithmetic)


def _with_plain_weights(loop: While) -> tuple[Graph, tuple[int, ...]]:
    """The loop's body with each weight and bias as a float32 constant, and their indexes."""
    assert loop.recurrence
    cell, body = loop.recurrence.cell, loop.body.graph
    assert isinstance(cell, Program)
    known, is_bias = known_values(cell), dict(cell_weights(cell))
    if all(is_bias.values()):
        return body, ()
    tensors, operators, lifted = [*body.tensors], [*body.operators], dict[object, int]()
    for kernel in cell.kernels:
        if kernel.node.outputs[0].dtype != np.float32:
            continue
        own = {index for index, _ in cell_weights(cell, [kernel])} & known.keys()
        place, inputs = body.producers[kernel.node.outputs[0].index], [*kernel.node.operator.inputs]
        for slot, index in enumerate(inputs):
            if index not in own:
                continue
            # The converter merges equal constants, such as biases of zeros, which must part again.
            key = (index, place) if is_bias[index] else index
            if key not in lifted:
                is_free = index not in (*lifted.values(), *body.inputs, *body.producers)
                is_free &= not is_bias[index] or len(body.readers[index]) == 1
                lifted[key] = new = index if is_free else len(tensors)
                real = quant.real_values(known[index], cell.graph.tensors[index])
                values = real.astype(np.float32).tobytes()
                old = tensors[index]
                tensors[new : new + 1] = [
                    Tensor(new, old.name, old.shape, "float32", buffer=values)
                ]
            inputs[slot] = lifted[key]
        operators[place] = replace(operators[place], inputs=tuple(inputs))
    return replace(body, tensors=tuple(tensors), operators=tuple(operators)), (*lifted.values(),)


def with_weights_put_back(model: Model) -> Model:
    """The inverse, with the values that the lifted weights have by now."""
    graphs, main = [*model.graphs], model.graphs[0]
    operators, lifted = [*main.operators], set[int]()
    for op in main.operators:
        if weights := op.options.get(LIFTED):
            place, carried = op.options["body_subgraph_index"], len(op.inputs) - len(weights)
            tensors = [*graphs[place].tensors]
            for index, source in zip(weights, op.inputs[carried:], strict=True):
                tensors[index] = replace(tensors[index], buffer=main.tensors[source].buffer)
            graphs[place] = replace(graphs[place], tensors=tuple(tensors))
            options = {name: value for name, value in op.options.items() if name != LIFTED}
            operators[op.index] = replace(op, inputs=op.inputs[:carried], options=options)
            lifted.update(op.inputs[carried:])
    if not lifted:
        return model
    graphs[0] = replace(main, tensors=main.tensors[: min(lifted)], operators=tuple(operators))
    return replace(model, graphs=tuple(graphs))
