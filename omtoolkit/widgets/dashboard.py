"""All the widgets as tabs on one shared state."""

from dataclasses import replace
from typing import Any

import ipywidgets

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model_files import load
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.preconditions import loss_misfit
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.widgets.comparer import Comparer
from omtoolkit.widgets.deployer import Deployer
from omtoolkit.widgets.entries import Entries, enter, entries_of
from omtoolkit.widgets.inspector import Inspector
from omtoolkit.widgets.layer_check import LayerCheck
from omtoolkit.widgets.opener import Opener
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import column, heading, paragraph, show
from omtoolkit.widgets.preparer import Preparer
from omtoolkit.widgets.settings import TargetForm
from omtoolkit.widgets.stepper import Stepper
from omtoolkit.widgets.sweeper import Sweeper
from omtoolkit.widgets.teacher import Teacher
from omtoolkit.widgets.trainer import Trainer
from omtoolkit.widgets.workspace import SUBJECT, Setup, has_other_subject, new_setup


class Dashboard(Panel):
    """Its parts are `inspector`, `stepper`, `teacher`, `trainer`, `sweeper`, `deployer`,
    `comparer`, `layer_check`, `opener` and `preparer`. The first seven are new for each model.
    """

    def __init__(
        self,
        model: Model | None = None,
        train: Any = None,
        test: Any = None,
        config: TrainConfig | None = None,
        *,
        budget: int | None = None,
        keep: Any = None,
        target: str = DEFAULT_TARGET,
        board: Board | None = None,
    ) -> None:
        super().__init__()
        self._config, self.workspace.has_tabs = config, True
        self._terms: dict[str, Any] = {"budget": budget, "target": target, "board": board}
        self._built: Setup | None = None
        self._parts: dict[str, Panel] = {}
        self._defaults: Entries = {}  # What their controls held when they were made.
        self.heading, self.target_form = ipywidgets.HTML(), TargetForm(self)
        self.opener = Opener(self.workspace, self._open, self._open_example)
        self.layer_check = LayerCheck(target=target, workspace=self.workspace)
        self.preparer = Preparer(
            None, workspace=self.workspace, switch=self._switch_keeping_entries
        )
        self.float_button = self.preparer.buttons["Float twin"]
        self._frame = column()
        self._show_tabs({"Open": self.opener, "Layer check": self.layer_check}, 0)
        self._lay_out(self.heading, self.target_form, self.preparer, self._message, self._frame)
        self.follow(self._build)
        self.follow(self._follow_wish, "wanted_tab")
        if model is not None:
            self.show_model(model, train, test, keep=keep)

    @property
    def model(self) -> Model | None:
        return self.workspace.setup and self.setup.model

    def show_model(
        self, model: Model, train: Any = None, test: Any = None, *, keep: Any = None
    ) -> None:
        """Show another model. If its data does not fit, the present one stays.

        Work in progress is stopped. Runs and sweeps stay in their tables.
        """
        self.workspace.setup = self._setup_for(model, train, test, keep)
        self._go_to(self._first_tab)

    @property
    def _first_tab(self) -> str:
        return "Learn" if self.setup.train and self.setup.train.users is not None else "Inspect"

    def _go_to(self, title: str) -> None:
        self.tabs.selected_index = self.tabs.titles.index(title)

    def _follow_wish(self) -> None:
        if self.workspace.wanted_tab:
            self._go_to(self.workspace.wanted_tab[0])

    def _open_example(self, model: Model, train: Any, test: Any, keep: Any, **terms: Any) -> None:
        setup = self._setup_for(model, train, test, keep)
        self.workspace.switch_to(replace(setup, **terms))
        self._go_to(self._first_tab)

    def _open(self, model: Model, train: Any, test: Any, keep: Any) -> None:
        setup = self._setup_for(model, train, test, keep)
        if again := self.workspace.setup and self.preparer.redone(setup):
            fits = not loss_misfit(compile_model(model), self.setup.config)
            self._switch_keeping_entries(
                replace(again, config=self.setup.config) if fits else again
            )
        else:
            self.workspace.switch_to(setup)
        self._go_to("Open" if self.opener.notes else self._first_tab)

    def _switch_keeping_entries(self, setup: Setup) -> None:
        """Switch to another form of the model, and carry what was typed over to its tabs."""
        entries = entries_of(self._parts)
        edited = {key: value for key, value in entries.items() if value != self._defaults.get(key)}
        self.workspace.switch_to(setup)
        enter(self._parts, edited)

    def _setup_for(self, model: Model, train: Any, test: Any, keep: Any) -> Setup:
        """The target, the board and the settings carry over, but not a loss that cannot fit."""
        if self.workspace.setup is None:
            return new_setup(model, train, test, self._config, keep=keep, **self._terms)
        terms = {name: getattr(self.setup, name) for name in self._terms}
        setup, config = new_setup(model, train, test, keep=keep, **terms), self.setup.config
        if self._config is None or loss_misfit(compile_model(model), config):
            config = replace(config, loss=setup.config.loss, from_logits=False)
        return replace(setup, config=config, holdout=self.setup.holdout)

    def _build(self) -> None:
        setup, shared = self.workspace.setup, dict[str, Any](workspace=self.workspace)
        show(self.target_form, setup)
        if setup is None or (self._built and not has_other_subject(setup, self._built)):
            return
        position = self.tabs.selected_index if self._built else 1
        for part in self._parts.values():
            part.retire()
        self._built, self.workspace.kernel_index = setup, 0
        self.inspector = Inspector(setup.model, **shared)
        self.stepper = Stepper(setup.model, **shared)
        self.teacher = Teacher(setup.model, **shared)
        self.trainer = Trainer(setup.model, **shared)
        self.sweeper = Sweeper(setup.model, **shared)
        self.deployer = Deployer(setup.model, **shared)
        self.comparer = Comparer(setup.model, **shared)
        self._parts = {
            "Inspect": self.inspector,
            "Step": self.stepper,
            "Learn": self.teacher,
            "Train": self.trainer,
            "Sweep": self.sweeper,
            "Deploy": self.deployer,
            "Compare": self.comparer,
        }
        self._defaults = entries_of(self._parts)
        self._show_tabs(
            {"Open": self.opener, **self._parts, "Layer check": self.layer_check}, position
        )
        self.tabs.add_class("om-tabs")  # The stylesheet names the groups, by their places.
        self._describe(setup)

    def _show_tabs(self, parts: dict[str, Panel], position: int) -> None:
        """In a new Tab widget. One whose children change picks a tab of its own accord."""
        earlier = self._frame.children
        self.tabs = ipywidgets.Tab([*parts.values()], titles=[*parts], selected_index=position)
        self.tabs.observe(lambda _change: self._show_tab(), "selected_index")
        self._show_tab()
        self._frame.children = [self.tabs]
        for tabs in earlier:
            tabs.close()

    def _show_tab(self) -> None:
        for position, part in enumerate(self.tabs.children):
            part.set_shown(position == self.tabs.selected_index)

    def _describe(self, setup: Setup) -> None:
        model = setup.model
        facts = [counted(len(model.operators), "kernel"), counted(model.size_bytes, "byte")]
        facts += [fact.text for fact in setup.facts(*SUBJECT[1:]).values()]
        if setup.train:
            users = () if setup.train.users is None else set(setup.train.users)
            facts += [counted(len(users), "user") * bool(users), setup.train.class_order()]
        line = paragraph(" · ".join(filter(None, facts)), "om-hint")
        self.heading.value = heading(model.name) + line


def explore(
    model: Model | files.PathLike | None = None,
    train: Any = None,
    test: Any = None,
    config: TrainConfig | None = None,
    *,
    budget: int | None = None,
    keep: Any = None,
    target: str = DEFAULT_TARGET,
    board: Board | None = None,
) -> Dashboard:
    """The dashboard for a model or its path. Without one, it starts at the Open tab."""
    subject = model if model is None or isinstance(model, Model) else load(model)
    return Dashboard(
        subject, train, test, config, budget=budget, keep=keep, target=target, board=board
    )
