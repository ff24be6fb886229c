"""Every variant of the int8 routines gives TFLite Micro's bits, however it is built."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.hardware import emulator
from omtoolkit.targets.protocol import Order
from scripts.networks import Network
from scripts.quantizing import quantized
from tests.support import needs_emulator, program_named, tflite_micro_outputs
from tests.targets.c.firmware import Firmware
from tests.targets.c.int8_tasks import int8_cases
from tests.targets.c.operator_tasks import side_by_side
from tests.targets.c.recurrent_tasks import WIDTHS, lstm_stack, svdf_stack
from tests.targets.c.sanitized import STRICT

pytestmark = pytest.mark.filterwarnings("ignore:.*TFLite Micro joins at most")

WITH_ASSEMBLY = ("cortex-m0plus", "cortex-m4f", "cortex-m55")


def library_of(model):
    return Library(lowered(GENERATED_C.job(model)), Order())


def int8_model(network):
    model = network.build()
    return quantized(model, random_samples(model.tensors[model.inputs[0]], 4))


@pytest.fixture(scope="module")
def task():
    model, samples = side_by_side(list(int8_cases()))
    return model, library_of(model), samples, om.predict(model, samples, runtime="tflite-micro")


def test_the_plain_variants_under_the_sanitizers(task, tmp_path):
    model, _, samples, expected = task
    outputs = Firmware(tmp_path, model).predict(samples).results()
    np.testing.assert_array_equal(np.ravel(outputs), expected.ravel())


@pytest.mark.parametrize(
    ("core", "compiler", "flags"),
    [
        *((core, "gcc", "-O2") for core in (*WITH_ASSEMBLY, "rv32imc")),
        *((core, "clang", "-O2") for core in WITH_ASSEMBLY),
        # These leave the assembly the fewest registers.
        *((core, "gcc", "-O0") for core in WITH_ASSEMBLY),
        *((core, "gcc", "-Os -fno-omit-frame-pointer -DNET_SMALL_CODE") for core in WITH_ASSEMBLY),
    ],
)
def test_on_each_core(task, core, compiler, flags):
    needs_emulator(core)
    program_named(compiler)
    _, library, samples, expected = task
    firmware = EmulatedLibrary(library, core, [*STRICT, *flags.split()], compiler)
    outputs = [firmware.predict(sample) for sample in samples]
    np.testing.assert_array_equal(np.ravel(outputs), expected.ravel())


@pytest.mark.parametrize("core", WITH_ASSEMBLY)
def test_kernels_with_state_on_each_core(core):
    needs_emulator(core)
    for model in (lstm_stack(WIDTHS[0][:6], 3, np.int8), svdf_stack(WIDTHS[0], np.int8, np.int16)):
        sample = random_samples(model.tensors[model.inputs[0]], 1)
        (expected,) = tflite_micro_outputs(model, [sample])
        output = EmulatedLibrary(library_of(model), core, [*STRICT, "-O2"]).predict(sample[0])
        np.testing.assert_array_equal(np.ravel(output), expected.ravel())


def test_the_users_input_may_lie_at_any_address():
    """A Cortex-M0+ faults on a word that is not aligned."""
    needs_emulator(core := "cortex-m0plus")
    model = int8_model(Network(4, 4, 4).conv(4, (3, 3), "SAME"))
    library, x = library_of(model), random_samples(model.tensors[model.inputs[0]], 1)
    elf = emulator.build({"net.h": library.header, "net.c": library.source}, ["net_predict"], core)
    machine = emulator.Machine(elf, core, 3072, [])
    state, source, result = (machine.allocate(1024) + shift for shift in (0, 1, 3))
    machine.write(source, x.tobytes())
    machine.call("net_predict", state, source, result)
    assert machine.read(result, 64) == om.predict(model, x, runtime="tflite-micro").tobytes()


@pytest.mark.parametrize(("core", "most_per_mac"), [("cortex-m4f", 2.2), ("cortex-m55", 0.7)])
def test_the_fast_variants_are_taken_with_either_compiler(core, most_per_mac):
    """The plain ones take over three instructions for each product."""
    needs_emulator(core)
    program_named("clang")
    model = int8_model(
        Network(6, 6, 16).conv(32, (3, 3), "SAME").depthwise((3, 3)).conv(32, (1, 1))
    )
    macs, counts = 36 * 32 * (9 * 16 + 9 + 32), []
    for compiler, flags in (("gcc", "-O2"), ("gcc", "-Os"), ("clang", "-O2")):
        firmware = EmulatedLibrary(library_of(model), core, [flags], compiler)
        firmware.predict(random_samples(model.tensors[model.inputs[0]], 1)[0])
        counts.append(firmware.machine.counts.total())
    assert counts[0] <= most_per_mac * macs and max(counts) <= 1.3 * counts[0], counts
