"""A sweep that fills in live."""

import math
import time
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots, tables
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.metrics import METRICS
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.results import SweepResult
from omtoolkit.search.sweeping import SEARCHES, Sweep
from omtoolkit.targets import TARGETS
from omtoolkit.widgets.parts import Notes, WorkingPanel, checkbox, control, hint, paragraph, row
from omtoolkit.widgets.settings import ConfigForm
from omtoolkit.widgets.views import PlotView, TableView, clipped

_REDRAW_SECONDS = 0.7
_MOST_ROWS = 400


class Sweeper(WorkingPanel):
    """`plan` is the selected row's. `state` is idle, sweeping, stopped, done or failed."""

    budget = traitlets.Int(0)
    metric = traitlets.Enum(list(METRICS), "cross_entropy")
    acceptable_diff = traitlets.Float(0.02)
    search = traitlets.Enum(SEARCHES, SEARCHES[0])
    target = traitlets.Enum(TARGETS, TARGETS[0])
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
        **terms: Any,
    ) -> None:
        """`terms` are those of `om.sweep`. A budget of 0 is none."""
        self.form = ConfigForm(model, config)
        traits = {name: terms.pop(name) for name in list(terms) if name in self.class_own_traits()}
        super().__init__(
            **{"metric": LOSSES[self.form.read().loss].metric, "budget": budget or 0, **traits}
        )
        self._task, self._terms = (model, train, test), terms
        self._sweep: Sweep | None = None
        self._swept: SweepResult | None = None
        self.result: SweepResult | None = None  # Under the terms that the controls now show.
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "220px"})
        self.status, self.summary = ipywidgets.HTML(), Notes()
        self.plot = PlotView(720, 290, (72, 44, 24, 24))
        self.table = TableView(240, selectable=True, sortable=True)
        self.all_rows, self._table_hint = checkbox("also the plans that were not trained"), hint("")
        self.buttons = {
            "Sweep": self._button("Sweep", self.start, button_style="primary"),
            "Stop": self._button("Stop", self.stop, disabled=True),
        }
        savers = {
            "CSV": (".csv", lambda path: tables.save_csv(self._finished().table, path)),
            "Best plan": (".bin", lambda path: self._finished().best.plan.save(path)),
            "C header": (".h", lambda path: self._finished().best.plan.save(path)),
        }
        self.children = [
            *self._controls(),
            self.form,
            row(*self.buttons.values(), self.progress, self.status),
            self._message,
            self.summary,
            self.plot,
            row(self.all_rows, self._table_hint),
            self.table,
            self._save_bar("sweep", savers),
        ]
        self.observe(self._repick, ["budget", "metric", "acceptable_diff"])
        self.observe(self._enable_buttons, "state")
        self.all_rows.observe(self._repick, "value")
        self.table.observe(self._repick, "sort")
        self.table.observe(self._select, "selected")

    def _controls(self) -> list[ipywidgets.Widget]:
        linked = {
            "budget": control(ipywidgets.IntText, "budget in bytes (0: none)", 250),
            "metric": control(ipywidgets.Dropdown, "metric", 190, options=list(METRICS)),
            "acceptable_diff": control(ipywidgets.FloatText, "acceptable_diff", 170, step=0.01),
            "search": control(ipywidgets.Dropdown, "search", 160, options=SEARCHES),
            "target": control(ipywidgets.Dropdown, "target", 160, options=TARGETS),
        }
        for name, widget in linked.items():
            traitlets.link((self, name), (widget, "value"))
        self.budget_slider = slider = control(
            ipywidgets.FloatLogSlider,
            "",
            420,
            min=2,
            max=7,
            step=0.01,
            readout=False,
            continuous_update=False,
        )

        def follow_budget(_change: object = None) -> None:
            exponent = math.log10(self.budget) if self.budget > 0 else slider.max
            slider.unobserve(move_budget, "value")
            slider.min, slider.max = min(slider.min, exponent), max(slider.max, exponent)
            slider.value = 10**exponent
            slider.observe(move_budget, "value")

        def move_budget(change: Any) -> None:
            self.budget = round(change.new)

        slider.observe(move_budget, "value")
        self.observe(follow_budget, "budget")
        follow_budget()
        budget, *others = linked.values()
        return [row(budget, slider), row(*others)]

    def _enable_buttons(self, _change: object) -> None:
        self.buttons["Sweep"].disabled = self.state == "sweeping"
        self.buttons["Stop"].disabled = self.state != "sweeping"

    def start(self) -> None:
        with self._errors_shown():
            if self.state == "sweeping":
                raise ToolkitError("a sweep is in progress; stop it first")
            if any(part is None for part in self._task):
                raise ToolkitError("a sweep needs training and test data; open or pass both")
            self.wait()
            names = ("metric", "acceptable_diff", "search", "target")
            terms = {name: getattr(self, name) for name in names} | self._terms
            self._sweep = sweep = Sweep(
                *self._task, self.form.read(), budget=self.budget or None, **terms
            )
            self.table.selected, self.progress.value = None, 0
            self.status.value, self.state = paragraph("listing plans…"), "sweeping"
            self._in_background(lambda: self._work(sweep), self._render)

    def stop(self) -> None:
        if self._sweep:
            self._sweep.stop()

    def _work(self, sweep: Sweep) -> None:
        started = drawn_at = time.monotonic()
        outcome = "failed"
        try:
            for _ in sweep:
                self.progress.value = done = sweep.fraction_done
                if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                    seconds_left = (time.monotonic() - started) * (1 - done) / done
                    self.status.value = paragraph(f"about {math.ceil(seconds_left):,} s left")
                    self._swept = sweep.result
                    self._render()
                    drawn_at = time.monotonic()
            outcome = "done" if sweep.result.is_complete else "stopped"
        finally:
            if sweep.result.front or not (self._swept and self._swept.front):
                self._swept = sweep.result  # A sweep that trained nothing replaces no results.
            self.progress.value = sweep.fraction_done
            self.status.value = paragraph(f"{outcome} after {time.monotonic() - started:.0f} s")
            self.state = outcome

    def _finished(self) -> SweepResult:
        if self._swept is None:
            raise ToolkitError("nothing has been swept yet")
        terms: dict[str, Any] = {"acceptable_diff": self.acceptable_diff, "metric": self.metric}
        return self._swept.repick(budget=self.budget or None, **terms)

    def _repick(self, _change: object) -> None:
        with self._errors_shown():
            self._render()

    def _render(self) -> None:
        if self._swept is None:
            return
        self.result = result = self._finished()
        self.summary.say(*result.summary().splitlines(), style="")
        if result.front:
            self.plot.draw(plots.sweep, result)
        else:
            self.plot.clear()
        self._show_table(result)

    def _show_table(self, result: SweepResult) -> None:
        table = result.table
        if result.front and not self.all_rows.value:
            table = table[table["state"] == "trained"]
        column, ascending = self.table.sort
        if column in table:
            table = table.sort_values(column, ascending=ascending, kind="stable")
        self._rows = table[:_MOST_ROWS].reset_index(drop=True)
        text = result.readable(self._rows)
        text["plan"] = [clipped(plan, 64) for plan in text["plan"]]
        text["on_front"] = ["yes" if is_on else "" for is_on in self._rows["on_front"]]
        if any(self._rows["reason"]):
            text["reason"] = self._rows["reason"]
        self.table.show(text)
        plans = self._rows["plan"].tolist()
        self.table.selected = plans.index(self.plan) if self.plan in plans else None
        cut = f" The first {_MOST_ROWS} of {len(table):,} are shown." * (len(table) > _MOST_ROWS)
        self._table_hint.value = paragraph(
            f"Click a header to sort, a row to select it.{cut}", "om-hint"
        )

    def _select(self, change: Any) -> None:
        if change.new is not None:
            self.plan = self._rows["plan"][change.new]
