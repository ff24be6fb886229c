"""The CIRCLE_TRAINING metadata: training settings that travel inside a model."""

import struct
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types as types
from flatbuffers.table import Table

from omtoolkit.runtime.support.errors import ToolkitError, require_choice

METADATA_NAME = "CIRCLE_TRAINING"

_IDENTIFIER = b"CTR0"
_OPTIMIZERS = ("sgd", "adam")
_LOSSES = ("sparse_cross_entropy", "cross_entropy", "mse")
_REDUCTIONS = ("mean", "sum")
_RATES = ("learning_rate", "beta_1", "beta_2", "epsilon")  # SGD's options are the first alone.

# The root table's slots. A union takes two: its type, then its table.
_VERSION, _OPTIMIZER, _OPTIMIZER_UNION, _LOSS, _LOSS_UNION = 0, 1, 2, 4, 5
_EPOCHS, _BATCH_SIZE, _REDUCTION, _TRAINABLE_OPS = 7, 8, 9, 10


@dataclass(frozen=True, kw_only=True)
class TrainInfo:
    """The metadata as stored. Under SGD the betas and epsilon are None."""

    optimizer: str
    loss: str
    learning_rate: float
    batch_size: int
    epochs: int
    beta_1: float | None = None
    beta_2: float | None = None
    epsilon: float | None = None
    from_logits: bool = False
    reduction: str = "mean"
    trainable_ops: tuple[int, ...] = ()
    version: int = 0


def parse_train_info(content: bytes) -> TrainInfo:
    try:
        if content[4:8] != _IDENTIFIER:
            raise ValueError("wrong identifier")
        return _read(Table(content, struct.unpack_from("<I", content)[0]))
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise ToolkitError(f"the model's {METADATA_NAME} metadata is damaged") from error


def _place(table: Table, slot: int) -> int:
    return table.Offset(4 + 2 * slot)


def _scalar(table: Table | None, slot: int, flags: Any) -> Any:
    return table.GetSlot(4 + 2 * slot, 0, flags) if table else 0


def _union(table: Table, slot: int) -> Table | None:
    place = _place(table, slot + 1)
    return Table(table.Bytes, table.Indirect(table.Pos + place)) if place else None


def _read(root: Table) -> TrainInfo:
    optimizer = _OPTIMIZERS[_scalar(root, _OPTIMIZER, types.Uint8Flags)]
    options = _union(root, _OPTIMIZER_UNION)
    rates: dict[str, Any] = {
        # The shortest decimal that gives the same float32: 0.001, not 0.0010000000475.
        name: float(str(np.float32(_scalar(options, slot, types.Float32Flags))))
        for slot, name in enumerate(_RATES if optimizer == "adam" else _RATES[:1])
    }
    place = _place(root, _TRAINABLE_OPS)
    listed = root.GetVectorAsNumpy(types.Int32Flags, place).tolist() if place else ()
    return TrainInfo(
        optimizer=optimizer,
        loss=_LOSSES[_scalar(root, _LOSS, types.Uint8Flags)],
        from_logits=bool(_scalar(_union(root, _LOSS_UNION), 0, types.BoolFlags)),
        batch_size=_scalar(root, _BATCH_SIZE, types.Int32Flags),
        epochs=_scalar(root, _EPOCHS, types.Int32Flags),
        reduction=_REDUCTIONS[_scalar(root, _REDUCTION, types.Uint8Flags)],
        trainable_ops=tuple(listed),
        version=_scalar(root, _VERSION, types.Uint32Flags),
        **rates,
    )


def serialize_train_info(info: TrainInfo) -> bytes:
    require_choice(f"a loss in {METADATA_NAME}", info.loss, _LOSSES)
    optimizer, loss = _OPTIMIZERS.index(info.optimizer), _LOSSES.index(info.loss)
    builder = flatbuffers.Builder(128)
    trainable_ops = builder.CreateNumpyVector(np.array(info.trainable_ops, np.int32))
    rates = _RATES if info.optimizer == "adam" else _RATES[:1]
    builder.StartObject(len(rates))
    for slot, name in enumerate(rates):
        builder.PrependFloat32Slot(slot, getattr(info, name), 0)
    optimizer_options = builder.EndObject()
    builder.StartObject(1)
    builder.PrependBoolSlot(0, info.from_logits, False)
    loss_options = builder.EndObject()
    builder.StartObject(_TRAINABLE_OPS + 1)
    builder.PrependUint32Slot(_VERSION, info.version, 0)
    for slot, union, number, options in (
        (_OPTIMIZER, _OPTIMIZER_UNION, optimizer, optimizer_options),
        (_LOSS, _LOSS_UNION, loss, loss_options),
    ):
        builder.PrependInt8Slot(slot, number, 0)
        builder.PrependUint8Slot(union, number + 1, 0)
        builder.PrependUOffsetTRelativeSlot(union + 1, options, 0)
    builder.PrependInt32Slot(_EPOCHS, info.epochs, 0)
    builder.PrependInt32Slot(_BATCH_SIZE, info.batch_size, 0)
    builder.PrependInt8Slot(_REDUCTION, _REDUCTIONS.index(info.reduction), 0)
    builder.PrependUOffsetTRelativeSlot(_TRAINABLE_OPS, trainable_ops, 0)
    builder.Finish(builder.EndObject(), file_identifier=_IDENTIFIER)
    return bytes(builder.Output())
