"""Outputs that cannot be written, workers that die, and journals that change hands."""

import json
import os
import signal
import stat
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest

import omtoolkit as om
from omtoolkit.cli import main, training as commands
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.search import journal_v1
from scripts.networks import Network
from tests.support import RECORDINGS, ROOT

QUICK = om.TrainConfig(epochs=3, batch_size=4, learning_rate=0.01)
MLP, DATA = (str(RECORDINGS / "training" / f"mlp_classifier.{end}") for end in ("circle", "npz"))
TRAIN = ["train", MLP, "--train", DATA, "--plan", "last:2"]
SWEEP = ["sweep", MLP, "--train", DATA, "--test", DATA]
posix = pytest.mark.skipif(os.name != "posix", reason="it needs pipes and signals")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@posix
def test_a_read_only_file_and_a_pipe_are_never_replaced(mlp, tmp_path):
    (tmp_path / "kept.circle").write_text("mine")
    os.chmod("kept.circle", 0o444)  # noqa: PTH101
    os.mkfifo("pipe.circle")
    for name, message in (("kept.circle", "read-only"), ("pipe.circle", "pipe or a device")):
        with pytest.raises(om.ToolkitError, match=message):
            om.save(mlp, name, wof="weights.wof")
    assert (tmp_path / "kept.circle").read_text() == "mine"
    assert stat.S_ISFIFO((tmp_path / "pipe.circle").stat().st_mode)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept.circle", "pipe.circle"]


@pytest.mark.parametrize("bad", ["kept.png", "no/folder.png", "x" * 300 + ".png"])
@pytest.mark.parametrize(
    "words", [[*TRAIN, "--checkpoint"], *([*SWEEP, f"--{o}"] for o in ("table", "plot", "journal"))]
)
def test_every_output_is_checked_before_the_work(words, bad, monkeypatch, tmp_path):
    (tmp_path / "kept.png").touch(0o444)
    monkeypatch.setattr(commands, words[0], lambda *_, **__: pytest.fail("the work began"))
    assert main([*words, bad]) == 2


def test_a_failed_output_does_not_skip_the_others(monkeypatch, tmp_path, capsys):
    (tmp_path / "gone").mkdir()

    def train_then_lose_the_folder(*args, **options):
        (tmp_path / "gone").rmdir()
        return om.train(*args, **options)

    monkeypatch.setattr(commands, "train", train_then_lose_the_folder)
    assert main([*TRAIN, "--checkpoint", "gone/a.ckpt", "-o", "trained.circle"]) == 2
    assert om.load("trained.circle").operators and "gone/a.ckpt" in capsys.readouterr().err


def test_a_plan_of_any_length_is_read_as_text(capsys):
    om.save(_deep(70), "deep.circle")
    plan = ",".join(f"{index}:all" for index in range(70))
    assert main(["check", "deep.circle", "--plan", plan]) == 0
    assert main(["compare", "deep.circle", "y" * 300]) == main(["inspect", "~no-such-user/a"]) == 2


def _deep(layers):
    network = Network(2)
    for _ in range(layers):
        network.dense(2)
    return network.build()


