"""A plan, applied to one model."""

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.layers import described, layer_of
from omtoolkit.runtime.program import Program, Selection, row_count
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import DEQUANTIZE
from omtoolkit.runtime.training.layer_names import (
    in_layers_words,
    kernels_named,
    layer_ranks,
    weighted_kernels_named,
)
from omtoolkit.runtime.training.plan import TrainPlan

COMPUTED_WEIGHTS = (
    "weights that the graph computes, as from float16, cannot be trained; "
    + DEQUANTIZE
    + " makes them float32 constants"
)


def select(program: Program, plan: TrainPlan) -> Selection:
    program.require_data()
    if not isinstance(plan, TrainPlan):
        raise ToolkitError(f"expected a plan such as om.TrainPlan({{2: 'all'}}), not {plan!r}")
    count, last = len(program.kernels), plan.num_train_layers
    if last is None:
        ranks = _by_index(program, plan)
        for index in ranks.keys() - program.learnable.keys():
            raise ToolkitError(_why_not_trainable(program, index))
        first = min(ranks)
    elif last > count:
        verb = "is" if count == 1 else "are"
        raise ToolkitError(f"the plan trains the last {last} kernels, but there {verb} {count}")
    else:
        first = count - last if last else 0
        ranks = {index: Rank.ALL for index in program.trainable if index >= first}
    parameters = {index: program.parameters(index, rank) for index, rank in ranks.items()}
    return Selection(first, last is not None, ranks, parameters)


def _by_index(program: Program, plan: TrainPlan) -> dict[int, Rank]:
    ranks = plan.ranks
    for name, rank in plan.named_ranks.items():
        named = layer_ranks(program, kernels_named(program, name), rank)
        for index in sorted(named.keys() & ranks.keys()):
            raise ToolkitError(f"the plan lists kernel {index} twice, once as {name!r}")
        ranks = dict(sorted((ranks | named).items()))
    return ranks


def resolved(program: Program, plan: TrainPlan, selection: Selection) -> TrainPlan:
    """The plan with its kernels' indexes. It prints by layer where that is clearer."""
    return plan.with_ranks(selection.ranks, in_layers_words(program, selection.ranks))


def first_meaning(program: Program, plan: TrainPlan) -> TrainPlan | None:
    """What the plan trained while only plain layers could learn. Stored states may be of that."""
    is_last_n = plan.num_train_layers is not None
    implied = dict(select(program, plan).ranks) if is_last_n else {}
    for name, rank in plan.named_ranks.items():
        implied |= dict.fromkeys(weighted_kernels_named(program, name), rank)
    ranks = {index: rank for index, rank in implied.items() if index in program.plain_layers}
    ranks |= {} if is_last_n else plan.ranks
    return TrainPlan(ranks) if ranks else None


def has_computed_weights(program: Program, start: int = 0) -> bool:
    """Whether a layer from kernel `start` on takes its weights from another kernel."""
    return any(
        kernel.trainable and kernel.node.operator.index not in program.trainable
        for kernel in program.kernels[start:]
    )


def _why_not_trainable(program: Program, index: int) -> str:
    choices = ", ".join(map(str, program.learnable)) or "none"
    if index >= len(program.kernels):
        problem = f"the plan lists kernel {index}, but the model has {len(program.kernels)}"
    else:
        problem = f"the plan lists {described(program, index)}, which has nothing to train"
    remedy = "; " + COMPUTED_WEIGHTS if has_computed_weights(program) else ""
    return f"{problem}; the kernels with weights are: {choices}" + remedy


def backward_macs(program: Program, selection: Selection) -> int:
    """Multiply-accumulates for one sample: input gradients, and the trained rows' gradients."""
    total = sum(kernel.macs for kernel in program.kernels[selection.first + 1 :])
    for index, rank in selection.ranks.items():
        kernel = program.kernels[index]
        for slot in program.learnable[index].weights[:1]:
            rows = row_count(kernel.node.input(slot))
            total += kernel.macs * len(rank.rows(rows)) // rows
    return total


def trained_layers(program: Program, selection: Selection) -> int:
    """How many of the layers that the user wrote have something to learn."""
    learning = (item.kernel_index for item in selection.all_parameters() if item.rows)
    return len({layer_of(program)[index].name for index in learning})


def trained_weights(selection: Selection) -> int:
    """How many values the plan trains, biases included. A tensor that layers share counts once."""
    return sum({p.tensor: p.trained_values for p in selection.all_parameters() if p.rows}.values())
