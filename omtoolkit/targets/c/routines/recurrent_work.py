"""What the instructions and the code of the recurrent kernels grow with."""

from collections.abc import Mapping
from typing import Any

from omtoolkit.targets.c.code import Call, nodes
from omtoolkit.targets.costs import Counts

# The weights that each unit has for each value that it reads.
GATES = {
    "lstm_params": 4,
    "lstm_i8_params": 4,
    "gru_params": 3,
    "svdf_params": 1,
    "svdf_i8_params": 1,
}
_AT_ONCE = 4  # Rounds in an unrolled loop.
_SHORT = 16  # The compiler writes out a loop of up to this many rounds.


def recurrent_work(kind: str, arguments: Mapping[str, Any]) -> tuple[Counts, Counts]:
    """The counts for its instructions, and those for its code."""
    sizes = arguments["p"].fields
    if "memory" in sizes:
        return _svdf(sizes)
    steps, features, units = (sizes[name] for name in ("steps", "features", "units"))
    outputs = sizes.get("sequences", 1) * steps * units
    # An LSTM's first step has no state to go back to.
    recalled = units * (1 - ("cells" in arguments and "dy" in arguments) / steps)
    loops = {"products": [(features, features), (units, recalled)]}
    if "dy" in arguments:
        loops["spread"] = loops["products"][arguments["dx"] is None :]
        loops["learned"] = loops["products"] * _is_given(arguments["dw"])
    operands = (node for node in nodes([*arguments.values()]) if isinstance(node, Call))
    is_int8 = any(operand.routine.name == "int8_weights" for operand in operands)
    counts, shape = {"gates": float(GATES[kind] * outputs)}, {"calls": 1.0}
    for name, lengths in loops.items():
        counts[name] = GATES[kind] * outputs * sum(mean for _, mean in lengths)
        shape[name] = sum(_written_out(length) for length, _ in lengths)
        shape[f"{name}, loops"] = sum(length > 2 * _AT_ONCE for length, _ in lengths)
    # Longer loops need a pointer for each gate, and those soon outnumber the registers.
    shape["many_units"], shape["many_features"] = units > 2 * _AT_ONCE, features > 2 * _AT_ONCE
    counts["converted"] = (counts["products"] + counts.get("spread", 0)) * is_int8
    shape["converted"] = (shape["products"] + shape.get("spread", 0)) * is_int8
    counts["long_loops"] = outputs * sum(n * (n > _SHORT) for n in (features, units))
    return counts, shape


def _is_given(place: Any) -> bool:
    return any(place.arguments) if isinstance(place, Call) else place is not None


def _written_out(rounds: int) -> int:
    return rounds if rounds <= _AT_ONCE else _AT_ONCE + rounds % _AT_ONCE


def _svdf(sizes: Mapping[str, Any]) -> tuple[Counts, Counts]:
    outputs = sizes["rows"] * sizes["units"]
    filters = outputs * sizes["rank"]
    counts = {
        "calls": 1,
        "outputs": outputs,
        "filters": filters,
        "products": (filters + -filters % _AT_ONCE) * sizes["features"],
        "remembered": filters * sizes["memory"],
    }
    shape = {name: _written_out(sizes[name]) for name in ("features", "memory")}
    return counts, {"calls": 1, **shape}
