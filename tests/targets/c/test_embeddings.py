"""Tables whose rows are picked by ids, and weights that several kernels share."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.support import RECORDINGS, assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.typed_tasks import EMBEDDING_PLANS, embedding_model, embedding_task

FAR_IDS = np.float32([[-1, 9, 2**31 - 128, -(2**31), 4]])


def test_an_id_out_of_range_takes_the_nearest_row_in_c_and_in_its_preset(tmp_path):
    graph, table = GraphBuilder(), np.arange(18, dtype="f").reshape(9, 2)
    ids = graph.add("CAST", [graph.input((1, 5))], graph.tensor((1, 5), np.int32))
    model = graph.build(graph.add("GATHER", [graph.constant(table), ids], graph.tensor((1, 5, 2))))
    nearest = table[[0, 8, 8, 0, 4]]
    assert_agrees(Firmware(tmp_path, model).predict(FAR_IDS).results()[0], nearest.ravel())
    with pytest.warns(UserWarning, match="index -1 is out of range, so the nearest"):
        assert_agrees(om.predict(model, FAR_IDS, runtime="tflite-micro"), nearest)


def training_case(folder, name):
    model, data, plan, config = embedding_task(name)
    return Firmware(folder, model, plan, config), data


@pytest.mark.parametrize("name", EMBEDDING_PLANS)
def test_a_table_trains_as_in_the_toolkit(built_together, name):
    assert_trains_as_the_toolkit(*built_together(training_case))


def test_one_step_moves_each_row_once_for_each_time_that_it_is_picked():
    graph, table = GraphBuilder(), np.zeros((4, 2), "f")
    inputs = [graph.constant(table), graph.input((1, 3), np.int32)]
    model = graph.build(graph.add("GATHER", inputs, graph.tensor((1, 3, 2))))
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=3, batch_size=1, epochs=1)
    data = np.int32([[2, 0, 2]]), np.ones((1, 3, 2), "f")
    run = om.train(model, data, om.TrainPlan({0: "all"}), config, target="c")
    assert_agrees(run.model.tensors[0].data, [[1, 1], [0, 0], [2, 2], [0, 0]])


def test_the_frozen_rows_of_an_int8_table_stay_int8(tmp_path):
    model = embedding_model(quantization(0.02, 7))
    om.export(model, tmp_path, om.TrainPlan({1: "up_half"}), om.TrainConfig(loss="mse"), target="c")
    assert "static const int8_t embeddings_1[15]" in (tmp_path / "net.c").read_text()


def shared_case(folder, batch_size):
    model = om.load(RECORDINGS / "converted" / "time_distributed.tflite")
    plan = om.TrainPlan(dict.fromkeys(range(5, 9), "all"))
    config = om.TrainConfig(optimizer="sgd", learning_rate=0.5, batch_size=batch_size, epochs=1)
    return (Firmware(folder, model, plan, config),)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_time_distributed_trains_its_one_set_of_weights(built_together, batch_size):
    x = np.random.default_rng(0).normal(size=(4, 4, 3)).astype("f")
    assert_trains_as_the_toolkit(*built_together(shared_case), (x, np.arange(4) % 3))
