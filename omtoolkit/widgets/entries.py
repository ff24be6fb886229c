"""What a user has entered in a tab, so that it outlives the tab."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import ipywidgets
import traitlets

from omtoolkit.widgets.settings import _Form

_CONTROLS = (
    *(ipywidgets.Text, ipywidgets.Checkbox, ipywidgets.Dropdown, ipywidgets.ToggleButtons),
    *(ipywidgets.IntText, ipywidgets.BoundedIntText),
    *(ipywidgets.FloatText, ipywidgets.BoundedFloatText),
)

Entries = dict[tuple[str, str], Any]  # By the tab's title and the control's label.


def _controls(widget: ipywidgets.Widget) -> Iterator[Any]:
    if isinstance(widget, _CONTROLS):
        yield widget
    elif not isinstance(widget, _Form):  # A form shows the shared state, which outlives it anyway.
        for child in getattr(widget, "children", ()):
            yield from _controls(child)


def _by_label(tabs: Mapping[str, ipywidgets.Widget]) -> Entries:
    return {
        (title, control.description or getattr(control, "placeholder", "")): control
        for title, tab in tabs.items()
        for control in _controls(tab)
    }


def entries_of(tabs: Mapping[str, ipywidgets.Widget]) -> Entries:
    return {key: control.value for key, control in _by_label(tabs).items()}


def enter(tabs: Mapping[str, ipywidgets.Widget], entries: Entries) -> None:
    """Put the entries back into the tabs' fields. A choice that is gone is skipped."""
    for key, control in _by_label(tabs).items():
        if key in entries:
            with suppress(traitlets.TraitError):
                control.value = entries[key]
