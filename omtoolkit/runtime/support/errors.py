"""What the toolkit raises and warns."""

import inspect
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral

from omtoolkit.runtime.support.messages import Message
from omtoolkit.runtime.support.scalars import plain

_WORDING = "omtoolkit_message"


class ToolkitError(Exception):
    """Something that the user can put right. The message says what.

    One that names an argument or an action is a `Message`, so that a widget can name its control.
    """


class UnsupportedError(ToolkitError):
    """A well-formed kernel that the toolkit cannot run. Its model still opens."""


class DeviceWarning(UserWarning):
    """The device would not do what the toolkit just did."""


def warn(message: str, category: type[Warning] = UserWarning, *, stacklevel: int) -> None:
    """Like `warnings.warn`, for text that may be a `Message`.

    The warning's argument is a plain string, because pytest-xdist crashes on any subclass of str.
    """
    warning = category(str.__str__(message))
    warning.__dict__[_WORDING] = message
    warnings.warn(warning, stacklevel=stacklevel + 1)  # noqa: TID251


def message_of(problem: object) -> Message:
    """The text of an error, a warning or a report, with the arguments and actions that it names."""
    return Message(getattr(problem, _WORDING, problem))


def warn_caller(message: str) -> None:
    """Warn at the user's own line, however many of the toolkit's calls lie in between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "omtoolkit":
        frame, level = frame.f_back, level + 1
    warn(message, stacklevel=level)


@contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Start the message of any `ToolkitError` with the file or kernel that it is about."""
    try:
        yield
    except ToolkitError as error:
        error.args = (Message(f"{subject}: ", error),)
        raise


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ToolkitError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_int(name: str, value: object, low: int, high: int | None = None) -> int:
    value = plain(value)
    if isinstance(value, Integral) and low <= int(value) and (high is None or int(value) <= high):
        return int(value)
    span = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise ToolkitError(name + f" must be a whole number {span}, not {value!r}")


def require_count(name: str, value: object) -> int:
    """At least 1. People write large ones as floats, such as 64e3."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return require_int(name, value, 1)
