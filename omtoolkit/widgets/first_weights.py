"""The choice of the weights that firmware starts from."""

from collections.abc import Callable
from functools import partial

import ipywidgets

from omtoolkit.jobs.runs import Run
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets import GENERATED_C, target_named
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, control, row, show
from omtoolkit.widgets.uploads import Upload
from omtoolkit.widgets.wording import unquoted
from omtoolkit.widgets.workspace import Fact, Record

MODEL, RUN, BOARD = "the model's weights", "the run selected in Train", "a board's saved bytes"


class FirstWeights(ipywidgets.VBox):
    """Only generated C that trains has a choice. `on_change` hears of any new one."""

    def __init__(self, panel: Panel, on_change: Callable[[], None]) -> None:
        self._panel, self._note, problem = panel, Notes(), Notes()
        sources = [MODEL, BOARD] if panel.is_alone else [MODEL, RUN, BOARD]
        self.source = control(ipywidgets.Dropdown, "start from", 290, options=sources)
        self.path = control(ipywidgets.Text, "saved bytes", 420, placeholder="a file's path")
        self.upload = Upload(panel, "saved bytes", partial(setattr, self.path, "value"), problem)
        self._file = row(self.path, self.upload, problem)
        self._choice = row(self.source, self._file)
        super().__init__([self._choice, self._note])
        self.add_class("om-column")
        for field in (self.source, self.path):
            field.observe(lambda _change: on_change(), "value")

    @property
    def _has_choice(self) -> bool:
        is_c = target_named(self._panel.setup.target) is GENERATED_C
        return is_c and self._panel.workspace.trains

    @property
    def _source(self) -> str:
        return self.source.value if self._has_choice else MODEL

    def chosen(self) -> Run | str | None:
        """What `om.export` takes as `start_from`."""
        if self._source == RUN:
            return self._usable_run().result
        if self._source == MODEL:
            return None
        if path := unquoted(self.path.value):
            return path
        raise ToolkitError("give or upload the file with the bytes that the board saved")

    def _usable_run(self) -> Record[Run]:
        setup, record = self._panel.setup, self._panel.workspace.selected_run
        if record is None:
            raise ToolkitError("nothing has been trained yet")
        name = f"run {record.number}"
        if record.is_in_progress:
            raise self._panel.workspace.busy(f"{name} is in progress; wait for it, or stop it")
        if record.state == "failed":
            raise ToolkitError(f"{name} failed, so it has no weights; select another in Train")
        ours, theirs = (
            (item.model, item.target, item.chosen_plan().ranks) for item in (setup, record.setup)
        )
        if ours[0] is not theirs[0] or ours[1:] != theirs[1:]:
            raise ToolkitError(
                f"{name} is of another model, target or plan; in Train, restore its settings or "
                "select another run"
            )
        return record

    def fact(self) -> Fact:
        record = self._panel.workspace.selected_run
        if self._source == RUN:
            return Fact(record and record.result, f"from run {record.number}" if record else "")
        if self._source == BOARD:
            return Fact(unquoted(self.path.value), f"from {BOARD}")
        return Fact(MODEL, "")

    def refresh(self) -> None:
        """Say which weights the firmware starts from, or why it cannot."""
        show(self._choice, self._has_choice)
        show(self._file, self._source == BOARD)
        try:
            self._note.say(self._description(), style="om-hint")
        except ToolkitError as refusal:
            self._note.say(refusal)

    def _description(self) -> str:
        start = "The firmware starts from"
        if self._source == RUN:
            return f"{start} the weights that run {self._usable_run().number} trained."
        if self._source == BOARD:
            return f"{start} the weights that a board saved in {self.chosen()}."
        if run := self._panel.setup.trained_by:
            return f"{start} the weights that {run} trained."
        if self._panel.is_alone:
            return f"{start} the model's own weights, untrained on your data."
        way = (
            f"choose '{RUN}' above."
            if self._has_choice
            else "press 'Go on with its trained model' in Train."
        )
        return (
            f"{start} the weights as they were opened, untrained by any run or sweep here. "
            f"For a run's weights, {way}"
        )
