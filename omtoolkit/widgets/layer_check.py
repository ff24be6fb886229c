"""The form for the single-layer check."""

from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.model_files import save
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.validation.layer.checking import LayerReport, validate_layer
from omtoolkit.validation.layer.layers import ACTIVATIONS, LAYOUTS, OPCODES, PADDING_MODES, TYPES
from omtoolkit.validation.layer.options import arm_options, layer_from_options
from omtoolkit.widgets.parts import Notes, Panel, control, hint, row
from omtoolkit.widgets.views import PlotView

_CHOICES = {
    "type": tuple(TYPES),
    "layout": LAYOUTS,
    "padding_mode": PADDING_MODES,
    "activation": ACTIVATIONS,
}
_CHECK_OPTIONS = {
    "reference_image": (str, ""),
    **dict.fromkeys(("rel_tolerance", "abs_tolerance", "tolerance_num"), (float, None)),
}


class LayerCheck(Panel):
    """`fields` has a control for each option of `omtoolkit validate`."""

    kind = traitlets.Enum(list(OPCODES), "conv")

    def __init__(self, kind: str = "conv", **options: Any) -> None:
        super().__init__(kind=kind)
        self.report: LayerReport | None = None
        picker = control(ipywidgets.Dropdown, "layer", 200, options=list(OPCODES))
        traitlets.link((self, "kind"), (picker, "value"))
        columns = "repeat(auto-fill, minmax(250px, 1fr))"
        self._grid = ipywidgets.GridBox(layout={"grid_template_columns": columns})
        self.check_button = self._button("Check", self.check, button_style="primary")
        self.verdict = Notes()
        self.map, self.histogram = PlotView(480, 220, (50, 58, 8, 6)), PlotView(300, 220)
        self.children = [
            row(
                picker, hint("Runs one kernel, and compares it with a plain reference or your own.")
            ),
            self._grid,
            row(self.check_button, hint("Scales and offsets apply to the quantized types.")),
            self._message,
            self.verdict,
            row(self.map, self.histogram, top=True),
            self._save_bar("layer", {"Model": (".circle", self._save)}),
        ]
        self.observe(self._lay_out, "kind")
        self._lay_out()
        for name, value in options.items():
            if name not in self.fields:
                raise ToolkitError(f"{kind} has no option {name!r}")
            self.fields[name].value = value if name in _CHOICES else str(value)

    def _lay_out(self, _change: object = None) -> None:
        self._options = arm_options(self.kind) | _CHECK_OPTIONS
        look = {"style": {"description_width": "140px"}, "layout": {"width": "auto"}}
        self.fields: dict[str, Any] = {}
        for name, (_, default) in self._options.items():
            if name in _CHOICES:
                field = ipywidgets.Dropdown(description=name, options=_CHOICES[name], **look)
            else:
                empty = (
                    "a .npy file" if default == "" else "automatic" if default is None else default
                )
                field = ipywidgets.Text(description=name, placeholder=f"{empty}", **look)
            self.fields[name] = field
        self._grid.children = list(self.fields.values())

    def _read(self) -> dict[str, Any]:
        values = {}
        for name, (parse, default) in self._options.items():
            text = self.fields[name].value.strip()
            try:
                values[name] = parse(text) if text else default
            except ValueError as error:
                raise ToolkitError(f"{name} cannot be {text!r}") from error
        return values

    def check(self) -> None:
        with self._errors_shown():
            self.verdict.say()
            values = self._read()
            terms = {name: values[name] for name in _CHECK_OPTIONS if values[name] != ""}
            self.report = report = validate_layer(layer_from_options(self.kind, values), **terms)
            look = "om-error" if not report.passed else "" if report.warnings else "om-good"
            self.verdict.say(*repr(report).splitlines(), style=f"om-note {look}")
            self.map.draw(plots.feature_map, report.output[:1])
            self.histogram.draw(plots.histogram, report.output, "output")

    def _save(self, path: str) -> None:
        if self.report is None:
            raise ToolkitError("check the layer first")
        save(self.report.model, path)
