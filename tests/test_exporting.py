"""What om.export checks, what its self-test catches, and what else it puts into firmware."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from scripts.networks import Network
from tests.support import assert_agrees, program_named
from tests.targets.c.firmware import Firmware
from tests.targets.c.sanitized import STRICT, run

MODEL, PLAN = Network(8).dense(6).classify(4), om.TrainPlan.last(0)
DATA = np.random.default_rng(0).normal(size=(32, 8)).astype("f"), np.arange(32) % 4


def saturated():
    """Noise makes its softmax exactly 0 and 1."""
    weights = MODEL.tensors[MODEL.operators[1].inputs[1]]
    return MODEL.with_constants({weights.index: weights.data * 1e4})


def self_test(folder):
    run(program_named("cc"), *STRICT, *folder.glob("*.c"), "-lm", "-o", folder / "net")
    return subprocess.run([folder / "net"], capture_output=True, text=True, check=False).stdout


@pytest.mark.filterwarnings("ignore:the self-test cannot check training")
@pytest.mark.parametrize("model", [MODEL, saturated()], ids=["plain", "saturated"])
@pytest.mark.parametrize(
    ("right", "change"),
    [
        ({}, {"learning_rate": 1e-20}),
        ({}, {"learning_rate": 1.1e-3}),
        ({}, {"beta_1": 0.8}),
        ({}, {"batch_size": 2}),
        ({"optimizer": "sgd"}, {"learning_rate": 1e-20}),
        ({"optimizer": "sgd", "batch_size": 1}, {"learning_rate": 0.9e-3}),
    ],
)
def test_the_self_test_fails_if_training_does_something_else(tmp_path, model, right, change):
    config = om.TrainConfig(**right)
    om.export(model, tmp_path / "right", PLAN, config, target="c")
    om.export(model, tmp_path / "wrong", PLAN, replace(config, **change), target="c")
    (tmp_path / "wrong/net_selftest.c").write_text((tmp_path / "right/net_selftest.c").read_text())
    assert "passed" in self_test(tmp_path / "right")
    assert self_test(tmp_path / "wrong") == "check 3 of the self-test failed\n"


def test_and_if_one_layer_learns_nothing(tmp_path):
    om.export(MODEL, tmp_path, PLAN, om.TrainConfig(learning_rate=1e-5), target="c")
    source = (tmp_path / "net.c").read_text()
    (tmp_path / "net.c").write_text(re.sub(r"    (backward_0\(state.*;)", r"if (0) \1", source))
    assert self_test(tmp_path) == "check 3 of the self-test failed\n"


def test_onert_micros_self_test_looks_at_the_weights_that_training_changes(tmp_path):
    config, plan = (
        om.TrainConfig(optimizer="sgd", learning_rate=0.1, epochs=1),
        om.TrainPlan({1: "all"}),
    )
    om.export(MODEL, tmp_path, plan, config, data=DATA)
    text = (tmp_path / "net_selftest.cpp").read_text()

    def table(name):
        body = re.search(rf" {name}\[\d+\] = \{{(.*?),?\s*\}};", text, re.DOTALL)[1]
        return np.array(body.replace("f", "").split(","), float)

    seen = DATA[0][:4], table("targets").reshape(4, 4)
    trained = om.train(MODEL, seen, plan, config).model
    (initial,) = re.findall(
        r"initial_weights\[\] = \{(.*?)\}", (tmp_path / "net.cpp").read_text(), re.S
    )
    content = bytes(int(word, 0) for word in re.findall(r"\w+", initial))
    before = np.frombuffer(content, "<f4")[table("probe_offsets").astype(int) // 4]
    indexes = MODEL.operators[1].inputs[1:]
    old, new = (np.hstack([m.tensors[i].data.ravel() for i in indexes]) for m in (MODEL, trained))
    assert len(before) == 6 and (abs(table("probe_values") - before) > table("probe_margins")).all()
    for first, value in zip(before, table("probe_values"), strict=True):
        assert np.isclose(new[old == first], value).any()


def test_a_self_test_that_cannot_check_training_is_named(tmp_path):
    config = om.TrainConfig(learning_rate=1e-20)
    with pytest.warns(om.DeviceWarning, match="the self-test cannot check training"):
        om.export(
            MODEL.with_constants({2: np.ones(6, "f")}),
            tmp_path,
            om.TrainPlan({0: "all"}),
            config,
            target="c",
        )
    assert "checks only the outputs" in (tmp_path / "README_net.md").read_text()


@pytest.mark.parametrize("target", ["c", "onert-micro"])
@pytest.mark.filterwarnings("ignore:the self-test cannot check training")
def test_a_rate_that_diverges_on_the_data_is_refused_unless_forced(tmp_path, target):
    task = (MODEL, tmp_path, om.TrainPlan({1: "all"}), om.TrainConfig(learning_rate=1e6))
    with pytest.raises(om.ToolkitError, match=r"diverges on the data at a learning_rate of 1e\+06"):
        om.export(*task, target=target, data=DATA)
    assert not [*tmp_path.iterdir()]
    with pytest.warns(om.DeviceWarning, match="diverges on the data"):
        om.export(*task, target=target, data=DATA, force=True)


def test_firmware_starts_from_what_a_board_saved_or_a_run_learned(tmp_path, watch, int8_model):
    plan, config = (
        om.TrainPlan({3: "up_half", 8: "all"}),
        om.TrainConfig(batch_size=4, epochs=1, learning_rate=0.02),
    )
    x, y = om.quantize_input(int8_model, watch.train[0][:8]), watch.train[1][:8]
    board = Firmware(tmp_path / "board", int8_model, plan, config)
    saved, *learned = board.train(x, y).save().predict(x).results()[len(x) :]
    (tmp_path / "saved.bin").write_bytes(saved.tobytes())
    run_ = om.train(int8_model, (watch.train[0][:8], y), plan, config, target="c")
    for number, start in enumerate((saved.tobytes(), tmp_path / "saved.bin", run_)):
        again = Firmware(tmp_path / str(number), int8_model, plan, config, start_from=start)
        assert again.header == board.header
        *first, error = again.predict(x).load(saved).results()
        assert_agrees(first, learned)
        assert error == 0 and "passed" in self_test(again.folder)
    assert not np.allclose(board.predict(x).results(), learned, atol=1e-3)
    with pytest.raises(om.ToolkitError, match="start_from: this is no run of the same model and"):
        om.export(int8_model, tmp_path, om.TrainPlan({8: "all"}), target="c", start_from=run_)
    with pytest.raises(om.ToolkitError, match="start_from needs target='c' and the plan"):
        om.export(int8_model, tmp_path, target="c", start_from=run_)
    words = ["export", om.examples.WATCH_FOLDER / "residual_int8.circle", tmp_path / "cli"]
    words += [
        "--target=c",
        "--plan=3:up_half,8:all",
        "--batch-size=4",
        "--epochs=1",
        "--learning-rate=0.02",
    ]
    assert main([*map(str, words), f"--start-from={tmp_path / 'saved.bin'}"]) == 0
    assert (tmp_path / "cli/net.c").read_text() == (tmp_path / "1/net.c").read_text()


def test_class_names_reach_the_header_as_they_are(tmp_path):
    names = ['say "hi"\\', "über??/", "*/ %s\n1", "4"]
    om.export(MODEL, tmp_path, target="c", class_names=names)
    (tmp_path / "use.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nconst char *names[] = NET_CLASS_NAMES;\n'
        'int main(void) { for (int i = 0; i < 4; i++) printf("%s|", names[i]); return 0; }\n'
    )
    run(program_named("cc"), *STRICT, "use.c", "-o", "use", cwd=tmp_path)
    assert run(tmp_path / "use").decode().split("|")[:-1] == names
    data = replace(om.load_data(MODEL, *DATA), classes=("a", "b", "c", "d"))
    om.export(MODEL, tmp_path, data=data)
    assert re.findall(r'"(\w)", \\', (tmp_path / "net.h").read_text()) == [*"abcd"]
    with pytest.raises(om.ToolkitError, match="class_names must be a list of 4 names"):
        om.export(MODEL, tmp_path, class_names="abcd")


def test_an_export_replaces_an_earlier_one_of_its_name_and_nothing_else(tmp_path):
    (tmp_path / "notes.c").write_text("mine")
    other = om.export(MODEL, tmp_path, target="c", name="other")
    om.export(MODEL, tmp_path)
    written = om.export(MODEL, tmp_path, target="c")
    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {*written, *other, tmp_path / "notes.c"}
