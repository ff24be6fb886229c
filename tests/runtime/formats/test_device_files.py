"""Files that the device wrote or read, byte for byte."""

import numpy as np
import pytest
from circle_schema.v0_10.circle.Model import Model as SchemaModel

import omtoolkit as om
from omtoolkit.runtime.formats.checkpoint import parse_checkpoint
from scripts.networks import Network
from tests.support import RECORDINGS

FORMATS = RECORDINGS / "formats"
CONFIG = om.TrainConfig(learning_rate=0.01, batch_size=2, epochs=1)
ALL = om.TrainPlan.last(0)


def buffers(model):
    return [tensor.buffer for tensor in model.tensors]


def test_the_train_config_file(tmp_path):
    plan = om.TrainPlan.load(FORMATS / "plan.bin")
    assert plan.ranks == {0: "only_bias", 2: "all"}
    plan.save(tmp_path / "plan.bin")
    assert (tmp_path / "plan.bin").read_bytes() == (FORMATS / "plan.bin").read_bytes()


def test_a_plan_as_a_c_header_has_an_inert_name(tmp_path):
    path = tmp_path / "7 *; int x.h"
    om.TrainPlan({2: "up_half"}).save(path)
    assert "static char om_7____int_x_data[] = {\n  0x1d, 0x00, 0x01, 0x00," in path.read_text()
    assert om.TrainPlan.load(path).ranks == {2: "up_half"}


@pytest.mark.parametrize(
    ("text", "plan"),
    [
        ("2:all, 7: only_bias", {2: "all", 7: "only_bias"}),
        ("7,2", {2: "all", 7: "all"}),
        ("last:3", 3),
    ],
)
def test_plans_as_people_type_them(text, plan):
    expected = om.TrainPlan.last(plan) if plan == 3 else om.TrainPlan(plan)
    assert om.TrainPlan.parse(text) == expected == om.TrainPlan.parse(str(expected))


def test_weight_only_files_merge_and_split(mlp, tmp_path):
    merged = om.load(FORMATS / "without_weights.circle", wof=FORMATS / "weights.wof")
    assert buffers(merged) == buffers(mlp)
    om.save(mlp, tmp_path / "graph.circle", wof=tmp_path / "weights.wof")
    assert (tmp_path / "weights.wof").read_bytes() == (FORMATS / "weights.wof").read_bytes()
    bare = om.load(tmp_path / "graph.circle")
    assert not any(buffers(bare))
    with pytest.raises(om.ToolkitError, match="pass it as wof="):
        om.predict(bare, np.zeros(20))


def test_trained_weights_go_back_to_a_weight_file(mlp_data, tmp_path):
    model = om.load(FORMATS / "without_weights.circle", wof=FORMATS / "weights.wof")
    assert "corrupts" in om.check(model).warnings[0]
    with pytest.warns(om.DeviceWarning, match="only in the weight file"):
        run = om.train(model, mlp_data, ALL, CONFIG)
    om.save_weights(run.model, tmp_path / "new.wof")
    again = om.load(FORMATS / "without_weights.circle", wof=tmp_path / "new.wof")
    assert buffers(again) == buffers(run.model) != buffers(model)
    both = om.load(RECORDINGS / "training" / "mlp_classifier.circle", wof=tmp_path / "new.wof")
    assert buffers(both) == buffers(run.model)
    assert "weight file's copy" in om.check(both, ALL, CONFIG).warnings[0]


@pytest.mark.parametrize(
    ("name", "plan", "optimizer", "resume"),
    [
        ("adam_step3.ckpt", ALL, "adam", None),
        ("adam_step6.ckpt", ALL, "adam", FORMATS / "adam_step3.ckpt"),
        ("sgd_last3_step3.ckpt", om.TrainPlan.last(3), "sgd", None),
    ],
)
def test_checkpoints_equal_the_devices(mlp, mlp_data, tmp_path, name, plan, optimizer, resume):
    rows = slice(6, 12) if resume else slice(6)
    config = om.TrainConfig(optimizer=optimizer, learning_rate=0.01, batch_size=2, epochs=1)
    run = om.train(mlp, [array[rows] for array in mlp_data], plan, config, resume=resume)
    run.save_checkpoint(tmp_path / name)
    ours, theirs = ((folder / name).read_bytes() for folder in (tmp_path, FORMATS))
    header_bytes = 20 + 4 * len(mlp.tensors)
    assert (len(ours), ours[:header_bytes], ours[-8:]) == (
        len(theirs),
        theirs[:header_bytes],
        theirs[-8:],
    )
    # Offsets read as tiny floats, so this covers the values and the parser covers the tables.
    np.testing.assert_allclose(np.frombuffer(ours, "f4"), np.frombuffer(theirs, "f4"), atol=1e-4)
    assert list(parse_checkpoint(ours, mlp).first_moments) == list(
        parse_checkpoint(theirs, mlp).first_moments
    )


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("plan", [ALL, om.TrainPlan({0: "lower_half", 2: "only_bias"})], ids=str)
def test_ten_steps_equal_five_save_load_five(mlp, mlp_data, tmp_path, plan):
    data = [array[:9] for array in mlp_data]
    once, twice = (om.TrainConfig(batch_size=2, epochs=epochs, shuffle=True) for epochs in (1, 2))
    om.train(mlp, data, plan, once).save_checkpoint(tmp_path / "five.ckpt")
    resumed = om.train(mlp, data, plan, once, resume=tmp_path / "five.ckpt")
    assert resumed.step == 10
    assert buffers(resumed.model) == buffers(om.train(mlp, data, plan, twice).model)


