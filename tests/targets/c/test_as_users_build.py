"""Whole exports, built with the compilers and flags that users have, pass their self-tests.

The sanitized builds of the other tests change what the optimizer does, so they cannot show this.
"""

import math
import re
import subprocess

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.targets.hardware import emulator
from scripts.networks import Network
from tests.support import RECORDINGS, needs_emulator, program_named
from tests.targets.c.sanitized import STRICT, run

LEVELS = ["-O1", "-O2", "-O3", "-Os", "-O2 -flto"]
SMALL = "-Os -DNET_SMALL_CODE"
PASSED = b"the self-test passed"


def moving_kernels(seed, dtype, count=14):
    """Kernels with strides, on random shapes. Each reads and writes the arena, as GCC 12 needs in
    order to lose it, and each reaches the output.
    """
    rng, graph, results = np.random.default_rng(seed), GraphBuilder(), []
    scale = quantization(0.05, -3) if dtype == np.int8 else None

    def add(opcode, inputs, shape, **options):
        return graph.add(opcode, inputs, graph.tensor(shape, dtype, scale), **options)

    def ints(*values):
        return graph.constant(np.int32(values))

    source = graph.input((1, 512), dtype, scale)
    for number in range(count):
        h, w, c = (int(n) for n in rng.integers(2, 9, 3))
        shape, c = (1, h, w, c + c % 2), c + c % 2
        part = add("SLICE", [source, ints(0, 0), ints(1, h * w * c)], (1, h * w * c))
        x = add("RESHAPE", [part], shape)
        match number % 7:
            case 0 | 1:
                order = [0, 3, 1, 2] if number % 7 else [0, *rng.permutation([1, 2, 3])]
                y = add("TRANSPOSE", [x, ints(*order)], [shape[axis] for axis in order])
            case 2:
                bounds = [ints(0, 0, 0, 0), ints(*shape), ints(1, 1, 1, 2)]
                y = add("STRIDED_SLICE", [x, *bounds], (1, h, w, c // 2))
            case 3:
                y = add("MEAN", [x, ints(1)], (1, w, c), table="ReducerOptions")
            case 4:
                halves = [graph.tensor((1, h, w, c // 2), dtype, scale) for _ in "ab"]
                graph.add("SPLIT", [ints(3), x], *halves, num_splits=2)
                y = add("CONCATENATION", halves[::-1], shape, axis=3)
            case 5:
                window = {"filter_height": 2, "filter_width": 1, "stride_h": 2, "stride_w": 1}
                pooled = (1, h // 2, w, c)
                y = add(
                    "MAX_POOL_2D", [x], pooled, table="Pool2DOptions", padding="VALID", **window
                )
            case _:
                y = add("PAD", [x, ints([0, 0], [1, 0], [0, 1], [1, 1])], (1, h + 1, w + 1, c + 2))
        results.append(add("RESHAPE", [y], (1, math.prod(graph.tensors[y].shape))))
    size = sum(graph.tensors[index].size for index in results)
    return graph.build(add("CONCATENATION", results, (1, size), axis=1))


def export_motion(folder):
    model, train, _, _ = om.examples.motion(int8=True)
    config = om.TrainConfig(batch_size=8, loss="sparse_cross_entropy")
    om.export(model, folder, om.TrainPlan({1: "all", 11: "all"}), config, target="c", data=train)


def export_loop(folder):
    model = om.load(RECORDINGS / "converted" / "gru_f32.tflite")
    config = om.TrainConfig(optimizer="sgd", batch_size=1, learning_rate=0.01)
    om.export(model, folder, om.TrainPlan.last(2), config, target="c")


EXPORTS = {
    "motion": export_motion,
    "loop": export_loop,
    "residual": lambda folder: om.export(om.examples.watch_int8(), folder, target="c"),
    "int8 shapes": lambda folder: om.export(moving_kernels(0, np.int8), folder, target="c"),
    "float shapes": lambda folder: om.export(moving_kernels(1, np.float32), folder, target="c"),
}


@pytest.fixture(scope="module", params=EXPORTS)
def folder(request, tmp_path_factory):
    place = tmp_path_factory.mktemp("firmware")
    EXPORTS[request.param](place)
    return place


def readme_line(folder):
    return re.search(r"^cc .*", (folder / "README_net.md").read_text(), re.MULTILINE)[0]


def test_with_its_readmes_line(folder):
    program_named("cc")
    assert PASSED in run("sh", "-c", readme_line(folder), cwd=folder)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        *(("gcc", flags) for flags in (*LEVELS, "-O2 -DNET_SMALL_CODE")),
        *(("clang", flags) for flags in LEVELS),
        ("clang", "-O2 -ffinite-math-only"),  # As Keil's compiler does by default.
    ],
)
def test_on_the_host(folder, compiler, flags):
    linker = " -fuse-ld=lld" * (compiler == "clang" and "lto" in flags)
    start = f"{program_named(compiler)} {' '.join(STRICT)} {flags}{linker}"
    assert PASSED in run("sh", "-c", readme_line(folder).replace("cc -O2", start), cwd=folder)


def on_a_cortex_m4(folder, flags):
    """An emulator with the library and its self-test, and the address of a state."""
    needs_emulator()
    sources = {name: (folder / name).read_text() for name in ("net.h", "net.c", "net_selftest.c")}
    ram_bytes = int(re.search(r"NET_RAM_BYTES (\d+)", sources["net.h"])[1])
    elf = emulator.build(sources, ["net_selftest"], "cortex-m4f", flags.split())
    machine = emulator.Machine(elf, "cortex-m4f", ram_bytes, ["net_selftest"])
    return machine, machine.allocate(ram_bytes)


@pytest.mark.parametrize("flags", [*LEVELS, SMALL])
def test_on_a_cortex_m4(folder, flags):
    machine, state = on_a_cortex_m4(folder, flags)
    machine.stop_counting()
    assert machine.call("net_selftest", state) == 0


def test_the_usual_flags_of_boards_cost_no_instructions(tmp_path):
    model = Network(8, 6, 3).conv(8, (3, 3)).pool(2, 2).classify(5)
    om.export(model, tmp_path, om.TrainPlan.last(0), om.TrainConfig(batch_size=2), target="c")
    counts, code_bytes = {}, {}
    for flags in ("-O2", "-Os", "-O2 -ffreestanding", "-O2 -fno-builtin", SMALL):
        machine, state = on_a_cortex_m4(tmp_path, flags)
        assert machine.call("net_selftest", state) == 0
        counts[flags], code_bytes[flags] = machine.counts.total(), machine.code_bytes
    assert all(counts[flags] <= 1.3 * counts["-O2"] for flags in counts.keys() - {SMALL}), counts
    assert code_bytes[SMALL] < code_bytes["-Os"]


@pytest.fixture
def small(tmp_path):
    om.export(Network(4).classify(3), tmp_path, om.TrainPlan.last(0), target="c")
    return tmp_path


def symbols(folder, compiler, *flags):
    run(program_named(compiler), *STRICT, *flags, "-c", "net_main.c", cwd=folder)
    listing = subprocess.run(["nm", "net_main.o"], cwd=folder, capture_output=True, check=False)
    return listing.stdout.decode().split()


def test_the_example_has_a_main_only_on_a_pc_or_when_asked(small):
    assert "main" in symbols(small, "cc")
    assert "main" not in symbols(small, "cc", "-DARDUINO=10819")
    assert "main" not in symbols(small, "arm-none-eabi-gcc")
    assert "main" in symbols(small, "arm-none-eabi-gcc", "-DNET_EXAMPLE")


def test_a_cpp_main_of_ones_own_runs_the_self_test_and_a_hook(small):
    (small / "hook.h").write_text("void on_step(int);\n#define NET_BEFORE_STEP(s, n) on_step(n)\n")
    (small / "sketch.cpp").write_text(
        '#include <stdio.h>\n#include "net.h"\nstatic net_state state;\nstatic int last;\n'
        'extern "C" void on_step(int step) { last = step; }\n'
        'int main() { int failed = net_selftest(&state); printf("%d %d", failed, last); }\n'
    )
    run(program_named("cc"), "-include", "hook.h", "-c", *small.glob("*.c"), cwd=small)
    run(program_named("c++"), "sketch.cpp", *small.glob("*.o"), "-o", "sketch", cwd=small)
    assert run(small / "sketch") == b"0 1"  # It ends with an inference, whose last step is 1.


def test_a_compiler_with_a_short_int_is_told_why_it_cannot_work(small):
    command = [
        program_named("clang"),
        "--target=msp430",
        "-ffreestanding",
        "-fsyntax-only",
        "net.h",
    ]
    done = subprocess.run(command, cwd=small, capture_output=True, text=True, check=False)
    first_error = next(line for line in done.stderr.splitlines() if "error" in line)
    assert "needs a processor whose int has 32 bits" in first_error


@pytest.mark.parametrize("name", ["math", "String", "stdint", "features", "Arduino"])
@pytest.mark.parametrize("target", ["c", "onert-micro"])
def test_a_name_that_would_hide_a_header_is_refused(tmp_path, name, target):
    with pytest.raises(om.ToolkitError, match=f"{name}.h would hide"):
        om.export(Network(4).classify(3), tmp_path, target=target, name=name)


def test_no_infinity_is_written(tmp_path):
    graph = GraphBuilder()
    inputs = [graph.input((1, 2, 2, 1)), graph.constant(np.int32([[0, 0], [1, 0], [0, 0], [0, 0]]))]
    padded = graph.add(
        "PADV2", [*inputs, graph.constant(np.float32(-np.inf))], graph.tensor((1, 3, 2, 1))
    )
    axis = graph.constant(np.int32([1]))
    top = graph.add("REDUCE_MAX", [padded, axis], graph.tensor((1, 2, 1)), table="ReducerOptions")
    model = graph.build(top)
    om.export(model, tmp_path, target="c", data=random_samples(model.tensors[0], 2))
    export_motion(tmp_path / "motion")
    assert not [
        p for p in tmp_path.rglob("*.[ch]") if re.search("INFINITY|HUGE_VAL", p.read_text())
    ]
    assert PASSED in run("sh", "-c", readme_line(tmp_path), cwd=tmp_path)
