"""What the prices are fitted to: each step's counts of work, beside what an emulator measured."""

import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.quant import quantize
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.targets import GENERATED_C, ONERT_MICRO
from omtoolkit.targets.c import estimates as c_costs, lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.learners import estimates as learner_costs
from omtoolkit.targets.c.learners.emulated import EmulatedLearner
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.costs import CODE, INSTRUCTIONS, STACK, Work
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.hardware.emulator import Machine
from omtoolkit.targets.hardware.toolchains import run_in, toolchain_for
from omtoolkit.targets.onert_micro import estimates as onert_costs
from omtoolkit.targets.protocol import Job, Order
from omtoolkit.targets.retraining import Retraining
from scripts.cost_tasks import Task, task
from tests.targets.c.recurrent_tasks import recurrent_tasks

ROOT = Path(__file__).parents[1]
CORPUS = Path(os.environ.get("OMTOOLKIT_CORPUS", ROOT.parent / "shared"))
CACHE = Path(tempfile.gettempdir(), "omtoolkit-prices")
_REAL_MODELS = (
    "converted/*.tflite",
    "models/*_int8.tflite",
    "models/*_fp32.tflite",
    "modern/*.tflite",
)
_MOST_SOFT_FLOAT_MACS = 1_500_000  # Each takes some 70 instructions.
_LEARNER_CALLS = ("learn", "classify", "practice")

Figures = dict[str, Any]  # What an emulator measured, as JSON.


class Row(NamedTuple):
    """One step of one task."""

    core: str
    unit: str
    work: Work
    measured: float


def real_tasks() -> Iterator[Task]:
    yield from (Task(*item) for item in recurrent_tasks())
    for path in sorted(path for pattern in _REAL_MODELS for path in CORPUS.glob(pattern)):
        model = om.load(path)
        if om.check(model, target="c").verdict == "ok":
            yield Task(model, None, om.TrainConfig())
            layers = [*GENERATED_C.training_program(GENERATED_C.program(model)).trainable]
            plan = om.TrainPlan(dict.fromkeys(layers[-3:] or [0], "all"))
            if layers and om.check(model, plan, target="c").verdict == "ok":
                loss = GENERATED_C.job(model, plan).require_training().config.loss
                yield Task(model, plan, om.TrainConfig(loss=loss, batch_size=2))


def attention_tasks() -> Iterator[Task]:
    """The seeded networks have no attention or normalization, and the corpus has only one."""
    folder = ROOT / "tests" / "recordings" / "attention"
    for name in ("causal_tokens", "dot_attention", "layer_norm", "activations"):
        real, stored = (om.load(folder / f"{name}_{form}.tflite") for form in ("f32", "int8"))
        plan = om.TrainPlan(dict.fromkeys(GENERATED_C.program(real).trainable, "all"))
        yield Task(real, None, om.TrainConfig())
        yield Task(stored, None, om.TrainConfig())
        yield Task(real, plan, om.TrainConfig(loss="mse", batch_size=2))


def invented_targets(job: Retraining, count: int, position: int = 0) -> Array:
    head, rng = signature(job.program).heads[position], np.random.default_rng(0)
    if LOSSES[job.config.loss].metric != "cross_entropy":
        return rng.uniform(size=(count, head.size)).astype(np.float32)
    labels = rng.integers(head.classes, size=(count, head.cells))
    return head.from_cells((labels[..., None] == np.arange(head.classes)).astype(np.float32))


@cache
def _compiler_version(core: str) -> str:
    return run_in(ROOT, toolchain_for(CORES[core]).compiler, "--version")


def _cached(measure: Callable[[], Figures], core: str, source: str, x: Iterable[Array]) -> Figures:
    """The same C on the same samples is built and run only once, across runs of the script."""
    digest = hashlib.sha256(f"{_compiler_version(core)}{CORES[core].flags}{source}".encode())
    for array in x:
        digest.update(array.tobytes())
    path = CACHE / f"{digest.hexdigest()}.json"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(measure()))
        unfinished.replace(path)
    return json.loads(path.read_text())


def _sizes(machine: Machine) -> Figures:
    return {
        "flash_bytes": machine.flash_bytes,
        "function_bytes": machine.function_bytes,
        "stack_bytes": machine.stack_bytes + machine.static_ram_bytes,
    }


def _run(library: Library, core: str, arrays: Sequence[Array]) -> Figures:
    firmware = EmulatedLibrary(library, core)
    for sample in zip(*arrays, strict=True):
        (firmware.train if library.training else firmware.predict)(*sample)
    return {"counts": firmware.machine.counts, **_sizes(firmware.machine)}


