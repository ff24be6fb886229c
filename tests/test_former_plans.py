"""What was stored while "all" and last-n plans left loops and embeddings alone still opens."""

import shutil

import numpy as np
import pytest

import omtoolkit as om
from tests.converted import converted, samples
from tests.support import RECORDINGS, assert_agrees

STATE = RECORDINGS / "formats" / "gru_all_state_v1.bin"
CHECKPOINT = RECORDINGS / "formats" / "gru_all_step2.ckpt"
MODEL, DATA = converted("gru_f32"), samples("gru_f32", "train", 8)
ALL, HEAD = om.TrainPlan.last(0), om.TrainPlan({3: "all"})
CONFIG = om.TrainConfig(epochs=1, batch_size=4)


def outputs(model):
    return om.predict(model, DATA[0], runtime="tflite-micro")


def loop_weights(model):
    return [tensor.buffer for graph in model.graphs[1:] for tensor in graph.tensors]


def test_a_saved_state_is_read_by_what_its_plan_meant():
    assert om.as_ranks(MODEL, ALL).ranks == {1: "all", 3: "all"}
    expected = om.train(MODEL, DATA, HEAD, CONFIG, target="c").model
    for plan in (ALL, HEAD, om.TrainPlan.last(4)):
        loaded = om.load_state(MODEL, STATE, plan, CONFIG)
        assert_agrees(outputs(loaded), outputs(expected), 1e-5)
    assert np.abs(outputs(MODEL) - outputs(expected)).max() > 1e-3
    for plan, config in ((ALL, om.TrainConfig(optimizer="sgd")), (om.as_ranks(MODEL, ALL), CONFIG)):
        with pytest.raises(om.ToolkitError, match="saved for another model, plan or optimizer"):
            om.load_state(MODEL, STATE, plan, config)


def test_new_firmware_starts_from_it_and_says_what_changed(tmp_path):
    def source(**options):
        om.export(MODEL, tmp_path, ALL, CONFIG, target="c", **options)
        return (tmp_path / "net.c").read_text()

    with pytest.warns(UserWarning, match="saved when 'all' meant the plan '3:all'"):
        assert source(start_from=STATE) != source()


def test_a_checkpoint_resumes_and_the_loop_joins_in():
    run = om.train(MODEL, DATA, ALL, CONFIG, target="c", resume=CHECKPOINT)
    before = om.train(MODEL, DATA, HEAD, CONFIG, target="c", test=DATA)
    resumed = om.Training(MODEL, DATA, ALL, CONFIG, target="c", resume=CHECKPOINT, test=DATA)
    assert resumed.run.untrained == pytest.approx(before.scores, abs=1e-5)
    assert run.step == 4
    assert loop_weights(run.model) != loop_weights(before.model)
    with pytest.raises(om.ToolkitError, match="lacks tensors"):
        om.train(MODEL, DATA, om.as_ranks(MODEL, ALL), CONFIG, target="c", resume=CHECKPOINT)


def test_a_journal_serves_only_the_plans_that_train_the_same(tmp_path):
    journal = shutil.copy(RECORDINGS / "gru_journal_v2.jsonl", tmp_path)
    result = om.sweep(MODEL, DATA, DATA, CONFIG, target="c", search="last", journal=journal)
    scores = result.table.query("state == 'trained'").groupby("trained_layers")["cross_entropy"]
    assert scores.unique()[1].tolist() == [1.9784688279032707]
    assert scores.max()[2] < scores.min()[1]
    assert len((tmp_path / "gru_journal_v2.jsonl").read_text().splitlines()) == 3
