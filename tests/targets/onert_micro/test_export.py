"""Firmware for onert-micro. The runtime is not here, so recordings stand in for running it."""

import re

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.formats.c_array import parse_arrays
from tests.converted import converted, samples
from tests.runtime.device_runs import parse, recorded
from tests.support import assert_agrees, program_named
from tests.targets.c.firmware import assert_same_weights
from tests.targets.c.sanitized import STRICT, run

RECORDED = recorded("exports.npz")
PLAN = om.TrainPlan({2: "all", 7: "all"})


def settings(folder):
    return dict(re.findall(r"config->(?:\w+\.)?(\w+) = (.*);", (folder / "net.cpp").read_text()))


def with_weight_file(model, content, tmp_path):
    om.save(model, tmp_path / "model.circle")
    (tmp_path / "trained.wof").write_bytes(bytes(content))
    return om.load(tmp_path / "model.circle", wof=tmp_path / "trained.wof")


def test_it_holds_the_model_the_plan_and_only_the_trained_weights(watch, tmp_path):
    om.export(watch.model, tmp_path, PLAN)
    source = (tmp_path / "net.cpp").read_text()
    model, weights, plan = parse_arrays(source.encode())
    assert_same_weights(parse(np.frombuffer(model, np.uint8)), watch.model)
    assert "aligned(16))) static const unsigned char model[]" in source
    assert plan == bytes([29, 0, 1, 0, 2, 0, 0, 0, 2, 0, 7, 0, 0, 0])
    trained = {index for k in PLAN.ranks for index in watch.model.operators[k].inputs[1:]}
    assert {*with_weight_file(watch.model, weights, tmp_path).weight_file_constants} == trained
    assert (tmp_path / "KernelsToTrain.lst").read_text().splitlines() == [
        "REGISTER_TRAIN_KERNEL(CONV_2D, Conv2D)",
        "REGISTER_TRAIN_KERNEL(FULLY_CONNECTED, FullyConnected)",
        "REGISTER_TRAIN_KERNEL(RESHAPE, Reshape)",
        "REGISTER_TRAIN_KERNEL(SOFTMAX, Softmax)",
    ]
    assert (
        "REGISTER_KERNEL(MAX_POOL_2D, MaxPool2D)" in (tmp_path / "KernelsToBuild.lst").read_text()
    )


def test_it_fills_every_field_of_the_config(watch, tmp_path):
    config = om.TrainConfig(optimizer="sgd", loss="sparse_cross_entropy", learning_rate=1, epochs=3)
    om.export(watch.model, tmp_path, om.TrainPlan.last(3), config)
    assert settings(tmp_path) == {
        "keep_input": "false",
        "cmsis_nn": "false",
        "wof_ptr": "state->weights",
        "train_mode": "true",
        "model_ptr": "(char *)model",
        "model_size": "sizeof model",
        "batch_size": "NET_BATCH_SIZE",
        "num_of_train_layers": "3",
        "optimizer": "SGD",
        "loss": "SPARSE_CROSS_ENTROPY",
        "learning_rate": "1.0f",
        "beta": "0.9f",
        "beta_squares": "0.999f",
        "epsilon": "1e-07f",
        "num_step": "0",
        "num_epoch": "0",
        "epochs": "NET_EPOCHS",
        "training_config_info_data": "nullptr",
    }
    assert "#define NET_TARGET_SIZE 1 " in (tmp_path / "net.h").read_text()


def test_on_the_real_runtime_the_watch_export_reached_what_the_toolkit_does(watch, tmp_path):
    (x, y), case = watch.test, RECORDED["watch"]
    accuracy = np.mean(case["predicted"] == y.argmax(axis=1))
    run = om.train(watch.model, watch.train, PLAN, test=watch.test)
    assert accuracy == pytest.approx(run.scores["accuracy"], abs=0.005) and accuracy > 0.83
    theirs = with_weight_file(watch.model, case["weight_file"], tmp_path)
    assert np.mean(om.predict(theirs, x).argmax(axis=1) == case["predicted"]) > 0.995


