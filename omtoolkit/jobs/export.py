"""Writing firmware."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from omtoolkit.data import load_or_invent
from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.folders import write_files
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.jobs.runs import Run
from omtoolkit.jobs.saved_weights import starting_weights
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.support.messages import action, setting
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, selftests
from omtoolkit.targets.c.slots import Saved
from omtoolkit.targets.common_rules import hybrid_warnings
from omtoolkit.targets.protocol import Job, Order
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.templating import require_c_name
from omtoolkit.targets.verdicts import Verdict

# How much of the user's training an export tries, to see whether it diverges.
_TRIED_STEPS, _TRIED_MACS = 200, 2 * 10**9
_OR_FORCE = action("force", ", or export it all the same with force=True")


def export(
    model: Model | Learner,
    folder: files.PathLike,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
    name: str = "net",
    data: Any = None,
    force: bool = False,
    class_names: Sequence[str] | None = None,
    start_from: Saved | Run | None = None,
    package: str | None = None,
) -> list[Path]:
    """Write the firmware that runs the model or, given a plan, trains it. Returns the files.

    A learner is written as it stands, so that `net_init` starts from what it has learned.

    The self-test takes the first few samples of `data`, or else noise. The header gets the
    `class_names`, by default those of `data`. Generated C can `start_from` the weights of a run of
    the same plan, or from those that a board saved, as bytes or a file.

    For generated C, `package` lays the folder out as a library of "cmake", "arduino", "platformio",
    "zephyr" or "esp-idf".

    A verdict other than ok is refused, and so is a rate that diverges on `data`. `force` exports
    that rate all the same, and for onert-micro any verdict.
    """
    if isinstance(model, Learner):
        require_c_name(name)
        if start_from is not None:
            raise ToolkitError(
                "a learner is exported as it stands; give the bytes to its load first"
            )
        contents = LearnerJob(model, plan, config, target).files(name, data, class_names, package)
    else:
        job = resolve(model, plan, config, target=target)
        contents = firmware_files(
            job,
            name,
            data,
            force=force,
            class_names=class_names,
            start_from=start_from,
            package=package,
        )
    return write_files(contents, folder, is_package=package is not None)


def firmware_files(
    job: Job,
    name: str,
    data: Any,
    *,
    force: bool = False,
    class_names: Sequence[str] | None = None,
    start_from: Saved | Run | None = None,
    package: str | None = None,
) -> dict[str, str]:
    """The text of each file that `export` writes, by its name."""
    require_c_name(name)
    if package is not None and not job.target.packages:
        raise ToolkitError("only generated C comes as a package; give target='c'")
    require_exportable(job, force=force)
    for warning in hybrid_warnings(job.source):
        warn(warning, DeviceWarning, stacklevel=3)
    samples = None if data is None else load_or_invent(job.model, data)
    first_weights, training = starting_weights(job, start_from), job.training
    if training:
        preconditions.require_trainable(training.program, training.config)
        if training.config.shuffle:
            message = "firmware trains in the order that it is given; shuffle the samples yourself"
            warn(message, DeviceWarning, stacklevel=3)
        if (
            samples
            and samples.targets
            and (problem := _divergence(training, samples, first_weights))
        ):
            if not force:
                raise ToolkitError(problem + _OR_FORCE)
            warn(problem, DeviceWarning, stacklevel=3)
    examples = selftests.examples(job, samples, first_weights)
    if training and not examples.lesson:
        message = (
            "the self-test cannot check training, because on its samples the weights change too "
            "little to be seen, or diverge; check the learning rate, and "
            + action("give_data", "pass data=")
        )
        warn(message, DeviceWarning, stacklevel=3)
    names = tuple(samples.classes or ()) if samples else ()
    if class_names is not None:
        names = _checked_names(class_names, job)
    return job.target.firmware(job, Order(name, names, first_weights, package), examples)


def _checked_names(names: Sequence[str], job: Job) -> tuple[str, ...]:
    count = max(signature(job.source).main_head.classes, 2)  # One sigmoid tells two classes apart.
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) not in (0, count):
        raise ToolkitError(f"class_names must be a list of {count} names, not {names!r}")
    return tuple(map(str, names))


def _divergence(
    training: Retraining, data: Dataset, first_weights: Mapping[int, Array]
) -> str | None:
    """What is wrong, if the first steps of training on this data diverge."""
    config = training.config
    preconditions.require_suitable_targets(training.program, data, config)
    if not training.selection.ranks:
        return None
    batch_size = min(config.batch_size, len(data))
    batch_macs = batch_size * max(sum(kernel.macs for kernel in training.program.kernels), 1)
    steps = min(max(_TRIED_MACS // batch_macs, 2), _TRIED_STEPS)
    loop = selftests.training_loop(
        training, data.take(slice(steps * batch_size)), config, first_weights
    )
    try:
        list(islice(loop.batches(config.epochs), steps))
        if not loop.has_diverged():
            return None
    except DivergedError:
        pass
    rate = setting(
        "learning_rate", config.learning_rate, f"a learning_rate of {config.learning_rate:g}"
    )
    return "training diverges on the data at " + rate + ", and would on the board too; lower it"


def require_exportable(job: Job, *, force: bool = False) -> None:
    report, device = check_job(job), job.target
    if report.verdict == Verdict.OK and job.training and device.interprets:
        report = check_job(job.inference)  # Its predictions run in another mode.
    if report.verdict != Verdict.OK:
        problem = f"the verdict for {device.name} is {report.verdict}: " + report.reasons[0]
        if not (force and device.can_be_forced):
            raise ToolkitError(problem)
        warn(problem, DeviceWarning, stacklevel=3)
