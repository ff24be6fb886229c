"""A plan's row in a sweep, and how rows are compared."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.metrics import HAIR, higher_is_better
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.verdicts import Verdict

Key = tuple[TrainPlan, TrainConfig]


@dataclass(frozen=True)
class Trial:
    """`state` is one of:

    - "trained": to the end.
    - "pruned": for `epochs` only, and then dropped by the guided search.
    - "diverged": it reached NaN.
    - "over_budget" (or over the board's limits), "rejected": never trained, for the `reason` given.
    - "pending": it fits, but the sweep has not got to it.
    """

    plan: TrainPlan
    peak_bytes: int  # 0 where there is no such figure, as for int8 weights.
    verdict: Verdict
    state: str
    reason: str
    backward_macs: int
    last_n: int | None  # Set if it trains just what that last-n plan trains.
    metric: str
    epochs: int = 0
    scores: Mapping[str, float] = field(default_factory=dict)
    config: TrainConfig = field(default_factory=TrainConfig)
    trained_layers: int = 0
    trained_weights: int = 0  # Biases count too.
    # With a board: estimates of all RAM, of flash, and of one epoch's time.
    ram_bytes: int = 0
    flash_bytes: int = 0
    epoch_seconds: float = math.nan
    # With data to keep: how much worse it does there than the untrained model, and how much it may.
    drop: float = math.nan
    max_drop: float | None = None
    # If it fits only by recomputing activations: the bound, which a result's `config` has too, and
    # an estimate of the share of its instructions that this takes.
    max_ram_bytes: int | None = None
    recompute_share: float = 0

    @property
    def key(self) -> Key:
        return self.plan, self.config

    def for_users(self) -> "Trial":
        """Within a sweep a config has no bound, so that all plans can share it."""
        if self.max_ram_bytes is None:
            return self
        return replace(self, config=replace(self.config, max_ram_bytes=self.max_ram_bytes))

    @property
    def size_bytes(self) -> int:
        """The RAM that plans are compared by: all RAM if there is a board, and else the peak."""
        return self.ram_bytes or self.peak_bytes

    @property
    def forgets_too_much(self) -> bool:
        return (
            self.max_drop is not None
            and bool(self.scores)
            and not self.drop <= self.max_drop + HAIR
        )

    @property
    def score(self) -> float:
        """The sweep's metric on the test data, after the last epoch."""
        return self.scores.get(self.metric, math.nan)

    @property
    def cost(self) -> float:
        """The score, negated where higher is better, so that less is always better."""
        if math.isnan(self.score):
            return math.inf
        return -self.score if higher_is_better(self.metric) else self.score


def by_size(trials: Iterable[Trial]) -> list[Trial]:
    """Smallest first. Ties go by plan and config, so the order of training never matters."""
    return sorted(
        trials,
        key=lambda trial: (
            trial.size_bytes,
            trial.cost,
            trial.plan,
            (*vars(trial.config).values(),),
        ),
    )


def by_score(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(by_size(trials), key=lambda trial: trial.cost)


def pareto_front(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that score better than every smaller one, smallest first."""
    front: list[Trial] = []
    for trial in by_size(trials):
        if trial.cost < (front[-1].cost if front else math.inf):
            front.append(trial)
    return front


def smallest_near_best(trials: Iterable[Trial], acceptable_diff: float) -> Trial:
    front = pareto_front(trials)
    return next(item for item in front if item.cost <= front[-1].cost + acceptable_diff + HAIR)
