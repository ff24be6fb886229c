"""What the chosen plan takes and whether the target trains it correctly, before any training."""

from contextlib import suppress

import ipywidgets

from omtoolkit import plots
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.footprint import footprint_of
from omtoolkit.jobs.memory import memory_of
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets.verdicts import Verdict
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes
from omtoolkit.widgets.settings import BudgetField
from omtoolkit.widgets.workspace import Setup

_MOST_REASONS = 3


def warn_of_plan(setup: Setup) -> None:
    """Warn if the plan has a bad verdict, is over the budget or does not fit the board."""
    job, problems = setup.job(trains=True), []
    report = check_job(job)
    if report.verdict != Verdict.OK:
        problems.append(f"has the verdict {report.verdict} on {setup.target}: " + report.reasons[0])
    with suppress(ToolkitError):  # If its RAM cannot be worked out, the verdict says why.
        peak_bytes = memory_of(job).peak_bytes
        if 0 < setup.budget < peak_bytes:
            problems.append(
                f"is over the budget of {setup.budget:,} bytes, with a peak of {peak_bytes:,}"
            )
        cost = footprint_of(job)
        if excess := setup.board.excess(cost.ram_bytes, cost.flash_bytes):
            problems.append(f"does not fit: it is about {excess}")
    for problem in problems:
        warn(f"the plan '{setup.plan}' " + problem, DeviceWarning, stacklevel=2)


class PlanCost(ipywidgets.VBox):
    def __init__(self, panel: Panel) -> None:
        self._panel, self._cost, self._reasons, self._problem = panel, Notes(), Notes(), Notes()
        self.timeline = PlotView(480, 170, (86, 42, 8, 22))
        self.budget_field = BudgetField(panel)
        parts = [self.budget_field, self._cost, self._reasons, self._problem, self.timeline]
        super().__init__(parts, layout={"flex": "1 1 420px"})
        self.add_class("om-column")
        panel.follow(lambda: panel.when_shown(self._assess))

    def _assess(self) -> None:
        setup = self._panel.setup
        for notes in (self._cost, self._reasons):
            notes.say()
        self.timeline.clear()
        with self._panel.errors_shown(self._problem):
            job = setup.job(trains=True)
            report = check_job(job)
            more = len(report.reasons) - _MOST_REASONS
            lines = (*report.reasons[:_MOST_REASONS], *[f"and {more} more"] * (more > 0))
            notes_text = ("Note: " + text for text in report.warnings)
            self._reasons.say(*map(self._panel.words, (*lines, *notes_text)), style="om-hint")
            ram = memory_of(job)
            cost = footprint_of(job)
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
