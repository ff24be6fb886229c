"""The inside of a loop, in the inspector."""

import ipywidgets

from omtoolkit import tables
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.markup import counted
from omtoolkit.tables.by_layer import loop_body
from omtoolkit.widgets.graphs import GraphView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import column, paragraph, row, show
from omtoolkit.widgets.values import ValuesView
from omtoolkit.widgets.views import TableView


class LoopView(ipywidgets.VBox):
    def __init__(self, panel: Panel) -> None:
        self._panel, self._title, self._chosen = panel, ipywidgets.HTML(), ipywidgets.HTML()
        self.graph, self.tensors = GraphView(), TableView(150, longest=22)
        self.params, self.values = TableView(150), ValuesView()
        details = column(self._chosen, self.tensors, self.params, flex="1 1 320px")
        outside = ipywidgets.HTML(paragraph("The loop as a whole", "om-title"))
        super().__init__([self._title, row(self.graph, details, top=True), self.values, outside])
        for style in ("om-column", "om-loop"):
            self.add_class(style)
        self.graph.observe(lambda _change: self._show_kernel(), "selected")
        self.clear()

    def clear(self) -> None:
        show(self, False)

    def show(self, model: Model, kernel_index: int) -> None:
        self._body, table = loop_body(model, kernel_index), tables.loop(model, kernel_index)
        about = f"One round has {counted(len(table), 'kernel')}. The bars are their MACs."
        self._title.value = paragraph("Inside the loop", "om-title") + paragraph(about, "om-hint")
        self.graph.selected = None
        self.graph.show(self._body, costs=table["macs"])
        self.graph.selected = int(table["macs"].fillna(0).idxmax()) if len(table) else None
        show(self, True)

    def _show_kernel(self) -> None:
        self.values.clear()
        if (index := self.graph.selected) is None:
            return
        with self._panel.errors_shown(clear=False):
            self._chosen.value = paragraph(f"The loop's {self._body.operators[index]}")
            used = tables.tensors(self._body, index)
            self.tensors.show(used[["role", "type", "shape", "name"]])
            self.params.show(params := tables.params(self._body, index)[["field", "value"]])
            show(self.params, len(params))
            for item in used[used["kind"] == "constant"][:1].itertuples():
                data = self._body.tensors[item.tensor_index].data
                if data is not None:
                    self.values.show(data, f"{item.role}, as stored")
