"""What a device makes of a model. A target is what will run it."""

from collections.abc import Iterable

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import require_choice
from omtoolkit.runtime.support.messages import action, setting
from omtoolkit.targets import tflite_micro
from omtoolkit.targets.any_device import AnyDevice
from omtoolkit.targets.c import GeneratedC
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.onert_micro import OnertMicro
from omtoolkit.targets.preparing import revised
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.remedies import Remedies
from omtoolkit.targets.verdicts import Finding, by_severity

ONERT_MICRO, GENERATED_C = OnertMicro(), GeneratedC()
_BY_NAME = {target.name: target for target in (ONERT_MICRO, GENERATED_C, AnyDevice(ONERT_MICRO))}

TARGETS = tuple(_BY_NAME)
DEVICES = (ONERT_MICRO.name, GENERATED_C.name)  # The targets that have firmware.
DEFAULT_TARGET = ONERT_MICRO.name


def target_named(name: str) -> Target:
    require_choice("target", name, TARGETS)
    return _BY_NAME[name]


def _remedies(source: Program) -> Remedies:
    return Remedies(source, (GENERATED_C, ONERT_MICRO))


def with_remedies(found: Iterable[Finding], job: Job) -> list[Finding]:
    return job.source.derived(_remedies).added(found, job.target, job.training)


def _instead_of_tflite_micro(model: Model) -> str:
    """The end of a warning, with what is seen to work for a file that has open shapes."""
    prepared = revised(ONERT_MICRO.job(model), for_training=False).model
    if not tflite_micro.refusals(GENERATED_C.program(prepared)):
        return "; " + action("prepare", "om.prepare(model)") + " mends this"
    runs = not any(GENERATED_C.findings(GENERATED_C.job(model)))
    return "; " + setting("target", GENERATED_C.name) + " runs it as it is" if runs else ""


def preset_warning(program: Program) -> str:
    """A warning if the runtime whose arithmetic the program has would give other results, or ""."""
    if program.arithmetic.is_tflite_micro:
        reasons = tflite_micro.refusals(program)
        others = f" (the first of {len(reasons)} reasons)" if len(reasons) > 1 else ""
        remedy = _instead_of_tflite_micro(program.model) if program.model.fixed_on_load else ""
        return reasons[0] + others + remedy if reasons else ""
    job = Job(ONERT_MICRO, program, Board())  # With the program's own rounding.
    found = (*ONERT_MICRO.findings(job), *ONERT_MICRO.file_findings(job))
    gravest = with_remedies(by_severity(found)[:1], job)
    return gravest[0].reason + " (om.check lists all such kernels)" if gravest else ""
