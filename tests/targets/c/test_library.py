"""The exported files as a firmware engineer meets them: text, builds, saved state, verdicts."""

import re
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime.builder import GraphBuilder
from scripts.networks import Network
from tests.support import RECORDINGS, assert_agrees, cross_compiler, cross_tool, program_named
from tests.targets.c.firmware import Firmware, assert_same_weights
from tests.targets.c.sanitized import STRICT, run

PLAN, ADAM = om.TrainPlan({2: "all", 7: "all"}), om.TrainConfig(batch_size=4, epochs=1)
CONVERTED = RECORDINGS / "converted"
EXPORTS = {
    "float": (om.examples.WATCH_FOLDER / "model.circle", PLAN),
    "int8": (om.examples.WATCH_FOLDER / "residual_int8.circle", None),
    "mixed": (om.examples.WATCH_FOLDER / "residual_int8.circle", om.TrainPlan({3: "up_half"})),
    "loop": (CONVERTED / "lstm_f32.tflite", om.TrainPlan.last(2)),
}


def exported(folder, kind, name="net"):
    path, plan = EXPORTS[kind]
    om.export(om.load(path), folder, plan, target="c", name=name)
    return folder / f"{name}.c"


@pytest.mark.parametrize("kind", EXPORTS)
@pytest.mark.parametrize("level", ["-O0", "-Os", "-O2"])
def test_the_example_builds_cleanly_and_passes_its_self_test(tmp_path, kind, level):
    exported(tmp_path, kind)
    run(program_named("cc"), *STRICT, level, *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "a")
    assert b"the self-test passed" in run(tmp_path / "a")


