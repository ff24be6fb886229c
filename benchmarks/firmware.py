"""Generated C on an emulated Cortex-M4F at -O2. These are counts, so they repeat exactly."""

import numpy as np

import omtoolkit as om
from benchmarks.measuring import heading, noise, published, report, require
from omtoolkit.runtime.model import Array, Model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.protocol import Order
from scripts.networks import Network

_ADAM = om.TrainConfig(batch_size=8, epochs=1)


def _figures(
    model: Model, x: Array, y: Array | None, plan: om.TrainPlan | None, config: om.TrainConfig
) -> dict[str, int]:
    library = Library(lowered(GENERATED_C.job(model, plan, config)), Order())
    firmware = EmulatedLibrary(library, "cortex-m4f")
    machine = firmware.machine
    for index, sample in enumerate(x):
        if y is None:
            expected = om.predict(model, sample, runtime="tflite-micro")
            require((firmware.predict(sample) == expected).all(), "the outputs")
        else:
            firmware.train(sample, y[index])
    return {
        "instructions": machine.counts.total() // len(x),
        "RAM": firmware.state_bytes + machine.static_ram_bytes + machine.stack_bytes,
        "flash": machine.flash_bytes,
    }


def _row(work: str, figures: dict[str, int], peer: int | None, **targets: int) -> None:
    cells = [f"{value:,}" for value in figures.values()]
    ratio = f"{peer:,}, {peer / figures['instructions']:.1f}x" if peer else "cannot"
    is_met = all(figures[name] <= most for name, most in targets.items())
    wanted = " and ".join(f"{most:,} {name}" for name, most in targets.items())
    report(work, *cells, ratio, f"{wanted}, {'met' if is_met else 'MISSED'}")


def run() -> None:
    heading("Generated C", "Instructions", "RAM", "Flash", "onert-micro, recorded", "Target")
    watch, (x, y), _ = om.examples.watch()
    figures = _figures(watch, x[:64], y, om.TrainPlan({2: "all", 7: "all"}), _ADAM)
    _row("Watch, plan {2, 7}, Adam, batch 8", figures, 1_107_000, instructions=200_000, RAM=17_000)

    dense = Network(276).dense(32).dense(24).dense(16).classify(7)
    figures = _figures(dense, noise(dense, 64), y, om.TrainPlan.last(0), _ADAM)
    _row("Dense 276-32-24-16-7, all trained, the same", figures, 292_000, instructions=110_000)

    kws = published("kws_int8")
    figures = _figures(kws, noise(kws, 2), None, None, _ADAM)
    _row("`kws_int8`, inference", figures, 42_900_000, instructions=9_500_000)

    vww, sgd = published("vww_int8"), om.TrainConfig(optimizer="sgd", batch_size=1)
    plan = om.TrainPlan({29: "all", **dict.fromkeys(range(23, 27), "only_bias")})
    figures = _figures(vww, noise(vww, 2), np.eye(2), plan, sgd)
    work = "`vww_int8`, kernel 29 and the biases of 23-26, SGD, batch 1"
    _row(work, figures, None, RAM=64_000, flash=300_000)
