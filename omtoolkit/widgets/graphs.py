"""A model's graph, by kernel or folded into layers. `static/view.js` draws it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.markup import counted, shape_text
from omtoolkit.widgets.views import View, cell_text, clipped

_LONGEST_NAME, _LONGEST_LAYER_NAME = 18, 22


class _Row(NamedTuple):
    kernels: Sequence[int]  # Empty for the heading of an open layer.
    label: str
    look: str = ""


def _rows(model: Model, layers: pd.DataFrame | None, opened: int | None) -> Iterator[_Row]:
    def own(index: int, look: str = "") -> _Row:
        return _Row([index], f"{index} {clipped(model.operators[index].name, _LONGEST_NAME)}", look)

    if layers is None:
        yield from map(own, range(len(model.operators)))
        return
    for name, kernels in zip(layers["layer"], layers["kernels"], strict=True):
        if opened in kernels:
            yield _Row((), f"▾ {clipped(name, 40)}", "om-heading")
            yield from (own(index, "om-inside") for index in kernels)
        else:
            yield _Row(kernels, f"▸ {clipped(name, _LONGEST_LAYER_NAME)}", "om-folded")


class GraphView(View):
    """A row per kernel or layer, in order. A branch that skips rows runs down a lane on the left.

    A folded layer's key is that of its first kernel.
    """

    kind = traitlets.Unicode("graph").tag(sync=True)

    def __init__(self) -> None:
        super().__init__(content={"nodes": [], "edges": []})

    def show(
        self,
        model: Model,
        *,
        costs: pd.Series,
        faulty: Collection[int | None] = (),
        layers: pd.DataFrame | None = None,
        opened: int | None = None,
    ) -> None:
        """It dashes the faulty kernels. Of `layers`, only that with the kernel `opened` is open."""
        graph, known = model.graphs[0], costs.dropna().to_dict()
        nodes = [_node(model, None, "input", "input", [index]) for index in graph.inputs]
        places = {index: place for place, index in enumerate(graph.inputs)}
        links, amounts = set[tuple[int, int]](), {}
        for place, (kernels, label, look) in enumerate(_rows(model, layers, opened), len(nodes)):
            operators = [graph.operators[index] for index in kernels]
            places |= {index: place for op in operators for index in op.outputs}
            links |= {(places[i], place) for op in operators for i in op.inputs if i in places}
            is_layer = look == "om-folded"
            title = f"{label[2:]}, {counted(len(kernels), 'kernel')}" if is_layer else None
            key, outputs = (kernels[0], operators[-1].outputs) if kernels else (None, ())
            look += " om-faulty" * any(index in faulty for index in kernels)
            name = title or (str(operators[0]) if kernels else label[2:])
            spoken = f"layer {label[2:]}" if is_layer else f"kernel {label}"
            nodes.append(_node(model, key, label, name, outputs) | {"look": look, "spoken": spoken})
            if any(index in known for index in kernels):
                amounts[key] = sum(known.get(index, 0) for index in kernels)
        most = max(map(abs, amounts.values()), default=0) or 1
        bars = {str(key): [max(float(n), 0) / most, cell_text(n)] for key, n in amounts.items()}
        self.content = {"nodes": nodes, "edges": _edges(links, nodes), "bars": bars}


def _node(model: Model, key: int | None, label: str, name: str, tensors: Sequence[int]) -> Any:
    shape = model.tensors[tensors[0]].shape if tensors else ()
    text = clipped(shape_text(shape[1:] if len(shape) > 2 and shape[0] == 1 else shape), 11)
    title = f"{name}: {model.describe(tuple(tensors))}" if tensors else name
    return {"key": key, "label": label, "shape": text if tensors else "", "title": title}


def _edges(links: set[tuple[int, int]], nodes: Sequence[Any]) -> list[dict[str, int]]:
    edges, last_rows = [], dict[int, int]()  # By lane: where its latest branch ends.
    for source, place in sorted(links, key=lambda link: (link[1], -link[0])):
        between = nodes[source + 1 : min(place, source + 3)]
        is_next = all(node.get("look") == "om-heading" for node in between)
        free = (lane for lane in range(1, len(last_rows) + 2) if last_rows.get(lane, 0) <= source)
        if source != place:
            edges.append({"from": source, "to": place, "lane": 0 if is_next else next(free)})
            last_rows |= {} if is_next else {edges[-1]["lane"]: place}
    return edges
