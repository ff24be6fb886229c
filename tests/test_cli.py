import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.cli.serving import copy_notebooks
from tests.support import RECORDINGS, ROOT, needs_emulator

WATCH = om.examples.WATCH_FOLDER
MODEL, INT8 = WATCH / "model.circle", WATCH / "residual_int8.circle"
TRAIN, TEST = (
    [WATCH / f"{split}_{part}.bin" for part in ("input", "target")] for split in ("train", "test")
)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, exits=0):
        status = main([str(word) for word in words])
        output = capsys.readouterr()
        assert status == exits, output
        assert "%|" not in output.err  # No progress bar, since this is no terminal.
        return output.err if exits == 2 else output.out

    return call


def test_importing_leaves_the_heavy_libraries_alone():
    heavy = "{'pandas', 'matplotlib', 'ipywidgets', 'numba', 'joblib'}"
    code = f"import sys, omtoolkit.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_version():
    printed = subprocess.check_output([sys.executable, "-m", "omtoolkit", "--version"], text=True)
    assert printed.split() == ["omtoolkit", om.__version__]


def test_demo(cli, tmp_path):
    printed, folder = cli("demo", "--search", "guided"), tmp_path / "omtoolkit-demo"
    assert "'2:all 7:all' at 13,860 bytes of peak" in printed
    for figure in ("accuracy", "all RAM (bytes)", "flash (bytes)", "instructions a sample"):
        (line,) = (line for line in printed.splitlines() if line.startswith(figure))
        assert len(line.removeprefix(figure).split()) == 2
    assert "a new user can expect" in printed
    assert "net_learn" in (folder / "firmware-learner" / "net.h").read_text()
    assert len(pd.read_csv(folder / "users.csv")) == 10
    assert (folder / "firmware-c" / "net.c").exists()
    assert (folder / "firmware-onert-micro" / "net.cpp").exists()
    assert om.TrainPlan.load(folder / "plan.bin").ranks == {2: "all", 7: "all"}
    assert (folder / "accuracy_vs_ram.png").read_bytes().startswith(b"\x89PNG")


def test_footprint(cli):
    job = (MODEL, "--plan", "fc7:all", "--batch-size", 1, "--target", "c")
    figures = json.loads(cli("footprint", *job, "--json"))
    rows = [row for row in figures["table"] if row["figure"] == "RAM"]
    assert figures["ram_bytes"] == rows[-1]["value"] == sum(row["value"] for row in rows[:-1])
    assert "it fits" in cli("footprint", *job, "--ram-bytes", figures["ram_bytes"])
    assert "1 byte over" in cli("footprint", *job, "--ram-bytes", figures["ram_bytes"] - 1, exits=1)
    assert len(pd.read_csv(io.StringIO(cli("footprint", INT8, "--kernels", "--csv")))) == 10


def test_emulate(cli):
    needs_emulator()
    job = (MODEL, "--plan", "7", "--epochs", 1)
    seen = json.loads(cli("emulate", *job, "--data", *TRAIN, "--samples", 4, "--json"))
    assert (seen["basis"], seen["equals_toolkit"]) == ("emulated", True)
    assert "equal the toolkit's" in cli("emulate", INT8, "--core", "cortex-m3")
    assert "--data" in cli("emulate", *job, exits=2)
    assert "limit of 1,000 " in cli("emulate", INT8, "--max-instructions", 1000, exits=2)


def test_a_sweep_for_a_board_with_old_data(cli):
    data = ("--train", *TRAIN, "--test", *TEST, "--keep", *TEST, "--max-drop", 1)
    terms = ("--search", "last", "--epochs", 1, "--ram-bytes", 150_000, "--csv")
    table = pd.read_csv(io.StringIO(cli("sweep", MODEL, *data, *terms))).query("state == 'trained'")
    assert 0 < table["ram_bytes"].max() <= 150_000
    assert table["keep_accuracy"].tolist() == table["accuracy"].tolist()


def test_inspect(cli):
    assert "DEPTHWISE_CONV_2D" in cli("inspect", INT8)
    assert json.loads(cli("inspect", INT8, "--json"))[4]["producers"] == "3, 1"
    assert json.loads(cli("inspect", MODEL, "--json"))[0]["macs"] == 48 * 4 * 8 * 9
    assert (
        len(pd.read_csv(io.StringIO(cli("inspect", INT8, "--kernel", 0, "--channels", "--csv"))))
        == 12
    )
    fields = {
        row["field"]: row["value"]
        for row in json.loads(cli("inspect", INT8, "--kernel", 0, "--json"))
    }
    assert fields["padding_values"] == {
        "width": 1,
        "height": 1,
        "width_offset": 0,
        "height_offset": 0,
    }
    assert "weights_1" in cli("inspect", INT8, "--tensors")


def test_run(cli, watch, int8_model):
    assert "--quantize" in cli("run", INT8, TEST[0], exits=2)
    cli("run", INT8, TEST[0], "--quantize", "-o", "y.npy")
    expected = om.predict(int8_model, om.quantize_input(int8_model, watch.test[0]))
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)
    printed = json.loads(cli("run", MODEL, TEST[0], "--json"))["output0"]
    np.testing.assert_array_equal(np.float32(printed), om.predict(watch.model, watch.test[0]))
    assert len(cli("run", MODEL, TEST[0], "--csv").splitlines()) == 513


