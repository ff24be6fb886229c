"""What a search chooses among: a rank for each layer, which then applies to all of its kernels."""

from collections.abc import Mapping

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.training.layer_names import layer_ranks, rank_of_layer, trainable_layers
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets.protocol import Job

Choice = tuple[int, Rank]  # A layer, by its first kernel that learns, and its rank.


class Choices:
    def __init__(self, job: Job) -> None:
        self._program = program = job.trained_form
        target = job.target
        groups = [
            [index for index in kernels if target.trains_scalings or index in program.trainable]
            for kernels in trainable_layers(program).values()
        ]
        if target.interprets and target is target.device:
            # It may train one kernel of a layer and not the other, as in a separable convolution.
            groups = [[index] for index in program.trainable]
        self._kernels = {group[0]: group for group in sorted(filter(None, groups))}
        self._layer_of = {index: layer for layer, group in self._kernels.items() for index in group}
        self.ranks = {layer: self._useful_ranks(group) for layer, group in self._kernels.items()}
        self._kernel_ranks = {
            (layer, rank): layer_ranks(program, self._kernels[layer], rank)
            for layer, ranks in self.ranks.items()
            for rank in ranks
        }

    def _useful_ranks(self, kernels: list[int]) -> list[Rank]:
        found = {rank for index in kernels for rank in self._program.useful_ranks(index)}
        slots = [self._program.learnable[index] for index in kernels]
        if any(item.bias for item in slots) and any(item.weights for item in slots):
            found.add(Rank.ONLY_BIAS)
        return [rank for rank in Rank if rank in found]

    def kernel_ranks(self, choice: Choice) -> Mapping[int, Rank]:
        return self._kernel_ranks[choice]

    def plan(self, ranks: Mapping[int, Rank]) -> TrainPlan:
        """From the rank of each layer that is trained."""
        return TrainPlan({i: r for c in ranks.items() for i, r in self._kernel_ranks[c].items()})

    def of(self, plan: TrainPlan) -> dict[int, Rank]:
        """The inverse of `plan`."""
        found: dict[int, list[Rank]] = {}
        for index, rank in plan.ranks.items():
            found.setdefault(self._layer_of[index], []).append(rank)
        return {layer: rank_of_layer(ranks) for layer, ranks in found.items()}
