"""A sweep that fills in live, and the table of all sweeps."""

import math
import threading
import time
from dataclasses import replace
from numbers import Real
from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from omtoolkit import tables
from omtoolkit.jobs.train import metrics_for
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError, warn
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.forgetting import checked_drop
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.metrics import METRICS, scores_text
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.results import SETTINGS, SweepResult, checked_diff
from omtoolkit.search.sweeping import SEARCHES, Sweep
from omtoolkit.search.trials import Trial
from omtoolkit.targets import TARGETS
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, checkbox, control, paragraph, row, show
from omtoolkit.widgets.plan_cost import warn_of_plan
from omtoolkit.widgets.results import Outcome, SaveBar, Shelf
from omtoolkit.widgets.settings import BudgetField, ConfigForm, HoldoutField, TargetForm
from omtoolkit.widgets.sweep_views import BudgetSlider, SweepViews
from omtoolkit.widgets.workspace import (
    SUBJECT,
    Fact,
    Facts,
    Record,
    Setup,
    Workspace,
    has_other_subject,
    new_setup,
)

_REDRAW_SECONDS = 0.7
_FIRST = (
    "Press Sweep to find which layers are best to retrain within the board's RAM, on a device that "
    "stores many samples. A click on a result gives that plan to every tab."
)


