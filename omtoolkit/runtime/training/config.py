"""How to train."""

import math
from dataclasses import dataclass
from numbers import Real

from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Batching
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.training.heads import LOGISTIC, heads
from omtoolkit.runtime.training.losses import LOSSES

OPTIMIZERS = ("sgd", "adam")


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The defaults are those of ONE's configure tool. `seed` only orders shuffled batches."""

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

    def __post_init__(self) -> None:
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("loss", self.loss, LOSSES)
        # Plain Python numbers from here on: a NumPy float64 would promote every array it meets.
        for name, least in (("batch_size", 1), ("epochs", 1), ("seed", 0)):
            object.__setattr__(self, name, require_int(name, getattr(self, name), least))
        for name in ("learning_rate", "epsilon", "beta_1", "beta_2"):
            value, is_beta = getattr(self, name), name.startswith("beta")
            number = float(value) if isinstance(value, Real) else math.nan
            if not (0 <= number < 1 if is_beta else 0 < number < math.inf):
                span = "from 0 to below 1" if is_beta else "above 0"
                raise ToolkitError(f"{name} must be a number {span}, not {value!r}")
            object.__setattr__(self, name, number)
        for name in ("shuffle", "from_logits"):
            if getattr(self, name) not in (True, False):
                raise ToolkitError(f"{name} must be True or False")
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.from_logits and LOSSES[self.loss].link is None:
            raise ToolkitError(f"from_logits is for the cross-entropies, not for {self.loss}")


def settings_text(config: TrainConfig) -> str:
    return f"{config.optimizer} {config.learning_rate:g}, batch {config.batch_size}"


def batching(config: TrainConfig) -> Batching:
    return Batching(config.batch_size > 1, moments=2 if config.optimizer == "adam" else 0)


def config_or_default(program: Program, config: TrainConfig | None) -> TrainConfig:
    """Where the user gave none, the default with a loss that suits the model's outputs."""
    if isinstance(config, TrainConfig):
        return config
    if config is not None:
        raise ToolkitError(f"expected an om.TrainConfig, not a {type(config).__name__}")
    endings = {head.ending for head in heads(program)}
    if None in endings:
        return TrainConfig(loss="mse")
    return TrainConfig(loss="binary_cross_entropy") if LOGISTIC in endings else TrainConfig()