@pytest.mark.parametrize("units", [(24, 12), (24,)])
def test_another_models_checkpoint_is_refused(mlp_data, units):
    network = Network(20)
    for count in units:
        network.dense(count)
    with pytest.raises(om.ToolkitError, match=r"adam_step3\.ckpt: .*another model"):
        om.train(network.classify(5), mlp_data, ALL, CONFIG, resume=FORMATS / "adam_step3.ckpt")


def test_a_checkpoint_must_suit_the_plan_and_the_optimizer(mlp, mlp_data):
    with pytest.raises(om.ToolkitError, match="lacks tensors"):
        om.train(mlp, mlp_data, ALL, CONFIG, resume=FORMATS / "sgd_last3_step3.ckpt")
    with pytest.raises(om.ToolkitError, match="under Adam"):
        om.train(
            mlp, mlp_data, ALL, om.TrainConfig(optimizer="sgd"), resume=FORMATS / "adam_step3.ckpt"
        )


def test_the_checkpoint_trap_is_a_warning_and_no_verdict(mlp):
    report = om.check(mlp, om.TrainPlan({2: "all"}), CONFIG)
    assert (report.verdict, report.reasons) == ("ok", [])
    assert "saves a checkpoint" in report.warnings[0]
    assert not om.check(mlp, om.TrainPlan.last(2), CONFIG).warnings


def test_training_metadata_survives_saving_and_its_trap_is_named(mlp, tmp_path):
    config = om.TrainConfig(
        loss="sparse_cross_entropy", learning_rate=0.003, batch_size=8, epochs=4
    )
    om.save(
        om.with_train_info(mlp, om.TrainPlan({0: "all", 2: "all"}), config), tmp_path / "m.circle"
    )
    model = om.load(tmp_path / "m.circle")
    info = om.train_info(model)
    assert (info.optimizer, info.loss, info.trainable_ops) == ("adam", config.loss, (0, 2))
    assert (info.learning_rate, info.beta_2, info.batch_size, info.epochs) == (0.003, 0.999, 8, 4)
    assert "would train kernels [0, 1, 2]" in om.check(model).warnings[0]
    assert not om.check(om.with_train_info(mlp, om.TrainPlan.last(3), config)).warnings
    assert om.train_info(mlp) is None


@pytest.mark.parametrize("suffix", [".circle", ".tflite"])
def test_a_saved_model_has_both_opcode_fields_and_aligned_buffers(int8_model, tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    om.save(int8_model, path)
    content = path.read_bytes()
    assert content[4:8] == {".circle": b"CIR0", ".tflite": b"TFL3"}[suffix]
    root = SchemaModel.GetRootAs(content)
    codes = [root.OperatorCodes(i) for i in range(root.OperatorCodesLength())]
    assert {code.BuiltinCode() for code in codes} == {0, 1, 3, 4, 9, 17, 22, 25}
    assert all(code.BuiltinCode() == code.DeprecatedBuiltinCode() for code in codes)
    start = np.frombuffer(content, np.uint8).ctypes.data
    data = [root.Buffers(i).DataAsNumpy() for i in range(1, root.BuffersLength())]
    assert {(array.ctypes.data - start) % 16 for array in data} == {0}


@pytest.mark.parametrize(
    "layout",
    [
        "unsigned char model_tflite[] = {{\n  {hex}\n}};\nunsigned int model_tflite_len = 9;\n",
        '\ufeff// Gr\u00fc\u00dfe {{1, 2}}\r\n#include "m.h"\r\n'
        "namespace m {{\r\nconst int dims[] = {{1, 20}};\r\n"
        "alignas(16) const uint8_t g_model[] = {{ /* }} */ {decimal},\r\n}};\r\n}}",
    ],
)
def test_a_model_opens_from_a_c_array(mlp, tmp_path, layout):
    content = (RECORDINGS / "training" / "mlp_classifier.circle").read_bytes()
    numbers = {"hex": ", ".join(map(hex, content)), "decimal": ",".join(map(str, content))}
    (tmp_path / "model.cc").write_bytes(layout.format(**numbers).encode())
    assert buffers(om.load(tmp_path / "model.cc")) == buffers(mlp)
