"""Which rows of a version 1 journal can be trusted."""

import math

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model.digests import digest
from omtoolkit.runtime.support.errors import warn
from omtoolkit.search.workers import TrialOutcome, Workbench

# All that version 1 hashed of the options. It is part of that format, and never changes.
_HASHED_OPTIONS = (
    *("padding", "stride_w", "stride_h", "dilation_w_factor", "dilation_h_factor"),
    *("filter_width", "filter_height", "fused_activation_function", "beta", "alpha", "axis"),
    *("begin_mask", "end_mask", "adjoint_lhs", "adjoint_rhs"),
)
_SAME_SCORE = 1e-3  # Relative. Another CPU rounds otherwise.


def model_digest(model: Model) -> str:
    parts: list[object] = []
    for graph in model.graphs:
        for op in graph.operators:
            options = [op.options.get(name) for name in _HASHED_OPTIONS]
            parts.append([op.opcode, op.inputs, op.outputs, options])
        for tensor in graph.tensors:
            scales = tensor.quantization and tensor.quantization.scales
            parts += [[tensor.type_name, tensor.shape, scales], tensor.buffer or b""]
    return digest(parts)


def is_this_models(outcomes: list[TrialOutcome], bench: Workbench) -> bool:
    """Whether a version 1 journal was made with this model.

    Its digest left out zero points and some options. If the model has any, one row is rerun.
    """
    graphs = bench.task.model.graphs
    is_blind = any(tensor.quantization for graph in graphs for tensor in graph.tensors) or any(
        value and name not in _HASHED_OPTIONS
        for graph in graphs
        for op in graph.operators
        for name, value in op.options.items()
    )
    scored = [outcome for outcome in outcomes if "mse" in outcome.scores]
    if not (is_blind and scored):
        return True
    quickest = min(scored, key=lambda item: (item.request.epochs, -min(item.request.plan.ranks)))
    again = bench.run(quickest.request).scores.get("mse", math.nan)
    return math.isclose(again, quickest.scores["mse"], rel_tol=_SAME_SCORE)


def rightly_scored(outcomes: list[TrialOutcome], bench: Workbench) -> list[TrialOutcome]:
    """The outcomes whose accuracy can be trusted.

    Version 1 took every output for one softmax, which is wrong for sigmoids and for cells.
    """
    scorer = bench.scorer
    if not (outcomes and "accuracy" in scorer.possible_metrics) or all(
        not item.is_yes_or_no and item.head.cells == 1 for item in scorer.classifiers
    ):
        return outcomes
    warn(
        "this journal's accuracies were counted as for a single softmax, which this model's output "
        "is not; its plans are trained again",
        stacklevel=2,
    )
    return []
