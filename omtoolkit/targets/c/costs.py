"""What generated C takes of a board when it is built at -O2."""

import re
from collections import Counter
from typing import NamedTuple

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.ops.base.linear import WEIGHTS
from omtoolkit.runtime.program import row_count
from omtoolkit.runtime.training.sparsity import nonzero_shares
from omtoolkit.targets import c_text, costs
from omtoolkit.targets.c import library
from omtoolkit.targets.c.loops import While
from omtoolkit.targets.c.lowering import Lowering, Use, Widening
from omtoolkit.targets.c.sites import Context
from omtoolkit.targets.costs import ESTIMATE, EXACT, Costs, Counts, Loops, Part, StepKey, Work

_STACK_BYTES = 512  # Above the most that was measured, with the C library's own data.
_CALL = re.compile(r"^(\w+)\(")
_LAYERS = ("dense", "conv", "depthwise", "transpose_conv", "max_pool", "average_pool")
_SKIP_ZEROS = {f"{f}_{what}_gradient" for f in ("dense", "conv") for what in ("input", "weight")}
_FROM_LIBRARY = ("expf", "logf", "tanhf", "sqrtf", "roundf", "memcpy", "float")
_AT_ONCE = 4  # Output channels in one pass, and rounds in an unrolled loop.


class StepWork(NamedTuple):
    key: StepKey
    function: str  # In the generated code.
    instructions: Work
    code: Work


class Workload(NamedTuple):
    steps: list[StepWork]
    table_bytes: int


def exact_ram(lowering: Lowering) -> tuple[Part, ...]:
    source, job = lowering.source, lowering.job
    sample_bytes = job.sample_bytes if job else source.inputs[0].size_bytes
    return (
        Part("the state", lowering.schedule.peak_bytes, EXACT),
        Part("your sample", sample_bytes, EXACT),
        Part("your output", (job.program if job else source).outputs[0].size_bytes, EXACT),
    )


def estimate(lowering: Lowering, core: str) -> Costs:
    ram = (*exact_ram(lowering), Part("the stack and static data", _STACK_BYTES, ESTIMATE))
    steps, table_bytes = workload(lowering)
    code_bytes = sum(costs.priced(step.code, __package__, core, "code_bytes") for step in steps)
    flash = (
        Part("the weights and tables", table_bytes, EXACT),
        Part("the code", round(code_bytes), ESTIMATE),
    )
    instructions: Counter[StepKey] = Counter()
    for step in steps:
        instructions[step.key] += round(costs.priced(step.instructions, __package__, core))
    return Costs(ram, flash, +instructions)


def workload(lowering: Lowering) -> Workload:
    constants = c_text.Constants()
    context, steps, calls = Context(lowering, constants, ("input", "output")), [], []
    for position, step in enumerate(lowering.steps):
        if statements := context.statements(position):
            key = (step.phase, step.kernel_index)
            steps.append(
                StepWork(
                    key, lowering.function_name(position), *_step(context, position, statements)
                )
            )
            calls += statements
    table_bytes = constants.table_bytes
    if job := lowering.job:
        assert lowering.saved
        table_bytes += 4 * lowering.saved.count
        loss = f"{job.config.loss.removeprefix('sparse_')}_loss"
        routine = loss + " from logits" * job.config.from_logits
        outputs: Counts = {"calls": 1, "outputs": job.program.outputs[0].size}
        steps.append(
            StepWork(("loss", None), "loss_step", {routine: outputs}, {routine: {"calls": 1}})
        )
        update = "no update" if lowering.updates_in_place else f"{job.config.optimizer}_update"
        values = {"calls": 1, "values": lowering.saved.count}
        per_sample = {name: count / job.config.batch_size for name, count in values.items()}
        steps.append(
            StepWork(("update", None), "flush", {update: per_sample}, {update: {"calls": 1}})
        )
        calls += [loss, update]
    # What is left: the functions that call the steps, and the C library's.
    words = library.words_behind(" ".join(calls))
    entries: Work = {"training" if job else "inference": {"calls": 1, "steps": len(steps)}}
    linked: Work = {"library": {name: 1 for name in _FROM_LIBRARY if name in words}}
    steps.append(StepWork(("input", None), "", entries, entries | linked))
    return Workload(steps, table_bytes)


