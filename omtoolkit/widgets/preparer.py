"""The target's verdict, and the button that mends what can be mended."""

from dataclasses import replace
from typing import Any

import ipywidgets
import traitlets

from omtoolkit.preparing import Prepared, prepare
from omtoolkit.reports import check
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.rewrites.dequantizing import dequantize
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, column, paragraph, row, show
from omtoolkit.widgets.settings import TargetForm
from omtoolkit.widgets.views import TableView, clipped
from omtoolkit.widgets.wording import on_screen
from omtoolkit.widgets.workspace import SUBJECT, Setup, Workspace, new_setup


class Preparer(Panel):
    """`model` is the one in use: as it was given, or as the last rewrite left it."""

    def __init__(
        self,
        model: Model | None,
        data: Any = None,
        *,
        target: str = DEFAULT_TARGET,
        workspace: Workspace | None = None,
    ) -> None:
        super().__init__(workspace if model is None else new_setup(model, data, target=target))
        # For each model that a rewrite made: the setup before it, and what `om.prepare` said.
        self._origins: dict[Model, tuple[Setup, Prepared | None]] = {}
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
        with self.errors_shown():
            report = check(setup.model, target=setup.target)
            verdicts = {"running it": report.verdict, **self._training_verdict()}
            is_good = set(verdicts.values()) == {Verdict.OK}
            text = "; ".join(f"{work}: {verdict}" for work, verdict in verdicts.items())
            style = f"om-note om-{'good' if is_good else 'error'}"
            self.verdict.value = paragraph(f"On {setup.target}, {text}", style)
            self._reason.say(*map(self.words, report.reasons[:1]), style="om-hint")
            show(self.buttons["Prepare"], not is_good)
            show(self.for_training, not (is_good and self.workspace.trains))
            show(self.buttons["Float twin"], setup.layers.model is not setup.model)
            show(self.buttons["Undo"], setup.model in self._origins)
            self._show_changes(self._origins.get(setup.model, (None, None))[1])

    def _training_verdict(self) -> dict[str, Verdict]:
        setup = self.setup
        if setup.plan is None or not self.workspace.trains:
            return {}
        try:
            verdict = check(setup.model, setup.plan, setup.config, target=setup.target).verdict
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
            self._report.say(*map(self.words, repr(ready).splitlines()[1:]), style="")
            self.changes.show(ready.changes.drop(columns="subgraph"))

    def prepare(self) -> None:
        with self.errors_shown():
            setup = self.setup
            with self.warnings_noted():  # They repeat `ready.problems`.
                ready = prepare(
                    setup.model,
                    setup.target,
                    self.for_training.value,
                    data=setup.test or setup.train,
                )
            if ready.changes.empty:
                layers = ", ".join(map(str, ready.trainable_kernels)) or "none"
                advice = f"The kernels that {setup.target} trains correctly: {layers}."
                reason = "".join(ready.problems[:1]) or advice
                self._message.say(f"No rewrite helps here. {self.words(reason)}")
                return
            self._switch(ready.model, "prepared", ready)
            self._details.selected_index = 0

    def _open_twin(self) -> None:
        self._switch(dequantize(self.model), "as float")

    def _switch(self, model: Model, how: str, ready: Prepared | None = None) -> None:
        model = replace(model, name=f"{self.model.name}, {how}")
        self._origins[model] = (self.setup, ready)
        self.workspace.switch_to(self.setup.rewritten(model))

    def undo(self) -> None:
        """Back to the model before the last rewrite, with its data and its plan."""
        if self.model in self._origins:
            before = self._origins[self.model][0]
            fields = {name: getattr(before, name) for name in (*SUBJECT, "plan")}
            self.workspace.switch_to(replace(self.setup, **fields))
