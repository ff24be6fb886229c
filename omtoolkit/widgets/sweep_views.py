"""A sweep's plots and its table, which share one selection, and the slider for its budget."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from omtoolkit.plots import sweeps as sweep_plots
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.results import SweepResult
from omtoolkit.search.trials import Trial
from omtoolkit.widgets.figures import PointsView
from omtoolkit.widgets.parts import checkbox, control, hint, row
from omtoolkit.widgets.views import TableView

_MOST_ROWS = 400
_PLOTS: dict[str, Callable[..., Any]] = {
    "by RAM": sweep_plots.sweep,
    "by layer count": sweep_plots.by_layers,
    "new against old": sweep_plots.forgetting,
}


class SweepViews(ipywidgets.VBox):
    """`on_pick` hears of a point or a row that was clicked. A key is a row of `result.table`."""

    def __init__(self, on_pick: Callable[[Trial], None]) -> None:
        self._on_pick, self._is_showing = on_pick, False
        self._result: SweepResult | None = None
        self.plot = PointsView(760, 290, (72, 44, 24, 24))
        self.table = TableView(240, selectable=True, longest=64, most_rows=_MOST_ROWS)
        self.view = control(ipywidgets.Dropdown, "view", 190, options=list(_PLOTS)[:2])
        self.all_rows = checkbox("also the plans that were not trained")
        advice = hint("Click a point or a row to make it the plan of every tab.")
        super().__init__([row(self.view, self.all_rows, advice), self.plot, self.table])
        self.add_class("om-column")
        for widget in (self.view, self.all_rows):
            widget.observe(lambda _change: self._result and self.show(self._result), "value")
        for view in (self.plot, self.table):
            view.observe(self._picked, "selected")

    @property
    def selected_trial(self) -> Trial | None:
        key = self.table.selected
        return None if key is None or self._result is None else self._result.rows[key]

    def show(self, result: SweepResult) -> None:
        before, self._result = self.selected_trial, result
        self._mark(
            before and next((n for n, t in enumerate(result.rows) if t.key == before.key), None)
        )
        if len(self.view.options) != 2 + result.has_keep:
            self.view.options = list(_PLOTS)[: 2 + result.has_keep]
        table, plot = result.table, _PLOTS[self.view.value]
        if result.front and not self.all_rows.value:
            table = table[table["state"] == "trained"]
        text = result.readable(table).fillna("")
        text.insert(1, "trained_layers", table["trained_layers"])
        text["on_front"] = ["yes" if is_on else "" for is_on in table["on_front"]]
        if any(table["reason"]):
            text["reason"] = table["reason"]
        sortable = text.assign(**{name: table[name] for name in text if name in table})
        self.table.show(sortable, text)
        if not result.front:
            self.plot.clear()
            return
        places = sweep_plots.places(result, plot)
        facts = text.drop(columns=["epochs", "state", "on_front", "reason"], errors="ignore")
        lines = facts.loc[places.index].to_dict("index")
        titles = {
            key: "\n".join(f"{k}: {v}" for k, v in line.items()) for key, line in lines.items()
        }
        # The axis shows what the table's front and its best plan were chosen by.
        drawn = plot if plot is sweep_plots.forgetting else partial(plot, metric=result.metric)
        self.plot.draw(drawn, result, places, titles)

    def select(self, plan: TrainPlan | None, config: TrainConfig) -> None:
        """Mark a row with this plan: that of this config, else the marked one, else the best."""
        rows = self._result.rows if self._result else []
        keys = [key for key, trial in enumerate(rows) if trial.plan == plan]
        marked = self.table.selected
        self._mark(min(keys, key=lambda n: (rows[n].config != config, n != marked), default=None))

    def _mark(self, key: Any) -> None:
        self._is_showing = True
        self.plot.selected = self.table.selected = key
        self._is_showing = False

    def _picked(self, change: Any) -> None:
        if not self._is_showing:
            self._mark(change.new)
            if trial := self.selected_trial:
                self._on_pick(trial)


class BudgetSlider(ipywidgets.FloatLogSlider):
    """It follows the trait `budget` of its owner, where 0 is none, and stretches to reach it."""

    min: float
    max: float

    def __init__(self, owner: Any) -> None:
        super().__init__(min=2, max=7, step=0.01, readout=False, continuous_update=False)
        self.layout.width, self._owner = "420px", owner
        self.observe(self._moved, "value")
        owner.observe(self._follow, "budget")
        self._follow()

    def _follow(self, _change: object = None) -> None:
        budget = self._owner.budget
        exponent = math.log10(budget) if budget > 0 else self.max
        self.unobserve(self._moved, "value")
        self.min, self.max = min(self.min, exponent), max(self.max, exponent)
        self.value = 10**exponent
        self.observe(self._moved, "value")

    def _moved(self, change: Any) -> None:
        self._owner.budget = round(change.new)
