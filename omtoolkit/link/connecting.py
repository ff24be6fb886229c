"""`om.connect`: from an address to a device, if its firmware is that of the model."""

import math
import os
from numbers import Real
from typing import Any

from omtoolkit.learning.learner import Learner
from omtoolkit.link.connection import Connection
from omtoolkit.link.learner_device import LearnerDevice
from omtoolkit.link.lines import Line, LinkError, SerialLine
from omtoolkit.link.model_device import ModelDevice
from omtoolkit.link.session import Session
from omtoolkit.link.timing import MEASURED
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_count
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.learners.link import learner_identity
from omtoolkit.targets.c.packages.link import identity
from omtoolkit.targets.hardware.boards import Board, board_or_default


def connect(
    address: files.PathLike,
    model: Model | Learner,
    *,
    baudrate: int = 115_200,
    timeout: float = 5,
    board: Board | None = None,
) -> Any:
    """Talk to a board whose firmware calls `net_link_poll`. Use the device in a `with`.

    address: a port, as "/dev/ttyACM0" or "COM3", or any URL that pyserial takes.
    model: the model or the learner that was exported. Other firmware is refused.
    timeout: the seconds of silence after which a call fails, besides the time for its work.
    board: its core and clock, for the estimates and for that time.
    """
    if not isinstance(address, str | os.PathLike):
        raise ToolkitError(f"address must be a port's name or a URL, not {address!r}")
    require_subject(model)
    board, baudrate = board_or_default(board), require_count("baudrate", baudrate)
    line = SerialLine(os.fspath(address), baudrate, checked_timeout(timeout))
    return device_on(line, model, board, timeout, MEASURED)


def require_subject(model: object) -> None:
    if not isinstance(model, Model | Learner):
        raise ToolkitError(f"expected a model or an om.Learner, not a {type(model).__name__}")


def checked_timeout(timeout: Any) -> float:
    if not (isinstance(timeout, Real) and 0 < float(timeout) < math.inf):
        raise ToolkitError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return float(timeout)


def device_on(
    line: Line, subject: Model | Learner, board: Board, timeout_seconds: float, basis: str
) -> ModelDevice | LearnerDevice:
    """It closes the line if it fails."""
    session = Session(line, timeout_seconds)
    try:
        connection = Connection(session)
        about = connection.about
        if problem := _mismatch(about, subject):
            raise LinkError(f"{line.name} {problem}")
        if isinstance(subject, Learner):
            return LearnerDevice(connection, subject, board, basis)
        plan = TrainPlan.parse(about["plan"]) if "plan" in about else None
        job = GENERATED_C.job(subject, plan, TrainConfig(**about.get("config", {})), board)
        return ModelDevice(connection, job, basis)
    except BaseException:
        session.close()
        raise


def _mismatch(about: dict[str, Any], subject: Model | Learner) -> str:
    model = subject.model if isinstance(subject, Learner) else subject
    if about["digest"] != identity(model):
        what = "other weights or layers" if about["name"] == model.name else repr(about["name"])
        return (
            f"has the firmware of another model ({what}) than {model.name!r}; connect with the "
            "model that was exported, or export this one and flash it"
        )
    if not isinstance(subject, Learner):
        return "runs a learner of this model; connect with that om.Learner" * ("learner" in about)
    if "learner" not in about:
        return "runs this model without a learner; connect with the model, or export the learner"
    if about["learner"] != learner_identity(subject.design):
        return (
            "runs another learner of this model: its features, method or classes differ. Connect "
            "with one that is built as the exported one was"
        )
    return ""