@pytest.mark.parametrize(
    ("check", "old", "new"),
    [
        (1, ".low = 0.0f", ".low = 0.5f"),
        (2, "loss;\n}\n\nvoid net_quantize", "loss + 1;\n}\n\nvoid net_quantize"),
        (3, "#define LEARNING_RATE 0.001f", "#define LEARNING_RATE 0.002f"),
        (4, "state->saved.version = SAVED_VERSION", "state->saved.version = 9"),
    ],
)
def test_each_check_of_the_self_test_can_fail(tmp_path, check, old, new):
    source = exported(tmp_path, "float")
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    run(program_named("cc"), *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "a")
    done = subprocess.run([tmp_path / "a"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, f"check {check} of the self-test failed\n")


@pytest.mark.parametrize("kind", EXPORTS)
@pytest.mark.parametrize("core", ["cortex-m4f", "cortex-m3"])
def test_on_arm_it_has_no_globals_no_doubles_and_no_heap(tmp_path, kind, core):
    source, compiled = exported(tmp_path, kind), tmp_path / "net.o"
    run(*cross_compiler(core), *STRICT, "-O2", "-c", source, "-o", compiled)
    listing = run(cross_tool(core, "nm"), compiled).decode()
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {sort for sort, _ in symbols} <= {"T", "t", "r", "U"}  # Code, constants and calls.
    assert all(name.startswith("net_") for sort, name in symbols if sort == "T")
    allowed = r"mem(cpy|set|move)|(exp|log|sqrt|pow|tanh|round|floor)f|__aeabi_(f(?!2d)|u?[il]2f).*"
    assert [n for sort, n in symbols if sort == "U" and not re.fullmatch(allowed, n)] == []


def test_two_exports_link_into_one_cpp_program(tmp_path):
    sources = [exported(tmp_path, "float", "one"), exported(tmp_path, "mixed", "Two")]
    run(program_named("cc"), *STRICT, "-c", *sources, *tmp_path.glob("*_selftest.c"), cwd=tmp_path)
    (tmp_path / "both.cpp").write_text(
        '#include "one.h"\n#include "Two.h"\n'
        'extern "C" int one_selftest(one_state *), Two_selftest(Two_state *);\n'
        "static one_state a;\nstatic Two_state b;\n"
        'static_assert(sizeof a == ONE_RAM_BYTES && sizeof b == TWO_RAM_BYTES, "");\n'
        "int main() { one_init(&a); Two_init(&b); return one_selftest(&a) + Two_selftest(&b); }\n"
    )
    objects = tmp_path.glob("*.o")
    run(program_named("c++"), *STRICT[1:], "both.cpp", *objects, "-o", "both", cwd=tmp_path)
    run(tmp_path / "both")


def test_another_process_writes_the_same_text(tmp_path):
    words = ["export", str(EXPORTS["mixed"][0]), "--target", "c", "--plan", "2:all,8:up_half"]
    assert main([*words, str(tmp_path / "a")]) == 0
    run(sys.executable, "-m", "omtoolkit", *words, tmp_path / "b")
    here, there = ({p.name: p.read_text() for p in (tmp_path / n).iterdir()} for n in "ab")
    assert here == there and len(here) == 9


def test_only_the_kernels_in_use_are_written(tmp_path):
    om.export(Network(4).classify(3), tmp_path, target="c")
    source = (tmp_path / "net.c").read_text()
    assert "dense_f32" in source and "static const float weights_0" in source
    assert not re.search("conv|pool|gradient|adam|_i8", source)


def test_names_from_a_model_stay_inside_comments(tmp_path):
    model, hostile = Network(4).classify(3), "*/ #error out ??/\n\\\n/* \u202e $name <b>"
    model = model.with_tensors({t.index: replace(t, name=hostile) for t in model.tensors})
    om.export(replace(model, name=hostile), tmp_path, om.TrainPlan.last(0), target="c")
    for source in tmp_path.glob("*.c"):
        run(program_named("cc"), *STRICT, "-fsyntax-only", source)
        assert b"error out" not in run(program_named("cc"), "-E", source)
    assert all(path.read_text().isascii() for path in tmp_path.iterdir())
    assert "<b>" not in (tmp_path / "README_net.md").read_text()


@pytest.mark.parametrize("name", ["", "1st", "a-b", "../net", "net\n", "né", "n" * 25, None])
def test_a_name_that_is_no_identifier_is_refused(tmp_path, name):
    with pytest.raises(om.ToolkitError, match="C identifier"):
        om.export(Network(4).classify(3), tmp_path / "out", target="c", name=name)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def firmware(tmp_path_factory, watch):
    return Firmware(tmp_path_factory.mktemp("watch"), watch.model, PLAN, ADAM)


def test_training_goes_on_after_a_power_cut_as_without_one(firmware, watch):
    x, y = (array[:16] for array in watch.train)
    halfway = firmware.train(x[:8], y[:8]).save().results()[-1]
    whole = firmware.train(x, y).save().results()[-1]
    # The sample before the load is of a batch that is dropped.
    resumed = firmware.train(x[:1], y[:1]).load(halfway).train(x[8:], y[8:]).save().results()
    assert resumed[1] == 0 and resumed[-1].tobytes() == whole.tobytes() != halfway.tobytes()


def test_a_prediction_in_the_middle_of_a_batch_disturbs_nothing(firmware, watch):
    x, y = (array[:4] for array in watch.train)
    plain = firmware.train(x, y).save().results()[-1]
    firmware.train(x[:2], y[:2]).predict(x[3:]).save().train(x[2:], y[2:])
    assert firmware.save().results()[-1].tobytes() == plain.tobytes()


def test_a_damaged_state_is_refused_and_changes_nothing(firmware, watch):
    x, y = (array[:6] for array in watch.train)
    good = firmware.train(x[:4], y[:4]).save().results()[-1]
    expected = firmware.train(x, y).flush().save().results()[-1]
    errors = {0: 1, 3: 1, 4: 2, 11: 2, 12: 3, 16: 3, 20: 3, len(good) - 1: 3}
    damaged = [good ^ np.uint8(np.arange(len(good)) == place) for place in errors]
    damaged += [good * 0, good | 255, np.where(np.arange(len(good)) < 999, good, 255)]
    firmware.train(x, y)
    for content in damaged:
        firmware.load(content.astype(np.uint8))
        with pytest.raises(om.ToolkitError, match=r"no saved state|another model|damaged"):
            om.load_state(watch.model, content.astype(np.uint8).tobytes(), PLAN, ADAM)
    *answers, after = firmware.flush().save().results()[len(x) :]
    assert np.ravel(answers).tolist() == [*errors.values(), 1, 1, 3]
    assert after.tobytes() == expected.tobytes()


def test_the_state_of_another_model_or_plan_is_refused(tmp_path):
    def built(folder, seed, rank):
        model = Network(4, seed=seed).classify(4)
        return Firmware(tmp_path / folder, model, om.TrainPlan({0: rank}), ADAM)

    ours = built("ours", 0, "up_half")
    for other in (built("model", 1, "up_half"), built("plan", 0, "lower_half")):
        (saved,) = other.save().results()
        assert len(saved) == ours.defined("SAVED_BYTES") and ours.load(saved).results() == [2]
        with pytest.raises(om.ToolkitError, match="another model, plan or optimizer"):
            om.load_state(ours.task[0], saved.tobytes(), *ours.task[1:])


def test_a_saved_state_of_version_1_opens(tmp_path, watch):
    """It was saved after the first 8 training samples."""
    stored, plan = RECORDINGS / "formats" / "c_state_v1.bin", om.TrainPlan({7: "all"})
    assert struct.unpack_from("<I12xI", stored.read_bytes()) == (1, 2)  # The version and the step.
    expected = om.train(watch.model, [array[:8] for array in watch.train], plan, ADAM).model
    assert_same_weights(om.load_state(watch.model, stored, plan, ADAM), expected)
    device, x = Firmware(tmp_path, watch.model, plan, ADAM), watch.test[0][:2]
    error, *outputs = device.load(stored.read_bytes()).predict(x).results()
    assert error == 0
    assert_agrees(np.stack(outputs), om.predict(expected, x))


def test_the_state_holds_no_more_than_it_must():
    model = Network(100).classify(10)

    def beyond_the_arena(rank, **config):
        report = om.memory(model, om.TrainPlan({0: rank}), om.TrainConfig(**config), target="c")
        assert report._schedule.arena_bytes == 80  # The softmax's output, and its gradient.
        return report.peak_bytes - 80

    seal, count = 24, 4  # The seal counts with the step and the rate here.
    assert beyond_the_arena("all", optimizer="sgd", batch_size=1) == seal + 4 * 1010
    assert beyond_the_arena("up_half", optimizer="sgd", batch_size=1) == seal + 4 * 510
    assert beyond_the_arena("only_bias", optimizer="sgd") == seal + count + 2 * 4 * 10
    assert beyond_the_arena("all") == seal + count + 4 * 4 * 1010


def with_kernel(opcode, inputs, dtype=np.float32):
    graph = GraphBuilder()
    sources = [graph.input((1, 4), dtype) for _ in range(inputs)]
    return graph.build(graph.add(opcode, sources, graph.tensor((1, 4), dtype)))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (with_kernel("ADD", 2, np.int64), r"kernel 0 \(ADD\): generated C"),
        (
            with_kernel("RESHAPE", 1, np.float16),
            r"kernel 0 \(RESHAPE\): generated C needs an input",
        ),
    ],
)
def test_what_it_cannot_do_is_refused_by_kernel(tmp_path, model, reason):
    report = om.check(model, target="c")
    assert report.verdict == "unsupported" and re.match(reason, report.reasons[0])
    with pytest.raises(om.ToolkitError, match=reason):
        om.export(model, tmp_path, target="c", force=True)
    assert not [*tmp_path.iterdir()]


def test_an_input_of_a_type_that_c_lacks_has_no_footprint():
    with pytest.raises(om.ToolkitError, match=r"kernel 0 .*generated C .*float16"):
        om.footprint(with_kernel("RESHAPE", 1, np.float16), target="c")


def test_exporting_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert exported(tmp_path, "mixed").stat().st_size