def test_and_so_did_an_int8_front_with_a_float_tail(tmp_path):
    model = om.prepare(converted("har_int8"), for_training=True).model
    config = om.TrainConfig(learning_rate=0.01, batch_size=8, epochs=3)
    ours = om.train(model, samples("har", "train"), om.TrainPlan({8: "all", 9: "all"}), config)
    theirs = with_weight_file(model, RECORDED["har_int8"]["weight_file"], tmp_path)
    x, _ = samples("har", "test")
    assert np.mean(om.predict(ours.model, x).argmax(1) == om.predict(theirs, x).argmax(1)) > 0.995


def test_a_verdict_other_than_ok_is_refused_unless_forced(watch, tmp_path):
    plan = om.TrainPlan({0: "all"})
    with pytest.raises(om.ToolkitError, match=r"wrong_update: kernel 2 .*target='c' trains it"):
        om.export(watch.model, tmp_path / "out", plan)
    assert not (tmp_path / "out").exists()
    with pytest.warns(om.DeviceWarning, match="wrong_update"):
        assert len(om.export(watch.model, tmp_path / "out", plan, force=True)) == 8


def test_a_shuffle_that_firmware_will_not_make_is_named(watch, tmp_path):
    with pytest.warns(om.DeviceWarning, match="shuffle the samples yourself"):
        om.export(watch.model, tmp_path, PLAN, om.TrainConfig(shuffle=True))


def test_inference_takes_several_inputs_and_outputs(tmp_path):
    graph = GraphBuilder()
    ends = [graph.input((1, 3)), graph.input((1, 3))]
    model = graph.build(*(graph.add(op, ends, graph.tensor((1, 3))) for op in ("ADD", "MUL")))
    om.export(model, tmp_path, data=(np.float32([1, 2, 3]), np.float32([2, 2, 2])))
    header = " ".join((tmp_path / "net.h").read_text().split())
    assert "const net_input1_t *input1, net_output0_t *output0, net_output1_t *output1" in header
    assert "output1s[3] = {2.0f, 4.0f, 6.0f}" in (tmp_path / "net_selftest.cpp").read_text()
    assert settings(tmp_path)["train_mode"] == "false"


@pytest.mark.parametrize("sign", ["-fsigned-char", "-funsigned-char"])
def test_a_plan_header_compiles_where_the_runtime_takes_it(tmp_path, sign):
    plan = om.TrainPlan({2: "all", 200: "only_bias"})
    plan.save(tmp_path / "plan.h")
    assert om.TrainPlan.load(tmp_path / "plan.h") == plan
    (tmp_path / "use.cpp").write_text('#include "plan.h"\nchar *info_data = plan_data;\n')
    run(program_named("c++"), *STRICT[1:], sign, "-fsyntax-only", tmp_path / "use.cpp")


@pytest.mark.parametrize(("name", "identifier"), [("m.h", b"CIR0"), ("m.tflite.h", b"TFL3")])
def test_a_model_is_saved_as_a_c_header(watch, tmp_path, name, identifier):
    om.save(watch.model, tmp_path / name)
    x = watch.test[0][:2]
    assert_agrees(om.predict(om.load(tmp_path / name), x), om.predict(watch.model, x), 0)
    array = name.removesuffix(".h").replace(".", "_")
    (tmp_path / "use.c").write_text(
        f'#include <stdio.h>\n#include "{name}"\nint main(void) {{ '
        f"return (size_t){array}_data % 16 || !fwrite({array}_data, {array}_size, 1, stdout); }}\n"
    )
    run(program_named("cc"), *STRICT, tmp_path / "use.c", "-o", tmp_path / "use")
    assert run(tmp_path / "use")[4:8] == identifier
