"""The deepest stack of the self-test, which calls all of a library, under several builds."""

import tempfile
from collections.abc import Iterator
from typing import Any

import omtoolkit as om
from benchmarks.measuring import CORPUS, heading, published, report, require
from omtoolkit.targets.hardware import emulator
from omtoolkit.targets.hardware.toolchains import CLANG, GCC

_CORES = ("cortex-m0plus", "cortex-m4f", "cortex-m55", "rv32imc")
_BUILDS = ((GCC, "-O2"), (GCC, "-Os -DNET_SMALL_CODE"), (GCC, "-O0"), (CLANG, "-O2"))
_STATE_BYTES = 2**20


def _subjects() -> Iterator[tuple[Any, om.TrainPlan | None]]:
    model, _, _, old = om.examples.wearers(int8=True)
    yield om.Learner(model, old, om.Replay(om.TrainPlan.last(0))), None
    yield published("kws_int8"), None
    for name in ("transformer_f32", "gru_f32"):
        yield om.load(CORPUS / "modern" / f"{name}.tflite"), om.TrainPlan.last(0)


def _sources(subject: Any, plan: om.TrainPlan | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = om.export(subject, folder, plan, target="c")
        wanted = ("net.h", "net.c", "net_selftest.c")
        return {path.name: path.read_text() for path in paths if path.name in wanted}


def _stack_bytes(sources: dict[str, str], core: str, compiler: str, flags: str) -> int:
    elf = emulator.build(sources, ["net_selftest"], core, flags.split(), compiler)
    machine = emulator.Machine(elf, core, _STATE_BYTES, ["net_selftest"])
    require(machine.call("net_selftest", machine.allocate(_STATE_BYTES)) == 0, "the self-test")
    return machine.stack_bytes


def run() -> None:
    exports = [_sources(*subject) for subject in _subjects()]
    heading("Stack in bytes", *(f"{compiler} `{flags}`" for compiler, flags in _BUILDS))
    for core in _CORES:
        deepest = (max(_stack_bytes(s, core, *build) for s in exports) for build in _BUILDS)
        report(f"`{core}`", *(f"{size_bytes:,}" for size_bytes in deepest))
