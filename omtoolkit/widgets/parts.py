"""Small pieces that the widgets are made of."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError


def _box(kind: type[ipywidgets.Box], style: str, children: Any, **layout: Any) -> ipywidgets.Box:
    box = kind(list(children), layout=layout)
    for name in style.split():
        box.add_class(name)
    return box


def row(*children: ipywidgets.Widget, top: bool = False) -> ipywidgets.Box:
    """It wraps when the page is narrow."""
    return _box(ipywidgets.HBox, "om-row om-top" if top else "om-row", children)


def column(*children: ipywidgets.Widget, **layout: Any) -> ipywidgets.Box:
    return _box(ipywidgets.VBox, "om-column", children, **layout)


def control(kind: Any, description: str, width_px: int, **options: Any) -> Any:
    layout = {"width": f"{width_px}px"}
    style = {"description_width": "initial"}
    return kind(description=description, layout=layout, style=style, **options)


def checkbox(description: str, value: bool = False) -> ipywidgets.Checkbox:
    return ipywidgets.Checkbox(
        value, description=description, indent=False, layout={"width": "auto"}
    )


def show(widget: ipywidgets.DOMWidget, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"


def paragraph(text: object, style: str = "") -> str:
    return f'<p class="{style}">{escape(str(text))}</p>'


def hint(text: str) -> ipywidgets.HTML:
    return ipywidgets.HTML(paragraph(text, "om-hint"))


class Notes(ipywidgets.HTML):
    """Lines of plain text, hidden while there are none."""

    def __init__(self) -> None:
        super().__init__()
        self.say()

    def say(self, *lines: object, style: str = "om-note") -> None:
        self.value = "".join(paragraph(line, style) for line in lines)
        show(self, lines)


class Panel(ipywidgets.VBox):
    """A widget whose errors appear in it, in words, and leave it usable."""

    def __init__(self, **traits: Any) -> None:
        self._message = Notes()
        self.error = ""
        super().__init__(**traits)
        for name in (
            "om-panel",
            f"om-{type(self).__name__.lower()}",
            "tex2jax_ignore",
            "mathjax_ignore",
        ):
            self.add_class(name)

    @contextmanager
    def _errors_shown(self, *, clear: bool = True) -> Iterator[None]:
        if clear:
            self.error = ""
            self._message.say()
        try:
            yield
        except Exception as error:  # A callback's exception would vanish into the log.
            is_ours = isinstance(error, ToolkitError)
            self.error = str(error) if is_ours else f"unexpected {type(error).__name__}: {error}"
            self._message.say(self.error, style="om-note om-error")

    def _button(self, description: str, action: Callable[[], object], **options: Any) -> Any:
        def clicked(_button: object) -> None:
            with self._errors_shown():
                action()

        button = ipywidgets.Button(description=description, layout={"width": "auto"}, **options)
        button.on_click(clicked)
        return button

    def _save_bar(self, stem: str, savers: Mapping[str, tuple[str, Callable[[str], None]]]) -> Any:
        """A name field and, for each label, a button that saves under that name and a suffix."""
        self.save_as = control(ipywidgets.Text, "Save as", 260, value=stem)
        self.overwrite = checkbox("overwrite")
        outcome = Notes()

        def saving(suffix: str, write: Callable[[str], None]) -> Callable[[], None]:
            def save() -> None:
                outcome.say()
                path = self.save_as.value.strip().removesuffix(suffix) + suffix
                with files.opened(path) as file:
                    if file.exists() and not self.overwrite.value:
                        raise ToolkitError(
                            "this file exists; choose another name or tick overwrite"
                        )
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", DeviceWarning)
                    write(path)
                notes = [item.message for item in caught if item.category is DeviceWarning]
                style = "om-note" if notes else "om-note om-good"
                outcome.say(f"wrote {file.resolve()}", *notes, style=style)

            return save

        self.save_buttons = {
            label: self._button(label, saving(*saver), tooltip=f"Write a {saver[0]} file")
            for label, saver in savers.items()
        }
        return column(row(self.save_as, *self.save_buttons.values(), self.overwrite), outcome)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} widget: run the notebook to use it>"


class WorkingPanel(Panel):
    """A panel whose long work runs off the click handler, so that Stop gets through."""

    _thread: threading.Thread | None = None

    def _in_background(self, work: Callable[[], None], finish: Callable[[], None]) -> None:
        def run() -> None:
            with self._errors_shown(clear=False):
                work()
            with self._errors_shown(clear=False):
                finish()

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until the work has ended and is drawn."""
        if self._thread:
            self._thread.join()
