"""The weights that generated C saved, or that a run reached, for new firmware to start from."""

from omtoolkit.jobs.runs import Run
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, concerning, warn_caller
from omtoolkit.runtime.support.messages import setting
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import first_meaning
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.c.slots import Saved, reading_saved
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining


def starting_weights(job: Job, start: Saved | Run | None) -> dict[int, Array]:
    if start is None:
        return {}
    if job.target is not GENERATED_C or job.training is None or job.plan is None:
        raise ToolkitError(
            "start_from needs "
            + setting("target", "c")
            + " and the plan that was trained; otherwise export the "
            "trained model itself: run.model, or that of om.load_state"
        )
    with concerning("start_from"):
        if isinstance(start, Run):
            return _run_weights(job.training, start)
        training, weights = _saved_weights(job, start)
        if training is not job.training:
            saved_for = f"the plan '{TrainPlan(training.selection.ranks)}'"
            cause = f"it was saved when '{job.plan}' meant {saved_for}"
            if not weights.keys() <= SavedState(job.training).spans.keys():
                raise ToolkitError(f"{cause}; give that plan")
            warn_caller(
                f"start_from: {cause}. The new firmware trains more, so it does not load the old "
                "firmware's saved states; with that plan it would"
            )
        return weights


def _run_weights(training: Retraining, run: Run) -> dict[int, Array]:
    ours, theirs = SavedState(training), SavedState(run._job.require_training())
    if run.target != GENERATED_C.name or ours.trained != theirs.trained:
        raise ToolkitError(
            "this is no run of the same model and plan with " + setting("target", "c")
        )
    if run.state == "diverged":
        raise ToolkitError("this run diverged; lower the learning rate, and train again")
    return {index: run._checkpoint.weights[index] for index in ours.spans}


def _saved_weights(job: Job, saved: Saved) -> tuple[Retraining, dict[int, Array]]:
    """The weights, and the training that they were saved from."""
    with reading_saved(saved, job.model.limits) as content:
        return _parsed(job, content)


def _parsed(job: Job, content: bytes) -> tuple[Retraining, dict[int, Array]]:
    """Older firmware left loops and embeddings alone, even where its plan spanned them."""
    training = job.require_training()
    assert job.plan
    if not SavedState(training).format.is_sealed(content):
        plan = first_meaning(training.program, job.plan)
        earlier = job.with_plan(plan, job.config).require_training() if plan else training
        training = earlier if SavedState(earlier).format.is_sealed(content) else training
    return training, SavedState(training).parse(content)


def load_state(
    model: Model, saved: Saved, plan: TrainPlan, config: TrainConfig | None = None
) -> Model:
    """The model with the weights that generated C saved, from a file or from the bytes.

    Those are what `net_saved` gave, or a dump of both slots of `net_store`.
    The model, the plan and the config are those that were given to `om.export`. The result is for
    `om.predict` and the like: an int8 model gets a float tail, and other kernel indexes. For new
    firmware that starts from the saved weights, give them to `om.export` as `start_from`.
    """
    job = GENERATED_C.job(model).with_plan(plan, config)
    return GENERATED_C.trained_model(*_saved_weights(job, saved))
