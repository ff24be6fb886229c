"""The one state that a dashboard's tabs share, and the results that have come of it."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import traitlets

from omtoolkit.data import load_labelled, load_or_invent
from omtoolkit.jobs import resolve
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.rewrites.dequantizing import float_twin, refitted_data
from omtoolkit.runtime.support.errors import ToolkitError, require_count
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.layer_names import same_layers
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import resolved, select
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.targets.hardware.boards import Board, board_or_default
from omtoolkit.targets.protocol import Job
from omtoolkit.validation.compare.dumps import BoardRun

Result = TypeVar("Result")

SUBJECT = ("model", "train", "test", "keep")  # A change of one of these needs new tabs.
_DATA_WORDS = {"train": "training", "test": "test", "keep": "old"}
_USUAL_SETTINGS = {
    "optimizer": "{}",
    "learning_rate": "rate {:g}",
    "batch_size": "batch {}",
    "epochs": "{}",
    "loss": "{}",
}


class PassingError(ToolkitError):
    """A refusal that a panel takes down again once this trait of `owner` changes."""

    def __init__(self, message: str, owner: traitlets.HasTraits, trait: str) -> None:
        super().__init__(message)
        self.owner, self.trait = owner, trait


class Fact(NamedTuple):
    """One thing that a result depends on. `text` is empty where it goes without saying."""

    value: Any
    text: str


Facts = dict[str, Fact]  # By what the screen calls each.


class ChosenLearner(NamedTuple):
    name: str  # As in a study's table.
    learner: Learner


@dataclass(frozen=True, eq=False)
class BoardTrace:
    """Of the first samples of the test data, or else of the training data."""

    run: BoardRun
    source: str  # Which board.
    trains: bool  # Whether its firmware does.


@dataclass(frozen=True)
class Setup:
    """All that is chosen at one moment."""

    model: Model
    config: TrainConfig
    train: Dataset | None = None
    test: Dataset | None = None
    keep: Dataset | None = None
    target: str = DEFAULT_TARGET
    board: Board = field(default_factory=Board)
    plan: TrainPlan | None = None
    budget: int = 0  # Bytes of peak; 0 for none.
    holdout: float = 0  # The share of the test data that is set aside.
    trained_by: str = ""  # The run that made the model's weights, unless they are as opened.
    learner: ChosenLearner | None = None
    _jobs: dict[tuple[str, bool], Job] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if self.budget:
            object.__setattr__(self, "budget", require_count("budget", self.budget))
        if self.learner and self.learner.learner.model is not self.model:
            object.__setattr__(self, "learner", None)

    @property
    def layers(self) -> Program:
        """The model with every layer in a form that a plan can list."""
        return GENERATED_C.training_program(compile_model(self.model))

    @property
    def has_float_twin(self) -> bool:
        program = compile_model(self.model)
        return program.derived(float_twin) is not program

    def chosen_plan(self) -> TrainPlan:
        """The plan, with its layers resolved to kernel indexes. It raises if there is none."""
        if self.plan is None:
            raise ToolkitError("every layer is frozen; give one a rank")
        return resolved(self.layers, self.plan, select(self.layers, self.plan))

    def job(self, target: str | None = None, *, trains: bool) -> Job:
        """For the chosen target unless another is named. All tabs share it, and what it keeps."""
        target = target or self.target
        if (target, trains) not in self._jobs:
            plan = self.chosen_plan() if trains else None
            job = resolve(self.model, plan, self.config, target=target, board=self.board)
            self._jobs[target, trains] = job
        return self._jobs[target, trains]

    def lack_for_training(self, *names: str) -> str:
        """What to do first, if one of these data sets is missing or cannot train the model."""
        for name in names:
            if (data := getattr(self, name)) is None or not data.targets:
                return (
                    f"This needs {_DATA_WORDS[name]} data with targets. Open some, or pass it in."
                )
            try:
                load_labelled(self.model, data)
            except ToolkitError:
                return (
                    "The data's labels do not fit the model's outputs. For more classes, use a "
                    "learner in Learn, or set 'number of classes' in Open."
                )
        return ""

    def with_last_layer(self) -> "Setup":
        last = max(self.layers.trainable, default=None)
        return replace(self, plan=None if last is None else TrainPlan({last: "all"}))

    def rewritten(self, model: Model) -> "Setup":
        """For another form of the same model, with the same data and the same layers to train."""
        data = {name: getattr(self, name) for name in SUBJECT[1:]}
        data = {
            name: item and refitted_data(item, self.model, model) for name, item in data.items()
        }
        setup = replace(self, model=model, **data)
        ranks = self.plan and same_layers(self.chosen_plan().ranks, self.layers, setup.layers)
        return replace(setup, plan=TrainPlan(ranks)) if ranks else setup.with_last_layer()

    def facts(self, *names: str) -> Facts:
        """What a result depends on, for these fields. The config gives a fact for each setting."""
        found: Facts = {}
        for name in names:
            value = getattr(self, name)
            if name == "config":
                found |= _config_facts(value)
            elif name in _DATA_WORDS:
                text = counted(len(value), f"{_DATA_WORDS[name]} sample") if value else ""
                found[f"{_DATA_WORDS[name]} data"] = Fact(value, text)
            elif name == "model":
                found[name] = Fact(value, value.name)
            elif name == "learner":
                found[name] = Fact(value, f"the learner '{value.name}'" if value else "")
            elif name == "board":
                found[name] = Fact(value, board_text(value))
            else:
                found[name] = Fact(value, f"{name} {value}" if value else "")
        return found


def _config_facts(config: TrainConfig) -> Facts:
    facts, usual = {}, TrainConfig()
    for name in (*_USUAL_SETTINGS, *sorted(vars(config).keys() - _USUAL_SETTINGS.keys())):
        value, words = getattr(config, name), name.replace("_", " ")
        rare = "" if value == getattr(usual, name) else words + f" {value}" * (value is not True)
        shown = counted(value, "epoch") if name == "epochs" else value
        facts[words] = Fact(value, _USUAL_SETTINGS.get(name, rare).format(shown))
    return facts


def board_text(board: Board) -> str:
    sizes = ((board.ram_bytes, "RAM"), (board.flash_bytes, "flash"))
    limits = "".join(f", {size:,} bytes of {name}" for size, name in sizes if size)
    return f"{board.core} at {board.clock_mhz:g} MHz{limits}"


def new_setup(
    model: Model,
    train: Any = None,
    test: Any = None,
    config: TrainConfig | None = None,
    *,
    keep: Any = None,
    target: str = DEFAULT_TARGET,
    board: Board | None = None,
    plan: TrainPlan | None = None,
    budget: int | None = None,
) -> Setup:
    """From what a user may pass. Without a plan it trains the last layer."""
    config = config_or_default(compile_model(model), config)
    train = None if train is None else load_or_invent(model, train)
    test, keep = (None if x is None else load_or_invent(model, x, train) for x in (test, keep))
    terms = (target_named(target).name, board_or_default(board), plan, budget or 0)
    setup = Setup(model, config, train, test, keep, *terms)
    if plan is None:
        return setup.with_last_layer()
    setup.chosen_plan()  # It refuses a plan for another model.
    return setup


@dataclass(eq=False)
class Record(Generic[Result]):
    """A run, a sweep or a study, with what made it. It outlives a change of model."""

    number: int
    setup: Setup
    facts: Facts
    result: Result
    state: str
    is_saved: bool = False

    @property
    def is_in_progress(self) -> bool:
        return self.state in ("training", "sweeping", "studying")


class Workspace(traitlets.HasTraits):
    setup: Any = traitlets.Instance(Setup, allow_none=True)
    kernel_index = traitlets.Int(0)
    trains = traitlets.Bool(True)  # Whether the device is to learn, or only to run the model.
    deploys_learner = traitlets.Bool(False)  # In place of the model, if the setup has one.
    board_trace: Any = traitlets.Instance(BoardTrace, allow_none=True)
    # Set for a moment: the title of a tab to show, and whether it is to show `board_trace`.
    wanted_tab: Any = traitlets.Tuple()
    works_ended = traitlets.Int(0)  # How many runs, sweeps and emulations have ended.
    selected_run: Any = traitlets.Instance(Record, allow_none=True)  # In the Train tab's table.
    # Set for a moment, to tell the tabs which record's setup has just come back.
    restored: Any = traitlets.Instance(Record, allow_none=True)

    def __init__(self, setup: Setup | None = None) -> None:
        super().__init__(setup=setup)
        self.runs: list[Record[Any]] = []
        self.sweeps: list[Record[Any]] = []
        self.studies: list[Record[Any]] = []
        self.has_tabs = False

    @traitlets.observe("setup")
    def _drop_what_was_for_the_last(self, change: Any) -> None:
        if isinstance(change.old, Setup) and has_other_subject(change.new, change.old):
            self.board_trace = None

    def go_to(self, title: str, *, with_trace: bool = False) -> None:
        self.wanted_tab = (title, with_trace)
        self.wanted_tab = ()

    def change(self, **fields: Any) -> None:
        self.setup = replace(self.setup, **fields)

    def busy(self, message: str) -> PassingError:
        """A refusal that holds until the work in the background ends."""
        return PassingError(message, self, "works_ended")

    def switch_to(self, setup: Setup) -> None:
        """Like setting `setup`, but it refuses to take the model from work that is in progress."""
        if self.setup is not None and has_other_subject(setup, self.setup):
            shelves = {"run": self.runs, "sweep": self.sweeps, "study": self.studies}
            for kind, records in shelves.items():
                if any(record.is_in_progress for record in records):
                    raise self.busy(f"a {kind} is in progress; stop it first, and it is kept")
        self.setup = setup


def has_other_subject(setup: Setup, other: Setup) -> bool:
    return any(getattr(setup, name) is not getattr(other, name) for name in SUBJECT)
