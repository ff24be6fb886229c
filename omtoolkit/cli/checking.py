"""The commands validate and compare."""

import sys
from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs
from omtoolkit.cli.parsing import Args, Parser
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model_files import save
from omtoolkit.runtime.quant import RUNTIMES, Arithmetic, is_quantized
from omtoolkit.targets import TARGETS
from omtoolkit.validation.compare.comparison import compare, open_other
from omtoolkit.validation.layer.checking import validate_layer
from omtoolkit.validation.layer.layers import OPCODES, TYPES
from omtoolkit.validation.layer.options import arm_options, layer_from_options

_TOLERANCES = ("rel_tolerance", "abs_tolerance", "tolerance_num")
_HELP = {
    "type": ", ".join(TYPES),
    "layout": "of the .npy files: NHWC or NCHW",
    "padding_mode": "Valid, Same or Manual",
    "exclude_padding": "true or false; by default true for Same padding and false for Manual",
    "input_range_low": "-16 to 16 with neither end given, and else from 0",
    "weights_scale": "for signed weights, one per channel may be given, with commas",
    "output_scale": "if this and the offset are left out, they are fitted to the results",
}


def add_commands(commands: Any) -> None:
    summary = "check one layer against a plain reference"
    layers = commands.add_parser("validate", help=summary, description=summary)
    kinds = layers.add_subparsers(metavar="LAYER", required=True, help=", ".join(OPCODES))
    for kind in OPCODES:
        parser = kinds.add_parser(kind, description=_validate.__doc__)
        parser.set_defaults(run=_validate, kind=kind)
        _add_layer_options(parser, kind)

    parser = parsing.command(commands, "compare", _compare)
    parsing.add_model(parser)
    parser.add_argument(
        "other", help="a dump (folder or .npz), a twin model, float-twin, tflite-micro or litert"
    )
    parser.add_argument("inputs", nargs="*", help="a data file per input, unless the dump has them")
    parser.add_argument("--quantize", action="store_true", help="quantize float input")
    parser.add_argument(
        "--numbered-by",
        choices=("kernel", "tensor"),
        help="what a dumped file such as 3.bin is numbered by",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-4,
        help="how far floats may differ, relative or absolute",
    )
    parsing.add_arithmetic(parser)
    parsing.add_table_options(parser)
    parsing.add_formats(parser)


def _add_layer_options(parser: Parser, kind: str) -> None:
    def add(name: str, **options: Any) -> None:
        parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), **options)

    for name, (value_type, default) in arm_options(kind).items():
        add(name, type=value_type, default=default, metavar="X", help=_HELP.get(name, " "))
    add("reference_image", metavar="X", help="a .npy to compare with, in place of the reference")
    for name in _TOLERANCES:
        add(name, type=float, metavar="X", help="by default Arm's; for a quantized type, in steps")
    add(
        "runtime",
        choices=RUNTIMES,
        default=RUNTIMES[0],
        help="the runtime whose arithmetic to follow",
    )
    add("target", choices=TARGETS, help="use its arithmetic, and fail if it cannot run the layer")
    add("save", metavar="MODEL", help="write the layer as a .circle or .tflite model")
    add("json", action="store_true", help="print JSON")


def _validate(args: Args) -> int:
    """Takes the options of Arm Compute Library's validation examples. Exits 1 if it fails."""
    arrays = (getattr(args, name, None) for name in ("input_image", "weights_npy", "bias_image"))
    guard_outputs([args.save], args.reference_image, *arrays)
    layer = layer_from_options(args.kind, vars(args))
    tolerances = {name: getattr(args, name) for name in _TOLERANCES}
    report = validate_layer(
        layer, args.reference_image, runtime=args.runtime, target=args.target, **tolerances
    )
    if args.save:
        save(report.model, args.save)
    if args.json:
        counts: dict[str, Any] = {"passed": report.passed, "elements": report.actual.size}
        if found := report.target_report:
            counts |= {"verdict": found.verdict, "reasons": found.reasons}
        parsing.print_json(
            counts | {"mismatches": report.mismatches.tolist(), "warnings": report.warnings}
        )
    else:
        print(repr(report))
    return int(not report.passed)


def _compare(args: Args) -> int:
    """find the first kernel where a board or another runtime differs, and why"""
    model, x = parsing.open_model(args), None
    other, reader = open_other(args.other, model), model
    if isinstance(other, Model) and not any(is_quantized(other.tensors[i]) for i in other.inputs):
        reader = other  # Real inputs serve both twins.
    if args.inputs:
        inputs = parsing.read_data(args, reader, args.inputs, quantize=args.quantize).inputs
        x = inputs[0] if len(inputs) == 1 else inputs
    result = compare(
        model,
        x,
        other,
        runtime=Arithmetic(args.runtime, args.rounding),
        tolerance=args.tolerance,
        numbered_by=args.numbered_by,
    )
    if args.json:
        names = ("first_divergence", "suspects", "causes", "worst_kernel", "skipped")
        found = {name: getattr(result, name) for name in names}
        parsing.print_json(found | {"kernels": parsing.records(result.table)})
    elif args.csv:
        parsing.print_table(args, result.table)
        if result.skipped:
            print(repr(result), file=sys.stderr)
    else:
        parsing.print_table(args, result.table.round(4))
        print(f"\n{result!r}")
    return int(result.first_divergence is not None)
