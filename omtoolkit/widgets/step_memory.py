"""The target's RAM at one step of the stepper."""

import ipywidgets

from omtoolkit import plots
from omtoolkit.jobs.memory import MemoryReport, memory_of
from omtoolkit.runtime.support.markup import counted
from omtoolkit.stepping.interpreter import Interpreter, describe_step
from omtoolkit.targets.protocol import Job
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, column, row
from omtoolkit.widgets.views import TableView


class StepMemory(ipywidgets.VBox):
    """Generated C has other steps than the interpreter: it skips a reshape, for one."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._problem = panel, Notes()
        self._report: MemoryReport | None = None
        self.peak_position = 0  # Among the interpreter's steps.
        self.timeline, self.live = PlotView(470, 170, (86, 42, 8, 22)), TableView(170, longest=40)
        views = row(self.timeline, column(self.live, flex="1 1 280px"), top=True)
        super().__init__([self._problem, views])
        self.add_class("om-column")

    def begin(self, interpreter: Interpreter, job: Job) -> None:
        self._interpreter, self._report = interpreter, None
        with self._panel.errors_shown(self._problem):
            report = memory_of(job)
            steps = [step[:2] for step in interpreter.steps]
            for peak in report.timeline[report.peak_step :][:1].itertuples():
                self.peak_position = steps.index((peak.phase, peak.kernel_index))
                self._report = report

    def show(self, position: int) -> str:
        """Returns the step's figures in words."""
        report, steps = self._report, self._interpreter.steps
        self.live.clear()
        if report is None:
            self.timeline.clear()
            return f"the RAM on {self._panel.setup.target} cannot be worked out"
        own, now = report.step_at(*steps[position][:2]), f"{report.target} has nothing to do here"
        if own is not None:
            live = report.live_buffers(own)
            self.live.show(live.set_axis(["live now", "holds", "bytes"], axis=1))
            now = f"{counted(live['size_bytes'].sum(), 'byte')} live on {report.target}"
        self.timeline.draw(plots.memory, report, cursor=own)
        peak = describe_step(report.model, steps[self.peak_position])
        return f"{now}; the peak is {report.peak_bytes:,} bytes, in {peak}"
