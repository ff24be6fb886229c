"""One user's enrolment, a sample at a time, and the ways in which it can go wrong."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from omtoolkit import plots
from omtoolkit.learning.methods import Method
from omtoolkit.studies.playback import Playback, playback_of
from omtoolkit.studies.task import Task
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, column, control, heading, hint, row, show

_STEP_MILLISECONDS = 500
_THRESHOLD_EXPONENTS = (-2, 3)


class Player(ipywidgets.VBox):
    """`on_threshold` hears of each novelty threshold that the user sets."""

    def __init__(self, panel: Panel, on_threshold: Callable[[float], None]) -> None:
        self._panel, self._on_threshold = panel, on_threshold
        self.playback: Playback | None = None
        self._is_showing = False  # While the controls are set to follow the playback.
        self._problem, self._title, self.summary = Notes(), ipywidgets.HTML(), Notes()
        self.user = control(ipywidgets.Dropdown, "user", 170)
        self.slider = control(ipywidgets.IntSlider, "step", 250, continuous_update=False)
        self.play = ipywidgets.Play(
            interval=_STEP_MILLISECONDS, show_repeat=False, layout={"width": "auto"}
        )
        self.label = control(ipywidgets.Dropdown, "class", 170)
        low, high = _THRESHOLD_EXPONENTS
        self.threshold = control(
            ipywidgets.FloatLogSlider, "novelty threshold", 380, min=low, max=high, step=0.01
        )
        self.threshold.continuous_update = False
        self.map, self.confusion = PlotView(440, 300, (8, 26, 8, 22)), PlotView(310, 300)
        self.novelty = PlotView(400, 230, (52, 42, 8, 22))
        moves: dict[str, Callable[[Playback], None]] = {
            "First": lambda playback: playback.seek(0),
            "Back": lambda playback: playback.seek(max(playback.position - 1, 0)),
            "Next": lambda playback: playback.seek(min(playback.position + 1, len(playback))),
            "Last": lambda playback: playback.seek(len(playback)),
        }
        mishaps: dict[str, Callable[[Playback], None]] = {
            "Give the next sample this label": lambda playback: playback.mislabel(self.label.index),
            "Skip it": lambda playback: playback.skip(self.label.index),
            "Forget it": lambda playback: playback.forget(self.label.index),
            "Teach it as a new class": lambda playback: playback.add_class(self.label.index),
            "Start again": Playback.reset,
        }
        self.buttons = {name: self._button(name, act) for name, act in (moves | mishaps).items()}
        self._next = Notes()
        super().__init__(
            [
                self._title,
                row(self.user, self.slider, *map(self.buttons.get, moves), self.play, self._next),
                row(hint("Try what goes wrong:"), self.label, *map(self.buttons.get, mishaps)),
                self._problem,
                self.summary,
                row(self.map, self.confusion, column(self.novelty, self.threshold), top=True),
            ]
        )
        for style in ("om-column", "om-player"):
            self.add_class(style)
        for field in (self.slider, self.play):
            field.observe(self._moved, "value")
        self.user.observe(lambda _change: None if self._is_showing else self._begin(), "value")
        self.threshold.observe(self._set_threshold, "value")
        self.clear()

    def _button(self, name: str, act: Callable[[Playback], None]) -> Any:
        return self._panel.button(name, lambda: self._do(act), self._problem)

    def clear(self) -> None:
        self.playback = None
        show(self, False)

    def load(
        self, task: Task, method: Method, name: str, shots: int, threshold: float | None
    ) -> None:
        """It stays with the same user. What was tried on the last learner is dropped."""
        self._terms = (task, method, shots)
        self._title.value = heading(f"One user teaches: {name}")
        self._is_showing, user = True, self.user.value
        self.user.options = [*map(str, task.users)]
        self.user.value = user if user in self.user.options else self.user.options[0]
        self.threshold.value = threshold or 1
        self._is_showing = False
        self._begin()

    def _begin(self) -> None:
        with self._panel.errors_shown(self._problem):
            task, method, shots = self._terms
            self.play.playing = False
            self.playback = playback_of(task, self.user.value, method, shots)
            self._draw(self.playback)
        show(self, True)

    def _do(self, act: Callable[[Playback], None]) -> None:
        if self.playback is not None:
            act(self.playback)
            self._draw(self.playback)

    def _moved(self, change: Any) -> None:
        if not self._is_showing:
            with self._panel.errors_shown(self._problem):
                self._do(lambda playback: playback.seek(change.new))

    def _set_threshold(self, change: Any) -> None:
        if self.playback is not None and not self._is_showing:
            self.novelty.draw(plots.novelty, self.playback, change.new)
            self._on_threshold(change.new)

    def _draw(self, playback: Playback) -> None:
        self._is_showing = True
        # Sent back while it plays, an older position would make the page jump.
        for field in (self.slider, *[self.play] * (not self.play.playing)):
            field.max, field.value = len(playback), playback.position
        if [*self.label.options] != playback.class_names:
            chosen, self.label.options = self.label.value, playback.class_names
            self.label.value = chosen if chosen in playback.class_names else playback.class_names[0]
        self._is_showing = False
        self._next.say(playback.next_step, style="om-hint")
        self.summary.say("; ".join(playback.summary().splitlines()), style="")
        self.map.draw(plots.prototypes, playback)
        self.confusion.draw(plots.confusion, playback.confusion())
        self.novelty.draw(plots.novelty, playback, self.threshold.value)
