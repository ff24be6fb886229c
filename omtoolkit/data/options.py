"""How to read a source of data, as `om.load_data` was told."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from omtoolkit.data.block import plain_text
from omtoolkit.data.labels import Classes


@dataclass(frozen=True)
class Options:
    labels: list[str]
    columns: list[str]
    ignore: list[str]
    classes: Classes | None
    decimal: str | None
    header: bool | None
    dtype: Any
    label_dtype: Any


def names(given: Any) -> list[str]:
    """From None, one name or several."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [plain_text(name) for name in (given if is_several else [given])]