@posix
@pytest.mark.parametrize("redirect", [">&-", "2>&-", "| true"])
def test_a_closed_stream_costs_no_file(redirect, tmp_path):
    words = " ".join([sys.executable, "-m", "omtoolkit", *SWEEP, "--epochs", "1", "-o", "plan.bin"])
    done = subprocess.run(f"{words} {redirect}", shell=True, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert om.TrainPlan.load("plan.bin").ranks


def test_without_a_folder_for_numbas_cache_it_compiles_anew():
    code = (
        "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
        f"import omtoolkit as om; print(om.predict(om.load({MLP!r}), [0] * 20).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(1, 5)"


def sweeping_with_workers():
    """A process that is sweeping for good, and its workers, once one of them has finished a row."""
    code = f"""
import sys, omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.search.journal import Journal
def pause(*_):
    Journal.append = lambda *_: None
    print("row", file=sys.stderr, flush=True)
    input()
Journal.append = pause
sys.exit(main({[*SWEEP, "--search", "exhaustive", "--epochs", "2000", "--n-jobs", "2"]!r}
              + ["--journal", "j", "--table", "table.csv"]))
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    parent = subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)
    assert parent.stderr.readline() == "row\n"
    children = psutil.Process(parent.pid).children()
    return parent, [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


@posix
def test_a_dead_worker_gives_one_line_and_the_table_so_far():
    parent, workers = sweeping_with_workers()
    workers[0].send_signal(signal.SIGKILL)
    _, errors = parent.communicate("\n")
    assert (parent.returncode, "Traceback" in errors, errors.count("worker died")) == (2, False, 1)
    assert {"trained", "pending"} <= set(pd.read_csv("table.csv")["state"])


@posix
def test_workers_end_with_their_parent():
    parent, workers = sweeping_with_workers()
    parent.kill()
    try:
        parent.communicate(timeout=120)  # The workers hold its pipes open for as long as they live.
    finally:
        for worker in workers:
            if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
                worker.kill()
    assert len(workers) == 2


def test_save_csv_keeps_an_index_that_has_meaning():
    counts = pd.DataFrame([[1, 2]], pd.Index(["=walk"], name="true"), ["a", "b"])
    for table, expected in (
        (counts, ["true,a,b", "'=walk,1,2"]),
        (counts.rename_axis(None), ["index,a,b", "'=walk,1,2"]),
        (counts.set_index("a"), ["a,b", "1,2"]),
        (counts.set_index("a", drop=False), ["a,b", "1,2"]),
        (counts.set_axis([7]), ["a,b", "1,2"]),
    ):
        assert om.tables.csv_text(table).split() == expected


def test_stepping_keeps_each_array_once():
    interpreter = om.Interpreter(_deep(300), [1, 1])
    interpreter.run()
    changes = sum(map(len, interpreter._values._changes.values()))
    assert changes <= 3 * len(interpreter.model.tensors)


def with_int8_front(zero_point):
    graph = GraphBuilder()
    stored = graph.tensor((1, 2), np.int8, quantization(0.01, zero_point))
    real = graph.add(
        "DEQUANTIZE", [graph.add("QUANTIZE", [graph.input((1, 2))], stored)], graph.tensor((1, 2))
    )
    inputs = [real, graph.constant(np.float32([[1, 2]])), graph.constant(np.float32([0]))]
    return graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 1))))


def as_version_1(path, model, change=lambda row: row):
    header, *rows = map(json.loads, path.read_text().splitlines())
    header |= {"version": 1, "model": journal_v1.model_digest(model)}
    path.write_text("".join(json.dumps(row) + "\n" for row in (header, *map(change, rows))))


@pytest.mark.parametrize("version", [1, 2])
def test_a_journal_knows_zero_points(tmp_path, version):
    data, path = ([[1, 1], [-1, 0.5]], [[0.5], [2]]), tmp_path / "j"
    terms = {"config": replace(QUICK, loss="mse"), "journal": path}
    first = om.sweep(with_int8_front(0), data, data, **terms)
    if version == 1:
        as_version_1(path, with_int8_front(0))
    with pytest.raises(om.ToolkitError, match="different model"):
        om.sweep(with_int8_front(100), data, data, **terms)
    assert om.sweep(with_int8_front(0), data, data, **terms).table.equals(first.table)


def test_a_version_1_journal_does_not_bring_back_a_false_accuracy(tmp_path):
    model, data = Network(1).dense(1, "NONE").build(), ([[1], [1]], [0, 1])
    terms = {"config": replace(QUICK, loss="mse"), "journal": tmp_path / "j"}
    om.sweep(model, data, data, **terms)
    as_version_1(tmp_path / "j", model, lambda r: r | {"scores": r["scores"] | {"accuracy": 1}})
    with pytest.warns(UserWarning, match="trained again"):
        assert om.sweep(model, data, data, **terms).best.scores["accuracy"] == 0.5


def test_a_journal_that_is_replaced_emptied_or_deleted(mlp, mlp_data, tmp_path):
    path, task = tmp_path / "j", (mlp, mlp_data, mlp_data)
    om.sweep(*task, replace(QUICK, learning_rate=0.02), search="last", journal="other")
    other = (tmp_path / "other").read_bytes()
    for change in (path.unlink, lambda: path.write_bytes(b""), lambda: path.write_bytes(other)):
        path.write_bytes(b"")
        sweep = om.Sweep(*task, QUICK, search="last", journal=path)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for finished, _ in enumerate(sweep):
                if not finished:
                    change()
        assert sweep.result.is_complete and len(path.read_text().splitlines()) == 4
        assert (path.read_bytes() == other) == bool(caught)
    assert "another file" in str(caught[0].message)


@pytest.mark.parametrize("line", (RECORDINGS / "resumed_peaks.jsonl").read_text().splitlines())
def test_a_checkpoint_comes_with_the_peak_of_resuming(line):
    case = json.loads(line)
    model, plan = om.load(RECORDINGS / "training" / case["model"]), om.TrainPlan.parse(case["plan"])
    config = om.TrainConfig(optimizer=case["optimizer"], batch_size=case["batch_size"], epochs=1)
    data = (RECORDINGS / "training" / case["model"]).with_suffix(".npz")
    with warnings.catch_warnings(action="ignore"):
        run = om.train(model, data, plan, config)
    with warnings.catch_warnings(record=True, action="always") as caught:
        run.save_checkpoint("a.ckpt")
    if case["peak_bytes"] == om.memory(model, plan, config).peak_bytes:
        assert not caught
    else:
        assert f"a peak of {case['peak_bytes']:,} bytes" in str(caught[0].message)


def test_metadata_comes_with_the_peak_of_the_c_api(watch):
    with pytest.warns(om.DeviceWarning, match="173,504 bytes and not 13,860"):
        om.with_train_info(watch.model, om.TrainPlan({2: "all", 7: "all"}), om.TrainConfig())
