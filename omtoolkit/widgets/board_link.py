"""A board at the other end of a link: its self-test, its times, and its run for the other tabs."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ipywidgets

from omtoolkit import plots
from omtoolkit.data import load_or_invent
from omtoolkit.jobs.folders import write_files
from omtoolkit.learning.learner import Learner
from omtoolkit.link.connecting import connect
from omtoolkit.link.timing import MEASURED, Timing
from omtoolkit.link.virtual import virtual_board
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, column, control, heading, row, show
from omtoolkit.widgets.results import Outcome
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.wording import unquoted
from omtoolkit.widgets.workspace import BoardTrace, Fact, Facts, Workspace

EMULATED, ON_HOST, SERIAL = "an emulated board", "a program on this computer", "a serial port"
_VIRTUAL = {EMULATED: "qemu", ON_HOST: "host"}
_TRACED_SAMPLES = 4


class Firmware(NamedTuple):
    """What Deploy describes now."""

    subject: Model | Learner
    name: str
    files: Callable[[], dict[str, str]]


class BoardLink(WorkingPanel):
    """`firmware` raises if there is none to be had, and `facts` gives what it depends on."""

    def __init__(
        self, workspace: Workspace, firmware: Callable[[], Firmware], facts: Callable[[], Facts]
    ) -> None:
        super().__init__(workspace)
        self._firmware, self._firmware_facts = firmware, facts
        self.device: Any = None
        self.timing: Timing | None = None
        self._made: Facts = {}
        self._is_working = False
        self.place = control(ipywidgets.Dropdown, "connect to", 280, options=[*_VIRTUAL, SERIAL])
        self.address = control(ipywidgets.Text, "port", 220, placeholder="/dev/ttyACM0 or COM3")
        self.baudrate = control(ipywidgets.IntText, "baud", 140, value=115_200)
        self._status, self.selftest, self._timed = Notes(), Notes(), Notes()
        self.plot, self.table = PlotView(560, 230, (86, 42, 8, 22)), TableView(230)
        actions: dict[str, Callable[[], object]] = {
            "Connect": self.connect,
            "Disconnect": self.disconnect,
            "Self-test": partial(self._work, "testing", self._test),
            "Time it": partial(self._work, "timing", self._time),
            "Send its run to Compare": partial(self.send_run, "Compare"),
            "Send its run to Step": partial(self.send_run, "Step"),
            "Use it for all estimates": self._calibrate,
        }
        self.buttons = {name: self.button(name, act) for name, act in actions.items()}
        plug, unplug, *self._calls, self._calibration = self.buttons.values()
        self._times = row(self.plot, column(self.table, flex="1 1 380px"), top=True)
        self.outcome = Outcome(self.selftest, row(self._timed, self._calibration), self._times)
        title = ipywidgets.HTML(heading("Board"))
        self._lay_out(
            row(title, self.place, self.address, self.baudrate, plug, unplug, self._status),
            row(*self._calls),
            self._message,
            self.outcome,
        )
        self.place.observe(lambda _change: self.mark(), "value")
        self.mark()

    def _facts(self) -> Facts:
        board = self.setup.board
        own = Fact((board.core, board.clock_mhz), f"{board.core} at {board.clock_mhz:g} MHz")
        return self._firmware_facts() | {"board": own}

    def mark(self) -> None:
        if self._made:
            self.outcome.mark(self._title, self._made, self._facts())
        is_ready = bool(self.device) and not self._is_working
        for field in (self.address, self.baudrate):
            show(field, self.place.value == SERIAL)
        for button in self._calls:
            show(
                button,
                self.device and (self.workspace.has_tabs or "Send" not in button.description),
            )
            button.disabled = not is_ready or self.outcome.is_stale
        self.buttons["Connect"].disabled = self._is_working
        self.buttons["Connect"].description = "Connect again" if self.device else "Connect"
        self.buttons["Disconnect"].disabled = not is_ready
        is_real = self.timing and self.timing.basis == MEASURED and self.timing.seconds
        show(self._calibration, is_real and not self.outcome.is_stale)
        show(self._times, self.timing)
        if not self._is_working:
            self._status.say(self._advice(), style="om-hint")

    def _advice(self) -> str:
        if self.device:
            return (
                "It has older firmware; connect again." if self.outcome.is_stale else "Connected."
            )
        if self.place.value == SERIAL:
            return "First flash this firmware, with its link: any package's example has that."
        return "It builds this firmware, and starts it."

    def _work(self, doing: str, work: Callable[[], None]) -> None:
        if self._is_working:
            raise self.workspace.busy("the board is busy; wait for it")
        self._is_working = True
        self._status.say(f"{doing}…", style="om-hint")
        self.mark()
        self._in_background(work, self._finish)

    def _finish(self) -> None:
        self._is_working = False
        if self.device and not self.device.is_open:
            self.device = None
        self.mark()

    def connect(self) -> None:
        with self.errors_shown():
            firmware, place, facts = self._firmware(), self.place.value, self._facts()
            if place == SERIAL and not unquoted(self.address.value):
                raise ToolkitError("give the board's port, such as /dev/ttyACM0 or COM3")
            files = {} if place == SERIAL else firmware.files()
            self._work("connecting", partial(self._open, firmware, files, place, facts))

    def _open(self, firmware: Firmware, files: dict[str, str], place: str, facts: Facts) -> None:
        self._close()
        self.timing, self._made, board = None, {}, self.setup.board
        self.outcome.hide()
        for notes in (self.selftest, self._timed):
            notes.say()
        if place == SERIAL:
            address, baudrate = unquoted(self.address.value), self.baudrate.value
            self.device = connect(address, firmware.subject, baudrate=baudrate, board=board)
            facts = self._reported(facts)
        else:
            with tempfile.TemporaryDirectory(prefix="omtoolkit-") as folder:
                write_files(files, folder)
                terms: dict[str, Any] = {"board": board, "folder": folder, "name": firmware.name}
                self.device = virtual_board(firmware.subject, on=_VIRTUAL[place], **terms)
        self._title, self._made = f"On {self.device.name}", facts
        self._test()

    def _reported(self, facts: Facts) -> Facts:
        """A real board has whatever was flashed, so only what it vouches for is named."""
        plan = getattr(self.device, "plan", None)
        vouched = {name: facts[name] for name in ("model", "learner", "board")}
        return vouched | {"its plan": Fact(plan, f"trains '{plan}'" if plan else "")}

    def _test(self) -> None:
        self.selftest.say()
        result = self.device.selftest()
        self.selftest.say(f"{result!r}", style=f"om-note om-{'good' if result else 'error'}")

    def _samples(self, count: int) -> Any:
        data = load_or_invent(self.setup.model, self.setup.test or self.setup.train)
        inputs = data.take(slice(count)).inputs
        return inputs if inputs[1:] else inputs[0]

    def _time(self) -> None:
        self.timing = timing = self.device.time(self._samples(1))
        self._timed.say(timing.summary(), style="")
        self.plot.draw(plots.timing, timing)
        self.table.show(timing.readable())

    def _calibrate(self) -> None:
        assert self.timing
        cycles = self.timing.cycles_per_instruction
        self.workspace.change(board=replace(self.setup.board, cycles_per_instruction=cycles))

    def send_run(self, tab: str) -> None:
        """Trace the first samples on the board, and show them in Compare or in Step."""

        def trace() -> None:
            run = self.device.trace(self._samples(_TRACED_SAMPLES))
            trains = bool(getattr(self.device, "plan", None))
            self.workspace.board_trace = BoardTrace(run, self.device.name, trains)
            self.workspace.go_to(tab, with_trace=True)

        self._work("tracing", trace)

    def _close(self) -> None:
        if self.device:
            self.device.close()
        self.device = None

    def disconnect(self) -> None:
        self._close()
        self.mark()

    def stop(self) -> None:
        """Every call to a board ends within its timeout."""

    def retire(self) -> None:
        self.wait()
        self._close()
        super().retire()
