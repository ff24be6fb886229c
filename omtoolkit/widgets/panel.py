"""What every widget is built on: the shared state, and errors that are shown in words."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.scalars import plain
from omtoolkit.widgets.parts import Notes, close_all, show
from omtoolkit.widgets.views import STATIC
from omtoolkit.widgets.wording import on_screen
from omtoolkit.widgets.workspace import PassingError, Setup, Workspace

_STYLESHEET = f"<style>{(STATIC / 'style.css').read_text(encoding='utf-8')}</style>"


class Panel(ipywidgets.VBox):
    """A widget whose errors appear in it, in words, and leave it usable.

    In a dashboard it is given the shared `workspace`. Alone, it makes its own from a `Setup`.
    """

    def __init__(self, state: Workspace | Setup | None = None, **traits: Any) -> None:
        self.is_alone = not isinstance(state, Workspace)
        self.workspace = state if isinstance(state, Workspace) else Workspace(state)
        self.error = ""
        self._message = self._error_place = Notes()
        self.field_problems: dict[str, Notes] = {}  # Where each shared field's refusal appears.
        self._followers: list[tuple[Callable[[Any], None], str | list[str]]] = []
        self._deferred: dict[Callable[[], None], None] | None = None  # None while it is shown.
        super().__init__(**traits)
        name = type(self).__name__.lower()
        for style in ("om-panel", f"om-{name}", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(style)

    def __setattr__(self, name: str, value: Any) -> None:
        """traitlets refuses some of NumPy's scalars."""
        super().__setattr__(name, plain(value) if self.has_trait(name) else value)

    @property
    def setup(self) -> Setup:
        return self.workspace.setup

    def _lay_out(self, *children: ipywidgets.Widget) -> None:
        sheets = [ipywidgets.HTML(_STYLESHEET)] if self.is_alone else []
        for sheet in sheets:
            show(sheet, False)
        self.children = [*sheets, *children]

    def follow(self, update: Callable[[], None], trait: str | list[str] = "setup") -> None:
        """Call this now, and whenever such a trait of the workspace changes."""

        def changed(_change: object) -> None:
            if self._followers:  # A new model may have closed this panel in the same change.
                update()

        self._followers.append((changed, trait))
        self.workspace.observe(changed, trait)
        update()

    def _share(self, *names: str) -> None:
        """Keep these traits equal to the setup's fields of the same names."""

        def changed(change: Any) -> None:
            try:
                self.workspace.change(**{change.name: change.new})
            except ToolkitError as refusal:
                update()
                self.show_error(refusal, self.field_problems.get(change.name))

        def update() -> None:
            for name in names:
                setattr(self, name, getattr(self.setup, name))

        self.follow(update)
        self.observe(changed, list(names))

    def _share_kernel(self) -> None:
        """Keep the trait `kernel_index` equal to the other tabs'."""
        workspace = self.workspace
        workspace.kernel_index = self.kernel_index if self.is_alone else workspace.kernel_index
        self.follow(lambda: setattr(self, "kernel_index", workspace.kernel_index), "kernel_index")
        self.observe(lambda change: setattr(workspace, "kernel_index", change.new), "kernel_index")

    def when_shown(self, draw: Callable[[], None]) -> None:
        """Draw now or, while the tab is hidden, once it is shown."""
        if self._deferred is None:
            draw()
        else:
            self._deferred[draw] = None

    def set_shown(self, is_shown: bool) -> None:
        waiting = self._deferred or {}
        self._deferred = None if is_shown else waiting
        for draw in waiting if is_shown else ():
            draw()

    def words(self, message: object) -> str:
        return on_screen(message, in_dashboard=not self.is_alone)

    @contextmanager
    def errors_shown(self, place: Notes | None = None, *, clear: bool = True) -> Iterator[None]:
        """An error appears in `place`, which should be beside its cause, and stays in `error`."""
        place = place or self._message
        if clear:
            place.say()
        try:
            yield
        except Exception as error:  # A callback's exception would vanish into the log.
            self.show_error(error, place)

    def show_error(self, error: Exception, place: Notes | None = None) -> None:
        """`error` holds its text for as long as `place` shows it."""
        place = place or self._message
        is_ours = isinstance(error, ToolkitError)
        text = str(error) if is_ours else f"unexpected {type(error).__name__}: {error}"
        place.say(self.words(text), style="om-note om-error")
        self.error, self._error_place = text, place
        place.observe(self._forget_error, "value")
        if isinstance(error, PassingError):
            _withdraw_later(error, place)

    def _forget_error(self, change: Any) -> None:
        if change.owner is self._error_place:
            self.error = ""

    @contextmanager
    def warnings_noted(self) -> Iterator[list[str]]:
        """Catch warnings for display. The list that it gives is filled when the block ends."""
        texts: list[str] = []
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            yield texts
        texts += dict.fromkeys(self.words(item.message) for item in caught or ())

    def button(
        self,
        description: str,
        action: Callable[[], object],
        place: Notes | None = None,
        **look: Any,
    ) -> Any:
        def clicked(_button: object) -> None:
            with self.errors_shown(place):
                action()

        button = ipywidgets.Button(description=description, layout={"width": "auto"}, **look)
        button.on_click(clicked)
        return button

    def retire(self) -> None:
        """Stop following the workspace, and free the widgets."""
        while self._followers:
            self.workspace.unobserve(*self._followers.pop())
        close_all(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} widget: run the notebook to use it>"


def _withdraw_later(error: PassingError, place: Notes) -> None:
    refusal = place.value

    def withdraw(_change: object) -> None:
        error.owner.unobserve(withdraw, error.trait)
        if place.value == refusal:
            place.say()

    error.owner.observe(withdraw, error.trait)


class WorkingPanel(Panel):
    """A panel whose long work runs off the click handler, so that Stop gets through."""

    _thread: threading.Thread | None = None

    def _in_background(
        self, work: Callable[[], object], finish: Callable[[], None], place: Notes | None = None
    ) -> None:
        def run() -> None:
            for part in (work, finish):
                with self.errors_shown(place, clear=False):
                    part()
            self.workspace.works_ended += 1

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Block until the work has ended and is drawn."""
        if self._thread:
            self._thread.join()

    def retire(self) -> None:
        self.stop()
        self.wait()
        super().retire()
