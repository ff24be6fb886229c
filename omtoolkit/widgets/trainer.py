"""Choose ranks, see their cost at once, train, and compare the runs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from omtoolkit import plots, tables
from omtoolkit.jobs.runs import Run
from omtoolkit.jobs.train import Training
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model_files import save
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.metrics import METRICS, score_text
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.results import SETTINGS
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, column, hint, paragraph, row, show
from omtoolkit.widgets.plan_cost import PlanCost, warn_of_plan
from omtoolkit.widgets.results import Outcome, SaveBar, Shelf
from omtoolkit.widgets.settings import ConfigForm, HoldoutField, RankPickers, TargetForm
from omtoolkit.widgets.workspace import SUBJECT, Record, Workspace, new_setup

_FIRST = "Choose which layers to retrain, and press Start. Or let Sweep choose them for you."
_REDRAW_SECONDS = 0.5
_MOST_CURVES = 6  # As many as there are colours.
_DEPENDS_ON = (*SUBJECT, "target", "plan", "config", "holdout")
_LISTED = ("target", "plan", "verdict", *SETTINGS, "epochs", "peak_bytes")


@dataclass(eq=False, kw_only=True)
class _RunRecord(Record[Run]):
    training: Training
    confusion: pd.DataFrame | None = None
    is_hidden: bool = False  # From the plots of curves.
    failure: str = ""


class Trainer(WorkingPanel):
    """`state` is "idle", "training", "stopped", "trained" or "failed". A `budget` of 0 is none."""

    plan = traitlets.Instance(TrainPlan, allow_none=True)
    budget = traitlets.Int(0)
    state = traitlets.Unicode("idle")

    def __init__(
        self,
        model: Model,
        train: Any = None,
        test: Any = None,
        config: TrainConfig | None = None,
        *,
        plan: TrainPlan | None = None,
        budget: int | None = None,
        keep: Any = None,
        target: str = DEFAULT_TARGET,
        board: Board | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        terms: dict[str, Any] = {"keep": keep, "target": target, "board": board, "budget": budget}
        super().__init__(workspace or new_setup(model, train, test, config, plan=plan, **terms))
        self.model = model
        self._share("plan", "budget")
        self.form, pickers, cost = ConfigForm(self), RankPickers(self), PlanCost(self)
        self.holdout_field, self.budget_field = HoldoutField(self), cost.budget_field
        self.ranks, self.timeline = pickers.fields, cost.timeline
        self.shelf = Shelf(self, self.workspace.runs, "run", self._show_runs)
        self.status, self._summary, self._advice = ipywidgets.HTML(), Notes(), Notes()
        self.loss, self.metric, self.old, self.norms = (
            PlotView(390, 230, (72, 44, 12, 22)) for _ in range(4)
        )
        self.confusion = PlotView(390, 230)
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "140px"})
        self.buttons = {
            "Start": self.button("Start", self.start, button_style="primary"),
            "Stop": self.button("Stop", self.stop),
            "Resume": self.button("Resume", self.resume, tooltip="Go on with the selected run"),
        }
        actions = row(*self.buttons.values(), self.progress, self.status)
        self.buttons |= self.shelf.buttons
        self.hide_button = self.button("Hide its curves", self._toggle_curves)
        self.shelf.actions.children = [self.hide_button, *self.shelf.actions.children]
        self.adopt_button = self.button(
            "Go on with its trained model", self._adopt, tooltip="To inspect it, or to deploy it"
        )
        show(self.adopt_button, not self.is_alone)
        self.outcome = Outcome(
            self._summary,
            row(self.confusion, self.norms, top=True),
            restore=self.shelf.restore_button,
        )
        savers = {
            "Model": (".circle", lambda path: self._save(lambda run: save(run.model, path))),
            "Checkpoint": (".ckpt", lambda path: self._save(lambda run: run.save_checkpoint(path))),
            "Plan": (".bin", self._save_plan),
        }
        self._save_bar = bar = SaveBar(self, "trained", savers)
        self.save_as, self.save_buttons, self.overwrite = bar.name, bar.buttons, bar.overwrite
        choice = hint(f"What to train of {counted(len(self.ranks), 'layer')}, last first:")
        self._lay_out(
            *([TargetForm(self)] if self.is_alone else []),
            self._advice,
            row(column(choice, pickers, flex="0 0 360px"), cost, top=True),
            row(self.form, self.holdout_field, top=True),
            actions,
            self._message,
            row(self.loss, self.metric, self.old, top=True),
            self.shelf,
            self.outcome,
            row(bar, self.adopt_button, top=True),
        )
        self.follow(self._mark)
        self.follow(self._message.say)  # An error there was about the setup as it was.
        self._show_runs()

    @property
    def runs(self) -> list[Run]:
        """The runs of this model, oldest first."""
        return [item.result for item in self.shelf.records if item.setup.model is self.model]

    def start(self) -> None:
        """Train the chosen plan from the model's own weights, as a new run."""
        with self.errors_shown():
            if self.state == "training":
                raise self.workspace.busy("a run is in progress; stop it first")
            self.holdout_field.entered()
            setup = self.form.entered()
            if setup.train is None:
                raise ToolkitError("there is no training data; open some, or pass it in")
            self.wait()
            task = (self.model, setup.train, setup.chosen_plan(), setup.config, setup.test)
            with self.warnings_noted():  # The run's own summary has them.
                training = Training(
                    *task, target=setup.target, keep=setup.keep, holdout=setup.holdout or None
                )
            made = (self.shelf.next_number, setup, setup.facts(*_DEPENDS_ON))
            self.shelf.add(record := _RunRecord(*made, training.run, "training", training=training))
            self._go(record)

    def stop(self) -> None:
        if self.state == "training":
            self._active.training.stop()

    def resume(self) -> None:
        """Go on with the selected run. The controls go back to its settings."""
        record: Any = self.shelf.selected
        if self.state != "training" and record and record.state == "stopped":
            with self.errors_shown():
                if record.setup.model is not self.model:
                    raise ToolkitError("that run is of another model; restore its settings first")
                self.wait()
                self.workspace.change(**{n: getattr(record.setup, n) for n in _DEPENDS_ON})
                self._go(record)

    def _go(self, record: _RunRecord) -> None:
        self._active, training = record, record.training
        record.state, record.confusion, record.is_saved = "training", None, False
        self.state, record.is_hidden = "training", False
        self._show_runs()

        def work() -> None:
            drawn_at, outcome = time.monotonic(), "failed"
            try:
                for progress in training:
                    if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                        self.progress.value = progress.step / training.total_steps
                        text = (
                            f"run {record.number}: epoch {progress.epoch}, loss {progress.loss:.4f}"
                        )
                        self.status.value, record.result = paragraph(text), training.run
                        self._draw_curves()
                        drawn_at = time.monotonic()
                outcome = training.run.state.replace("diverged", "failed")
            except ToolkitError as error:
                record.failure = str(error)
            finally:
                if outcome != "failed":  # Weights that diverged are not worth saving.
                    record.result = training.run
                self.state = record.state = outcome

        self._in_background(work, lambda: self._finish(record))

    def _finish(self, record: _RunRecord) -> None:
        self.progress.value = record.result.step / record.training.total_steps
        self.status.value = ""
        try:
            if record.training.is_classification and record.state != "failed":
                record.confusion = record.training.confusion()
        finally:
            if record.failure:  # Its reason shows while it is selected.
                self.shelf.table.selected = record.number
            self._show_runs()

    def _mark(self) -> None:
        advice = self.setup.lack_for_training("train") or _FIRST * (not self.shelf.records)
        self._advice.say(advice, style="om-note om-next")
        record: Any = self.shelf.selected
        is_busy = self.state == "training"
        self._save_bar.forget()
        if record:
            self.outcome.mark(f"Run {record.number}", record.facts, self.setup.facts(*_DEPENDS_ON))
        else:
            self.outcome.hide()
        can_resume = bool(record and record.state == "stopped" and not self.outcome.is_stale)
        self.buttons["Start"].disabled, self.buttons["Stop"].disabled = is_busy, not is_busy
        self.buttons["Resume"].disabled = is_busy or not can_resume
        self.adopt_button.disabled = is_busy or not record or record.state == "failed"
        self.hide_button.description = (
            f"{'Show' if record and record.is_hidden else 'Hide'} its curves"
        )

    def _show_runs(self) -> None:
        with self.errors_shown(clear=False):
            record: Any = self.shelf.selected
            self.workspace.selected_run = record
            self._mark()
            self._list_runs()
            self._draw_curves()
            has_ended = bool(record and record.state in ("stopped", "trained"))
            lines = self.words(repr(record.result)).splitlines() if has_ended else []
            self._summary.say(*lines, style="")
            if record and record.failure:
                self.show_error(ToolkitError(record.failure), self._summary)
            self.norms.clear()
            self.confusion.clear()
            if has_ended and len(record.result.history):
                self.norms.draw(plots.gradient_norms, record.result)
            if record and record.confusion is not None:
                self.confusion.draw(plots.confusion, record.confusion)
            if not record:
                self.state, self.progress.value = "idle", 0

    def _list_runs(self) -> None:
        table = tables.runs([record.result for record in self.shelf.records])
        metric = _leading_metric(table)
        scores = [name for name in (metric, f"holdout_{metric}", f"keep_{metric}") if name in table]
        text = table[scores].map(partial(score_text, metric), na_action="ignore").fillna("")
        shown = [name for name in (*_LISTED, *scores) if name in table]
        drawn = self._drawn()
        curves = ["shown" if record in drawn else "hidden" for record in self.shelf.records]
        listed = table[shown].assign(curves=curves) if "hidden" in curves else table[shown]
        self.shelf.show(listed, text)

    def _toggle_curves(self) -> None:
        record: Any = self.shelf.selected
        if record:
            record.is_hidden = not record.is_hidden
            self._show_runs()

    def _drawn(self) -> list[Record[Run]]:
        """The runs to plot: the selected one and the latest others, but none that is hidden."""
        records: list[Any] = self.shelf.records
        shown = [record for record in records if not record.is_hidden]
        wanted = sorted(shown, key=lambda record: record is self.shelf.selected)[-_MOST_CURVES:]
        return [record for record in shown if record in wanted]

    def _draw_curves(self) -> None:
        records, selected = self._drawn(), self.shelf.selected
        runs, numbers = [r.result for r in records], [r.number for r in records]
        scored = [run.history for run in runs if len(run.history)]
        metrics = map(_leading_metric, [selected.result.history, *scored] if selected else [])
        metric = next(filter(None, metrics), "")
        for view, name in (
            (self.loss, "loss"),
            (self.metric, metric),
            (self.old, f"keep_{metric}"),
        ):
            if any(name in table for table in scored):
                view.draw(plots.history, runs, name, numbers=numbers)
            else:
                view.clear()

    def _selected(self) -> Record[Run]:
        if (record := self.shelf.selected) is None:
            raise ToolkitError("nothing has been trained yet")
        if record.state == "failed":
            raise ToolkitError(f"run {record.number} failed, so it has nothing to save")
        return record

    def _save(self, write: Callable[[Run], None]) -> None:
        record = self._selected()
        write(record.result)
        record.is_saved = not record.is_in_progress
        self._list_runs()
        warn_of_plan(replace(record.setup, budget=self.setup.budget, board=self.setup.board))

    def _save_plan(self, path: str) -> None:
        plan, record = self.setup.chosen_plan(), self.shelf.selected
        if record and record.setup.model is self.model and record.result.plan.ranks != plan.ranks:
            raise ToolkitError(
                f"the chosen plan is '{plan}', but run {record.number} trained "
                f"'{record.result.plan}'; train it first, or restore that run's settings"
            )
        plan.save(path)
        warn_of_plan(self.setup)

    def _adopt(self) -> None:
        record = self._selected()
        name = f"{record.setup.model.name}, after run {record.number}"
        setup = record.setup.rewritten(replace(record.result.model, name=name))
        setup = replace(setup, trained_by=f"run {record.number}")
        self.workspace.switch_to(replace(setup, board=self.setup.board, budget=self.setup.budget))


def _leading_metric(table: pd.DataFrame) -> str:
    """Accuracy where there is one, and else the loss's own."""
    names = [name.removeprefix("keep_") for name in table.columns]
    return next((name for name in ("accuracy", *names) if name in names and name in METRICS), "")
