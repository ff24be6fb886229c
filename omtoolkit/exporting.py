"""Writing firmware, and reading back what it has learned."""

import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from omtoolkit.data import load_or_invent
from omtoolkit.reports import check
from omtoolkit.runs import Run
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, concerning
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError
from omtoolkit.runtime.training.heads import heads
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, selftests, target_named
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.protocol import Job, Order, Target
from omtoolkit.targets.templating import SIGNATURE, require_c_name

Saved = files.PathLike | bytes

# How much of the user's training an export tries, to see whether it diverges.
_TRIED_STEPS, _TRIED_MACS = 200, 2 * 10**9


def export(
    model: Model,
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
) -> list[Path]:
    """Write the firmware that runs the model or, given a plan, trains it. Returns the files.

    The self-test takes the first few samples of `data`, or else noise. The header gets the
    `class_names`, by default those of `data`. Generated C can `start_from` the weights of a run of
    the same plan, or from those that a board saved, as bytes or a file.

    A verdict other than ok is refused, and so is a rate that diverges on `data`. `force` exports
    that rate all the same, and for onert-micro any verdict.
    """
    contents = firmware_files(
        model,
        plan,
        config,
        target,
        name,
        data,
        force=force,
        class_names=class_names,
        start_from=start_from,
    )
    return write_files(contents, folder)


def firmware_files(
    model: Model,
    plan: TrainPlan | None,
    config: TrainConfig | None,
    target: str,
    name: str,
    data: Any,
    *,
    force: bool = False,
    class_names: Sequence[str] | None = None,
    start_from: Saved | Run | None = None,
) -> dict[str, str]:
    """The text of each file that `export` writes, by its name."""
    device = target_named(target)
    require_c_name(name)
    require_exportable(model, plan, config, device, force=force)
    source, job = device.program(model), device.job(model, plan, config) if plan else None
    samples = None if data is None else load_or_invent(model, data)
    first_weights = _first_weights(device, job, start_from)
    if job:
        preconditions.require_trainable(job.program, job.config)
        if job.config.shuffle:
            message = "firmware trains in the order that it is given; shuffle the samples yourself"
            warnings.warn(message, DeviceWarning, stacklevel=3)
        if samples and samples.targets and (problem := _divergence(job, samples, first_weights)):
            if not force:
                raise ToolkitError(f"{problem}, or export it all the same with force=True")
            warnings.warn(problem, DeviceWarning, stacklevel=3)
    examples = selftests.examples(device, source, job, samples, first_weights)
    if job and not examples.lesson:
        message = (
            "the self-test cannot check training, because on its samples the weights change too "
            "little to be seen, or diverge; check the learning rate, and pass data="
        )
        warnings.warn(message, DeviceWarning, stacklevel=3)
    names = tuple(samples.classes or ()) if samples else ()
    if class_names is not None:
        names = _checked_names(class_names, model, device)
    return device.firmware(source, job, Order(name, names, first_weights), examples)


def _checked_names(names: Sequence[str], model: Model, device: Target) -> tuple[str, ...]:
    count = max(heads(device.program(model))[0].classes, 2)  # One sigmoid tells two classes apart.
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) not in (0, count):
        raise ToolkitError(f"class_names must be a list of {count} names, not {names!r}")
    return tuple(map(str, names))


def _divergence(job: Job, data: Dataset, first_weights: Mapping[int, Array]) -> str | None:
    """What is wrong, if the first steps of training on this data diverge."""
    config = job.config
    preconditions.require_suitable_targets(job.program, data, config)
    if not job.selection.ranks:
        return None
    batch_size = min(config.batch_size, len(data))
    batch_macs = batch_size * max(sum(kernel.macs for kernel in job.program.kernels), 1)
    steps = min(max(_TRIED_MACS // batch_macs, 2), _TRIED_STEPS)
    loop = selftests.training_loop(job, data.take(slice(steps * batch_size)), config, first_weights)
    try:
        list(islice(loop.batches(config.epochs), steps))
        if not loop.has_diverged():
            return None
    except DivergedError:
        pass
    return (
        f"training diverges on the data at a learning_rate of {config.learning_rate:g}, and would "
        "on the board too; lower it"
    )


def _first_weights(device: Target, job: Job | None, start: Saved | Run | None) -> dict[int, Array]:
    if start is None:
        return {}
    if device is not GENERATED_C or job is None:
        raise ToolkitError(
            "start_from needs target='c' and the plan that was trained; otherwise export the "
            "trained model itself: run.model, or that of om.load_state"
        )
    with concerning("start_from"):
        return _run_weights(job, start) if isinstance(start, Run) else _saved_weights(job, start)


def _run_weights(job: Job, run: Run) -> dict[int, Array]:
    ours, theirs = SavedState(job), SavedState(run._job)
    if run.target != GENERATED_C.name or ours.trained != theirs.trained:
        raise ToolkitError("this is no run of the same model and plan with target='c'")
    if run.state == "diverged":
        raise ToolkitError("this run diverged; lower the learning rate, and train again")
    return {index: run._checkpoint.weights[index] for index in ours.spans}


def write_files(contents: Mapping[str, str], folder: files.PathLike) -> list[Path]:
    """They replace all files of an earlier export that had the same name."""
    with files.opened(folder) as place:
        paths = [place / file_name for file_name in contents]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        stale = [path for path in earlier_files(place, contents) if path not in paths]
    for path in paths:
        files.require_writable(path)
    for path, content in zip(paths, contents.values(), strict=True):
        files.write_atomically(path, content.encode())
    for path in stale:
        with files.opened(path):
            path.unlink(missing_ok=True)
    return paths


def earlier_files(folder: Path, contents: Mapping[str, str]) -> set[Path]:
    """Those that only the README that is about to be replaced lists."""
    replaced, others = set[str](), set[str]()
    for readme in folder.glob("README_*.md"):
        text = readme.read_text(errors="replace") if readme.is_file() else ""
        cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) if SIGNATURE in text else []
        listed = re.findall(r"`(\w+\.\w+|for_the_runtime/\w+)`", " ".join(cells))
        (replaced if readme.name in contents else others).update(listed)
    return {folder / file_name for file_name in replaced - others}


def require_exportable(
    model: Model,
    plan: TrainPlan | None,
    config: TrainConfig | None,
    device: Target,
    *,
    force: bool = False,
) -> None:
    report = check(model, plan, config, target=device.name)
    if report.verdict == Verdict.OK and device.interprets:
        report = check(model, target=device.name)  # Its predictions run in another mode.
    if report.verdict != Verdict.OK:
        problem = f"the verdict for {device.name} is {report.verdict}: {report.reasons[0]}"
        if not (force and device.can_be_forced):
            raise ToolkitError(problem)
        warnings.warn(problem, DeviceWarning, stacklevel=3)


def _saved_weights(job: Job, saved: Saved) -> dict[int, Array]:
    if isinstance(saved, bytes | bytearray | memoryview):
        return SavedState(job).parse(bytes(saved))
    with files.reading(saved, job.source.model.limits) as content:
        return SavedState(job).parse(content)


def load_state(
    model: Model, saved: Saved, plan: TrainPlan, config: TrainConfig | None = None
) -> Model:
    """The model with the weights that generated C saved, from a file or from the bytes.

    The model, the plan and the config are those that were given to `om.export`. The result is for
    `om.predict` and the like: an int8 model gets a float tail, and other kernel indexes. For new
    firmware that starts from the saved weights, give them to `om.export` as `start_from`.
    """
    job = GENERATED_C.job(model, plan, config)
    return GENERATED_C.trained_model(job, _saved_weights(job, saved))
