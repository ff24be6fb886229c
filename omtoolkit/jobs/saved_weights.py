"""The weights that generated C saved, or that a run reached, for new firmware to start from."""

from omtoolkit.jobs.runs import Run
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.messages import setting
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.c.slots import saved_bytes
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining

Saved = files.PathLike | bytes


def starting_weights(job: Job, start: Saved | Run | None) -> dict[int, Array]:
    if start is None:
        return {}
    if job.target is not GENERATED_C or job.training is None:
        raise ToolkitError(
            "start_from needs "
            + setting("target", "c")
            + " and the plan that was trained; otherwise export the "
            "trained model itself: run.model, or that of om.load_state"
        )
    with concerning("start_from"):
        if isinstance(start, Run):
            return _run_weights(job.training, start)
        return _saved_weights(job.training, start)


def _run_weights(training: Retraining, run: Run) -> dict[int, Array]:
    ours, theirs = SavedState(training), SavedState(run._job.require_training())
    if run.target != GENERATED_C.name or ours.trained != theirs.trained:
        raise ToolkitError(
            "this is no run of the same model and plan with " + setting("target", "c")
        )
    if run.state == "diverged":
        raise ToolkitError("this run diverged; lower the learning rate, and train again")
    return {index: run._checkpoint.weights[index] for index in ours.spans}


def _saved_weights(training: Retraining, saved: Saved) -> dict[int, Array]:
    if isinstance(saved, bytes | bytearray | memoryview):
        return SavedState(training).parse(saved_bytes(bytes(saved)))
    with files.reading(saved, training.source.model.limits) as content:
        return SavedState(training).parse(saved_bytes(content))


def load_state(
    model: Model, saved: Saved, plan: TrainPlan, config: TrainConfig | None = None
) -> Model:
    """The model with the weights that generated C saved, from a file or from the bytes.

    Those are what `net_saved` gave, or a dump of both slots of `net_store`.
    The model, the plan and the config are those that were given to `om.export`. The result is for
    `om.predict` and the like: an int8 model gets a float tail, and other kernel indexes. For new
    firmware that starts from the saved weights, give them to `om.export` as `start_from`.
    """
    training = GENERATED_C.job(model).with_plan(plan, config).require_training()
    return GENERATED_C.trained_model(training, _saved_weights(training, saved))
