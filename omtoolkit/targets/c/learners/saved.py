"""A learner's saved state.

The prototypes come last, after their number, so that firmware with more classes can load it.
"""

from typing import Any

import numpy as np

from omtoolkit.runtime.model.digests import tensor_digest
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.c.state import Field, SavedFormat, Use
from omtoolkit.targets.learner_design import Design, Network

VERSION = 1
PROTOTYPES = Use("weights", "the prototypes")
_STORE = Use("activations", "the stored samples")
PROGRESS = Use("optimizer", "the progress of practice")
_COUNTERS = {
    "owed": "Steps of training.",
    "round_steps": "What was owed after the last sample. The rate falls as they are done.",
    "draws": "Samples trained on since the last restart.",
    "unchecked": "And since the last check.",
    "to_check": "Steps left of a check in progress.",
    "hits": "In that check so far.",
    "failures": "Checks that failed.",
}


def triangle(size: int) -> int:
    return size * (size + 1) // 2


def saved_format(design: Design) -> SavedFormat:
    return design.derived(_format)


def _format(design: Design, classes: int = 0) -> SavedFormat:
    """With the design's own number of classes, or a smaller one."""
    classes = classes or design.classes
    size, network, source = design.features.size, design.network, design.source
    tensor_index, own_classes = design.features.tensor.index, design.classes
    fields = [
        Field("classes", "uint32", None, PROTOTYPES),
        *(_network_fields(network, classes) if network else ()),
        Field("freedom", "float32", None, PROTOTYPES, "The samples in the scatter."),
        Field("scatter", "float32", triangle(size), PROTOTYPES, "A lower triangle, by columns."),
        Field(
            "prototypes", "float32", classes * (1 + size), PROTOTYPES, "A count and a mean each."
        ),
    ]

    def identity() -> list[object]:
        """Only the kernels before the features count, so an update may change all after them."""
        found: list[object] = ["learner", tensor_digest(source.model, tensor_index)]
        if network:
            trained = SavedState(network.training).format.identity()
            found += [*trained, network.per_class, own_classes]
        return found

    subject = "model, method or plan" if network else "model, method or feature kernel"
    return SavedFormat(VERSION, fields, identity, subject)


def _network_fields(network: Network, classes: int) -> list[Field]:
    store_bytes = classes * network.per_class * network.row_bytes
    return [
        *SavedState(network.training).format.body,
        *(Field(name, "uint32", None, PROGRESS, about) for name, about in _COUNTERS.items()),
        Field(
            "fit", "float32", None, PROGRESS, "The share of the user's samples that it gets right."
        ),
        Field("seen", "uint32", classes, _STORE, "Each class's samples, up to twice its slots."),
        Field("model_hits", "uint32", classes, _STORE, "On each class's held-back sample."),
        Field("store", "int8", store_bytes + -store_bytes % 4, _STORE),
    ]


def read_saved(design: Design, content: bytes) -> Any:
    own = saved_format(design)
    own.check_seal(content)
    (classes,) = np.frombuffer(content, "<u4", 1, own.offset_bytes("classes")).tolist()
    if classes > design.classes:
        raise ToolkitError(f"it has {classes:,} classes, and this learner only {design.classes}")
    return (_format(design, classes) if 0 < classes < design.classes else own).read(content)
