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
from omtoolkit.runtime.support.markup import counted, share_text
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.targets import GENERATED_C, target_named
from omtoolkit.validation.compare.comparison import FLOAT_TWIN, Comparison, compare, open_other
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, control, hint, row, show
from omtoolkit.widgets.results import Outcome
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.wording import unquoted
from omtoolkit.widgets.workspace import Fact, Facts, Workspace, new_setup

_NUMBERINGS = {"(the names say)": "", "kernel": "kernel", "tensor": "tensor"}
_FIGURES = (
    *("mismatches", "own_mismatches", "max_error", "rmse", "unit"),
    *("cosine", "snr_db", "own_snr_db", "saturated"),
)
_BOARD = "board"  # Stands for the run that Deploy has sent.
_MOST_SEARCHED = 1024  # Samples, for the one that a dump was recorded from.


def _as_x(data: Dataset) -> Any:
    return data.inputs[0] if len(data.inputs) == 1 else data.inputs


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
            else "a path, float twin, tflite-micro or litert",
        )
        count = len(self._data)
        first = count if other is not None else min(count, 8)
        self.samples = control(
            ipywidgets.BoundedIntText, "samples", 130, min=1, max=count, value=first
        )
        self.first_sample = control(ipywidgets.BoundedIntText, "from sample", 170, max=count - 1)
        self.runtime = control(ipywidgets.Dropdown, "as", 140, options=RUNTIMES)
        self.numbered_by = control(ipywidgets.Dropdown, "numbers mean", 240, options=_NUMBERINGS)
        self.dumped_input = checkbox("use the dump's own input")
        self.compare_button = self.button("Compare", self.compare, button_style="primary")
        self.twin_button = self.button("Compare with the float twin", self.compare_with_twin)
        show(self.twin_button, self.setup.has_float_twin)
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
            "first sample": self.first_sample,
            "arithmetic": self.runtime,
            "numbering": self.numbered_by,
            "input": self.dumped_input,
        }
        self._lay_out(
            hint(
                "To find the first kernel where another side differs, name it and press Compare. "
                + "For a board with generated C, connect to it in Deploy. " * (not self.is_alone)
                + "A dump is a folder or .npz of tensors, named like kernel_3, "
                "tensor_12 or as in the model. A twin is its float or quantized version."
                + " No data was given, so the input is noise."
                * (data is None)
            ),
            row(*self._fields.values(), self.compare_button, self.twin_button),
            self._message,
            self.outcome,
        )
        for field in self._fields.values():
            field.observe(lambda _change: self._mark(), "value")
        self.table.observe(self._draw_map, "selected")
        self.observe(lambda _change: self.when_shown(self._select_worst_output), "kernel_index")
        self._target = ""
        self.follow(self._take_targets_arithmetic)
        self.follow(self._take_boards_run, "wanted_tab")
        self.follow(self._mark, "board_trace")
        self._share_kernel()
        if other is not None:
            self.compare()

    def _take_targets_arithmetic(self) -> None:
        if self._target != self.setup.target:
            self._target = self.setup.target
            self.runtime.value = target_named(self._target).arithmetic.runtime

    def _take_boards_run(self) -> None:
        if self.workspace.wanted_tab == ("Compare", True):
            self.other.value, self.dumped_input.value = _BOARD, True
            self.runtime.value = GENERATED_C.arithmetic.runtime
            self.compare()

    def _other_side(self, name: str) -> Any:
        if name != _BOARD or self.is_alone:
            return open_other(name, self.model) if name else self._given
        if self.workspace.board_trace is None:
            raise ToolkitError("connect to a board in Deploy, and press 'Send its run to Compare'")
        return self.workspace.board_trace.run

    def _facts(self) -> Facts:
        texts = {
            "other side": f"against {unquoted(self.other.value) or 'what was passed in'}",
            "samples": "the dump's own input"
            if self.dumped_input.value
            else counted(len(self._chosen_samples()), "sample"),
            "first sample": f"from sample {self.first_sample.value}"
            * bool(self.first_sample.value),
            "arithmetic": f"as {self.runtime.value}",
        }
        own = {name: Fact(item.value, texts.get(name, "")) for name, item in self._fields.items()}
        if unquoted(self.other.value) == _BOARD and (trace := self.workspace.board_trace):
            own["the board's run"] = Fact(trace, trace.source)
        return self.setup.facts("model") | own

    def _mark(self) -> None:
        self._message.say()
        if self.comparison:
            self.outcome.mark("Compared", self._made, self._facts())

    def _chosen_samples(self) -> Dataset:
        first = self.first_sample.value
        return self._data.take(slice(first, first + self.samples.value))

    def compare_with_twin(self) -> None:
        self.other.value, self.dumped_input.value = FLOAT_TWIN, False
        self.compare()

    def compare(self) -> None:
        with self.errors_shown():
            self.comparison = None
            self.outcome.hide()
            name = unquoted(self.other.value)
            if not name and self._given is None:
                raise ToolkitError("say what to compare with")
            x = None if self.dumped_input.value else _as_x(self._chosen_samples())
            other = self._other_side(name)
            terms = {"runtime": self.runtime.value, "numbered_by": self.numbered_by.value or None}
            searched = self._data.take(slice(max(_MOST_SEARCHED, self.samples.value)))
            result = compare(self.model, x, other, **terms).looking_in(_as_x(searched))
            self.comparison = result
            self._made, self._first = self._facts(), 0 if x is None else self.first_sample.value
            self._mark()
            is_clear = result.first_divergence is None
            look = "om-error" if not is_clear else "" if result.skipped else "om-good"
            self.verdict.say(*self.words(repr(result)).splitlines(), style=f"om-note {look}")
            self.errors.draw(plots.errors, result)
            self._list_outputs(result)
            self.kernel_index = result.kernel_to_see
            self._select_worst_output()

    def _list_outputs(self, result: Comparison) -> None:
        """A row's key is its kernel's index. Further outputs get keys beyond the last kernel."""
        table = result.table
        is_further = table["kernel_index"].duplicated()
        keys = table["kernel_index"].mask(is_further, len(self.model.operators) + table.index)
        self._outputs = table = table.set_axis(keys.tolist())
        names = ["kernel_index", "operator", *["tensor_index"] * int(is_further.any()), *_FIGURES]
        self.table.selected = None
        self.table.show(table[names], table[["saturated"]].map(share_text))

    def _select_worst_output(self) -> None:
        if self.comparison is None:
            return
        own = self._outputs[self._outputs["kernel_index"] == self.kernel_index]
        if self.table.selected not in own.index:
            worst = own.sort_values(
                ["own_mismatches", "mismatches"], ascending=False, kind="stable"
            )
            self.table.selected = int(worst.index[0]) if len(own) else None
        if own.empty:
            self.map.clear()
            missing = f"The other side has nothing for kernel {self.kernel_index}. Click a row."
            self._caption.say(missing, style="om-hint")

    def _draw_map(self, change: Any) -> None:
        if self.comparison is None or change.new is None:
            return
        with self.errors_shown():
            self.map.clear()
            kernel, tensor = map(
                int, self._outputs.loc[change.new, ["kernel_index", "tensor_index"]]
            )
            self.kernel_index, operator = kernel, self.model.operators[kernel]
            sample, difference = self.comparison.worst_sample(kernel, tensor)
            self.map.draw(plots.feature_map, difference, centred=True)
            place = f"tensor {tensor} of " * (len(operator.outputs) > 1) + str(operator)
            self._caption.say(
                f"The map is ours minus theirs at {place}, for sample {self._first + sample}, "
                "which differs most. Click a row for another.",
                style="om-hint",
            )
