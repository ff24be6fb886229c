"""What users do with a model: check it, size it, train it, export it, and so on.

Each public function resolves its arguments into one `Job`, and all that it calls takes that job.
"""

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, target_named
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job


def resolve(
    model: Model,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
    board: Board | None = None,
) -> Job:
    job = target_named(target).job(model, plan, config, board)
    job.require_within_bound()
    return job
