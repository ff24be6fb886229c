"""Generated C on an emulated Cortex-M4F. These are counts, so they repeat exactly."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import omtoolkit as om
from benchmarks.measuring import heading, noise, published, report, require
from omtoolkit.runtime.model import Array, Model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.c.passes import fusing, multiplying
from omtoolkit.targets.protocol import Order
from scripts.networks import Network
from scripts.price_measuring import CORPUS

_ADAM = om.TrainConfig(batch_size=8, epochs=1)
_OTHER_FLAGS = ("-Os", "-O2 -ffreestanding", "-O2 -fno-builtin", "-Os -DNET_SMALL_CODE")


class Workload(NamedTuple):
    model: Model
    x: Array
    y: Array | None = None
    plan: om.TrainPlan | None = None
    config: om.TrainConfig = _ADAM
    onert_micro_instructions: int | None = None  # Recorded in the same emulator, at -O2.


class Figures(NamedTuple):
    instructions: int
    ram_bytes: int
    flash_bytes: int
    code_bytes: int


def _workloads() -> dict[str, Workload]:
    watch, (x, y), _ = om.examples.watch()
    dense = Network(276).dense(32).dense(24).dense(16).classify(7)
    kws, vww = published("kws_int8"), published("vww_int8")
    two_layers = om.TrainPlan({2: "all", 7: "all"})
    head_and_biases = om.TrainPlan({29: "all", **dict.fromkeys(range(23, 27), "only_bias")})
    sgd = om.TrainConfig(optimizer="sgd", batch_size=1)
    return {
        "watch": Workload(watch, x[:64], y, two_layers, _ADAM, 1_107_000),
        "dense": Workload(dense, noise(dense, 64), y, om.TrainPlan.last(0), _ADAM, 292_000),
        "`kws_int8`": Workload(kws, noise(kws, 2), onert_micro_instructions=42_900_000),
        "`vww_int8`": Workload(vww, noise(vww, 2), np.eye(2), head_and_biases, sgd),
    }


def _figures(work: Workload, flags: Sequence[str]) -> Figures:
    library = Library(lowered(GENERATED_C.job(work.model, work.plan, work.config)), Order())
    firmware = EmulatedLibrary(library, "cortex-m4f", flags)
    machine = firmware.machine
    for index, sample in enumerate(work.x):
        if work.y is None:
            expected = om.predict(work.model, sample, runtime="tflite-micro")
            found = firmware.predict(sample)
            require(np.allclose(found, expected, rtol=0, atol=1e-5), "the outputs")
        else:
            firmware.train(sample, work.y[index])
    return Figures(
        machine.counts.total() // len(work.x),
        firmware.state_bytes + machine.static_ram_bytes + machine.stack_bytes,
        machine.flash_bytes,
        machine.code_bytes,
    )


def run() -> None:
    workloads = _workloads()
    usual = {name: _figures(work, ["-O2"]) for name, work in workloads.items()}
    heading("At `-O2`", "Instructions", "RAM", "Flash", "Of it, code", "onert-micro's instructions")
    for name, figures in usual.items():
        peer = workloads[name].onert_micro_instructions
        ratio = f"{peer:,}, {peer / figures.instructions:.1f}x" if peer else "cannot train it"
        report(name, *(f"{value:,}" for value in figures), ratio)

    heading("Instructions and code, against `-O2`", *workloads)
    for flags in _OTHER_FLAGS:
        cells = []
        for name, work in workloads.items():
            figures = _figures(work, flags.split())
            slowdown = figures.instructions / usual[name].instructions
            cells.append(f"{slowdown:.2f}x, {figures.code_bytes / usual[name].code_bytes:.2f}x")
        report(f"`{flags}`", *cells)


def _transformer(form: str, plan: om.TrainPlan | None) -> Workload:
    """Loaded anew each time, since a model keeps what was lowered from it."""
    model = om.load(CORPUS / "modern" / f"transformer_{form}.tflite")
    config = om.TrainConfig(optimizer="sgd", batch_size=1)
    return Workload(model, noise(model, 2), np.eye(7) if plan else None, plan, config)


def run_fusing() -> None:
    warnings.filterwarnings("ignore", ".*TFLite Micro lacks this operator")  # It has no GELU.
    heading("A transformer, unfused and fused", "Instructions", "RAM", "Flash")
    for name, form, plan in (
        ("float32", "f32", None),
        ("int8", "int8", None),
        ("Training its first layer", "f32", om.TrainPlan({"stem": "all"})),
    ):
        with (
            patch.object(fusing, "fuse_formulas", list),
            patch.multiple(multiplying, fold_transposes=list, fuse_attention=list),
        ):
            apart = _figures(_transformer(form, plan), ["-O2"])
        fused = _figures(_transformer(form, plan), ["-O2"])
        report(name, *(f"{a:,}, {b:,}" for a, b in zip(apart[:3], fused[:3], strict=True)))


def run_recomputing() -> None:
    heading("`max_ram_bytes`", "Instructions", "RAM", "Flash")
    model = published("kws_int8")
    for bound in (None, 240_000):
        config = om.TrainConfig(optimizer="sgd", batch_size=1, max_ram_bytes=bound)
        work = Workload(model, noise(model, 2), np.eye(12), om.TrainPlan.last(0), config)
        report(f"{bound:,}" if bound else "None", *(f"{n:,}" for n in _figures(work, ["-O2"])[:3]))
