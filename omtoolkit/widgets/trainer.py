"""Choose ranks, see their cost at once, and train."""

import time
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.model_files import save
from omtoolkit.reports import check, memory
from omtoolkit.runs import Run, Training
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.widgets.parts import Notes, WorkingPanel, column, control, hint, paragraph, row
from omtoolkit.widgets.settings import ConfigForm
from omtoolkit.widgets.views import PlotView, clipped

_FROZEN = "frozen"
_REDRAW_SECONDS = 0.5
_MOST_RUNS = 6  # As many as there are colours.
_MOST_REASONS = 3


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
    ) -> None:
        super().__init__(budget=budget or 0)
        self.model, self._train, self._test = model, train, test
        self.runs: list[Run] = []
        self._training: Training | None = None
        self.form = ConfigForm(model, config)
        self.ranks = self._rank_pickers()
        self.cost, self.reasons, self.status = ipywidgets.HTML(), Notes(), ipywidgets.HTML()
        self.timeline = PlotView(480, 170, (86, 42, 8, 22))
        self.loss, self.metric, self.confusion = (PlotView(390, 220) for _ in range(3))
        self.norms = PlotView(390, 220, (72, 44, 12, 22))
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "140px"})
        self.buttons = {
            "Start": self._button("Start", self.start, button_style="primary"),
            "Stop": self._button("Stop", self.stop),
            "Resume": self._button("Resume", self.resume),
            "Clear runs": self._button("Clear runs", self._clear),
        }
        budget_field = control(ipywidgets.IntText, "budget in bytes (0: none)", 250)
        traitlets.link((self, "budget"), (budget_field, "value"))
        savers = {
            "Model": (".circle", lambda path: save(self._savable().model, path)),
            "Checkpoint": (".ckpt", lambda path: self._savable().save_checkpoint(path)),
            "Plan": (".bin", lambda path: self._plan_to_save().save(path)),
        }
        layers = column(*reversed(self.ranks.values()), max_height="250px", overflow="hidden auto")
        self.children = [
            row(
                column(
                    hint(f"What to train of {len(self.ranks)} layers, last first:"),
                    layers,
                    flex="0 0 310px",
                ),
                column(budget_field, self.cost, self.reasons, self.timeline, flex="1 1 420px"),
                top=True,
            ),
            self.form,
            row(*self.buttons.values(), self.progress, self.status),
            self._message,
            row(self.loss, self.metric, self.confusion, self.norms, top=True),
            self._save_bar("trained", savers),
        ]
        for field in self.form.fields.values():
            field.observe(self._assess, "value")
        self.observe(self._assess, ["plan", "budget"])
        self.observe(self._enable_buttons, "state")
        self._is_syncing = False
        if plan is not None:
            select(compile_model(model), plan)
        self.plan = plan or (TrainPlan({max(self.ranks): "all"}) if self.ranks else None)
        self._enable_buttons()

    def _rank_pickers(self) -> dict[int, ipywidgets.Dropdown]:
        program, pickers = compile_model(self.model), {}
        for index in program.trainable:
            pickers[index] = ipywidgets.Dropdown(
                description=f"{index} {self.model.operators[index].name}",
                options=[_FROZEN, *map(str, program.useful_ranks(index))],
                style={"description_width": "175px"},
                layout={"width": "285px"},
            )
            pickers[index].observe(self._picked, "value")
        return pickers

    def _picked(self, _change: object) -> None:
        if not self._is_syncing:
            ranks = {i: picker.value for i, picker in self.ranks.items() if picker.value != _FROZEN}
            self.plan = TrainPlan(ranks) if ranks else None

    def _chosen_plan(self) -> TrainPlan:
        if self.plan is None:
            raise ToolkitError("every layer is frozen; give one a rank")
        return self.plan.with_ranks(select(compile_model(self.model), self.plan).ranks)

    def _assess(self, _change: object = None) -> None:
        self.cost.value = ""
        self.reasons.say()
        with self._errors_shown():
            plan, config = self._chosen_plan(), self.form.read()
            self._is_syncing = True
            try:
                for index, picker in self.ranks.items():
                    rank = str(plan.ranks.get(index, _FROZEN))
                    if rank not in picker.options:
                        picker.options = (*picker.options, rank)
                    picker.value = rank
            finally:
                self._is_syncing = False
            report = check(self.model, plan, config)
            self.timeline.clear()
            ram = memory(self.model, plan, config)
            spare = self.budget - ram.peak_bytes
            fit = f"{abs(spare):,} bytes {'under' if spare >= 0 else 'over'} the budget"
            facts = (
                clipped(str(plan), 40),
                f"peak {ram.peak_bytes:,} bytes{' (modelled)' * ram.is_modelled}",
                *([fit] if self.budget else []),
                f"verdict: {report.verdict}",
                f"model {ram.model_bytes:,} bytes",
            )
            is_good = report.verdict == "ok" and (not self.budget or spare >= 0)
            self.cost.value = paragraph(
                " · ".join(facts), f"om-note om-{'good' if is_good else 'error'}"
            )
            more = len(report.reasons) - _MOST_REASONS
            lines = (*report.reasons[:_MOST_REASONS], *[f"and {more} more"] * (more > 0))
            self.reasons.say(
                *lines, *(f"Note: {text}" for text in report.warnings), style="om-hint"
            )
            self.timeline.draw(plots.memory, ram, budget=self.budget)

    def _enable_buttons(self, _change: object = None) -> None:
        is_busy = self.state == "training"
        enabled = (not is_busy, is_busy, self.state == "stopped", not is_busy and bool(self.runs))
        for button, is_enabled in zip(self.buttons.values(), enabled, strict=True):
            button.disabled = not is_enabled

    def start(self) -> None:
        """Train the chosen plan from the model's own weights, as a new run."""
        with self._errors_shown():
            if self.state == "training":
                raise ToolkitError("a run is in progress; stop it first")
            if self._train is None:
                raise ToolkitError("there is no training data; open some, or pass train=(x, y)")
            self.wait()
            plan, config = self._chosen_plan(), self.form.read()
            self._training = Training(self.model, self._train, plan, config, self._test)
            self.runs = [*self.runs[1 - _MOST_RUNS :], self._training.run]
            self._go(self._training)

    def stop(self) -> None:
        if self._training and self.state == "training":
            self._training.stop()

    def resume(self) -> None:
        if self.state == "stopped" and self._training:
            self.wait()
            self._go(self._training)

    def _go(self, training: Training) -> None:
        self.state = "training"

        def work() -> None:
            drawn_at, outcome = time.monotonic(), "failed"
            try:
                for progress in training:
                    if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                        self.progress.value = progress.step / training.total_steps
                        self.status.value = paragraph(
                            f"epoch {progress.epoch}, loss {progress.loss:.4f}"
                        )
                        self.runs[-1] = training.run
                        self._draw_curves()
                        drawn_at = time.monotonic()
                outcome = training.run.state.replace("diverged", "failed")
            finally:
                if outcome != "failed":  # Weights that diverged are not worth saving.
                    self.runs[-1] = training.run
                self.state = outcome

        self._in_background(work, lambda: self._finish(training))

    def _finish(self, training: Training) -> None:
        run = self._latest()
        self.progress.value = run.step / training.total_steps
        self.status.value = (
            paragraph(repr(run).replace("\n", "; ")) if self.state != "failed" else ""
        )
        self._draw_curves()
        self.norms.draw(plots.gradient_norms, run)
        if training.is_classification and self.state != "failed":
            self.confusion.draw(plots.confusion, training.confusion())
        else:
            self.confusion.clear()

    def _draw_curves(self) -> None:
        self.loss.draw(plots.history, self.runs)
        metrics = list(self._latest().history.columns[3:])
        if metrics:
            self.metric.draw(
                plots.history, self.runs, "accuracy" if "accuracy" in metrics else metrics[0]
            )

    def _latest(self) -> Run:
        if not self.runs:
            raise ToolkitError("nothing has been trained yet")
        return self.runs[-1]

    def _savable(self) -> Run:
        if self.state == "failed":
            raise ToolkitError("the last run failed, so it has nothing to save")
        return self._latest()

    def _plan_to_save(self) -> TrainPlan:
        plan = self._chosen_plan()
        if self.runs and self._latest().plan.ranks != plan.ranks:
            raise ToolkitError(
                f"the chosen plan is '{plan}', but the last run trained '{self._latest().plan}'; "
                "train it first, or clear the runs"
            )
        return plan

    def _clear(self) -> None:
        self.wait()
        self.runs, self._training, self.status.value, self.progress.value = [], None, "", 0
        for view in (self.loss, self.metric, self.confusion, self.norms):
            view.clear()
        self.state = "idle"
        self._enable_buttons()
