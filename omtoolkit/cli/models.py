"""The commands inspect, run, check and convert."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs
from omtoolkit.cli.parsing import Args
from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.memory import memory, memory_of
from omtoolkit.jobs.predict import predict
from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.model_files import save
from omtoolkit.runtime.rewrites.dequantizing import dequantize
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.verdicts import Verdict


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "inspect", _inspect)
    parsing.add_model(parser)
    parser.add_argument("--layers", action="store_true", help="list the layers that plans name")
    parser.add_argument("--tensors", action="store_true", help="list the tensors")
    parser.add_argument("--kernel", type=int, help="show one kernel's parameters")
    parser.add_argument(
        "--channels", action="store_true", help="with --kernel, list each channel's multiplier"
    )
    parsing.add_formats(parser)

    parser = parsing.command(commands, "run", _run)
    parsing.add_model(parser)
    parser.add_argument("inputs", nargs="+", help="a data file for each input; .bin is float32")
    parser.add_argument("-o", "--output", help="write .npy, .npz or raw .bin, and print nothing")
    parser.add_argument("--quantize", action="store_true", help="quantize float input")
    parser.add_argument("--dequantize", action="store_true", help="give real values as output")
    parsing.add_arithmetic(parser)
    parsing.add_table_options(parser)
    parsing.add_formats(parser)

    parser = parsing.command(commands, "check", _check)
    parsing.add_model(parser)
    parser.add_argument("--plan", help=f"check training: {parsing.PLAN_HELP}")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parsing.add_target(parser)
    parsing.add_config(parser)

    parser = parsing.command(commands, "convert", _convert)
    parsing.add_model(parser)
    parser.add_argument("output", help="a .circle or .tflite file, or a .h for a C header")
    parser.add_argument("--split", metavar="WOF", help="move the weights to this file")
    parser.add_argument("--dequantize", action="store_true", help="write the float twin")


def _inspect(args: Args) -> None:
    """list a model's kernels, layers, tensors or parameters"""
    from omtoolkit import tables
    from omtoolkit.tables.models import with_unknowns_named

    model = parsing.open_model(args)
    if args.channels and args.kernel is None:
        raise ToolkitError("--channels needs --kernel")
    if args.tensors:
        table = tables.tensors(model, args.kernel)
    elif args.kernel is not None:
        table = (tables.channels if args.channels else tables.params)(model, args.kernel)
    else:
        table = (tables.layers if args.layers else tables.kernels)(model)
        if not (args.json or args.csv):
            table = with_unknowns_named(table)
    if not (args.json or args.csv):
        print(f"{model!r}\n{memory(model)!r}\n")
    parsing.print_table(args, table)


def _run(args: Args) -> None:
    """compute what the device computes"""
    guard_outputs([args.output], args.model, args.wof, *args.inputs)
    model = parsing.open_model(args)
    suffix = Path(args.output or "").suffix.lower()
    if args.output and suffix not in (".npz", *(".npy", ".bin") * (len(model.outputs) == 1)):
        raise ToolkitError("--output takes .npz or, for a model with one output, .npy or .bin")
    data = parsing.read_data(args, model, args.inputs, quantize=args.quantize)
    results = predict(model, *data.inputs, runtime=quant.Arithmetic(args.runtime, args.rounding))
    outputs = list(results) if isinstance(results, tuple) else [results]
    if args.dequantize:
        tensors = (model.tensors[index] for index in model.outputs)
        outputs = [quant.real_values(*pair) for pair in zip(outputs, tensors, strict=True)]
    named = {f"output{position}": values for position, values in enumerate(outputs)}
    if args.output:
        files.write_atomically(args.output, _packed(named, suffix))
    elif args.json:
        parsing.print_json({name: values.tolist() for name, values in named.items()})
    else:
        import pandas as pd

        columns = {
            f"{name}_{position}": column
            for name, values in named.items()
            for position, column in enumerate(values.reshape(len(data), -1).T)
        }
        parsing.print_table(args, pd.DataFrame(columns))


def _packed(outputs: dict[str, Any], suffix: str) -> bytes:
    stream = io.BytesIO()
    first: Array = outputs["output0"]
    if suffix == ".npz":
        np.savez(stream, **outputs)
    elif suffix == ".npy":
        np.save(stream, first)
    else:
        return first.tobytes()
    return stream.getvalue()


def _check(args: Args) -> int:
    """say whether a target runs or trains a model correctly, and what its buffers take"""
    model = parsing.open_model(args)
    plan = parsing.read_plan(args.plan) if args.plan else None
    config = parsing.read_config(args, model)
    job = resolve(model, plan, config, target=args.target)
    report, ram, problem = check_job(job), None, ""
    try:
        ram = memory_of(job)
    except ToolkitError as error:  # Some of what a target cannot do has no figure.
        problem = str(error)
    if args.json:
        verdict = {name: getattr(report, name) for name in ("verdict", "reasons", "warnings")}
        sizes = {"peak_bytes": ram and ram.peak_bytes, "model_bytes": model.size_bytes}
        parsing.print_json(verdict | sizes)
    else:
        print(f"{report!r}\n{problem or repr(ram)}")
    return int(report.verdict != Verdict.OK)


def _convert(args: Args) -> None:
    """save a model as Circle or TFLite, with its weights merged or split"""
    guard_outputs([args.output, args.split], args.model, args.wof)
    model = parsing.open_model(args)
    save(dequantize(model) if args.dequantize else model, args.output, wof=args.split)
    print(f"wrote {' and '.join(filter(None, (args.output, args.split)))}")
