"""The two ways to learn, as users choose and set them."""

from dataclasses import dataclass

from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan

_MOST_PER_CLASS = 10_000
_REPLAY_CONFIG = TrainConfig(learning_rate=0.01, batch_size=16)


def _checked_place(at: object) -> int | str | None:
    return at if at is None or isinstance(at, str) else require_int("at", at, 0)


@dataclass(frozen=True)
class Prototypes:
    """Keeps the mean of each class's features. It needs no rate, no stored samples and no practice.

    `at` is the kernel's index or the layer's name that gives the features. By default that is the
    last global pool or recurrent layer or, behind a Flatten, the first dense layer.
    """

    at: int | str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "at", _checked_place(self.at))


@dataclass(frozen=True)
class Replay:
    """Trains a plan on the last `per_class` samples of each class, mixed with some of `old`.

    It keeps prototypes too, from the kernel `at`, and they answer until the network has earned
    trust. Of the config it takes the optimizer, the rate and the batch size; by default Adam at
    0.01 in batches of 16. The loss follows from the model's output.
    """

    plan: TrainPlan
    config: TrainConfig | None = None
    per_class: int = 10
    at: int | str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.plan, TrainPlan):
            raise ToolkitError(
                f"Replay needs a plan such as om.TrainPlan.last(0), not {self.plan!r}"
            )
        if not isinstance(self.config, TrainConfig | None):
            raise ToolkitError(f"expected an om.TrainConfig, not a {type(self.config).__name__}")
        per_class = require_int("per_class", self.per_class, 1, _MOST_PER_CLASS)
        object.__setattr__(self, "per_class", per_class)
        object.__setattr__(self, "config", self.config or _REPLAY_CONFIG)
        object.__setattr__(self, "at", _checked_place(self.at))


Method = Prototypes | Replay
