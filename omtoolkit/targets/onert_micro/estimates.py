"""What firmware on onert-micro takes of a board, as `om.export` writes it and built at -Os."""

from typing import NamedTuple

from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.formats.wof import weight_file_bytes
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.control import While
from omtoolkit.runtime.program import Program, parts_of, row_count
from omtoolkit.runtime.signature import signature
from omtoolkit.targets import costs
from omtoolkit.targets.costs import ESTIMATE, EXACT, SCALED, Costs, Counts, Part, StepKey, Work
from omtoolkit.targets.onert_micro.heap_trace import heap_bytes
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining

# The most that was recorded, with the state's interpreter and config and the C library's own data.
_STACK_BYTES, _STATIC_BYTES = 1_280, 640
_IMAGE_AXES = 4


class _StandIn(NamedTuple):
    """A core that onert-micro was recorded on, and how many times as much another one takes."""

    core: str
    float_instructions: float = 1
    integer_instructions: float = 1
    code: float = 1


# The factors are those of generated C's plain loops at -Os. The reference kernels use no vectors.
_STAND_INS = {
    "cortex-m0plus": _StandIn("cortex-m3", 2.1, 1.6, 1.45),
    "cortex-m7": _StandIn("cortex-m4f"),
    "cortex-m33": _StandIn("cortex-m4f"),
    "cortex-m55": _StandIn("cortex-m4f"),
    "rv32imc": _StandIn("cortex-m3", 2.0, 1.2),
}


def estimate(job: Job) -> Costs:
    training = job.training
    program = training.program if training else job.source
    core, for_floats, for_integers, for_code = _STAND_INS.get(
        job.board.core, _StandIn(job.board.core)
    )
    basis = ESTIMATE if core == job.board.core else SCALED
    heap = heap_bytes(program, training)
    weights_bytes = 0
    if training:  # A loop's weights are in no tensor of the main graph, and so in no such file.
        own = [i for i in training.selection.tensor_indexes() if i < len(job.model.tensors)]
        weights_bytes = weight_file_bytes(job.model, own)
    input_bytes = job.signature.input_bytes
    samples_bytes = training.config.batch_size * training.sample_bytes if training else input_bytes
    ram = (
        Part("the heap", heap, ESTIMATE),
        Part("the trained weights", weights_bytes, EXACT),
        Part("your batch of samples" if training else "your sample", samples_bytes, EXACT),
        Part("your output", job.signature.output_bytes, EXACT),
        Part("the stack and static data", _STACK_BYTES + _STATIC_BYTES, ESTIMATE),
    )
    code_bytes = costs.priced(linked(program, training), __package__, core, costs.CODE)
    flash = (
        Part("the model", job.source.derived(_file_bytes), EXACT),
        Part("the trained weights' first values", weights_bytes, EXACT),
        Part("the code", round(code_bytes * for_code), basis),
    )
    steps = {
        key: costs.priced(item, __package__, core)
        * (for_floats if _computes_floats(program, key) else for_integers)
        for key, item in work(program, training).items()
    }
    caveat = (
        f"onert-micro was never measured on a {job.board.core}: its instructions and code are "
        f"scaled from a {core}'s, and are only a rough guide"
    )
    return Costs(ram, flash, steps, heap, basis, caveat=caveat * (basis == SCALED))


def _computes_floats(program: Program, key: StepKey) -> bool:
    phase, index = key
    if index is None:
        return phase != "input"
    return any(tensor.type_name == "float32" for tensor in program.kernels[index].node.outputs)


def _file_bytes(program: Program) -> int:
    return len(serialize_model(program.model))


def linked(program: Program, training: Retraining | None) -> Work:
    """The parts of the runtime that the exported lists of kernels link in, as work to price."""
    in_range = program.graph.operators[training.selection.first :] if training else ()
    routines = [op.opcode for graph in program.model.graphs for op in graph.operators]
    routines += [
        *(f"{op.opcode} backward" for op in in_range),
        "training" if training else "inference",
    ]
    return {routine: {"calls": 1} for routine in routines}


