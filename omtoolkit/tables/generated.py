"""Generated C: its steps with their code, and what it takes on each core."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from omtoolkit.jobs import resolve
from omtoolkit.jobs.footprint import Footprint, LearnerFootprint, footprint_of, learner_footprint
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.jobs.memory import memory_of
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.listing import listing
from omtoolkit.targets.hardware.boards import Board, board_or_default
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.protocol import Job


def c_steps(
    model: Model, plan: TrainPlan | None = None, config: TrainConfig | None = None
) -> pd.DataFrame:
    """A row for each step of generated C, as in `om.memory`'s timeline, with its `code`.

    That is the step's function in net.c, or empty if it takes none. `done_by` is the kernel whose
    step does this one's work too, and `widens` a tensor that it turns into float32. Training has
    one more row, for the update after each batch.
    """
    return c_steps_of(resolve(model, plan, config, target=GENERATED_C.name))


def c_steps_of(job: Job) -> pd.DataFrame:
    timeline = memory_of(job).timeline[
        ["phase", "kernel_index", "operator", "layer", "total_bytes"]
    ]
    if job.training:
        update = ("update", len(job.model.operators), "update", "", job.schedule.step_bytes[-1])
        timeline.loc[len(timeline)] = update
    own = pd.DataFrame(listing(lowered(job)), timeline.index, ["done_by", "widens", "code"])
    return timeline.join(own.astype({"done_by": "Int64", "widens": "Int64"}))


def cores(
    model: Model | Learner,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    board: Board | None = None,
) -> pd.DataFrame:
    """The estimates of `om.footprint` for generated C on each core, at the board's clock.

    For a learner, `seconds` is for learning one sample, and there are `classify_seconds` too.
    """
    if isinstance(model, Learner):
        job = LearnerJob(model, plan, config)
        return cores_of(lambda each: learner_footprint(job.on(each)), board_or_default(board))
    own = resolve(model, plan, config, target=GENERATED_C.name, board=board)
    return cores_of(lambda each: footprint_of(own.on(each)), own.board)


def cores_of(cost_on: Callable[[Board], Footprint], board: Board) -> pd.DataFrame:
    rows = []
    for core in CORES:
        cost = cost_on(replace(board, core=core))
        row = {"core": core, "instructions": cost.instructions, "seconds": cost.seconds}
        if isinstance(cost, LearnerFootprint):
            row["classify_seconds"] = board.seconds(cost.classify_instructions)
        rows.append(
            row | {name: getattr(cost, name) for name in ("ram_bytes", "flash_bytes", "fits")}
        )
    return pd.DataFrame(rows)
