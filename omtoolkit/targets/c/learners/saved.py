"""A learner's saved state.

The prototypes end its body, so that firmware with more classes can load it. Replay's network is an
appendix with a seal of its own, so that firmware with another network can still load the body.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from omtoolkit.runtime.model.digests import tensor_digest
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.c.state import Field, SavedFormat, Use, check_crc, check_floats, digest_words
from omtoolkit.targets.learner_design import Design, Network

VERSION = 1
NO_NETWORK = [0, 0]
PROTOTYPES = Use("weights", "the prototypes")
_STORE = Use("activations", "the stored samples")
PROGRESS = Use("optimizer", "the progress of practice")
COUNTERS = {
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
    tensor_index = design.features.tensor.index
    fields = [
        Field("classes", "uint32", None, PROTOTYPES),
        Field("network_digest", "uint32", 2, PROTOTYPES, "Of a network after the prototypes."),
        Field("network_crc", "uint32", None, PROTOTYPES, "Both are 0 if there is none."),
        Field("freedom", "float32", None, PROTOTYPES, "The samples in the scatter."),
        Field("scatter", "float32", triangle(size), PROTOTYPES, "A lower triangle, by columns."),
        Field(
            "prototypes", "float32", classes * (1 + size), PROTOTYPES, "A count and a mean each."
        ),
    ]

    def identity() -> list[object]:
        """Only the kernels before the features count, so an update may change all after them."""
        return ["learner", tensor_digest(source.model, tensor_index)]

    appendix = _network_fields(network, classes) if network else []
    return SavedFormat(VERSION, fields, identity, "model or feature kernel", appendix)


def network_digest(design: Design) -> list[int]:
    return design.derived(_network_digest)


def _network_digest(design: Design) -> list[int]:
    if not (network := design.network):
        return NO_NETWORK
    trained = SavedState(network.training).format.identity()
    return digest_words([*trained, network.per_class, design.classes])


def _network_fields(network: Network, classes: int) -> list[Field]:
    store_bytes = classes * network.per_class * network.row_bytes
    return [
        *SavedState(network.training).format.body,
        *(Field(name, "uint32", None, PROGRESS, about) for name, about in COUNTERS.items()),
        Field(
            "fit", "float32", None, PROGRESS, "The share of the user's samples that it gets right."
        ),
        Field("seen", "uint32", classes, _STORE, "Each class's samples, up to twice its slots."),
        Field("model_hits", "uint32", classes, _STORE, "On each class's held-back sample."),
        Field("store", "int8", store_bytes + -store_bytes % 4, _STORE),
    ]


def write_saved(design: Design, fields: Mapping[str, Any]) -> bytes:
    own, named = saved_format(design), {**fields, "network_digest": network_digest(design)}
    appendix = own.write({**named, "network_crc": 0})[own.body_end_bytes :]
    return own.write({**named, "network_crc": zlib.crc32(appendix)})


def read_saved(design: Design, content: bytes) -> Any:
    """The network's fields mean something only if `network_digest` is the design's own."""
    own = saved_format(design)
    own.check_seal(content)
    (classes,) = np.frombuffer(content, "<u4", 1, own.offset_bytes("classes")).tolist()
    if classes > design.classes:
        raise ToolkitError(f"it has {classes:,} classes, and this learner only {design.classes}")
    record = (_format(design, classes) if 0 < classes < design.classes else own).read(content)
    if own.appendix and record["network_digest"].tolist() == network_digest(design):
        check_crc(content, own.body_end_bytes, own.size_bytes, record["network_crc"])
        check_floats(record, own.appendix)
    return record
