"""Where a board or another runtime first disagrees."""

from pathlib import Path
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.data import load_or_invent
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.quant import RUNTIMES
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.validation.compare.comparison import Comparison, compare, open_other
from omtoolkit.widgets.parts import Notes, Panel, checkbox, control, hint, row
from omtoolkit.widgets.views import PlotView, TableView

_SHOWN = ("kernel_index", "operator", "mismatches", "own_mismatches", "max_error", "rmse", "unit")


class Comparer(Panel):
    """`other` is as for `om.compare`. `kernel_index` picks the map of differing elements."""

    kernel_index = traitlets.Int(0)

    def __init__(self, model: Model, data: Any = None, other: Any = None) -> None:
        super().__init__()
        self.model, self._data = model, load_or_invent(model, data)
        self.comparison: Comparison | None = None
        is_named = isinstance(other, str | Path)
        self._given = None if is_named else other
        self.other = control(
            ipywidgets.Text,
            "compare with",
            430,
            value=str(other) if is_named else "",
            placeholder="what was passed in"
            if self._given
            else "a dump, a twin, tflite-micro or litert",
        )
        count = len(self._data)
        first = count if other is not None else min(count, 8)
        self.samples = control(
            ipywidgets.BoundedIntText, "samples", 130, min=1, max=count, value=first
        )
        self.runtime = control(ipywidgets.Dropdown, "as", 140, options=RUNTIMES)
        self.dumped_input = checkbox("use the dump's own input")
        self.compare_button = self._button("Compare", self.compare, button_style="primary")
        self.verdict, self._caption = Notes(), Notes()
        self.errors, self.map = (
            PlotView(410, 240, (62, 44, 12, 24)),
            PlotView(370, 240, (50, 58, 8, 6)),
        )
        self.table = TableView(240, selectable=True)
        self.children = [
            hint(
                "A dump is a folder or .npz of tensors from a board, named like kernel_3, "
                "tensor_12 or as in the model. A twin is its float or quantized version."
                + " No data was given, so the input is noise."
                * (data is None)
            ),
            row(self.other, self.samples, self.runtime, self.dumped_input, self.compare_button),
            self._message,
            self.verdict,
            row(self.errors, self.map, top=True),
            self._caption,
            self.table,
        ]
        self.table.observe(self._select, "selected")
        self.observe(self._draw_map, "kernel_index")
        if other is not None:
            self.compare()

    def compare(self) -> None:
        with self._errors_shown():
            self.verdict.say()
            name = self.other.value.strip()
            if not name and self._given is None:
                raise ToolkitError("say what to compare with")
            inputs = self._data.take(slice(self.samples.value)).inputs
            x = None if self.dumped_input.value else inputs[0] if len(inputs) == 1 else inputs
            other = open_other(name, self.model) if name else self._given
            self.comparison = result = compare(self.model, x, other, runtime=self.runtime.value)
            is_clear = result.first_divergence is None
            look = "om-error" if not is_clear else "" if result.skipped else "om-good"
            self.verdict.say(*repr(result).splitlines(), style=f"om-note {look}")
            self.errors.draw(plots.errors, result)
            table = result.table.set_index("kernel_index", drop=False)
            table["saturated"] = table["saturated"].map("{:.1%}".format)
            self.table.show(table[[*_SHOWN, "cosine", "snr_db", "own_snr_db", "saturated"]])
            self.kernel_index = result.kernel_to_see
            self._draw_map()

    def _select(self, change: Any) -> None:
        self.kernel_index = change.new

    def _draw_map(self, _change: object = None) -> None:
        if self.comparison is None:
            return
        with self._errors_shown():
            self.map.clear()
            sample, difference = self.comparison.worst_sample(self.kernel_index)
            self.table.selected = self.kernel_index
            self.map.draw(plots.feature_map, difference, centred=True)
            self._caption.say(
                f"The map is ours minus theirs at {self.model.operators[self.kernel_index]}, for "
                f"sample {sample}, which differs most. Click a row for another kernel.",
                style="om-hint",
            )
