"""Small pieces that the widgets are made of."""

from html import escape
from typing import Any

import ipywidgets

_OWNED = ("layout", "style")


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


def heading(text: object) -> str:
    return f"<h4>{escape(str(text))}</h4>"


def hint(text: str) -> ipywidgets.HTML:
    return ipywidgets.HTML(paragraph(text, "om-hint"))


class Notes(ipywidgets.HTML):
    """Lines of plain text, hidden while there are none."""

    def __init__(self) -> None:
        super().__init__()
        self.say()

    def say(self, *lines: object, style: str = "om-note") -> None:
        lines = tuple(filter(None, lines))
        self.value = "".join(paragraph(line, style) for line in lines)
        show(self, lines)


def form_field(label: str, kind: Any, **options: Any) -> Any:
    """A field of a form whose labels line up."""
    look = {"style": {"description_width": "140px"}, "layout": {"width": "560px"}}
    return kind(description=label, **look, **options)


def close_all(widget: ipywidgets.Widget) -> None:
    """Close a widget and all within it. The kernel and the page keep each until it is closed."""
    for part in (*getattr(widget, "children", ()), *(getattr(widget, n, None) for n in _OWNED)):
        if isinstance(part, ipywidgets.Widget):
            close_all(part)
    widget.close()
