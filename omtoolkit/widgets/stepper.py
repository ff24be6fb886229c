"""A run, one kernel at a time."""

import math
from contextlib import suppress
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots, tables
from omtoolkit.data import load_or_invent
from omtoolkit.jobs.check import check_job
from omtoolkit.runtime.layers import in_layer
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import is_quantized, real_values
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import kernels_text, share_text
from omtoolkit.runtime.support.messages import Message, setting
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.stepping.interpreter import Interpreter
from omtoolkit.tables.steps import gradient_faults_of, is_written
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.widgets.courses import Stop, course_in_c, own_course
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import (
    Notes,
    checkbox,
    column,
    control,
    heading,
    hint,
    paragraph,
    row,
    show,
)
from omtoolkit.widgets.settings import ConfigForm, PlanField, TargetForm
from omtoolkit.widgets.step_board import BoardNote
from omtoolkit.widgets.step_memory import StepMemory
from omtoolkit.widgets.values import ValuesView
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.workspace import Workspace, new_setup

# The share of saturated values that stops a run. NaN stops it at any of them.
_STOPS = {"nothing": None, "NaN": math.inf, "any saturation": 0.0, "5% saturation": 0.05}


class Stepper(Panel):
    """Shows the step at `position`, which in the forward pass is its `kernel_index`.

    Train mode follows the shared plan and config. `num_train_layers` sets a last-n plan,
    where 0 means all kernels, as on the device. For the target "c" the steps are those of
    generated C, and `position` is the row of `om.tables.c_steps`.
    """

    position = traitlets.Int(0)
    kernel_index = traitlets.Int(0)
    sample = traitlets.Int(0)
    is_train_mode = traitlets.Bool(False)
    num_train_layers = traitlets.Int(0)
    dequantized = traitlets.Bool(False)
    stop_at = traitlets.Enum(list(_STOPS), "nothing")

    def __init__(
        self,
        model: Model,
        data: Any = None,
        config: TrainConfig | None = None,
        *,
        target: str = DEFAULT_TARGET,
        workspace: Workspace | None = None,
    ) -> None:
        if workspace is None:
            setup = replace(
                new_setup(model, data, None, config, target=target), plan=TrainPlan.last(0)
            )
        super().__init__(workspace or setup)
        given = self.setup.test or self.setup.train
        self.model, self._data = model, load_or_invent(model, given)
        self.interpreter: Interpreter | None = None
        self._course: list[Stop] = []
        self.code, self._remark, self._board_note = ipywidgets.HTML(), Notes(), BoardNote()
        self._arrays: list[Any] = []
        self._role: str | None = None
        self._has_stopped = False  # Whether `stop_at` halted the last run at the step on show.
        self._started_with: object = None
        self.heading, self.warnings, self._refusal = ipywidgets.HTML(), Notes(), Notes()
        self.tensors, self.values = TableView(150, selectable=True, longest=22), ValuesView()
        self.map, self.histogram = PlotView(480, 230, (50, 58, 8, 6)), PlotView(300, 230)
        self._memory = StepMemory(self)
        self.timeline, self.live = self._memory.timeline, self._memory.live
        self.form = ConfigForm(self)
        self._trained = Notes()
        self._training_forms = column(row(PlanField(self), self._trained), self.form)
        source = "No data was given, so the input is noise. " if given is None else ""
        self._key = hint(f"{source}Click a row to draw it. 'dead' is the share of zeros.")
        self._lay_out(
            *([TargetForm(self, with_board=False)] if self.is_alone else []),
            *self._controls(),
            self._training_forms,
            self._refusal,
            self._message,
            self.heading,
            self._remark,
            self.warnings,
            self.code,
            self._board_note,
            self.tensors,
            self._key,
            row(self.map, self.histogram, top=True),
            self.values,
            self._memory,
        )
        self.observe(lambda _change: self._restart(), ["sample", "is_train_mode"])
        self.observe(lambda _change: self.when_shown(self._render), ["position", "dequantized"])
        self.observe(lambda _change: setattr(self, "_has_stopped", False), ["position", "stop_at"])
        self.observe(self._train_last, "num_train_layers")
        self.observe(self._follow_kernel, "kernel_index")
        self.tensors.observe(self._draw_tensor, "selected")
        self.follow(lambda: self.when_shown(self._restart))
        self.follow(self._take_boards_run, "wanted_tab")
        self.follow(lambda: self.when_shown(self._render), "board_trace")
        self._share_kernel()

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
            "dequantized": checkbox("dequantized"),
            "stop_at": control(ipywidgets.Dropdown, "stop at", 180, options=list(_STOPS)),
        }
        for name, widget in (*linked.items(), ("position", self._slider)):
            traitlets.link((self, name), (widget, "value"))
        traitlets.dlink((self, "position"), (self.play, "value"))
        self.play.observe(self._played, "value")
        show(linked["dequantized"], any(map(is_quantized, self.model.tensors)))
        moves = {
            "First": lambda: self.seek(0),
            "Back": lambda: self.seek(self.position - 1),
            "Step": lambda: self.seek(self.position + 1),
            "Run to": lambda: self.run_to(self.run_target.value),
            "Go to the peak": lambda: self.seek(self._memory.peak_position),
        }
        self.buttons = {name: self.button(name, move) for name, move in moves.items()}
        first, back, step, run_to, peak = self.buttons.values()
        return [
            row(self._slider, first, back, step, self.play, run_to, self.run_target, peak),
            row(*linked.values()),
        ]

    def seek(self, position: int) -> None:
        self.position, self._has_stopped = min(max(position, 0), self._slider.max), False

    def run_to(self, position: int) -> None:
        """Go to a step, or to an earlier one on the way where `stop_at` applies."""
        position, share, trouble = min(position, self._slider.max), _STOPS[self.stop_at], None
        if share is not None and self.interpreter:
            # The step on show counts too, unless it is the one that stopped the last run.
            start = self.position + self._has_stopped if position >= self.position else 0
            shown = ((n, self._course[n].shown_step) for n in range(start, position + 1))
            found = (n for n, step in shown if step is not None and self._is_trouble(step, share))
            trouble = next(found, None)
        self.seek(position if trouble is None else trouble)
        self._has_stopped = trouble is not None
        if trouble is not None:
            self.play.playing = False
            self._message.say(f"Stopped: {self._trouble_text()}.")

    def _is_trouble(self, step: int, share: float) -> bool:
        assert self.interpreter
        return tables.first_trouble(self.interpreter, step, step + 1, share) is not None

    def _take_boards_run(self) -> None:
        if self.workspace.wanted_tab == ("Step", True):
            self.sample, self.is_train_mode = 0, self.workspace.board_trace.trains

    def _trouble_text(self) -> str:
        assert self.interpreter
        table = tables.step_tensors(self.interpreter)
        written = table[table["role"].map(is_written)]
        column, state = ("nan", "NaN") if written["nan"].any() else ("saturated", "saturated")
        worst = written.loc[written[column].idxmax()]
        return f"{share_text(worst[column])} of this step's {worst['role']} is {state}"

    def _played(self, change: Any) -> None:
        if change.new > self.position:
            with self.errors_shown():
                self.run_to(change.new)
        else:
            self.seek(change.new)

    def _train_last(self, change: Any) -> None:
        with self.errors_shown():
            plan = replace(self.setup, plan=TrainPlan.last(change.new)).chosen_plan()
            self.workspace.change(plan=plan)

    def _follow_kernel(self, _change: object) -> None:
        if self.interpreter and self._kernel_at(self.position) != self.kernel_index:
            later = (
                n for n, stop in enumerate(self._course) if stop.kernel_index >= self.kernel_index
            )
            self.seek(next(later, len(self._course)))

    def _kernel_at(self, position: int) -> int:
        return min(self._course[position].kernel_index, len(self.model.operators) - 1)

    def _restart(self) -> None:
        setup = self.setup
        training = (setup.plan, setup.config) if self.is_train_mode else None
        if self._started_with == (self.sample, setup.target, training):
            return
        self._started_with, self._has_stopped = (self.sample, setup.target, training), False
        show(self._training_forms, self.is_train_mode)
        self.interpreter = None
        self._trained.say()
        with self.errors_shown(self._refusal):
            if self.is_train_mode:
                self._begin(trains=True)
        with self.errors_shown():
            if self.interpreter is None:
                self._begin(trains=False)
        self._render(clear=bool(self.interpreter))

    def _begin(self, *, trains: bool) -> None:
        setup, sample = self.setup, self._data.take(slice(self.sample, self.sample + 1))
        is_in_c = target_named(setup.target) is GENERATED_C
        terms: dict[str, Any] = {"runtime": target_named(setup.target).arithmetic}
        terms |= {"device": GENERATED_C.name} if is_in_c else {}
        try:
            if trains and not sample.targets:
                raise ToolkitError("it needs data with targets")
            if trains and not is_in_c and any(map(is_quantized, compile_model(self.model).outputs)):
                raise ToolkitError(
                    f"{setup.target} trains only float32 layers; choose " + setting("target", "c")
                )
            if trains:
                target = sample.targets[0] if len(sample.targets) == 1 else sample.targets
                terms |= {"target": target, "plan": setup.chosen_plan(), "config": setup.config}
            interpreter = Interpreter(self.model, *sample.inputs, **terms)
        except ToolkitError as error:
            raise ToolkitError(
                Message("train mode is off, so this is inference: " * trains, error)
            ) from error
        if not interpreter.steps:
            raise ToolkitError("the model has no kernels")
        job = setup.job(trains=trains)
        self._findings = check_job(job).findings
        faults = gradient_faults_of(interpreter, job)
        self._faults = dict(zip(faults["tensor_index"], faults["cause"], strict=True))
        self._course = own_course(interpreter)
        with suppress(ToolkitError):  # The note under the tensors says why it has no steps.
            self._course = course_in_c(interpreter, job) if is_in_c else self._course
        self._memory.begin(self._course, job)
        last = len(self._course) - 1
        self.position = min(self.position, last)
        runs_to_the_end = self.run_target.value == self.run_target.max
        self._slider.max = self.play.max = self.run_target.max = last
        if runs_to_the_end:
            self.run_target.value = last
        if trains:
            ranks = setup.chosen_plan().ranks
            which = "every layer: " * (ranks.keys() == setup.layers.trainable.keys())
            trained = f"{which}{kernels_text(ranks)}" if ranks else "no weights"
            self._trained.say(f"It trains {trained}.", style="om-hint")
        self._slider.description = "step" if trains or is_in_c else "kernel_index"
        self.interpreter = interpreter

    def _render(self, *, clear: bool = True) -> None:
        interpreter, self._arrays = self.interpreter, []
        with self.errors_shown(clear=clear):
            try:
                if interpreter and 0 <= self.position < len(self._course):
                    self.kernel_index, stop = (
                        self._kernel_at(self.position),
                        self._course[self.position],
                    )
                    self._show_step(stop)
                    if stop.shown_step is not None:
                        interpreter.seek(stop.shown_step + 1)
                        self._show_tensors(interpreter)
            finally:
                for part in (self.tensors, self._key):
                    show(part, self._arrays)
                self._draw_tensor()

    def _show_step(self, stop: Stop) -> None:
        layer = (
            in_layer(self.setup.layers, stop.kernel_index)
            if stop.kernel_index < len(self.model.operators)
            else ""
        )
        facts = filter(None, (layer, f"sample {self.sample}", self._memory.show(self.position)))
        self.heading.value = heading(stop.title) + paragraph(" · ".join(facts), "om-hint")
        reasons = (f.reason for f in self._findings if f.kernel_index == stop.kernel_index)
        self.warnings.say(*map(self.words, reasons))
        self._remark.say(stop.remark, style="om-hint")
        self._board_note.say()
        self.code.value = f'<pre class="om-code">{escape(stop.code)}</pre>'
        show(self.code, stop.code)

    def _show_tensors(self, interpreter: Interpreter) -> None:
        table = tables.step_tensors(interpreter, dequantized=self.dequantized)
        table = table.rename(columns={"tensor_index": "tensor", "nan": "NaN"})
        is_gradient = table["role"].str.endswith("gradient") if len(table) else []
        causes = table["tensor"].map(self._faults).where(is_gradient).dropna()
        if len(causes):
            table.insert(1, "on the device", causes.map(lambda _cause: "may be wrong"))
            table["on the device"] = table["on the device"].fillna("right")
            lines = (
                f"These gradients are the correct ones. The device's follow a fault in {cause}"
                for cause in causes.unique()
            )
            self.warnings.say(*lines)
        self._arrays, roles = list(tables.step_arrays(interpreter)), table["role"].tolist()
        table, trace = table.astype(object), self.workspace.board_trace
        if trace and self._course[self.position].phase in ("forward", "recompute"):
            for role, tensor, values in self._board_note.compare(interpreter, trace, self.sample):
                self._arrays.append((role, tensor, values))
                table.loc[len(table), ["role", "tensor"]] = (role, tensor.index)
        shares = table[["saturated", "dead", "NaN"]].map(share_text, na_action="ignore")
        self.tensors.show(table.where(table.notna(), None), shares.fillna(""))
        if self._course[self.position].phase == "loss":
            self.heading.value += paragraph(f"loss {interpreter.loss:.6g}")
        # Stay on the same role from step to step; at first, show what the step wrote.
        if not roles:  # A CALL_ONCE has no tensors.
            return
        written = max(row for row, role in enumerate(roles) if "bias" not in role or not row)
        arrays, self._arrays, roles = (
            self._arrays,
            [],
            table["role"].tolist(),
        )  # Or this would draw.
        self.tensors.selected = roles.index(self._role) if self._role in roles else written
        self._arrays = arrays

    def _draw_tensor(self, change: object = None) -> None:
        if not self._arrays:
            for view in (self.map, self.histogram, self.values) if change is None else ():
                view.clear()
            return
        with self.errors_shown(clear=False):
            role, tensor, array = self._arrays[self.tensors.selected or 0]
            if change is not None:
                self._role = role
            is_stored = is_quantized(tensor) and not self.dequantized
            array = array if is_stored else real_values(array, tensor)
            self.map.draw(plots.feature_map, array, centred=role.endswith("gradient"))
            self.histogram.draw(plots.histogram, array, f"{role}{' (stored steps)' * is_stored}")
            self.values.show(array, role)
