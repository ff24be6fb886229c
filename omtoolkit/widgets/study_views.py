"""A study's result: its promise, its three plots, and its learners to choose from."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from omtoolkit import plots
from omtoolkit.learning.methods import Method
from omtoolkit.runtime.support.markup import share_text
from omtoolkit.studies.results import StudyResult
from omtoolkit.widgets.figures import PlotView, PointsView
from omtoolkit.widgets.parts import Notes, hint, row, show
from omtoolkit.widgets.views import TableView

_MARGINS = (52, 42, 10, 34)


class StudyViews(ipywidgets.VBox):
    """`on_pick` gets the name and the method of a learner that was clicked."""

    def __init__(self, on_pick: Callable[[str, Method], None]) -> None:
        self._on_pick = on_pick
        self._result: StudyResult | None = None
        self.promise, self._details = Notes(), Notes()
        self.by_user, self.by_shots = PlotView(430, 240, _MARGINS), PlotView(330, 240, _MARGINS)
        self.by_ram, self.table = PointsView(390, 240, _MARGINS), TableView(190, selectable=True)
        self._found = ipywidgets.VBox(
            [
                row(self.by_user, self.by_shots, self.by_ram, top=True),
                hint(
                    "Click a point or a row to give that learner to Deploy, and to play it below."
                ),
                self.table,
            ]
        )
        more = ipywidgets.Accordion([self._details], titles=["All that the study found"])
        super().__init__([self.promise, self._found, more])
        self.add_class("om-column")
        self._is_selecting = False
        for view in (self.by_ram, self.table):
            view.observe(self._picked, "selected")

    def show(self, result: StudyResult, words: Callable[[object], str]) -> None:
        self._result = result
        self._details.say(*words(result.summary()).splitlines(), style="")
        show(self._found, result.has_best)
        if not result.has_best:
            self.promise.say("It ended before all users had tried any one learner.")
            return
        is_good = result.is_complete and not result.no_gain_warning
        self.promise.say(*map(words, result.headline()), style=f"om-note{' om-good' * is_good}")
        self.by_user.draw(plots.by_user, result)
        self.by_shots.draw(plots.by_shots, result)
        played = result.table[result.table["state"] == "played"]
        places = played[["ram_bytes"]].assign(percent=100 * played["accuracy"])
        titles = {
            item.Index: f"{item.learner}\n{share_text(item.accuracy)}, {item.ram_bytes:,.0f} bytes"
            for item in played.itertuples()
        }
        self.by_ram.draw(plots.learners, result, places, titles)
        text = result.readable(most_rows=len(played))
        values = played.assign(learning=played["learn_seconds"])[[*text]]
        self.table.show(values, text)

    def select(self, method: Method | None) -> None:
        """Mark this learner's row, or none."""
        rows = self._result.table["method"].items() if self._result and method else ()
        key = next((key for key, own in rows if own == method), None)
        self._is_selecting = True
        self.by_ram.selected = self.table.selected = key
        self._is_selecting = False

    def _picked(self, change: Any) -> None:
        if self._result and change.new is not None and not self._is_selecting:
            self._on_pick(*self._result.table.loc[change.new, ["learner", "method"]])
