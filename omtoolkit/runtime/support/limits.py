"""Bounds that turn a damaged file into a quick refusal."""

from dataclasses import dataclass, fields

from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.support.scalars import make_fields_plain


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each is above any real microcontroller model. Raise one with `om.load(path, limits=...)`."""

    file_bytes: int = 256 * 2**20
    tensor_elements: int = 2**25
    total_elements: int = 2**27  # In all tensors together, whether stored or computed.
    unfolded_elements: int = 2**27  # What all the windows of one kernel see together.
    tensors: int = 20_000
    kernels: int = 5_000
    subgraph_depth: int = 8
    while_iterations: int = 10_000

    def __post_init__(self) -> None:
        make_fields_plain(self)
        for field in fields(self):
            require_int(field.name, getattr(self, field.name), 1)

    def enforce(self, name: str, value: int, what: str) -> None:
        limit = getattr(self, name)
        if value > limit:
            raise ToolkitError(
                f"{value:,} {what} is past the limit of {limit:,}; if that is real, raise it "
                f"with om.Limits({name}=...) or --limit {name}=..."
            )