def _samples(job: Job, count: int) -> list[Array]:
    """The inputs and then any targets, as firmware takes them."""
    if not (training := job.training):
        return [*random_inputs(job.source, count)]
    pairs = zip(random_inputs(training.program, count), job.source.inputs, strict=True)
    inputs = [x if x.dtype == tensor.dtype else quantize(x, tensor) for x, tensor in pairs]
    outputs = range(len(job.source.outputs))
    targets = [training.device_targets(invented_targets(training, count, n), n) for n in outputs]
    return [*inputs, *targets]


def task_rows(source: int | Task, cores: Sequence[str]) -> list[Row]:
    """`source` may be the seed of a task."""
    warnings.simplefilter("ignore")
    model, plan, config = task(source, "c") if isinstance(source, int) else source
    program, rows = GENERATED_C.program(model), []
    resolved = GENERATED_C.job(model, plan, config)
    job = resolved.training
    lowering, count = lowered(resolved), config.batch_size if job else 1
    steps, table_bytes = c_costs.workload(lowering)
    arrays = _samples(resolved, count)
    weighing = (kernel for kernel in program.kernels if kernel.macs)
    float_macs = sum(k.macs for k in weighing if job or k.node.outputs[0].dtype.kind == "f")
    library = Library(lowering, Order())
    text = library.header + library.source
    for core in cores:
        if not CORES[core].has_fpu and float_macs > _MOST_SOFT_FLOAT_MACS:
            continue
        seen = _cached(partial(_run, library, core, arrays), core, text, arrays)
        counts, code_bytes = seen["counts"], seen["function_bytes"]
        # The step without a name has what the others leave.
        counts[""] = sum(counts.values()) - sum(counts.get(step.function, 0) for step in steps)
        in_steps = sum(code_bytes.get(step.function, 0) for step in steps)
        code_bytes[""] = seen["flash_bytes"] - table_bytes - in_steps
        for _, name, instructions, code in steps:
            rows.append(Row(core, INSTRUCTIONS, instructions, counts.get(name, 0) / count))
            rows.append(Row(core, CODE, code, code_bytes.get(name, 0)))
        rows.append(Row(core, STACK, c_costs.stack_work(lowering, steps), seen["stack_bytes"]))
    return rows


def _teach(library: LearnerLibrary, core: str, x: Sequence[Array]) -> Figures:
    firmware, samples = EmulatedLearner(library, core), [*zip(*x, strict=True)]
    for sample in samples:
        firmware.learn(sample, 0)
    firmware.practice(1)
    firmware.classify(samples[0])
    return {name: firmware.calls[name][-1].instructions for name in _LEARNER_CALLS} | _sizes(
        firmware.machine
    )


def learner_rows(learner: om.Learner, cores: Sequence[str]) -> list[Row]:
    """The learner's own work, which is all but the kernels' steps."""
    job, rows = LearnerJob(learner), []
    work, x = learner_costs.workload(job.lowering), random_inputs(learner.design.source, 3)
    library = job.library()
    for core in cores:
        seen = _cached(partial(_teach, library, core, x), core, library.source, x)
        for name, activity in zip(_LEARNER_CALLS, work, strict=False):
            counts = seen[name]
            measured = sum(counts.values()) - sum(counts.get(step.name, 0) for step in work.steps)
            rows += [Row(core, INSTRUCTIONS, activity.own, measured)] * bool(activity.own)
        in_steps = sum(seen["function_bytes"].get(step.name, 0) for step in work.steps)
        measured = seen["flash_bytes"] - work.table_bytes - in_steps
        rows.append(Row(core, CODE, work.own_code, measured))
        rows.append(Row(core, STACK, learner_costs.STACK_WORK, seen["stack_bytes"]))
    return rows


def recorded_task(seen: dict[str, Any]) -> Task:
    if "seed" in seen:
        return task(seen["seed"], "onert-micro")
    return Task(
        om.prepare(om.load(om.examples.MOTION_FOLDER / seen["model"])).model, None, om.TrainConfig()
    )


def recorded_rows(line: str) -> list[Row]:
    warnings.simplefilter("ignore")
    seen = json.loads(line)
    model, plan, config = recorded_task(seen)
    job = ONERT_MICRO.job(model, plan, config).training
    measured = {("forward", index): count for index, count in enumerate(seen["forward"])}
    if job:
        backward = enumerate(seen["backward"], job.selection.first)
        measured |= {("backward", index): count for index, count in backward}
        measured["loss", None] = seen["loss"]
        measured["update", None] = seen["sums"] + seen["update"] / config.batch_size
    measured["input", None] = seen["instructions_per_sample"] - sum(measured.values())
    work = onert_costs.work(ONERT_MICRO.program(model), job)
    linked = onert_costs.linked(ONERT_MICRO.program(model), job)
    rows = [Row(seen["core"], INSTRUCTIONS, work[key], measured[key]) for key in work]
    return [*rows, Row(seen["core"], CODE, linked, seen["code_bytes"])]
