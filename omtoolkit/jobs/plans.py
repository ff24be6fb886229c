"""A plan in other terms, for one model."""

from contextlib import suppress

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named


def as_ranks(model: Model, plan: TrainPlan, *, target: str | None = None) -> TrainPlan:
    """A plan of ranks by kernel index that trains the same weights. Its peak is never higher.

    Only generated C trains layers whose weights are unpacked first, as from float16. Without a
    `target` they are listed only where the plan is of no use on the default target.
    """
    ranks = {}
    if target is None:
        with suppress(ToolkitError):
            ranks = select(target_named(DEFAULT_TARGET).job(model).trained_form, plan).ranks
    if not ranks:
        job = (GENERATED_C if target is None else target_named(target)).job(model)
        ranks = select(job.trained_form, plan).ranks
    if not ranks:
        raise ToolkitError(f"the plan '{plan}' trains no weights")
    return TrainPlan(ranks)
