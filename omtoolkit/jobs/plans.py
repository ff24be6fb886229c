"""A plan in other terms, for one model."""

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets import GENERATED_C


def as_ranks(model: Model, plan: TrainPlan) -> TrainPlan:
    """A plan of ranks by kernel index that trains the same weights. Its peak is never higher.

    It lists the layers that only generated C trains as well, such as loops and float16 layers.
    """
    ranks = select(GENERATED_C.training_program(compile_model(model)), plan).ranks
    if not ranks:
        raise ToolkitError(f"the plan '{plan}' trains no weights")
    return TrainPlan(ranks)
