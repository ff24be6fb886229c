"""Generated C on several emulated cores, against CMSIS-NN. These are counts, so they repeat."""

from typing import NamedTuple

import numpy as np

import omtoolkit as om
from benchmarks.measuring import heading, noise, published, report, require
from omtoolkit.runtime.model import Model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.hardware.toolchains import CLANG, GCC
from omtoolkit.targets.protocol import Order

_TRAINED_SAMPLES = 32


class Counts(NamedTuple):
    """For one sample."""

    instructions: float
    loads: float
    stores: float

    def __str__(self) -> str:
        return "; ".join(f"{count / 1e6:.3g}" for count in self)


# Recorded in the same emulators. docs/performance.md says how.
_CMSIS_NN = {
    ("kws_int8", "cortex-m4f"): Counts(7_692_799, 1_671_466, 239_573),
    ("resnet8_int8", "cortex-m4f"): Counts(29_858_323, 7_504_793, 1_710_041),
    ("vww_int8", "cortex-m4f"): Counts(24_092_659, 5_247_019, 858_386),
    ("kws_int8", "cortex-m55"): Counts(1_808_293, 1_298_666, 258_192),
    ("resnet8_int8", "cortex-m55"): Counts(4_906_686, 5_061_361, 572_775),
    ("vww_int8", "cortex-m55"): Counts(6_548_400, 4_218_179, 998_254),
    ("kws_int8", "cortex-m0plus"): Counts(28_988_155, 6_009_776, 2_580_175),
}


def _counts(firmware: EmulatedLibrary, samples: int) -> Counts:
    firmware.machine.close()
    return Counts(*(counter.total() / samples for counter in firmware.machine.profile))


def _inference(model: Model, core: str, compiler: str) -> Counts:
    library, x = Library(lowered(GENERATED_C.job(model)), Order()), noise(model, 1)
    firmware = EmulatedLibrary(library, core, compiler=compiler)
    expected = om.predict(model, x, runtime="tflite-micro")
    require((firmware.predict(x) == expected).all(), "the outputs")
    return _counts(firmware, 1)


def _training(core: str, compiler: str) -> Counts:
    model, (x, y), _, _ = om.examples.motion()
    config = om.TrainConfig(batch_size=8, loss="sparse_cross_entropy")
    library = Library(lowered(GENERATED_C.job(model, om.TrainPlan.last(0), config)), Order())
    firmware = EmulatedLibrary(library, core, compiler=compiler)
    for index in np.random.default_rng(0).permutation(len(x))[:_TRAINED_SAMPLES]:
        require(np.isfinite(firmware.train(x[index], y[index])), "the loss is not finite")
    return _counts(firmware, _TRAINED_SAMPLES)


def _ratio(other: Counts, ours: Counts) -> str:
    return f"{other.instructions / ours.instructions:.2f}x"


def run() -> None:
    title = "Millions of instructions; loads; stores"
    heading(title, "Core", "Generated C", "CMSIS-NN", "CMSIS-NN takes", "Clang takes")
    for (name, core), peer in _CMSIS_NN.items():
        ours, clang = (_inference(published(name), core, compiler) for compiler in (GCC, CLANG))
        report(f"`{name}`", core, ours, peer, _ratio(peer, ours), _ratio(clang, ours))
    for core in ("cortex-m4f", "cortex-m55"):
        ours, clang = (_training(core, compiler) for compiler in (GCC, CLANG))
        report("Training the motion example", core, ours, "", "", _ratio(clang, ours))
