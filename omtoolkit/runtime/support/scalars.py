"""NumPy's scalars as Python's own, which neither overflow nor promote the arrays they meet."""

from dataclasses import fields
from typing import Any


def plain(value: Any) -> Any:
    """Anything but a NumPy scalar, or an array without axes, is left as it is."""
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def make_fields_plain(record: Any) -> None:
    """For the `__post_init__` of a frozen dataclass."""
    for field in fields(record):
        object.__setattr__(record, field.name, plain(getattr(record, field.name)))
