"""The learners that a study compares, and what each takes of the board."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omtoolkit.jobs.footprint import LearnerFootprint, footprint
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.learning.features import default_kernel, feature_map, main_kernels, main_path
from omtoolkit.learning.learner import Learner
from omtoolkit.learning.methods import Method, Prototypes, Replay
from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.layers import is_plain
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig, settings_text
from omtoolkit.runtime.training.layer_names import trainable_layers
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import backward_macs, select, trained_layers
from omtoolkit.studies.task import Task
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.hardware.boards import Board

FITS, OVER_BUDGET, SKIPPED, REJECTED = "fits", "over_budget", "skipped", "rejected"
_MOST_FEATURE_KERNELS = 12
_MOST_PER_CLASS, _LEAST_PER_CLASS = 32, 3  # A smaller store holds no sample back for the checks.
_MOST_STEP_MACS = 2_000_000  # An enrolment takes thousands of steps, and a study hundreds of those.
_SIZING_SAMPLES = 24  # Of each old class. More make no learner larger, only slower to build.
_SETTINGS = (
    TrainConfig(learning_rate=0.01, batch_size=16),
    TrainConfig(learning_rate=0.003, batch_size=16),
    TrainConfig(optimizer="sgd", learning_rate=0.1, batch_size=16),  # It keeps no moments in RAM.
)


@dataclass(frozen=True)
class Candidate:
    name: str
    method: Method | None  # None stands for no learning.
    state: str = FITS
    reason: str = ""
    feature_kernel: int | None = None
    trained_layers: int = 0
    ram_bytes: float = math.nan
    flash_bytes: float = math.nan
    learn_seconds: float = math.nan  # For one sample, with the practice that it owes.
    classify_seconds: float = math.nan
    recompute_share: float = 0  # Of `learn_seconds`, where it fits only by recomputing activations.


def candidates_of(task: Task, board: Board, shots: int, methods: Any) -> list[Candidate]:
    """No learning comes first. It is an error if no learner fits the board."""
    source = GENERATED_C.program(task.model)
    task.learner(None, task.old)  # What is wrong for every learner is no reason to reject one.
    if task.old:
        enough = _SIZING_SAMPLES if task.keep_classes else 1
        task = replace(task, old=task.old.take(task.old.places() < enough))
    if methods is None:
        found = [_weighed(task, Prototypes(at), board) for at in _feature_kernels(source)]
        found += _replays(task, source, board, min(shots, int(task.train.places().max()) + 1))
    else:
        found = [_weighed(task, method, board) for method in _checked_methods(methods)]
    if not any(candidate.state == FITS for candidate in found):
        raise _nothing_fits(found)
    cost = footprint(task.model, target=GENERATED_C.name, board=board)
    sizes: dict[str, Any] = {"ram_bytes": cost.ram_bytes, "flash_bytes": cost.flash_bytes}
    return [Candidate("no learning", None, classify_seconds=cost.seconds, **sizes), *_unique(found)]


def _checked_methods(methods: Any) -> list[Method]:
    given = methods if isinstance(methods, list | tuple) else [methods]
    if not given or not all(isinstance(method, Method) for method in given):
        raise ToolkitError(
            f"methods must be a list of om.Prototypes(...) and om.Replay(...), not {methods!r}"
        )
    return list(dict.fromkeys(given))


def _feature_kernels(source: Program) -> list[int]:
    """The default first, then others from all depths of the network up to its last layer."""
    path, default = main_path(source), default_kernel(source)
    layers = [place for place, index in enumerate(path) if is_plain(source, index)]
    stages: dict[object, int] = {}
    for place, index in enumerate(path[: layers[-1]] if layers else path):
        with suppress(ToolkitError):
            found = feature_map(source, index)
            # A layer's activation, or a mean of its output, gives much the same as the layer.
            stage = (sum(layer <= place for layer in layers), found.cells, found.channels)
            if stages.get(stage) != default:
                stages[stage] = index
    others = [index for index in stages.values() if index != default]
    chosen = np.linspace(0, len(others) - 1, min(len(others), _MOST_FEATURE_KERNELS - 1))
    return [default, *(others[round(place)] for place in chosen)]


def _replays(task: Task, source: Program, board: Board, shots: int) -> Iterator[Candidate]:
    """The last 1, 2, 3, 4, 8, 16 ... layers and all. A store that does not fit is halved."""
    layers, form = _weighted_layers(source), GENERATED_C.training_program(source)
    for count in range(1, len(layers) + 1):
        if count > 4 and count.bit_count() > 1 and count < len(layers):
            continue
        plan = _in_full(layers[-count:])
        per_class = min(max(shots, _LEAST_PER_CLASS), _MOST_PER_CLASS)
        if (macs := backward_macs(form, select(form, plan))) > _MOST_STEP_MACS:
            method = Replay(plan, per_class=per_class)
            reason = f"a step takes {macs:,} MACs, which is slow; list it in methods= to try it"
            yield Candidate(_name(method, source), method, SKIPPED, reason, trained_layers=count)
            continue
        for config in _SETTINGS:
            yield (found := _with_store_that_fits(task, Replay(plan, config, per_class), board))
            if found.state == REJECTED:  # Other settings would not mend the plan.
                break


def _with_store_that_fits(task: Task, method: Replay, board: Board) -> Candidate:
    """Or else with the smallest store."""
    found = _weighed(task, method, board)
    if found.state == OVER_BUDGET and method.per_class > _LEAST_PER_CLASS:
        least = _weighed(task, replace(method, per_class=_LEAST_PER_CLASS), board)
        while least.state == FITS and method.per_class // 2 > _LEAST_PER_CLASS:
            method = replace(method, per_class=method.per_class // 2)
            if (halved := _weighed(task, method, board)).state == FITS:
                return halved
        return least
    return found


def _weighed(task: Task, method: Method, board: Board) -> Candidate:
    source = GENERATED_C.program(task.model)
    try:
        learner = task.learner(method, task.old)
        cost = footprint(learner, board=board)
    except ToolkitError as error:
        return Candidate(_name(method, source), method, REJECTED, str(error))
    assert isinstance(cost, LearnerFootprint)
    bounded = _bounded(learner, cost.ram_bytes - (board.ram_bytes or cost.ram_bytes))
    if bounded and (fitted := _weighed(task, bounded, board)).state == FITS:
        return fitted
    excess = board.excess(cost.ram_bytes, cost.flash_bytes)
    return Candidate(
        _name(method, source),
        method,
        OVER_BUDGET if excess else FITS,
        excess,
        learner.design.features.kernel_index,
        _trained_layers(learner),
        cost.ram_bytes,
        cost.flash_bytes,
        cost.seconds,
        board.seconds(cost.classify_instructions),
        cost.recompute_instructions / cost.instructions,
    )


def _weighted_layers(source: Program) -> list[list[int]]:
    """For each layer that has any and that leads to the classes, its kernels with weights."""
    form = GENERATED_C.training_program(source)
    weighted = main_kernels(form).intersection(form.trainable)
    found = ([k for k in own if k in weighted] for own in trainable_layers(form).values())
    return [kernels for kernels in found if kernels]


def _in_full(layers: Sequence[Sequence[int]]) -> TrainPlan:
    return TrainPlan({index: Rank.ALL for kernels in layers for index in kernels})


def _bounded(learner: Learner, excess_bytes: int) -> Replay | None:
    """Its method with so much less RAM, if recomputing activations might save that."""
    method, network = learner.method, learner.design.network
    if excess_bytes <= 0 or not (isinstance(method, Replay) and network):
        return None
    schedule, config = LearnerJob(learner).lowering.schedule, network.training.config
    bound_bytes = schedule.peak_bytes - excess_bytes
    if config.max_ram_bytes or bound_bytes < schedule.floor_bytes:
        return None
    return replace(method, config=replace(config, max_ram_bytes=bound_bytes))


def _trained_layers(learner: Learner) -> int:
    network = learner.design.network
    return trained_layers(network.training.program, network.training.selection) if network else 0


def _name(method: Method, source: Program) -> str:
    operators, at = source.graph.operators, method.at
    place = operators[at] if isinstance(at, int) and at < len(operators) else repr(at)
    where = "" if at is None else f" at {place}"
    if isinstance(method, Prototypes):
        return "Prototypes" + where
    layers, trained = _weighted_layers(source), f"'{method.plan}'"
    for count in range(1, len(layers) + 1):
        if method.plan.ranks == _in_full(layers[-count:]).ranks:
            trained = "all layers" if count == len(layers) else counted(count, "layer")
    settings = settings_text(method.config or TrainConfig())
    settings += ", recomputing" * bool(method.config and method.config.max_ram_bytes)
    return f"Replay of {trained}{where} ({settings}, {method.per_class} a class)"


def _unique(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """Methods that a caller lists may differ in a setting that their names leave out."""
    for position, candidate in enumerate(candidates):
        earlier = sum(other.name == candidate.name for other in candidates[:position])
        yield replace(candidate, name=f"{candidate.name} #{earlier + 1}") if earlier else candidate


def _nothing_fits(candidates: Sequence[Candidate]) -> ToolkitError:
    too_large = [candidate for candidate in candidates if candidate.state == OVER_BUDGET]
    if not too_large:
        return ToolkitError(
            f"no learner can be built; {candidates[0].name}: {candidates[0].reason}"
        )
    smallest = dict.fromkeys(
        min(too_large, key=lambda candidate: getattr(candidate, size))
        for size in ("ram_bytes", "flash_bytes")
    )
    needs = (
        f"{c.name} takes {c.ram_bytes:,} bytes of RAM and {c.flash_bytes:,} of flash, which is "
        + c.reason
        for c in smallest
    )
    return ToolkitError("no learner fits the board. The smallest: " + "; ".join(needs))
