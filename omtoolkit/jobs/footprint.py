"""What firmware takes of a board: all RAM, flash and time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import verdict_of
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.jobs.memory import memory_of
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.layers import layer_of, layers
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.markup import captioned, counted, duration_text
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.targets.c.learners.estimates import LearnerCosts
from omtoolkit.targets.costs import EMULATED, ESTIMATE, Costs
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd

_OTHER_STEPS = {
    "input": "calls and copies",
    "loss": "the loss",
    "update": "the update",
    "learner": "the learner's own work",
}


@dataclass(frozen=True, repr=False)
class Footprint:
    """The RAM, flash and time that firmware takes of a board.

    `instructions` and `seconds` are for one sample. `table` marks each figure as exact or
    estimated.
    """

    plan: TrainPlan | None
    config: TrainConfig | None
    target: str
    board: Board
    verdict: Verdict
    _source: Model
    _costs: Costs

    @property
    def ram_bytes(self) -> int:
        """The heap or the state, the trained weights, the caller's samples and the stack."""
        return self._costs.ram_bytes

    @property
    def heap_bytes(self) -> int:
        """With the allocator's headers and holes. Generated C has no heap."""
        return self._costs.heap_bytes

    @property
    def flash_bytes(self) -> int:
        return self._costs.flash_bytes

    @property
    def instructions(self) -> int:
        return self._costs.total_instructions

    @property
    def recompute_instructions(self) -> int:
        """Those among `instructions` that repeat forward steps, for `max_ram_bytes`."""
        return self._costs.recompute_instructions

    @property
    def seconds(self) -> float:
        """Always an estimate, from the board's clock and its cycles per instruction."""
        return self.board.seconds(self.instructions)

    @property
    def basis(self) -> str:
        """How the totals were found: "estimate", "scaled" from another core, or "emulated"."""
        return self._costs.basis

    @property
    def fits(self) -> bool:
        return not self.board.excess(self.ram_bytes, self.flash_bytes)

    @property
    def kernels(self) -> "pd.DataFrame":
        """A row per kernel, with the instructions of each pass for one sample.

        An emulation's also has the loads and stores of all passes together.
        """
        import pandas as pd

        counts, operators = self._costs.instructions, self._source.operators
        table = pd.DataFrame(
            {"kernel_index": range(len(operators)), "operator": [op.name for op in operators]}
        )
        phases = ["forward", "backward", *["recompute"] * bool(self.recompute_instructions)]
        for phase in phases:
            table[phase] = [round(counts.get((phase, op.index), 0)) for op in operators]
        table["instructions"] = table[phases].sum(axis="columns")
        for name, moved in self._costs.traffic.items():
            table[name] = [
                round(sum(moved.get((phase, op.index), 0) for phase in phases)) for op in operators
            ]
        names = [layer.name for layer in layer_of(compile_model(self._source)).values()]
        return table.assign(layer=names)

    @property
    def layers(self) -> "pd.DataFrame":
        """The same with a row per layer."""
        counts = self.kernels.drop(columns=["kernel_index", "operator"]).groupby("layer").sum()
        names = [layer.name for layer in layers(compile_model(self._source))]
        return counts.reindex(names).reset_index()

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each part of each figure, and one for its total."""
        import pandas as pd

        costs, board, rows = self._costs, self.board, list[tuple[str, str, float, str, str]]()
        for figure, parts in (("RAM", costs.ram), ("flash", costs.flash)):
            rows += [(figure, name, size, "bytes", basis) for name, size, basis in parts if size]
            rows.append(
                (figure, "total", sum(part.size_bytes for part in parts), "bytes", costs.basis)
            )
        counts = {
            str(self._source.operators[index]): count
            for index, count in self.kernels["instructions"].items()
        }
        counts |= {
            _OTHER_STEPS[p]: round(n) for (p, k), n in costs.instructions.items() if k is None
        }
        for name, count in (counts | {"total": self.instructions}).items():
            rows += [("instructions", name, count, "per sample", costs.basis)] * bool(count)
        for name in costs.traffic:
            rows.append((name, "total", costs.total_traffic(name), "per sample", costs.basis))
        assert board.cycles_per_instruction is not None  # A board fills it in.
        cycles = counted(board.cycles_per_instruction, "cycle")
        how = f"at {board.clock_mhz:g} MHz and {cycles} each"
        rows.append(("time", how, self.seconds, "seconds per sample", ESTIMATE))
        return pd.DataFrame(rows, columns=["figure", "part", "value", "unit", "basis"])

    @property
    def _work(self) -> str:
        return "one inference" if self.plan is None else f"training '{self.plan}'"

    def summary(self) -> str:
        about = "about " * (self.basis != EMULATED)
        lines = [
            f"{self._work} with {target_named(self.target).device.name} on a {self.board.core} "
            f"({self.basis}): {about}{self.ram_bytes:,} bytes of RAM, {self.flash_bytes:,} "
            f"of flash, and {self.instructions:,} instructions a sample, which would take about "
            f"{duration_text(self.seconds)}"
        ]
        if again := self.recompute_instructions:
            lines.append(f"{again / self.instructions:.0%} of them recompute values to save RAM")
        lines += filter(None, [self._costs.caveat])
        if excess := self.board.excess(self.ram_bytes, self.flash_bytes):
            lines.append(f"it does not fit: {excess}")
        elif self.board.is_bounded:
            lines.append("it fits the board")
        if self.verdict != Verdict.OK:
            lines.append(f"but the verdict is {self.verdict}; om.check says why")
        return "\n".join(lines)

    def readable(self) -> "pd.DataFrame":
        """`table` as text."""
        table = self.table
        return table.assign(value=[f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in table["value"]])

    def __repr__(self) -> str:
        return f"{self.readable().to_string(index=False, max_rows=40)}\n\n{self.summary()}"

    def _repr_html_(self) -> str:
        return captioned(self.summary(), self.readable().to_html(index=False, max_rows=40))


class EmulatedFootprint(Footprint):
    @property
    def loads(self) -> int:
        """For one sample. Each reads up to 32 bits, so an instruction may do several."""
        return self._costs.total_traffic("loads")

    @property
    def stores(self) -> int:
        """For one sample. Each writes up to 32 bits."""
        return self._costs.total_traffic("stores")


@dataclass(frozen=True, repr=False)
class LearnerFootprint(Footprint):
    """`instructions` and `seconds` are for learning one sample, with the practice that it owes."""

    _costs: LearnerCosts

    @property
    def learn_instructions(self) -> int:
        """Of one call of `net_learn`."""
        return self._costs.learn_instructions

    @property
    def classify_instructions(self) -> int:
        return self._costs.classify_instructions

    @property
    def step_instructions(self) -> int:
        """Of one step of `net_practice`."""
        return self._costs.step_instructions

    @property
    def _work(self) -> str:
        return f"learning by replay of '{self.plan}'" if self.plan else "learning by prototypes"

    def summary(self) -> str:
        calls = {
            "net_learn": self.learn_instructions,
            "net_classify": self.classify_instructions,
            "a step of net_practice": self.step_instructions,
        }
        times = (f"{name} {duration_text(self.board.seconds(n))}" for name, n in calls.items() if n)
        return f"{super().summary()}\none call takes about: {', '.join(times)}"


def learner_fields(job: LearnerJob, costs: LearnerCosts) -> tuple[Any, ...]:
    """Those of a `LearnerFootprint`."""
    return job.plan, job.config, GENERATED_C.name, job.board, Verdict.OK, job.learner.model, costs


def footprint(
    model: Model | Learner,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
    board: Board | None = None,
) -> Footprint:
    """What the firmware of `om.export` takes of the board. It needs no compiler."""
    if isinstance(model, Learner):
        return learner_footprint(LearnerJob(model, plan, config, target, board))
    return footprint_of(resolve(model, plan, config, target=target, board=board))


def learner_footprint(job: LearnerJob) -> LearnerFootprint:
    return LearnerFootprint(*learner_fields(job, job.costs()))


def footprint_of(job: Job) -> Footprint:
    memory_of(job)  # It refuses a job whose RAM cannot be worked out.
    verdict = verdict_of(job.on_device)
    return Footprint(
        job.plan, job.config, job.target.name, job.board, verdict, job.model, job.costs
    )
