"""The graph with a cost beside each kernel, and all there is to know about one kernel."""

from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from omtoolkit import plots, tables
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.footprint import footprint_of
from omtoolkit.plots.kernels import has_window
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.markup import counted
from omtoolkit.tables.by_layer import layers_from
from omtoolkit.tables.models import with_unknowns_named
from omtoolkit.targets import DEFAULT_TARGET, target_named
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.graphs import GraphView
from omtoolkit.widgets.loop_view import LoopView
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
from omtoolkit.widgets.settings import TargetForm
from omtoolkit.widgets.values import ValuesView
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.wording import unquoted
from omtoolkit.widgets.workspace import Workspace, new_setup

_COUNTS = {"MACs": "macs", "weights": "weights", "live bytes": "live_bytes"}
_RUNNING, _TRAINING = "instructions to run (estimate)", "instructions to train (estimate)"
_FOLDED_FROM_KERNELS = 30
_OWN = "your own, from a CSV file"


def _amount(count: int | str, noun: str) -> str:
    """A count with its noun. The count may be the word "unknown"."""
    return f"{count} {noun}s" if isinstance(count, str) else counted(count, noun)


class Inspector(Panel):
    """Link `kernel_index` to keep other views on the same kernel.

    With `by_layer`, all layers but that kernel's are folded. A large model starts so.
    """

    kernel_index = traitlets.Int(0)
    by_layer = traitlets.Bool(False)
    cost = traitlets.Enum([*_COUNTS, _RUNNING, _TRAINING, _OWN], "MACs")

    def __init__(
        self,
        model: Model,
        kernel_index: int = 0,
        *,
        target: str = DEFAULT_TARGET,
        workspace: Workspace | None = None,
    ) -> None:
        super().__init__(workspace or new_setup(model, target=target), kernel_index=kernel_index)
        self.model, self._target = model, ""
        self.graph, self.list = GraphView(), TableView(280, selectable=True, longest=22)
        self.by_layer, folding = len(model.operators) >= _FOLDED_FROM_KERNELS, checkbox("by layer")
        traitlets.link((self, "by_layer"), (folding, "value"))
        self.loop, self._drawn = LoopView(self), object()
        self.filter = ipywidgets.Text(
            placeholder="Filter: conv, 1x64, wrong…", layout={"width": "auto"}
        )
        picker = control(ipywidgets.Dropdown, "cost", 270, options=self.traits()["cost"].values)
        traitlets.link((self, "cost"), (picker, "value"))
        self.timings = control(ipywidgets.Text, "CSV file", 300, continuous_update=False)
        self.heading, self.warnings, self._cost_problem = ipywidgets.HTML(), Notes(), Notes()
        self.tensors, self.values = TableView(170, selectable=True, longest=34), ValuesView()
        self.params, self.channels = TableView(460), TableView(150)
        self.window = PlotView(310, 220, (50, 42, 124, 6))
        self.weights, self.multipliers = PlotView(200, 220), PlotView(205, 220, (70, 44, 12, 10))
        self._per_channel = ipywidgets.Accordion([self.channels], titles=["Multipliers by channel"])
        self._key = hint("Dashed: the target gets it wrong or lacks it.")
        # On a narrow page the details move below, and then these two stand side by side.
        outline = row(
            column(
                row(picker, folding),
                self.timings,
                self._cost_problem,
                self.graph,
                self._key,
                flex="1 1 380px",
            ),
            column(self.filter, self.list, flex="1 1 260px"),
            top=True,
        )
        outline.layout.flex = "1 1 380px"
        details = column(
            self.heading,
            self.warnings,
            self._message,
            self.loop,
            self.tensors,
            self.params,
            row(self.window, self.weights, self.multipliers, top=True),
            self.values,
            self._per_channel,
            flex="20 1 700px",
        )
        forms = [TargetForm(self, with_board=False)] if self.is_alone else []
        self._lay_out(*forms, row(outline, details, top=True))
        traitlets.link((self, "kernel_index"), (self.graph, "selected"))
        self.list.observe(self._pick_row, "selected")
        self.filter.observe(lambda _change: self._list_kernels(), "value")
        self.timings.observe(lambda _change: self._show_costs(), "value")
        self.tensors.observe(lambda _change: self._show_values(), "selected")
        self.observe(lambda _change: self._show_costs(), ["cost", "by_layer"])
        self.observe(lambda _change: self.when_shown(self._render), "kernel_index")
        self.follow(lambda: self.when_shown(self._judge))
        self._share_kernel()

    def _judge(self) -> None:
        is_new = self.setup.target != self._target
        if is_new:
            self._target = self.setup.target
            self._kernels = tables.kernels(self.model, target=self._target)
            self._layers = layers_from(self._kernels, self.setup.job(trains=False))
            self._readable = with_unknowns_named(self._kernels)
            self._findings = check_job(self.setup.job(trains=False)).findings
            show(self._key, self._findings)
        if is_new or self.cost in (_RUNNING, _TRAINING):
            self._show_costs()
        if is_new:
            self._render()

    def _show_costs(self) -> None:
        self._costs = pd.Series(None, self._kernels.index, object)
        show(self.timings, self.cost == _OWN)
        with self.errors_shown(self._cost_problem):
            self._costs = self._chosen_costs()
        self._drawn = object()
        self._draw_graph()
        self._list_kernels()

    @property
    def _open_layer(self) -> int | None:
        """Its first kernel. None unless the layers are folded."""
        own = (ks[0] for ks in self._layers["kernels"] if self.by_layer and self.kernel_index in ks)
        return next(own, None)

    def _draw_graph(self) -> None:
        if self._drawn != (opened := self._open_layer):
            self._drawn, faulty = opened, {item.kernel_index for item in self._findings}
            layers = self._layers if self.by_layer else None
            self.graph.show(
                self.model, costs=self._costs, faulty=faulty, layers=layers, opened=opened
            )

    @property
    def _own_row(self) -> int | None:
        return (
            self._open_layer
            if self.by_layer and not self.filter.value.strip()
            else self.kernel_index
        )

    def _pick_row(self, change: Any) -> None:
        if change.new not in (None, self._own_row):
            self.kernel_index = change.new

    def _chosen_costs(self) -> pd.Series:
        setup, path = self.setup, unquoted(self.timings.value)
        if self.cost in _COUNTS:
            return self._kernels[_COUNTS[self.cost]]
        if self.cost == _OWN:
            return tables.by_kernel(self.model, path).iloc[:, 2] if path else self._costs
        cost = footprint_of(setup.job(trains=self.cost == _TRAINING))
        return cost.kernels["instructions"]

    def _list_kernels(self) -> None:
        table, name = self._kernels, self.cost.partition(" to ")[0].partition(",")[0]
        self.list.selected = self._own_row
        if self.by_layer and not self.filter.value.strip():
            self._list_layers(name)
            return
        searched = table[["kernel_index", "operator", "layer", "inputs", "outputs", "device"]]
        words = self.filter.value.lower().split()
        lines = (" ".join(cells).lower() for cells in searched.astype(str).to_numpy())
        is_found = [all(word in line for word in words) for line in lines]
        shown = table[["kernel_index", "operator", "layer"]].assign(**{name: self._costs})
        text = shown[[name]].astype(object).where(shown[[name]].notna(), "unknown")
        self.list.show(shown.loc[is_found].rename(columns={"kernel_index": "#"}), text)

    def _list_layers(self, name: str) -> None:
        kernels, costs = self._layers["kernels"], self._costs.groupby(self._kernels["layer"])
        costs = costs.max() if self.cost == "live bytes" else costs.sum(min_count=1)
        shown = self._layers[["layer", "kind"]].assign(
            kernels=kernels.map(len), **{name: self._layers["layer"].map(costs)}
        )
        self.list.show(shown.set_axis([own[0] for own in kernels]))

    def _render(self) -> None:
        model, index = self.model, self.kernel_index
        self._draw_graph()
        self.list.selected = self._own_row
        for view in (self.tensors, self.params, self.window, self.weights, self.multipliers):
            view.clear()
        self.loop.clear()
        with self.errors_shown():
            kernel = tables.kernel_at(model, index)
            facts = self._readable.loc[index]
            lines = (
                f"layer {facts['layer']}" * bool(facts["layer"]),
                _amount(facts["macs"], "MAC"),
                _amount(facts["weights"], "weight"),
                f"{counted(facts['live_bytes'], 'byte')} live",
                f"fed by: {facts['producers'] or 'none'}",
            )
            line = paragraph(" · ".join(filter(None, lines)), "om-hint")
            self.heading.value = heading(model.operators[index]) + line
            reasons = (item.reason for item in self._findings if item.kernel_index == index)
            self.warnings.say(*map(self.words, reasons))
            self._show_tensors()
            if model.operators[index].opcode == "WHILE":
                self.loop.show(model, index)
            arithmetic = target_named(self._target).arithmetic
            channels = tables.channels(model, index, runtime=arithmetic)
            self.channels.show(channels)
            show(self._per_channel, len(channels))
            weights: Any = kernel.trainable and kernel.node.input(kernel.trainable.weights[0]).data
            if has_window(model, index):
                self.window.draw(plots.window, model, index)
            if weights is not None:
                self.weights.draw(plots.histogram, weights, "stored weight")
            if len(channels):
                self.multipliers.draw(plots.multipliers, model, index)
            if len(params := tables.params(model, index, runtime=arithmetic)):
                self.params.show(params)

    def _show_tensors(self) -> None:
        self._used = table = tables.tensors(self.model, self.kernel_index)
        scales = [
            f"{count} scales" if count > 1 else scale if count else None
            for count, scale in zip(table["scales"], table["scale"], strict=True)
        ]
        table = table.assign(tensor=table["tensor_index"], scale=pd.Series(scales, dtype=object))
        quantization = ["scale", "zero_point"] if table["scales"].any() else []
        self.tensors.show(table[["role", "tensor", "name", "type", "shape", *quantization]])
        constants = [row for row, kind in enumerate(table["kind"]) if kind == "constant"]
        if (first := next(iter(constants), None)) == self.tensors.selected:
            self._show_values()
        self.tensors.selected = first

    def _show_values(self) -> None:
        """Show the selected tensor's values if it is a constant. Others need a run."""
        self.values.clear()
        if self.tensors.selected is not None:
            used = self._used.loc[self.tensors.selected]
            if (data := self.model.tensors[used["tensor_index"]].data) is not None:
                self.values.show(data, f"{used['role']}, as stored")
