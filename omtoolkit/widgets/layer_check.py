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
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, control, hint, row
from omtoolkit.widgets.results import Outcome, SaveBar
from omtoolkit.widgets.workspace import Fact, Facts, Workspace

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

    def __init__(
        self, kind: str = "conv", *, workspace: Workspace | None = None, **options: Any
    ) -> None:
        super().__init__(workspace, kind=kind)
        self.report: LayerReport | None = None
        picker = control(ipywidgets.Dropdown, "layer", 200, options=list(OPCODES))
        traitlets.link((self, "kind"), (picker, "value"))
        columns = "repeat(auto-fill, minmax(250px, 1fr))"
        self._grid = ipywidgets.GridBox(layout={"grid_template_columns": columns})
        self.check_button = self.button("Check", self.check, button_style="primary")
        self.verdict = Notes()
        self.map, self.histogram = PlotView(480, 220, (50, 58, 8, 6)), PlotView(300, 220)
        self.outcome = Outcome(self.verdict, row(self.map, self.histogram, top=True))
        self._save_bar = bar = SaveBar(self, "layer", {"Model": (".circle", self._save)})
        self.save_as, self.save_buttons, self.overwrite = bar.name, bar.buttons, bar.overwrite
        self._lay_out(
            row(
                picker, hint("Runs one kernel, and compares it with a plain reference or your own.")
            ),
            self._grid,
            row(self.check_button, hint("Scales and offsets apply to the quantized types.")),
            self._message,
            self.outcome,
            bar,
        )
        self.observe(self._list_options, "kind")
        self._list_options()
        for name, value in options.items():
            if name not in self.fields:
                raise ToolkitError(f"{kind} has no option {name!r}")
            self.fields[name].value = value if name in _CHOICES else str(value)

    def _list_options(self, _change: object = None) -> None:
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
            field.observe(lambda _change: self._mark(), "value")
        self._grid.children = list(self.fields.values())
        self._mark()

    def _facts(self) -> Facts:
        values = {name: field.value for name, field in self.fields.items()}
        facts = {name: Fact(value, value and f"{name} {value}") for name, value in values.items()}
        return {"layer": Fact(self.kind, self.kind)} | facts

    def _mark(self) -> None:
        self._message.say()
        self._save_bar.forget()
        if self.report:
            self.outcome.mark("Checked", self._made, self._facts())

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
        with self.errors_shown():
            self.report = None
            self.outcome.hide()
            self._save_bar.forget()
            values = self._read()
            terms = {name: values[name] for name in _CHECK_OPTIONS if values[name] != ""}
            self.report = report = validate_layer(layer_from_options(self.kind, values), **terms)
            self._made = self._facts()
            self._mark()
            look = "om-error" if not report.passed else "" if report.warnings else "om-good"
            self.verdict.say(*repr(report).splitlines(), style=f"om-note {look}")
            self.map.draw(plots.feature_map, report.output[:1])
            self.histogram.draw(plots.histogram, report.output, "output")

    def _save(self, path: str) -> None:
        if self.report is None or self.outcome.is_stale:
            raise ToolkitError("check the layer first")
        save(self.report.model, path)
