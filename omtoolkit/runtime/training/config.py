"""How to train."""

import math
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from omtoolkit.runtime.heads import LOGISTIC
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Batching
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import (
    ToolkitError,
    require_choice,
    require_count,
    require_int,
)
from omtoolkit.runtime.support.messages import argument
from omtoolkit.runtime.support.scalars import make_fields_plain
from omtoolkit.runtime.training.losses import LOSSES

OPTIMIZERS = ("sgd", "adam")
_INT32_MAX = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The defaults are those of ONE's configure tool. `seed` only orders shuffled batches.

    `max_ram_bytes` bounds `om.memory`'s peak. Generated C recomputes activations to stay within it,
    which takes time and changes no result.
    """

    optimizer: str = "adam"
    loss: str = "cross_entropy"
    learning_rate: float = 1e-3
    batch_size: int = 64
    epochs: int = 25
    shuffle: bool = False
    seed: int = 0
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    from_logits: bool = False
    max_ram_bytes: int | None = None

    def __post_init__(self) -> None:
        make_fields_plain(self)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("loss", self.loss, LOSSES)
        for name in ("batch_size", "epochs"):
            object.__setattr__(self, name, _checked_count(name, getattr(self, name)))
        object.__setattr__(self, "seed", require_int("seed", self.seed, 0))
        if self.max_ram_bytes is not None:
            bound_bytes = require_count(argument("max_ram_bytes"), self.max_ram_bytes)
            object.__setattr__(self, "max_ram_bytes", bound_bytes)
        for name in ("learning_rate", "epsilon", "beta_1", "beta_2"):
            object.__setattr__(self, name, _checked_float(name, getattr(self, name)))
        for name in ("shuffle", "from_logits"):
            if getattr(self, name) not in (True, False):
                raise ToolkitError(argument(name) + " must be True or False")
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.from_logits and LOSSES[self.loss].link is None:
            raise ToolkitError(
                argument("from_logits") + f" is for the cross-entropies, not for {self.loss}"
            )


def _checked_count(name: str, value: object) -> int:
    count = require_int(argument(name), value, 1)
    if count > _INT32_MAX:
        raise ToolkitError(
            argument(name) + f" must fit the device's int32, which ends at {_INT32_MAX:,}"
        )
    return count


def _checked_float(name: str, value: Any) -> float:
    """Refuse a setting that is out of range, as given or once it is rounded to float32."""
    is_beta = name.startswith("beta")
    span = "from 0 to below 1" if is_beta else "above 0"

    def is_in_range(number: Any) -> bool:
        return bool(0 <= number < 1 if is_beta else 0 < number < math.inf)

    if not (isinstance(value, Real) and is_in_range(value)):
        raise ToolkitError(argument(name) + f" must be a number {span}, not {value!r}")
    try:
        with np.errstate(over="ignore"):
            on_device = np.float32(float(value))
    except OverflowError:  # A whole number too large even for a double.
        on_device = np.float32(math.inf)
    if not is_in_range(on_device):
        raise ToolkitError(
            argument(name)
            + f" must be a number {span} in the device's float32, where {value!r} becomes "
            f"{on_device:g}"
        )
    return float(value)


def settings_text(config: TrainConfig) -> str:
    return f"{config.optimizer} {config.learning_rate:g}, batch {config.batch_size}"


def unbounded(config: TrainConfig) -> TrainConfig:
    """It learns the same, in whatever RAM that takes."""
    return config if config.max_ram_bytes is None else replace(config, max_ram_bytes=None)


def config_record(config: TrainConfig) -> dict[str, Any]:
    """For a journal. It leaves out a bound that is not set, as released journals do."""
    return {name: value for name, value in asdict(config).items() if value is not None}


def batching(config: TrainConfig) -> Batching:
    return Batching(config.batch_size > 1, moments=2 if config.optimizer == "adam" else 0)


def config_or_default(program: Program, config: TrainConfig | None) -> TrainConfig:
    """Where the user gave none, the default with a loss that suits the model's outputs."""
    if isinstance(config, TrainConfig):
        return config
    if config is not None:
        raise ToolkitError(f"expected an om.TrainConfig, not a {type(config).__name__}")
    endings = {head.ending for head in signature(program).heads}
    if None in endings:
        return TrainConfig(loss="mse")
    return TrainConfig(loss="binary_cross_entropy") if LOGISTIC in endings else TrainConfig()
