"""The target's verdict, and the button that mends what can be mended."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ipywidgets
import traitlets

from omtoolkit.jobs.check import check_job, verdict_of
from omtoolkit.jobs.prepare import Prepared, prepare
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.rewrites.dequantizing import dequantize
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.verdicts import Verdict
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, column, paragraph, row, show
from omtoolkit.widgets.settings import TargetForm
from omtoolkit.widgets.views import TableView, clipped
from omtoolkit.widgets.wording import on_screen
from omtoolkit.widgets.workspace import SUBJECT, Setup, Workspace, new_setup

_Recipe = Callable[[Setup], Prepared | Model]


class _Rewrite(NamedTuple):
    before: Setup
    after: Setup
    recipe: _Recipe
    ready: Prepared | None  # What `om.prepare` said.


def _subject(setup: Setup) -> tuple[Any, ...]:
    return tuple(getattr(setup, name) for name in SUBJECT)


def _kernel_names(model: Model) -> list[str]:
    return [operator.name for operator in model.operators]


def _plan_for(model: Model, setup: Setup) -> TrainPlan | None:
    """The setup's plan, for another form of its model."""
    if setup.plan is None or _kernel_names(model) == _kernel_names(setup.model):
        return setup.plan
    return replace(setup, train=None, test=None, keep=None).rewritten(model).plan


class Preparer(Panel):
    """`model` is the one in use: as it was given, or as the last rewrite left it.

    `switch` puts a rewritten model to use, in place of the workspace's `switch_to`.
    """

    def __init__(
        self,
        model: Model | None,
        data: Any = None,
        *,
        target: str = DEFAULT_TARGET,
        workspace: Workspace | None = None,
        switch: Callable[[Setup], None] | None = None,
    ) -> None:
        super().__init__(workspace if model is None else new_setup(model, data, target=target))
        self._switch = switch or self.workspace.switch_to
        self._rewrites: dict[
            tuple[Any, ...], _Rewrite
        ] = {}  # By the model and data that each made.
        self._untrained: Setup | None = None  # The last one before a run's weights were adopted.
        self.verdict, self._reason, self._report = ipywidgets.HTML(), Notes(), Notes()
        self.for_training, self.changes = checkbox("for training", True), TableView(200)
        self.buttons = {
            "Prepare": self.button(
                "Prepare", self.prepare, button_style="primary", tooltip="Rewrite it for the target"
            ),
            "Float twin": self.button("Float twin", self._open_twin, tooltip="All in float32"),
            "Undo": self.button("Undo", self.undo, tooltip="Go back to the model as it was"),
        }
        self._details = ipywidgets.Accordion([column(self._report, self.changes)])
        first, *others = self.buttons.values()
        self._lay_out(
            *([TargetForm(self, with_board=False)] if self.is_alone else []),
            row(self.verdict, first, self.for_training, *others),
            self._reason,
            self._message,
            self._details,
        )
        traitlets.link((self.workspace, "trains"), (self.for_training, "value"))
        self.follow(self._judge)
        self.follow(self._judge, "trains")

    @property
    def model(self) -> Model:
        return self.setup.model

    def words(self, message: object) -> str:
        return on_screen(message, in_dashboard=True)  # The buttons are its own.

    def _judge(self) -> None:
        show(self, self.workspace.setup)
        if self.workspace.setup is None:
            return
        setup = self.setup
        if not setup.trained_by:
            self._untrained = setup
        with self.errors_shown():
            report = check_job(setup.job(trains=False))
            verdicts = {"running it": report.verdict, **self._training_verdict()}
            is_good = set(verdicts.values()) == {Verdict.OK}
            text = "; ".join(f"{work}: {verdict}" for work, verdict in verdicts.items())
            style = f"om-note om-{'good' if is_good else 'error'}"
            self.verdict.value = paragraph(f"On {setup.target}, {text}", style)
            self._reason.say(*map(self.words, report.reasons[:1]), style="om-hint")
            show(self.buttons["Prepare"], not is_good)
            show(self.for_training, not (is_good and self.workspace.trains))
            show(self.buttons["Float twin"], setup.has_float_twin)
            last = self._rewrites.get(_subject(setup))
            show(self.buttons["Undo"], last)
            self._show_changes(last.ready if last else None)

    def _training_verdict(self) -> dict[str, Verdict]:
        setup = self.setup
        if setup.plan is None or not self.workspace.trains:
            return {}
        try:
            verdict = verdict_of(setup.job(trains=True))
        except ToolkitError:  # The plan lists weights that this target cannot even see.
            verdict = Verdict.UNSUPPORTED
        return {f"training '{clipped(str(setup.plan), 40)}'": verdict}

    def _show_changes(self, ready: Prepared | None) -> None:
        show(self._details, ready)
        if ready:
            count = len(ready.changes)
            self._details.titles = [
                f"Prepared for {ready.report.subject}: {counted(count, 'change')}"
            ]
            self._report.say(*self.words(repr(ready)).splitlines()[1:], style="")
            self.changes.show(ready.changes.drop(columns="subgraph"))

    def prepare(self) -> None:
        with self.errors_shown():
            setup = self.setup
            recipe = partial(self._prepared, setup.target, self.for_training.value)
            ready = recipe(setup)
            if ready.changes.empty:
                layers = ", ".join(map(str, ready.trainable_kernels)) or "none"
                advice = f"The kernels that {setup.target} trains correctly: {layers}."
                reason = next(iter(ready.problems), advice)
                self._message.say(f"No rewrite helps here. {self.words(reason)}")
                return
            self._switch(self._rewritten(setup, recipe, ready))
            self._details.selected_index = 0

    def _prepared(self, target: str, for_training: bool, setup: Setup) -> Prepared:
        with self.warnings_noted():  # They repeat its `problems`.
            return prepare(setup.model, target, for_training, data=setup.test or setup.train)

    def _open_twin(self) -> None:
        self._switch(self._rewritten(self.setup, lambda setup: dequantize(setup.model)))

    def _rewritten(self, setup: Setup, recipe: _Recipe, made: Prepared | None = None) -> Setup:
        """Remembers the way back. `made` is the recipe's result, if that is at hand."""
        result = made or recipe(setup)
        model, ready = (result, None) if isinstance(result, Model) else (result.model, result)
        name = f"{setup.model.name}, {'prepared' if ready else 'as float'}"
        after = setup.rewritten(replace(model, name=name))
        self._rewrites[_subject(after)] = _Rewrite(setup, after, recipe, ready)
        return after

    def undo(self) -> None:
        """Back to the model before the last rewrite. A plan that was chosen since stays."""
        setup = self.setup
        if last := self._rewrites.get(_subject(setup)):
            before, is_untouched = last.before, setup.plan == last.after.plan
            plan = before.plan if is_untouched else _plan_for(before.model, setup)
            fields = dict(zip(SUBJECT, _subject(before), strict=True))
            self._switch(replace(setup, plan=plan, **fields))

    def redone(self, opened: Setup) -> Setup | None:
        """The present model opened again, with its rewrites and its plan. None for another model.

        It is the same model if it has the same name and kernels, whatever its weights and classes.
        """
        original, recipes = self._untrained or self.setup, list[_Recipe]()
        while last := self._rewrites.get(_subject(original)):
            original, recipes = last.before, [last.recipe, *recipes]
        old, new = original.model, opened.model
        if old.name != new.name or _kernel_names(old) != _kernel_names(new):
            return None
        opened = replace(opened, plan=_plan_for(opened.model, self.setup))
        for recipe in recipes:
            opened = self._rewritten(opened, recipe)
        return replace(opened, plan=_plan_for(opened.model, self.setup))
