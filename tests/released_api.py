"""The public signatures and the command line's flags, as data.

`python -m tests.released_api` prints them. Its output at a release is that release's recording.
"""

import argparse
import inspect
import json

import omtoolkit as om
from omtoolkit.cli import build_parser


def _parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # An exception class has none.
        return []
    return [
        [item.name, item.kind.name, None if item.default is item.empty else _plain(item.default)]
        for item in found
    ]


def _plain(value):
    """A default that is an object is recorded only as being there."""
    return repr(value) if isinstance(value, str | int | float | None) else "..."


def _members(prefix, subject):
    for name in dir(subject):
        member = inspect.getattr_static(subject, name)
        owner = next(item for item in subject.__mro__ if name in vars(item))
        if name[0] != "_" and owner.__module__.startswith("omtoolkit"):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod)
            yield f"{prefix}.{name}", _parameters(getattr(subject, name)) if is_method else []


def signatures():
    found = {}
    modules = {"om": om, "om.tables": om.tables, "om.plots": om.plots, "om.widgets": om.widgets}
    subjects = {f"{p}.{name}": getattr(m, name) for p, m in modules.items() for name in m.__all__}
    subjects |= {f"om.examples.{n}": getattr(om.examples, n) for n in ("watch", "watch_int8")}
    for name, subject in subjects.items():
        found[name] = _parameters(subject) if callable(subject) else []
        if inspect.isclass(subject):
            found.update(_members(name, subject))
    model, data, _ = om.examples.watch()
    data, plan = [array[:8] for array in data], om.TrainPlan.last(2)
    result = om.sweep(model, data, data, om.TrainConfig(epochs=1), search="last")
    layer = om.Layer("max-pool", om.TensorParams(2, 2))
    returned = (
        *(model, model.tensors[0], model.operators[0], om.load_data(model, *data)),
        *(om.check(model), om.memory(model), om.train(model, data, plan), result, result.best),
        *(om.validate_layer(layer), om.compare(model, data[0], model)),
    )
    for item in returned:
        prefix = type(item).__name__
        found.update(_members(prefix, type(item)))
        found.update({f"{prefix}.{name}": [] for name in vars(item) if name[0] != "_"})
    return found


def flags(parser=None, command="omtoolkit"):
    """For each flag or positional argument: how many values it takes, and its choices."""
    found = {}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= flags(inner, f"{command} {name}")
        else:
            for name in action.option_strings or [action.dest]:
                found[f"{command} {name}"] = [
                    action.nargs,
                    action.required,
                    list(action.choices or ()),
                ]
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps([name, value])}\n" for name, value in (signatures() | flags()).items())
    print("".join(lines), end="")