def _step(context: Context, position: int, statements: list[str]) -> tuple[Work, Work]:
    """Its instructions, and its code."""
    action = context.lowering.actions[position]
    if isinstance(action, Widening):
        size = action.tensor.size
        return {"dequantize": {"calls": 1, "inputs": size, "outputs": size}}, {
            "dequantize": {"calls": 1}
        }
    assert isinstance(action, Use)
    if isinstance(action.emitter, While):
        return _loop(context, action.emitter)
    kernel = action.emitter.kernel
    statements = [line.removeprefix("if (") for line in statements if line != "}"]
    called = Counter(found[1] if (found := _CALL.match(line)) else "inline" for line in statements)
    instructions, code = {}, {}
    for function, count in called.items():
        own = [line for line in statements if line.startswith(f"{function}(")]
        counts, shape = costs.sizes(kernel), {"calls": 1.0}
        loops = costs.loops(kernel)
        if loops and function.startswith(_LAYERS):
            int8_share = sum("int8_weights" in line for line in own) / count
            counts |= _loop_counts(loops, _share(context.lowering, kernel, function), int8_share)
            shape |= _loop_shape(loops, int8_share)
        elif kernel.macs and function.endswith("_f32") and function != "fill_f32":
            counts["macs"] = kernel.macs
        if function in ("combine_f32", "combine_i8") or function.startswith(_LAYERS):
            is_int8 = function.endswith("i8")
            bounds = (
                0 if is_int8 else sum(abs(bound) < float("inf") for bound in action.emitter.bounds)
            )
            counts["clamps"], shape["clamps"] = counts["outputs"] * bounds, bounds
        routine = function + f" {kernel.node.operator.opcode}" * (function == "combine_i8")
        instructions[routine] = counts
        code[routine] = {name: value * count for name, value in shape.items()}
    return instructions, code


def _loop(outer: Context, loop: While) -> tuple[Work, Work]:
    rounds, instructions, code = costs.rounds(loop.kernel), Work(), Work()
    for part in loop.parts.values():
        context = Context(part, outer.constants, ["carried"] * len(loop.node.inputs))
        for position in range(len(part.steps)):
            if statements := context.statements(position):
                inner_instructions, inner_code = _step(context, position, statements)
                costs.add_work(instructions, inner_instructions, rounds)
                costs.add_work(code, inner_code)
    changing = [tensor for n, tensor in enumerate(loop.node.outputs) if n not in loop.aliases]
    copied_bytes = sum(tensor.size_bytes for tensor in changing)
    instructions["loop"] = {"calls": rounds, "bytes": rounds * copied_bytes}
    code["loop"] = {"calls": 1, "carried": len(changing)}
    return instructions, code


def _share(lowering: Lowering, kernel: Kernel, function: str) -> float:
    """Of a layer's products, those that this function forms."""
    job, index, share = lowering.job, kernel.node.operator.index, 1.0
    if job and function in _SKIP_ZEROS:
        share = job.program.derived(nonzero_shares).get(index, 0.5)
    if lowering.saved and function.endswith("weight_gradient"):
        span = lowering.saved.spans[kernel.node.input(WEIGHTS).index]
        share *= len(span.rows) / row_count(span.tensor)
    return share


def _loop_counts(loops: Loops, share: float, int8_share: float) -> Counts:
    outputs = loops.places * loops.channels * share
    passes = loops.places * sum(divmod(loops.channels, _AT_ONCE)) * share
    products = loops.taps_inside * loops.depth
    whole_window = loops.height * loops.width * loops.depth
    return {
        "places": loops.places,
        "active": outputs,
        "rows": outputs * loops.rows_inside,
        "padded_rows": outputs * loops.rows_inside * loops.is_padded,
        "macs": outputs * products,
        "padded_macs": outputs * products * loops.is_padded,
        "int8_macs": outputs * products * int8_share,
        "passes": passes,
        "pass_macs": passes * products,
        "padded_pass_rows": passes * loops.rows_inside * loops.is_padded,
        "window_macs": outputs * whole_window,
        "odd_run_macs": outputs * loops.rows_inside * (loops.width * loops.depth % _AT_ONCE),
        "single_macs": loops.places * (loops.channels % _AT_ONCE) * share * products,
        "long_macs": outputs * products * (loops.width * loops.depth > 4 * _AT_ONCE),
        "odd_macs": outputs * (whole_window % _AT_ONCE),
        "patch_bytes": loops.places * whole_window * (loops.height * loops.width > 1),
    }


def _loop_shape(loops: Loops, int8_share: float) -> Counts:
    """What decides how far the compiler unrolls it."""
    rows, run = min(loops.height, _AT_ONCE), loops.width * loops.depth
    has_fours, has_rest = loops.channels >= _AT_ONCE, bool(loops.channels % _AT_ONCE)
    products = rows * (run if run <= _AT_ONCE else _AT_ONCE + run % _AT_ONCE)
    return {
        "padded": loops.is_padded,
        "padded_rows": loops.is_padded * rows,
        "fours": has_fours,
        "rest": has_rest,
        "products": products,
        "products_in_fours": products * has_fours,
        "products_in_rest": products * has_rest,
        # A short loop of constant length is unrolled whole.
        "whole_products": rows * run * (run <= 4 * _AT_ONCE and not loops.is_padded),
        "whole_fours": rows * run * (run <= 4 * _AT_ONCE and not loops.is_padded) * has_fours,
        "rows_in_fours": rows * has_fours * (not loops.is_padded),
        "int8_products": products * int8_share,
    }
