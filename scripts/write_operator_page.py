"""Write docs/operators.md from the registry: `python -m scripts.write_operator_page`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import omtoolkit as om
from omtoolkit.runtime.kernel import REGISTRY
from omtoolkit.targets.c.emitters import has_emitter

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_TEMPLATE = """\
# Operators

This page is generated from the registry and the targets' lists by `scripts/write_operator_page.py`.

The types are those of the main input. For what onert-micro lacks, TFLite Micro is the authority.
*Gradient* says who can train through the operator in float32: the device and the toolkit, or the
toolkit alone. FULLY_CONNECTED and UNIDIRECTIONAL_SEQUENCE_LSTM also take float input with int8
weights. The int8 LSTM has an int16 cell state. GRU takes a batch of 1 and gives its last state.

| Operator | On the device | Only in the toolkit | Gradient | In place | Not in TFLite Micro | \
Generated C |
|---|---|---|---|---|---|---|
{support}

## What generated C leaves out

Generated C trains through every operator that has a *Gradient*. A kernel of any type that reads
only constants and shapes is worked out at export, and needs no C. Axes, bounds and weights must be
such values.

| Operators | Why |
|---|---|
{left_out}

## What TFLite Micro refuses

`om.predict(..., runtime="tflite-micro")` gives an `om.DeviceWarning` with the kernel and the reason
where that runtime would refuse the model, crash or return garbage, also inside a WHILE. Besides the
last column above, the reasons are:

| Kind | Examples |
|---|---|
| Types | Float input with int8 weights; int16 weights; int64 axes or indices |
| Quantization | Scales that change in CONCATENATION, a pool or REDUCE_MAX; an int16 zero point |
| Computed settings | Those of PAD, TRANSPOSE, STRIDED_SLICE, SPLIT, EXPAND_DIMS and FILL |
| Shapes | Too many axes or inputs; an output declared with other axes of length 1 |
| Options | The `ellipsis_mask` and `new_axis_mask` of STRIDED_SLICE; SVDF without a bias |

The check takes the arena to be large enough and to start as zeros: SPACE_TO_BATCH_ND pads with
whatever it finds there.

## Arithmetic

`runtime="onert-micro"`, the default, and `runtime="tflite-micro"` are each exact for integers. The
second follows the `tflite-micro` version in `requirements.lock`.

Both rescale as gemmlowp does, which rounds twice: 7984 with the multiplier 1583594044 and the
shift -9 gives 12. Desktop runtimes and vendor kernels do otherwise.
`om.Arithmetic(rounding="single")` rounds once, and gives 11.
`rounding="float"` multiplies in float32 and rounds half to even.
`rounding="double_half_up"` rounds twice with ties going up, as LiteRT's optimized kernels do.

| Operator | How the two runtimes differ |
|---|---|
{differences}
"""

# Why generated C lacks an operator, or else one of its types.
_NOT_IN_C = {
    **dict.fromkeys(
        ("BROADCAST_ARGS", "RANGE", "SHAPE"),
        "They give or decide shapes, which are all fixed, so they are worked out at export.",
    ),
    **dict.fromkeys(
        ("CALL_ONCE", "DENSIFY", "VAR_HANDLE"),
        "They only prepare weights and variables, which is done at export.",
    ),
    "DYNAMIC_UPDATE_SLICE": "Converters use it to collect a recurrent layer's steps, and there the "
    "loop writes them itself.",
    "WHILE": "It needs an int32 counter, which is what converters give it.",
    "REDUCE_PROD": "Converters use it on shapes. TFLite Micro has no int8 form to agree with.",
    "int64": "The cores have 32 bits, so int64 values are only moved and converted. Cast them to "
    "int32.",
    "float16": "Converters store only weights in it, and those become float32 at export.",
}


def _left_out() -> Iterator[str]:
    lacking = defaultdict[str, dict[str, None]](dict)
    for opcode, classes in sorted(REGISTRY.items()):
        for name in (name for name, kernel in classes.items() if not has_emitter(kernel, name)):
            if not (reason := _NOT_IN_C.get(opcode) or _NOT_IN_C.get(name)):
                raise ValueError(f"generated C lacks {opcode} for {name}; say why in _NOT_IN_C")
            lacking[reason][opcode] = None
    for key, reason in _NOT_IN_C.items():
        if opcodes := ", ".join(lacking.pop(reason, ())):
            yield f"| {f'For {key}: ' * key.islower()}{opcodes} | {reason} |"


def page() -> str:
    table = om.tables.operators()
    support = (
        f"| {row.operator} | {row.device_types} | {row.toolkit_only_types} | {row.backward} | "
        f"{'yes' * row.in_place} | {row.tflite_micro_lacks} | {row.c_types} |"
        for row in table.itertuples()
    )
    groups = table[table["runtime_difference"] != ""].groupby("runtime_difference", sort=False)
    differences = (f"| {', '.join(group['operator'])} | {text} |" for text, group in groups)
    return _TEMPLATE.format(
        support="\n".join(support),
        differences="\n".join(differences),
        left_out="\n".join(_left_out()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
