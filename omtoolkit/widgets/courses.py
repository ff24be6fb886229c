"""The steps that the stepper goes through: the interpreter's own, or those of generated C."""

from typing import NamedTuple

from omtoolkit.stepping.interpreter import Interpreter, describe_step
from omtoolkit.tables.generated import c_steps_of
from omtoolkit.targets.protocol import Job


class Stop(NamedTuple):
    """One step on show."""

    phase: str
    kernel_index: int
    title: str
    shown_step: int | None  # The interpreter's step whose tensors go with it.
    timeline_row: int | None = None  # Known only for generated C.
    code: str = ""
    remark: str = ""


def own_course(interpreter: Interpreter) -> list[Stop]:
    return [
        Stop(step.phase, step.kernel_index, describe_step(interpreter.model, step), position)
        for position, step in enumerate(interpreter.steps)
    ]


def course_in_c(interpreter: Interpreter, job: Job) -> list[Stop]:
    places = {step[:2]: position for position, step in enumerate(interpreter.steps)}
    model, stops = interpreter.model, []
    for row, step in enumerate(c_steps_of(job).to_dict("records")):
        phase, index = step["phase"], step["kernel_index"]
        shown = places.get(("forward" if phase == "recompute" else phase, index))
        title = (
            f"{phase} {model.operators[index]}" if index < len(model.operators) else f"the {phase}"
        )
        remark = "" if step["code"] else "It takes no code: the values stay where they lie."
        if isinstance(step["widens"], int):
            title, shown = f"{model.tensors[step['widens']]} becomes float32", None
            remark = "The trained kernels, and all behind them, compute in float32."
        elif isinstance(step["done_by"], int):
            remark = f"It takes no code: the step of kernel {step['done_by']} does its work too."
        elif phase == "recompute":
            remark = "To save RAM these values were dropped, and are now computed again."
        elif phase == "update":
            remark = "It runs after each batch. Stepping changes no weights."
        stops.append(Stop(phase, index, title, shown, row, step["code"], remark))
    return stops