def test_check(cli):
    assert json.loads(cli("check", MODEL, "--plan", "2,7", "--json"))["peak_bytes"] == 13_860
    assert "kernel 2 (CONV_2D)" in cli("check", MODEL, "--plan", "last:0", exits=1)


def test_convert(cli, watch):
    cli("convert", MODEL, "graph.circle", "--split", "weights.wof")
    cli("convert", "graph.circle", "whole.tflite", "--wof", "weights.wof")
    assert om.load("whole.tflite").tensors[1].buffer == watch.model.tensors[1].buffer
    assert "in use as an input" in cli("convert", "whole.tflite", "./whole.tflite", exits=2)


def test_train_and_resume(cli):
    common = ("train", MODEL, "--train", *TRAIN, "--plan", "last:2", "--checkpoint", "c.ckpt")
    cli(*common, "--epochs", 2, "-o", "straight.circle")
    cli(*common, "--epochs", 1)
    history = cli(*common, "--epochs", 1, "--resume", "c.ckpt", "-o", "resumed.circle", "--json")
    assert json.loads(history)[0]["step"] == 32
    straight, resumed = (om.load(f"{name}.circle").tensors for name in ("straight", "resumed"))
    assert [tensor.buffer for tensor in straight] == [tensor.buffer for tensor in resumed]


def test_sweep(cli):
    task = ("sweep", MODEL, "--train", *TRAIN, "--test", *TEST, "--search", "last", "--epochs", 2)
    rows = json.loads(cli(*task, "--budget", 10_000, "--json", "-o", "plan.h", "--table", "t.csv"))
    assert (rows[0]["plan"], rows[0]["peak_bytes"]) == ("last 2", 9_108)
    assert om.TrainPlan.load("plan.h").ranks == {7: "all"}
    assert len(pd.read_csv("t.csv")) == 9


def test_configure_with_and_without_the_weight_file(cli, watch):
    om.save(watch.model, "graph.circle", wof="weights.wof")
    for position, model in enumerate(([MODEL], ["graph.circle", "weights.wof"])):
        printed = cli("configure", *model, position, *TRAIN, *TEST, 128, 64, "--epochs", 2)
        assert "accuracy" in printed
    assert om.TrainPlan.load("0") == om.TrainPlan.load("1")
    forgot_output = ("configure", MODEL, "weights.wof", *TRAIN, *TEST, 9, 9)
    assert "may not take the place" in cli(*forgot_output, exits=2)
    assert "has no data" in cli("check", "graph.circle", exits=1)
    assert "2,000 samples" in cli("configure", MODEL, "p", *TRAIN, *TEST, 2000, 64, exits=2)


def test_validate(cli):
    options = ("--type=QASYMM8", "--channels=2", "--OFM", 3, "--padding_mode=Same", "--stride_x=2")
    assert "0 of 135 elements" in cli("validate", "conv", *options, "--save", "layer.tflite")
    assert om.params(om.load("layer.tflite"), 0).stride_width == 2
    assert "PASS" in cli("validate", "fully-connected", "--input_range_low", -4, "--num_outputs", 5)
    np.save("zeros.npy", np.zeros((7, 7)))
    assert "FAIL" in cli("validate", "depthwise", "--reference_image", "zeros.npy", exits=1)


def test_compare(cli, int8_model, int8_input):
    run = om.Interpreter(int8_model, int8_input, runtime=om.Arithmetic(rounding="single"))
    run.run()
    np.savez("dump.npz", input=int8_input, kernel_0=run.tensor(int8_model.operators[0].outputs[0]))
    assert (
        "single rounding"
        in json.loads(cli("compare", INT8, "dump.npz", "--json", exits=1))["causes"]
    )
    assert "no kernel diverges" in cli("compare", INT8, "dump.npz", "--rounding", "single")


@pytest.mark.parametrize(
    "words",
    [
        ("inspect", "absent.circle"),
        ("inspect", RECORDINGS / "formats" / "plan.bin"),
        ("inspect", MODEL, "--limit", "kernels=2"),
        ("inspect", MODEL, "--colour"),
        ("check", MODEL, "--plan", "seven"),
        ("validate", "conv", "--stride_x=0"),
        ("validate", "conv", "--type=F64"),
        ("validate", "conv", "--width=wide"),
        ("validate",),
        ("configure", MODEL, "out.bin"),
        ("sweep", MODEL, "--train", *TRAIN, "--test", *TEST, "-o", "absent/plan.bin"),
        ("dashboard", "absent.circle"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(cli, words):
    assert len(cli(*words, exits=2).splitlines()) == 1


def test_the_traceback_is_behind_a_flag():
    with pytest.raises(om.ToolkitError):
        main(["inspect", "absent.circle", "--traceback"])


def test_an_edited_notebook_is_never_overwritten(tmp_path):
    first, second, *_ = copies = copy_notebooks(tmp_path)
    assert len(copies) == len(list((ROOT / "notebooks").glob("*.ipynb")))
    first.write_text("mine")
    second.unlink()
    copy_notebooks(tmp_path)
    assert (first.read_text(), second.exists()) == ("mine", True)