class Sweeper(WorkingPanel):
    """`plan` is the selected row's. `state` is idle, sweeping, stopped, done or failed."""

    budget = traitlets.Int(0)
    metric = traitlets.Enum(list(METRICS), "cross_entropy")
    acceptable_diff = traitlets.Float(0.02)
    search = traitlets.Enum(SEARCHES, SEARCHES[0])
    target = traitlets.Enum(TARGETS, TARGETS[0])
    tune = traitlets.Bool(False)
    max_drop = traitlets.Float(None, allow_none=True)
    plan = traitlets.Instance(TrainPlan, allow_none=True)
    state = traitlets.Unicode("idle")

    def __init__(
        self,
        model: Model,
        train: Any = None,
        test: Any = None,
        config: TrainConfig | None = None,
        *,
        budget: int | None = None,
        workspace: Workspace | None = None,
        **terms: Any,
    ) -> None:
        """`terms` are those of `om.sweep`. A budget of 0 is none."""
        shared = {name: terms.pop(name) for name in ("keep", "target", "board") if name in terms}
        traits = {name: terms.pop(name) for name in list(terms) if name in self.class_own_traits()}
        state = workspace or new_setup(model, train, test, config, budget=budget, **shared)
        super().__init__(state, **traits)
        self.model, self._terms, self._drawing = model, terms, threading.RLock()
        self.metric = traits.get("metric", LOSSES[self.setup.config.loss].metric)
        self._sweep: Sweep | None = None
        self.result: SweepResult | None = None  # Under the terms that the controls now show.
        # While the shared plan and config are these, nobody has chosen others, and the plan
        # follows the best row.
        self._followed: tuple[TrainPlan | None, TrainConfig] | None = None
        # A plan that fits only by recomputing brings its own bound: that, and the user's.
        self._bounds: tuple[int | None, int | None] = (None, None)
        self._share("budget", "target")
        if isinstance(terms.get("holdout"), Real):
            self.workspace.change(holdout=terms.pop("holdout"))
        self.holdout_field = HoldoutField(self)
        show(self.holdout_field, self.setup.test and terms.get("holdout") is None)
        self.form, self._notes, self.summary = ConfigForm(self), Notes(), Notes()
        self._advice = Notes()
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "220px"})
        self.status, self.views = ipywidgets.HTML(), SweepViews(self._pick)
        self.plot, self.table, self.all_rows = (
            self.views.plot,
            self.views.table,
            self.views.all_rows,
        )
        self.shelf = Shelf(self, self.workspace.sweeps, "sweep", self._show_another)
        self.outcome = Outcome(self.summary, self.views, restore=self.shelf.restore_button)
        self.buttons = {
            "Sweep": self.button("Sweep", self.start, button_style="primary"),
            "Stop": self.button("Stop", self.stop, disabled=True),
        }
        savers = {
            "CSV": (".csv", self._save_table),
            "Best plan": (".bin", lambda path: self._save_plan(self._finished().best, path)),
            "Selected plan": ("-selected.bin", self._save_selected),
            "C header": (".h", self._save_selected),
        }
        self._save_bar = bar = SaveBar(self, "sweep", savers)
        self.save_as, self.save_buttons, self.overwrite = bar.name, bar.buttons, bar.overwrite
        self._lay_out(
            *([TargetForm(self)] if self.is_alone else []),
            self._advice,
            *self._controls(),
            row(self.form, self.holdout_field, top=True),
            row(*self.buttons.values(), self.progress, self.status),
            self._message,
            self._notes,
            self.outcome,
            bar,
            self.shelf,
        )
        self.observe(lambda _: self._repick(), ["budget", "metric", "acceptable_diff", "max_drop"])
        self.observe(lambda _: self._mark(), ["search", "tune", "state"])
        self.observe(self._adopt_plan, "plan")
        self.follow(self._offer_metrics)
        self.follow(self._mark)
        self.follow(self._restore_own_terms, "restored")
        self._repick()

    def _controls(self) -> list[ipywidgets.Widget]:
        self._metrics = control(ipywidgets.Dropdown, "metric", 210, options=list(METRICS))
        linked = {
            "metric": self._metrics,
            "acceptable_diff": control(
                ipywidgets.FloatText, "for less RAM, give up", 215, step=0.01
            ),
            "search": control(ipywidgets.Dropdown, "search", 160, options=SEARCHES),
            "tune": checkbox("tune the settings"),
        }
        for name, widget in linked.items():
            traitlets.link((self, name), (widget, "value"))
        tooltip = "On the old data: 0.05 is five points, and 1 sets no bound"
        drop = control(
            ipywidgets.FloatText, "most accuracy to lose", 225, step=0.01, tooltip=tooltip
        )
        ways = (lambda most: 1 if most is None else most, lambda most: None if most == 1 else most)
        traitlets.link((self, "max_drop"), (drop, "value"), ways)
        show(drop, self.setup.keep)
        self.budget_field, self.budget_slider = BudgetField(self), BudgetSlider(self)
        return [row(self.budget_field, self.budget_slider), row(*linked.values(), drop)]

    def _offer_metrics(self) -> None:
        setup, names = self.setup, [LOSSES[self.setup.config.loss].metric]
        if setup.train and not setup.lack_for_training("train"):
            names = metrics_for(setup.job(trains=False), setup.train, setup.config)
        if self._metrics.options == METRICS:  # At first, keep the one that was asked for.
            names = list(dict.fromkeys((*names, self.metric)))
        if set(names) != set(self._metrics.options):
            metric = self.metric if self.metric in names else names[0]
            self._metrics.options, self.metric = names, metric

    def _as_asked(self, setup: Setup) -> Setup:
        """Without the bound that came with a chosen plan, which is a result and no term."""
        chosen, users = self._bounds
        if chosen is None or setup.config.max_ram_bytes != chosen:
            return setup
        return replace(setup, config=replace(setup.config, max_ram_bytes=users))

    def _facts(self) -> Facts:
        setup = self._as_asked(self.setup)
        facts = setup.facts(*SUBJECT, "target", "board", "config", "holdout")
        if not setup.board.is_bounded:
            facts["board"] = Fact(None, "")
        for name in SETTINGS if self.tune else ():
            del facts[name.replace("_", " ")]
        own = {
            "search": Fact(self.search, self.search),
            "tuning": Fact(self.tune, "tuned" * self.tune),
        }
        return facts | own

    def _restore_own_terms(self) -> None:
        if (record := self.workspace.restored) in self.shelf.records:
            swept, self._followed = record.result, None
            self.search, self.tune = (record.facts[name].value for name in ("search", "tuning"))
            if swept.metric not in self._metrics.options:
                self._metrics.options = (*self._metrics.options, swept.metric)
            self.metric, self.acceptable_diff = swept.metric, swept.acceptable_diff
            self.budget, self.max_drop = swept.budget or 0, swept.max_drop

    def start(self) -> None:
        with self.errors_shown():
            if self.state == "sweeping":
                raise ToolkitError("a sweep is in progress; stop it first")
            self.budget_field.entered()
            self.holdout_field.entered()
            setup = self._as_asked(self.form.entered())
            if setup.train is None or setup.test is None:
                raise ToolkitError("a sweep needs training and test data; open or pass both")
            self.wait()
            names = ("metric", "acceptable_diff", "search", "target", "tune", "max_drop")
            terms = {name: getattr(self, name) for name in names} | self._terms
            terms |= {"budget": self.budget or None, "keep": setup.keep}
            terms.setdefault("holdout", setup.holdout or None)
            terms["board"] = setup.board if setup.board.is_bounded else None
            with self.warnings_noted() as notes:
                self._sweep = sweep = Sweep(
                    self.model, setup.train, setup.test, setup.config, **terms
                )
            self._notes.say(*notes)
            self.progress.value, self._started_from = 0, (self.setup.plan, self.setup.config)
            self.status.value, self.state = paragraph("listing plans…"), "sweeping"
            record = Record(self.shelf.next_number, setup, self._facts(), sweep.result, "sweeping")
            self.shelf.add(record)
            self._in_background(lambda: self._work(sweep, record), self._finish)

    def stop(self) -> None:
        if self._sweep:
            self._sweep.stop()

    def _work(self, sweep: Sweep, record: Record[SweepResult]) -> None:
        started = drawn_at = time.monotonic()
        outcome = "failed"
        try:
            for _ in sweep:
                self.progress.value = done = sweep.fraction_done
                if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                    seconds_left = (time.monotonic() - started) * (1 - done) / done
                    self.status.value = paragraph(f"about {math.ceil(seconds_left):,} s left")
                    record.result = sweep.result
                    self._render()
                    drawn_at = time.monotonic()
            outcome = "done" if sweep.result.is_complete else "stopped"
        finally:
            record.result, record.state = sweep.result, outcome
            if outcome != "done" and not any(trial.epochs for trial in record.result.trials):
                self.shelf.remove([record])  # It has nothing to show, so the one before comes back.
            self._followed = self._started_from if outcome == "done" else None
            self.progress.value = sweep.fraction_done
            self.status.value = paragraph(f"{outcome} after {time.monotonic() - started:.0f} s")
            self.state = outcome

    def _finished(self) -> SweepResult:
        if (record := self.shelf.selected) is None:
            raise ToolkitError("nothing has been swept yet")
        swept = record.result
        if has_other_subject(record.setup, self.setup):  # The controls are not about this sweep.
            return swept
        return swept.under(
            budget=self.budget or None,
            acceptable_diff=self.acceptable_diff,
            metric=self.metric if self.metric in swept.metrics else swept.metric,
            max_drop=self.max_drop if swept.has_keep else None,
        )

    def _save_plan(self, trial: Trial, path: str) -> None:
        assert self.shelf.selected
        trial.plan.save(path)
        swept = replace(self.shelf.selected.setup, plan=trial.plan, config=trial.config)
        warn_of_plan(replace(swept, budget=self.setup.budget, board=self.setup.board))

    def _save_selected(self, path: str) -> None:
        result, trial = self._finished(), self.views.selected_trial
        if trial is None:
            raise ToolkitError("no plan is selected; click a point or a row")
        self._save_plan(trial, path)
        if trial.key not in {item.key for item in result.allowed}:
            warn(
                f"'{trial.plan}' is outside the sweep's bounds, or was not trained to the end",
                stacklevel=1,
            )

    def _save_table(self, path: str) -> None:
        tables.save_csv(tables.trials(self._finished(), self.views.selected_trial), path)
        if record := self.shelf.selected:
            record.is_saved = not record.is_in_progress
        self._list_sweeps()

    def _show_another(self) -> None:
        self._followed = None
        with self.errors_shown(clear=False):
            self._render()

    def _repick(self) -> None:
        with self.errors_shown():
            self._render()
            self._follow_best(may_change_config=False)
            # So that they are refused as they are typed, also before the first sweep.
            checked_diff(self.acceptable_diff, self.metric)
            checked_drop(self.max_drop, bool(self.setup.keep), self._metrics.options)

    def _finish(self) -> None:
        self._render()
        self._follow_best(may_change_config=True)

    def _follow_best(self, *, may_change_config: bool) -> None:
        with self._drawing:
            result, setup = self.result, self.setup
            is_followed = (setup.plan, setup.config) == self._followed and not self.outcome.is_stale
            if not (is_followed and result and result.has_best):
                return
            if may_change_config or result.best.config == setup.config:
                self._followed = result.best.key
                self._choose(result.best)

    def _render(self) -> None:
        with self._drawing:
            self._list_sweeps()
            self.result = None
            self._mark()
            try:
                self.result = self._finished() if self.shelf.selected else None
            finally:
                if self.result is None:  # There is no sweep, or the terms were refused.
                    self.outcome.hide()
            if result := self.result:
                self.summary.say(*self.words(result.summary()).splitlines(), style="")
                self.views.show(result)
                self._mark()

    def _list_sweeps(self) -> None:
        rows = []
        for record in self.shelf.records:
            result = record.result
            best = result.best if result.has_best else None
            settings = ("tuning", "optimizer", "learning rate", "batch size", "epochs")
            texts = (record.facts[name].text for name in settings if name in record.facts)
            scores = best and {m: best.scores[m] for m in result.metrics if m in best.scores}
            rows.append(
                (
                    result.target,
                    ", ".join(filter(None, texts)),
                    result.budget,
                    best and best.plan,
                    best and best.peak_bytes,
                    scores_text(scores or {}),
                )
            )
        columns = ["target", "settings", "budget", "best plan", "peak_bytes", "scores"]
        self.shelf.show(pd.DataFrame(rows, columns=columns, dtype=object))

    def _mark(self) -> None:
        self.buttons["Sweep"].disabled = self.state == "sweeping"
        self.buttons["Stop"].disabled = self.state != "sweeping"
        self._save_bar.forget()
        advice = self.setup.lack_for_training("train", "test") or _FIRST * (not self.shelf.records)
        self._advice.say(advice, style="om-note om-next")
        if (record := self.shelf.selected) and self.result:
            self.outcome.mark(f"Sweep {record.number}", record.facts, self._facts())
            if record.setup.model is self.model:
                self.views.select(self.setup.plan, self.setup.config)

    def _pick(self, trial: Trial) -> None:
        self._followed = None
        self._save_bar.forget()
        if self.shelf.selected and self.shelf.selected.setup.model is self.model:
            self._choose(trial)

    def _choose(self, trial: Trial) -> None:
        """Every tab then has the plan, with the settings and the target that gave its score."""
        assert self.result and self.shelf.selected
        self._bounds = (trial.config.max_ram_bytes, self.shelf.selected.setup.config.max_ram_bytes)
        self.workspace.change(plan=trial.plan, config=trial.config, target=self.result.target)
        self.plan, self.workspace.deploys_learner = trial.plan, False
        if (record := self.shelf.selected) and trial.config == record.setup.config:
            record.setup = replace(record.setup, plan=trial.plan)  # To be restored with it.

    def _adopt_plan(self, _change: object) -> None:
        if self.plan is not None:
            self.workspace.change(plan=self.plan)