def work(program: Program, training: Retraining | None) -> dict[StepKey, Work]:
    """The work of each step on one sample."""
    copied = signature(program).input_bytes
    steps: dict[StepKey, Work] = {("input", None): {"input": {"calls": 1, "bytes": copied}}}
    steps |= {("forward", n): item for n, item in enumerate(program.derived(_forward_work))}
    if training is None:
        return steps
    selection, config = training.selection, training.config
    listed = 0 if selection.is_last_n else len(selection.ranks)
    loss: Counts = {"calls": 1, "outputs": signature(program).heads[0].size, "listed": listed}
    steps["loss", None] = {"loss": loss}
    for index in reversed(range(selection.first, len(program.kernels))):
        steps["backward", index] = _backward_work(program.kernels[index], training)
    parameters = selection.all_parameters()
    trained: Counts = {"calls": 1, "tensors": len(parameters)}
    trained["values"] = (
        sum(item.trained_bytes or item.tensor.size_bytes for item in parameters) // 4
    )
    steps["update", None] = {}
    for routine, share in (
        ("sums", 1 - 1 / config.batch_size),
        (config.optimizer, 1 / config.batch_size),
    ):
        costs.add_work(steps["update", None], {routine: trained}, share)
    return steps


def _forward_work(program: Program) -> list[Work]:
    return [_kernel_work(kernel) for kernel in program.kernels]


def _kernel_work(kernel: Kernel) -> Work:
    source, counts = kernel.node.optional_input(kernel.typed_by), costs.sizes(kernel)
    routine = f"{kernel.node.operator.opcode} {source.type_name if source else ''}"
    if kernel.node.operator.opcode == "MEAN" and len(kernel.node.input().shape) != _IMAGE_AXES:
        routine += " of any shape"  # It works out each value's index anew.
    if kernel.only_reshapes:  # They share one copy.
        routine = f"RESHAPE {source.type_name if source else ''}"
    if isinstance(kernel, Linear) and kernel.is_hybrid:
        routine += " hybrid"
    if getattr(kernel, "stretches", False):
        routine += " broadcast"
    found = {routine: counts | (_loop_counts(kernel) or Counts(macs=kernel.macs))}
    if isinstance(kernel, While):
        rounds, carried = costs.rounds(kernel), sum(item.size_bytes for item in kernel.carried)
        found = {"input": {"calls": 3 * rounds, "bytes": 3 * rounds * carried}}  # Three copies.
        for part in parts_of(kernel).values():
            for inner in part.derived(_forward_work):
                costs.add_work(found, inner, rounds)
    return found


def _loop_counts(kernel: Kernel) -> Counts:
    if not (loops := costs.loops(kernel)):
        return {}
    outputs = loops.places * loops.channels
    return {
        "channels": loops.channels,
        "rows": outputs * loops.height,
        "taps": outputs * loops.height * loops.width,
        "taps_inside": outputs * loops.taps_inside,
        "macs": outputs * loops.taps_inside * loops.depth,
    }


def _backward_work(kernel: Kernel, training: Retraining) -> Work:
    index, opcode = kernel.node.operator.index, kernel.node.operator.opcode
    counts, loops = costs.sizes(kernel), _loop_counts(kernel)
    if kernel.gives_probabilities:
        counts["macs"] = kernel.node.output.size**2
    found = {f"{opcode} backward": counts}
    nest, window = costs.loops(kernel), getattr(kernel, "window", None)
    if index > training.selection.first:
        found[f"{opcode} input gradient"] = counts | loops
        if nest and window and isinstance(kernel, Linear):  # It slides over the input.
            pairs = counts["inputs"] * nest.channels
            sliding = {"pairs": pairs, "pair_rows": pairs * nest.height}
            found[f"{opcode} input gradient"] |= sliding | {"pair_taps": pairs * window.area}
    for item in training.selection.parameters.get(index, ()):
        is_weights = kernel.trainable and item.slot in kernel.trainable.weights
        routine = f"{opcode} {'weight' if is_weights else 'bias'} gradient"
        share = len(item.rows) / row_count(item.tensor)
        height, width = window.output if window else (0, 0)  # Each weight visits every output.
        visits = {"values": 1, "value_rows": height, "value_places": height * width}
        visits = {name: count * item.tensor.size for name, count in visits.items()}
        sized = counts | loops | visits if is_weights else counts
        costs.add_work(found, {routine: sized}, share)
    return found
