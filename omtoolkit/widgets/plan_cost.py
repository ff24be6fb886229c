"""What the chosen plan takes and whether the target trains it correctly, before any training."""

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.footprints import footprint
from omtoolkit.reports import check, memory
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.support.markup import counted
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, control

_MOST_REASONS = 3


def budget_field(panel: Panel) -> ipywidgets.IntText:
    """For a panel with the trait `budget`."""
    tooltip = "A bound on the peak of live buffers. The board's RAM bounds all that it needs."
    field = control(ipywidgets.IntText, "peak budget in bytes (0: none)", 290, tooltip=tooltip)
    traitlets.link((panel, "budget"), (field, "value"))
    return field


class PlanCost(ipywidgets.VBox):
    def __init__(self, panel: Panel) -> None:
        self._panel, self._cost, self._reasons, self._problem = panel, Notes(), Notes(), Notes()
        self.timeline = PlotView(480, 170, (86, 42, 8, 22))
        parts = [budget_field(panel), self._cost, self._reasons, self._problem, self.timeline]
        super().__init__(parts, layout={"flex": "1 1 420px"})
        self.add_class("om-column")
        panel.follow(lambda: panel.when_shown(self._assess))

    def _assess(self) -> None:
        setup = self._panel.setup
        for notes in (self._cost, self._reasons):
            notes.say()
        self.timeline.clear()
        with self._panel.errors_shown(self._problem):
            job = (setup.model, setup.chosen_plan(), setup.config)
            report = check(*job, target=setup.target)
            more = len(report.reasons) - _MOST_REASONS
            lines = (*report.reasons[:_MOST_REASONS], *[f"and {more} more"] * (more > 0))
            notes_text = (f"Note: {text}" for text in report.warnings)
            self._reasons.say(*map(self._panel.words, (*lines, *notes_text)), style="om-hint")
            ram = memory(*job, target=setup.target)
            cost = footprint(*job, target=setup.target, board=setup.board)
            spare = setup.budget - ram.peak_bytes
            fit = f"{counted(abs(spare), 'byte')} {'under' if spare >= 0 else 'over'} the budget"
            facts = (
                f"peak {ram.peak_bytes:,} bytes{' (modelled)' * ram.is_modelled}",
                fit * bool(setup.budget),
                f"verdict: {report.verdict}",
                f"all RAM about {cost.ram_bytes:,} bytes",
                setup.board.excess(cost.ram_bytes, cost.flash_bytes),
            )
            is_good = (
                report.verdict == Verdict.OK and cost.fits and (not setup.budget or spare >= 0)
            )
            style = f"om-note om-{'good' if is_good else 'error'}"
            self._cost.say(" · ".join(filter(None, facts)), style=style)
            self.timeline.draw(plots.memory, ram, budget=setup.budget)
