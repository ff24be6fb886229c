"""The form for the single-layer check."""

from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.runtime.model_files import save
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.targets import TARGETS
from omtoolkit.validation.layer.checking import LayerReport, validate_layer
from omtoolkit.validation.layer.layers import ACTIVATIONS, LAYOUTS, OPCODES, PADDING_MODES, TYPES
from omtoolkit.validation.layer.options import arm_options, layer_from_options
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, control, hint, row, show
from omtoolkit.widgets.results import Outcome, SaveBar
from omtoolkit.widgets.wording import on_screen, unquoted
from omtoolkit.widgets.workspace import Fact, Facts, Workspace

_CHOICES = {
    "type": tuple(TYPES),
    "layout": LAYOUTS,
    "padding_mode": PADDING_MODES,
    "activation": ACTIVATIONS,
}
# A fully connected layer has its own names for these.
_SAME_OPTION = {"input_scale": "scale", "input_offset": "offset", "num_outputs": "OFM"}
_CHECK_OPTIONS = {
    "reference_image": (str, ""),
    **dict.fromkeys(("rel_tolerance", "abs_tolerance", "tolerance_num"), (float, None)),
}


class LayerCheck(Panel):
    """`fields` has a control for each option of `omtoolkit validate`.

    `target` is as for `om.validate_layer`. In a dashboard with a model, it is the dashboard's.
    """

    kind = traitlets.Enum(list(OPCODES), "conv")
    target = traitlets.Enum(TARGETS, None, allow_none=True)

    def __init__(
        self,
        kind: str = "conv",
        *,
        target: str | None = None,
        workspace: Workspace | None = None,
        **options: Any,
    ) -> None:
        if target is not None:
            require_choice("target", target, TARGETS)
        super().__init__(workspace, kind=kind, target=target)
        # By option. A layer that lacks one hides its field, which keeps its entry for the next.
        self._all_fields: dict[str, Any] = {}
        targets = {"(not set)": None} | {name: name for name in TARGETS}
        self._target_picker = control(ipywidgets.Dropdown, "for target", 190, options=targets)
        traitlets.link((self, "target"), (self._target_picker, "value"))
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
                picker,
                self._target_picker,
                hint("Runs one kernel, and compares it with a plain reference or your own."),
            ),
            self._grid,
            row(self.check_button, hint("Scales and offsets apply to the quantized types.")),
            self._message,
            self.outcome,
            bar,
        )
        self.observe(self._list_options, "kind")
        self.observe(lambda _change: self._mark(), "target")
        self._list_options()
        self.follow(self._take_shared_target)
        for name, value in options.items():
            if name not in self.fields:
                raise ToolkitError(f"{kind} has no option {name!r}")
            self.fields[name].value = value if name in _CHOICES else str(value)

    def words(self, message: object) -> str:
        return on_screen(message, in_dashboard=False)  # The dashboard's buttons are for its model.

    def _take_shared_target(self) -> None:
        show(self._target_picker, self.workspace.setup is None)
        if self.workspace.setup:
            self.target = self.setup.target

    def _list_options(self, _change: object = None) -> None:
        self._options = arm_options(self.kind) | _CHECK_OPTIONS
        self.fields = {name: self._field(name, item[1]) for name, item in self._options.items()}
        self._grid.children = list(self.fields.values())
        self._mark()

    def _field(self, name: str, default: object) -> Any:
        key = _SAME_OPTION.get(name, name)
        if key not in self._all_fields:
            look = {"style": {"description_width": "140px"}, "layout": {"width": "auto"}}
            self._all_fields[key] = (
                ipywidgets.Dropdown(options=_CHOICES[name], **look)
                if name in _CHOICES
                else ipywidgets.Text(**look)
            )
            self._all_fields[key].observe(lambda _change: self._mark(), "value")
        field = self._all_fields[key]
        field.description = name
        if name not in _CHOICES:
            field.placeholder = {"": "a .npy file", "None": "automatic"}.get(
                text := str(default), text
            )
        return field

    def _facts(self) -> Facts:
        values = {name: field.value for name, field in self.fields.items()}
        facts = {name: Fact(value, value and f"{name} {value}") for name, value in values.items()}
        target = Fact(self.target, f"target {self.target}" if self.target else "")
        return {"layer": Fact(self.kind, self.kind), "target": target} | facts

    def _mark(self) -> None:
        self._message.say()
        self._save_bar.forget()
        if self.report:
            self.outcome.mark("Checked", self._made, self._facts())

    def _read(self) -> dict[str, Any]:
        values = {}
        for name, (parse, default) in self._options.items():
            text = unquoted(self.fields[name].value)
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
            layer = layer_from_options(self.kind, values)
            self.report = report = validate_layer(layer, target=self.target, **terms)
            self._made = self._facts()
            self._mark()
            look = "om-error" if not report.passed else "" if report.warnings else "om-good"
            self.verdict.say(*self.words(repr(report)).splitlines(), style=f"om-note {look}")
            self.map.draw(plots.feature_map, report.output[:1])
            self.histogram.draw(plots.histogram, report.output, "output")

    def _save(self, path: str) -> None:
        if self.report is None or self.outcome.is_stale:
            raise ToolkitError("check the layer first")
        save(self.report.model, path)
