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
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets import target_named
from omtoolkit.validation.compare.comparison import Comparison, compare, open_other
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, control, hint, row
from omtoolkit.widgets.results import Outcome
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.workspace import Fact, Facts, Workspace, new_setup

_NUMBERINGS = {"(the names say)": "", "kernel": "kernel", "tensor": "tensor"}
_SHOWN = ("kernel_index", "operator", "mismatches", "own_mismatches", "max_error", "rmse", "unit")


class Comparer(Panel):
    """`other` is as for `om.compare`. `kernel_index` picks the map of differing elements."""

    kernel_index = traitlets.Int(0)

    def __init__(
        self,
        model: Model,
        data: Any = None,
        other: Any = None,
        *,
        workspace: Workspace | None = None,
    ) -> None:
        super().__init__(workspace or new_setup(model, data))
        data = self.setup.test or self.setup.train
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
        self.numbered_by = control(ipywidgets.Dropdown, "numbers mean", 240, options=_NUMBERINGS)
        self.dumped_input = checkbox("use the dump's own input")
        self.compare_button = self.button("Compare", self.compare, button_style="primary")
        self.verdict, self._caption = Notes(), Notes()
        self.errors, self.map = (
            PlotView(410, 240, (62, 44, 12, 24)),
            PlotView(370, 240, (50, 58, 8, 6)),
        )
        self.table = TableView(240, selectable=True)
        self.outcome = Outcome(
            self.verdict, row(self.errors, self.map, top=True), self._caption, self.table
        )
        self._fields = {
            "other side": self.other,
            "samples": self.samples,
            "arithmetic": self.runtime,
            "numbering": self.numbered_by,
            "input": self.dumped_input,
        }
        self._lay_out(
            hint(
                "A dump is a folder or .npz of tensors from a board, named like kernel_3, "
                "tensor_12 or as in the model. A twin is its float or quantized version."
                + " No data was given, so the input is noise."
                * (data is None)
            ),
            row(*self._fields.values(), self.compare_button),
            self._message,
            self.outcome,
        )
        for field in self._fields.values():
            field.observe(lambda _change: self._mark(), "value")
        self.table.observe(self._select, "selected")
        self.observe(lambda _change: self.when_shown(self._draw_map), "kernel_index")
        self._target = ""
        self.follow(self._take_targets_arithmetic)
        self._share_kernel()
        if other is not None:
            self.compare()

    def _take_targets_arithmetic(self) -> None:
        if self._target != self.setup.target:
            self._target = self.setup.target
            self.runtime.value = target_named(self._target).arithmetic.runtime

    def _facts(self) -> Facts:
        texts = {
            "other side": f"against {self.other.value.strip() or 'what was passed in'}",
            "samples": "the dump's own input"
            if self.dumped_input.value
            else counted(self.samples.value, "sample"),
            "arithmetic": f"as {self.runtime.value}",
        }
        own = {name: Fact(item.value, texts.get(name, "")) for name, item in self._fields.items()}
        return self.setup.facts("model") | own

    def _mark(self) -> None:
        self._message.say()
        if self.comparison:
            self.outcome.mark("Compared", self._made, self._facts())

    def compare(self) -> None:
        with self.errors_shown():
            self.comparison = None
            self.outcome.hide()
            name = self.other.value.strip()
            if not name and self._given is None:
                raise ToolkitError("say what to compare with")
            inputs = self._data.take(slice(self.samples.value)).inputs
            x = None if self.dumped_input.value else inputs[0] if len(inputs) == 1 else inputs
            other = open_other(name, self.model) if name else self._given
            terms = {"runtime": self.runtime.value, "numbered_by": self.numbered_by.value or None}
            self.comparison = result = compare(self.model, x, other, **terms)
            self._made = self._facts()
            self._mark()
            is_clear = result.first_divergence is None
            look = "om-error" if not is_clear else "" if result.skipped else "om-good"
            self.verdict.say(*repr(result).splitlines(), style=f"om-note {look}")
            self.errors.draw(plots.errors, result)
            table = result.table.set_index("kernel_index", drop=False)
            shown = table[[*_SHOWN, "cosine", "snr_db", "own_snr_db", "saturated"]]
            self.table.show(shown, table[["saturated"]].map("{:.1%}".format))
            self.kernel_index = result.kernel_to_see
            self._draw_map()

    def _select(self, change: Any) -> None:
        if change.new is not None:
            self.kernel_index = change.new

    def _draw_map(self) -> None:
        if self.comparison is None:
            return
        with self.errors_shown():
            self.map.clear()
            self.table.selected = None
            if self.kernel_index not in self.comparison.table["kernel_index"].tolist():
                missing = f"The other side has nothing for kernel {self.kernel_index}. Click a row."
                self._caption.say(missing, style="om-hint")
                return
            sample, difference = self.comparison.worst_sample(self.kernel_index)
            self.table.selected = self.kernel_index
            self.map.draw(plots.feature_map, difference, centred=True)
            self._caption.say(
                f"The map is ours minus theirs at {self.model.operators[self.kernel_index]}, for "
                f"sample {sample}, which differs most. Click a row for another kernel.",
                style="om-hint",
            )
