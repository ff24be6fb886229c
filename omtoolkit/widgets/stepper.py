"""A run, one kernel at a time."""

import math
from html import escape
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots, tables
from omtoolkit.data import load_or_invent
from omtoolkit.reports import check, memory
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.quant import is_quantized, real_values
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.stepping.interpreter import Interpreter, describe_step
from omtoolkit.widgets.parts import (
    Notes,
    Panel,
    checkbox,
    column,
    control,
    hint,
    paragraph,
    row,
    show,
)
from omtoolkit.widgets.views import PlotView, TableView, clipped

# The share of saturated values that stops a run. NaN stops it at any of them.
_STOPS = {"nothing": None, "NaN": math.inf, "any saturation": 0.0, "5% saturation": 0.05}


class Stepper(Panel):
    """Shows the step at `position`, which in the forward pass is its `kernel_index`."""

    position = traitlets.Int(0)
    kernel_index = traitlets.Int(0)
    sample = traitlets.Int(0)
    is_train_mode = traitlets.Bool(False)
    num_train_layers = traitlets.Int(0)
    dequantized = traitlets.Bool(False)
    stop_at = traitlets.Enum(list(_STOPS), "nothing")

    def __init__(self, model: Model, data: Any = None, config: TrainConfig | None = None) -> None:
        super().__init__()
        self.model, self._config, self._data = model, config, load_or_invent(model, data)
        self.interpreter: Interpreter | None = None
        self._arrays: list[Any] = []
        self._role: str | None = None
        self._has_stopped = False
        self.heading, self.warnings = ipywidgets.HTML(), Notes()
        self.tensors, self.values = TableView(150, selectable=True), TableView(150)
        self.map, self.histogram = PlotView(480, 230, (50, 58, 8, 6)), PlotView(300, 230)
        self.timeline, self.live = PlotView(470, 170, (86, 42, 8, 22)), TableView(170)
        source = "No data was given, so the input is noise. " if data is None else ""
        self.children = [
            *self._controls(),
            self._message,
            self.heading,
            self.warnings,
            self.tensors,
            hint(f"{source}Click a row to draw it. Dead means zero."),
            row(self.map, self.histogram, top=True),
            self.values,
            row(self.timeline, column(self.live, flex="1 1 280px"), top=True),
        ]
        self.observe(self._restart, ["sample", "is_train_mode", "num_train_layers"])
        self.observe(self._render, ["position", "dequantized"])
        self.observe(self._follow, "kernel_index")
        self.tensors.observe(self._draw_tensor, "selected")
        self._restart()

    def _controls(self) -> list[ipywidgets.Widget]:
        count, bounded = len(self.model.operators), ipywidgets.BoundedIntText
        self._slider = control(ipywidgets.IntSlider, "kernel_index", 300, continuous_update=False)
        self.play = ipywidgets.Play(interval=600, show_repeat=False, layout={"width": "auto"})
        self.run_target = control(bounded, "", 64, max=max(count - 1, 0), value=count - 1)
        linked = {
            "sample": control(
                bounded, f"sample (of {len(self._data):,})", 190, max=len(self._data) - 1
            ),
            "is_train_mode": checkbox("train mode"),
            "num_train_layers": control(bounded, "num_train_layers (0: all)", 220, max=count),
            "dequantized": checkbox("dequantized"),
            "stop_at": control(ipywidgets.Dropdown, "stop at", 180, options=list(_STOPS)),
        }
        for name, widget in (*linked.items(), ("position", self._slider)):
            traitlets.link((self, name), (widget, "value"))
        traitlets.dlink((self, "position"), (self.play, "value"))
        self.play.observe(self._played, "value")
        traitlets.dlink(
            (self, "is_train_mode"), (linked["num_train_layers"], "disabled"), lambda on: not on
        )
        show(linked["dequantized"], any(map(is_quantized, self.model.tensors)))
        moves = {
            "First": lambda: self.seek(0),
            "Back": lambda: self.seek(self.position - 1),
            "Step": lambda: self.seek(self.position + 1),
            "Run to": lambda: self.run_to(self.run_target.value),
        }
        self.buttons = {name: self._button(name, move) for name, move in moves.items()}
        first, back, step, run_to = self.buttons.values()
        return [
            row(self._slider, first, back, step, self.play, run_to, self.run_target),
            row(*linked.values()),
        ]

    def seek(self, position: int) -> None:
        self.position = min(max(position, 0), self._slider.max)

    def run_to(self, position: int) -> None:
        """Go to a step, or to an earlier one on the way where `stop_at` applies."""
        position, share, trouble = min(position, self._slider.max), _STOPS[self.stop_at], None
        if share is not None and self.interpreter:
            # The step on show counts too, unless it is the one that stopped the last run.
            start = self.position + self._has_stopped if position >= self.position else 0
            trouble = tables.first_trouble(self.interpreter, start, position + 1, share)
        self.seek(position if trouble is None else trouble)
        self._has_stopped = trouble is not None
        if trouble is not None:
            self.play.playing = False
            self._message.say(f"Stopped: this step wrote NaN or saturated values ({self.stop_at}).")

    def _played(self, change: Any) -> None:
        if change.new > self.position:
            with self._errors_shown():
                self.run_to(change.new)
        else:
            self.seek(change.new)

    def _follow(self, _change: object) -> None:
        if self.interpreter and self._kernel_at(self.position) != self.kernel_index:
            self.seek(self.kernel_index)

    def _kernel_at(self, position: int) -> int:
        assert self.interpreter
        return min(self.interpreter.steps[position].kernel_index, len(self.model.operators) - 1)

    def _restart(self, _change: object = None) -> None:
        self._has_stopped = False
        with self._errors_shown():
            sample = self._data.take(slice(self.sample, self.sample + 1))
            training: dict[str, Any] = {}
            if self.is_train_mode:
                if not sample.targets:
                    raise ToolkitError(
                        "train mode needs data with targets; this is still inference"
                    )
                target = sample.targets[0] if len(sample.targets) == 1 else sample.targets
                training = {"target": target, "num_train_layers": self.num_train_layers}
            interpreter = Interpreter(self.model, *sample.inputs, config=self._config, **training)
            if not interpreter.steps:
                raise ToolkitError("the model has no kernels")
            self.interpreter, last = interpreter, len(interpreter.steps) - 1
            self._memory = memory(self.model, interpreter.plan, interpreter.config)
            self._findings = check(self.model, interpreter.plan, interpreter.config).findings
            self.position = min(self.position, last)
            self._slider.max = self.play.max = self.run_target.max = self.run_target.value = last
            self._slider.description = "step" if self.is_train_mode else "kernel_index"
            self._render()

    def _render(self, _change: object = None) -> None:
        interpreter = self.interpreter
        if interpreter is None or not 0 <= self.position < len(interpreter.steps):
            return
        self.kernel_index = self._kernel_at(self.position)
        with self._errors_shown():
            self._show_memory()
            self._arrays = []
            try:
                interpreter.seek(self.position + 1)
                self._show_tensors(interpreter)
            finally:
                show(self.tensors, self._arrays)
                self._draw_tensor()

    def _show_memory(self) -> None:
        assert self.interpreter
        step, live = self.interpreter.steps[self.position], self._memory.live_buffers(self.position)
        self.heading.value = f"<h4>{escape(describe_step(self.model, step))}</h4>" + paragraph(
            f"{live['size_bytes'].sum():,} bytes live, of a peak of {self._memory.peak_bytes:,}",
            "om-hint",
        )
        self.warnings.say(
            *(f.reason for f in self._findings if f.kernel_index == step.kernel_index)
        )
        live["holds"] = [clipped(text, 34) for text in live["holds"]]
        self.live.show(live.set_axis(["live now", "holds", "bytes"], axis=1))
        self.timeline.draw(plots.memory, self._memory, cursor=self.position)

    def _show_tensors(self, interpreter: Interpreter) -> None:
        table = tables.step_tensors(interpreter, dequantized=self.dequantized)
        table["name"] = [clipped(name, 22) for name in table["name"]]
        for name in ("saturated", "dead", "nan"):
            table[name] = table[name].map("{:.1%}".format)
        self.tensors.show(table.rename(columns={"tensor_index": "tensor", "nan": "NaN"}))
        if interpreter.steps[self.position].phase == "loss":
            self.heading.value += paragraph(f"loss {interpreter.loss:.6g}")
        # Stay on the same role from step to step; at first, show what the step wrote.
        roles = table["role"].tolist()
        if not roles:  # A CALL_ONCE has no tensors.
            return
        written = max(row for row, role in enumerate(roles) if "bias" not in role or not row)
        self.tensors.selected = roles.index(self._role) if self._role in roles else written
        self._arrays = list(tables.step_arrays(interpreter))

    def _draw_tensor(self, change: object = None) -> None:
        show(self.values, self._arrays)
        if not self._arrays:
            if change is None:
                self.map.clear()
                self.histogram.clear()
            return
        with self._errors_shown(clear=False):
            role, tensor, array = self._arrays[self.tensors.selected or 0]
            if change is not None:
                self._role = role
            is_stored = is_quantized(tensor) and not self.dequantized
            array = array if is_stored else real_values(array, tensor)
            self.map.draw(plots.feature_map, array, centred=role.endswith("gradient"))
            self.histogram.draw(plots.histogram, array, f"{role}{' (stored steps)' * is_stored}")
            self.values.show(tables.values(array, rows=4, columns=10).reset_index(names=role))
