"""The target's RAM at one step of the stepper."""

from collections.abc import Sequence

import ipywidgets

from omtoolkit import plots
from omtoolkit.jobs.memory import MemoryReport, memory_of
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets.protocol import Job
from omtoolkit.widgets.courses import Stop
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, column, row
from omtoolkit.widgets.views import TableView


class StepMemory(ipywidgets.VBox):
    def __init__(self, panel: Panel) -> None:
        self._panel, self._problem = panel, Notes()
        self._report: MemoryReport | None = None
        self.peak_position = 0
        self.timeline, self.live = PlotView(470, 170, (86, 42, 8, 22)), TableView(170, longest=22)
        views = row(self.timeline, column(self.live, flex="1 1 280px"), top=True)
        super().__init__([self._problem, views])
        self.add_class("om-column")

    def begin(self, course: Sequence[Stop], job: Job) -> None:
        self._course, self._report = course, None
        with self._panel.errors_shown(self._problem):
            report = memory_of(job)
            self._rows = [
                report.step_at(*stop[:2]) if stop.timeline_row is None else stop.timeline_row
                for stop in course
            ]
            if report.peak_step in self._rows:
                self.peak_position, self._report = self._rows.index(report.peak_step), report

    def show(self, position: int) -> str:
        """Returns the step's figures in words."""
        report = self._report
        self.live.clear()
        if report is None:
            self.timeline.clear()
            return f"the RAM on {self._panel.setup.target} cannot be worked out"
        own, now = self._rows[position], f"{report.target} has nothing to do here"
        if self._course[position].phase == "update":
            own, now = None, "the arena is free"
        if own is not None:
            live = report.live_buffers(own)
            self.live.show(live.set_axis(["live now", "holds", "bytes"], axis=1))
            now = f"{counted(live['size_bytes'].sum(), 'byte')} live on {report.target}"
        self.timeline.draw(plots.memory, report, cursor=own)
        peak = self._course[self.peak_position].title
        return f"{now}; the peak is {report.peak_bytes:,} bytes, in {peak}"
