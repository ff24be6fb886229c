"""The graph, and all there is to know about one kernel."""

from html import escape

import ipywidgets
import traitlets

from omtoolkit import plots, tables
from omtoolkit.plots.kernels import has_window
from omtoolkit.reports import check
from omtoolkit.runtime.model import Model
from omtoolkit.tables.models import with_unknowns_named
from omtoolkit.widgets.parts import Notes, Panel, column, hint, paragraph, row, show
from omtoolkit.widgets.views import GraphView, PlotView, TableView, cell_text, clipped


class Inspector(Panel):
    """Link `kernel_index` to keep other views on the same kernel."""

    kernel_index = traitlets.Int(0)

    def __init__(self, model: Model, kernel_index: int = 0) -> None:
        super().__init__()
        self.model = model
        self._kernels = with_unknowns_named(tables.kernels(model))
        self._findings = check(model).findings
        self.graph = GraphView(model, {finding.kernel_index for finding in self._findings})
        self.filter = ipywidgets.Text(
            placeholder="Filter: conv, 1x64, wrong…", layout={"width": "auto"}
        )
        self.list = TableView(280, selectable=True)
        self.heading, self.warnings = ipywidgets.HTML(), Notes()
        self.tensors, self.params, self.channels = TableView(150), TableView(460), TableView(150)
        self.window = PlotView(310, 220, (50, 42, 124, 6))
        self.weights, self.multipliers = PlotView(230, 220), PlotView(235, 220, (80, 44, 12, 10))
        self._per_channel = ipywidgets.Accordion([self.channels], titles=["Multipliers by channel"])
        key = hint("Dashed: onert-micro gets it wrong or lacks it.")
        show(key, self._findings)
        # On a narrow page the details move below, and then these two stand side by side.
        outline = row(
            column(self.graph, key, flex="1 1 310px"),
            column(self.filter, self.list, flex="1 1 260px"),
            top=True,
        )
        outline.layout.flex = "1 1 310px"
        details = column(
            self.heading,
            self.warnings,
            self._message,
            self.tensors,
            self.params,
            row(self.window, self.weights, self.multipliers, top=True),
            self._per_channel,
            flex="20 1 780px",
        )
        self.children = [row(outline, details, top=True)]
        self.filter.observe(self._list_kernels, "value")
        self._list_kernels()
        self.kernel_index = kernel_index
        for view in (self.graph, self.list):
            traitlets.link((self, "kernel_index"), (view, "selected"))
        self.observe(self._render, "kernel_index")
        self._render()

    def _list_kernels(self, _change: object = None) -> None:
        table = self._kernels
        searched = table[["kernel_index", "operator", "inputs", "outputs", "device"]].astype(str)
        words = self.filter.value.lower().split()
        lines = (" ".join(cells).lower() for cells in searched.to_numpy())
        table = table.loc[[all(word in line for word in words) for line in lines]]
        shown = table[["kernel_index", "operator", "macs"]]
        self.list.show(shown.set_axis(["#", "operator", "MACs"], axis=1))

    def _render(self, _change: object = None) -> None:
        model, index = self.model, self.kernel_index
        with self._errors_shown():
            kernel = tables.kernel_at(model, index)
            facts = self._kernels.loc[index]
            self.heading.value = f"<h4>{escape(str(model.operators[index]))}</h4>" + paragraph(
                f"{cell_text(facts['macs'])} MACs · {cell_text(facts['weights'])} weights · "
                f"{facts['live_bytes']:,} bytes live · fed by: {facts['producers'] or 'none'}",
                "om-hint",
            )
            self.warnings.say(
                *(item.reason for item in self._findings if item.kernel_index == index)
            )
            self._show_tensors()
            channels = tables.channels(model, index)
            self.channels.show(channels)
            show(self._per_channel, len(channels))
            weights = (
                kernel.node.input(kernel.trainable.weights[0]).data if kernel.trainable else None
            )
            for view, applies, plot, args in (
                (self.window, has_window(model, index), plots.window, (model, index)),
                (self.weights, weights is not None, plots.histogram, (weights, "stored weight")),
                (self.multipliers, len(channels), plots.multipliers, (model, index)),
            ):
                if applies:
                    view.draw(plot, *args)
                else:
                    view.clear()
            self.params.content = {"columns": []}
            self._show_params()

    def _show_tensors(self) -> None:
        table = tables.tensors(self.model, self.kernel_index)
        table["tensor"] = [
            f"{index} {clipped(name, 26)}"
            for index, name in zip(table["tensor_index"], table["name"], strict=True)
        ]
        table["scale"] = [
            f"{count} scales" if count > 1 else cell_text(scale) if count else ""
            for count, scale in zip(table["scales"], table["scale"], strict=True)
        ]
        quantization = ["scale", "zero_point"] if table["scales"].any() else []
        self.tensors.show(table[["tensor", "kind", "type", "shape", *quantization]])

    def _show_params(self) -> None:
        table = tables.params(self.model, self.kernel_index)
        if len(table):
            self.params.show(table)
