"""What the screen calls each argument, setting and action that a message can mention."""

import re

from omtoolkit.runtime.support.errors import message_of
from omtoolkit.runtime.support.messages import Mention

# By a mention's kind and name. "{}" stands for its value.
_CONTROLS = {
    ("argument", "acceptable_diff"): "'for less RAM, give up'",
    ("argument", "batch_size"): "the batch",
    ("argument", "classes"): "the field 'class names'",
    ("argument", "clock_mhz"): "MHz",
    ("argument", "columns"): "the field 'input columns'",
    ("argument", "dtype"): "the field 'raw input type'",
    ("argument", "flash_bytes"): "the board's flash",
    ("argument", "from_logits"): "'from logits'",
    ("argument", "ignore"): "the field 'columns to leave out'",
    ("argument", "label"): "the field 'label column'",
    ("argument", "label_dtype"): "the field 'raw target type'",
    ("argument", "learning_rate"): "the rate",
    ("argument", "max_drop"): "'most accuracy to lose'",
    ("argument", "max_ram_bytes"): "'recompute to fit bytes'",
    ("argument", "ram_bytes"): "the board's ram",
    ("argument", "tune"): "'tune the settings'",
    ("setting", "learning_rate"): "a rate of {:g}",
    ("setting", "loss"): "the loss '{}'",
    ("setting", "search"): "the search '{}'",
    ("setting", "target"): "the target '{}'",
    ("action", "choose_decimal"): "the field 'decimal mark'",
    ("action", "choose_header"): "the field 'header'",
    ("action", "choose_numbering"): "under 'numbers mean' which it is",
    ("action", "force"): "",  # No widget can.
    ("action", "from_logits"): "tick 'from logits'",
    ("action", "give_data"): "open training data",
    ("action", "give_weights"): "under 'weight-only file'",
    ("action", "shuffle"): "tick 'shuffle'",
    ("action", "use_dumped_input"): 'tick "use the dump\'s own input"',
}
# Only a dashboard has these.
_BUTTONS = {
    ("action", "dequantize"): "'Float twin'",
    ("action", "prepare"): "'Prepare'",
    ("action", "prepare_for_training"): "'Prepare', with 'for training' ticked,",
    ("action", "prepare_twin"): "'Float twin', and then 'Prepare',",
    ("action", "prepare_twin_for_training"): "'Float twin', and then 'Prepare' for training,",
    ("action", "with_classes"): "{} in the field 'number of classes'",
}


def unquoted(text: str) -> str:
    """A copied path often comes in quotes, and the part of an .npz file may follow them."""
    return re.sub(r"""^["'](.*)["'](?=:\w+$)""", r"\1", text.strip()).strip(" \"'")


def on_screen(message: object, *, in_dashboard: bool) -> str:
    """A mention that has no control here stays as Python writes it."""
    labels = _BUTTONS | _CONTROLS if in_dashboard else _CONTROLS

    def label(mention: Mention) -> str:
        words = labels.get((mention.kind, mention.name))
        return mention.in_python if words is None else words.format(mention.value)

    return message_of(message).worded(label)
