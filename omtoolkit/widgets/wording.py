"""Between the screen's words and the library's, whose messages name arguments and not controls."""

import re

_CONTROLS = {
    r"decimal=',' or decimal='\.'": "the field 'decimal mark'",
    r"header=True or header=False": "the field 'header'",
    r"numbered_by='kernel' or 'tensor'": "under 'numbers mean' which it is",
    r"pass x=None": 'tick "use the dump\'s own input"',
    r"set shuffle=True": "tick 'shuffle'",
    r"set from_logits=True": "tick 'from logits'",
    r"\bfrom_logits\b": "'from logits'",
    r"\btune=True": "'tune the settings'",
    r"\bmax_drop(=[\d.e-]+)?": "'most accuracy to lose'",
    r"\bacceptable_diff\b": "'for less RAM, give up'",
    r"(?<![\w(])(loss|search|target)='([\w-]+)'": r"the \1 '\2'",
    r"\bbatch_size must": "the batch must",
    r"\blearning_rate must": "the rate must",
    r"\b(ram|flash)_bytes must": r"the board's \1 must",
    r"\bclock_mhz must": "MHz must",
    r"\ba learning_rate of": "a rate of",
    r", or export it all the same with force=True": "",
    r"\band pass data=": "and open training data",
    r"\blabel=": "the field 'label column'",
    r"\bignore=": "the field 'columns to leave out'",
    r"\bcolumns=": "the field 'input columns'",
    r"\bclasses=": "the field 'class names'",
    r"\blabel_dtype=('\w+')?": "the field 'raw target type'",
    r"\bdtype=('\w+')?": "the field 'raw input type'",
    r"as wof= or --wof": "under 'weight-only file'",
}
# Only a dashboard has these.
_BUTTONS = {
    r"om\.prepare\(model, for_training=True\)": "'Prepare', with 'for training' ticked,",
    r"om\.prepare\(model[^)]*\)|om\.prepare": "'Prepare'",
    r"om\.dequantize\(model\)": "'Float twin'",
    r"om\.with_classes\(model, (\d+)\)": r"\1 in the field 'number of classes'",
}


def unquoted(text: str) -> str:
    """A copied path often comes in quotes, and the part of an .npz file may follow them."""
    return re.sub(r"""^["'](.*)["'](?=:\w+$)""", r"\1", text.strip()).strip(" \"'")


def on_screen(message: object, *, in_dashboard: bool) -> str:
    text = str(message)
    for argument, control in (_BUTTONS | _CONTROLS if in_dashboard else _CONTROLS).items():
        text = re.sub(argument, control, text)
    return text
