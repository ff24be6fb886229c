"""Tables, sweeps and refusals speak of the layers that the user wrote."""

import json

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime.builder import GraphBuilder
from tests.converted import converted, model_path
from tests.runtime.test_layers import dense_chain, recorded
from tests.support import random_inputs

CONFIG = om.TrainConfig(epochs=1, batch_size=4, loss="mse", learning_rate=0.01)


def noise(model, count=8):
    rng = np.random.default_rng(0)
    x, size = random_inputs(rng, model, count)[0][:, 0], model.tensors[model.outputs[0]].size
    return x, rng.normal(size=(count, size)).astype("f")


def normalized():
    """A dense layer, a scale with an offset, and two kernels with weights in one layer."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x = builder.input((1, 2))
    for opcode, name, shape in (
        ("FULLY_CONNECTED", "stem/MatMul", (2, 2)),
        ("MUL", "norm/mul", 2),
        ("ADD", "norm/add", 2),
        ("FULLY_CONNECTED", "mixer/value/MatMul", (2, 2)),
        ("FULLY_CONNECTED", "mixer/attention_output/MatMul", (2, 2)),
    ):
        inputs = [x, builder.constant(rng.normal(size=shape).astype("f"))]
        inputs += [None] * (opcode == "FULLY_CONNECTED")
        x = builder.add(opcode, inputs, builder.tensor((1, 2), name=f"model/{name}"))
    return builder.build(x)


def test_the_table_of_layers_counts_as_keras_does():
    table = om.tables.layers(recorded("gru_tf_keras"), target="c").set_index("layer")
    assert table["kind"].to_dict() == {"stem": "dense", "rnn": "recurrent", "head": "dense"}
    assert table["trainable"].all()
    table = om.tables.layers(normalized(), target="c")
    assert table[["layer", "kind", "kernels", "weights", "macs"]].to_numpy().tolist() == [
        ["stem", "dense", (0,), 4, 4],
        ["norm", "scaling", (1, 2), 4, 0],
        ["mixer", "dense", (3, 4), 8, 8],
    ]
    assert om.tables.layers(normalized())["trainable"].tolist() == [True, False, True]


def test_memory_and_footprint_name_the_layers():
    model, plan = normalized(), om.TrainPlan({"norm": "all"})
    timeline = om.memory(model, plan, CONFIG, target="c").timeline
    assert timeline["layer"].tolist()[:6] == ["stem", "norm", "norm", "mixer", "mixer", "loss"]
    cost = om.footprint(model, plan, CONFIG, target="c")
    assert cost.layers["layer"].tolist() == ["stem", "norm", "mixer"]
    assert cost.layers.iloc[2, 1:].tolist() == cost.kernels.iloc[3:5, 2:-1].sum().tolist()


def test_the_command_lists_layers(capsys):
    assert main(["inspect", str(model_path("gru_f32")), "--layers", "--json"]) == 0
    assert [row["kind"] for row in json.loads(capsys.readouterr().out)] == ["recurrent", "dense"]


def test_a_sweep_gives_each_layer_one_rank():
    model = normalized()
    data = noise(model)
    table = om.sweep(model, data, data, CONFIG, target="c", search="exhaustive").table
    # Without a bias, a dense layer is frozen, whole or either half. A scaling has no halves.
    assert len(table) == 4 * 3 * 4 - 1
    by_words = table.set_index(table["plan"].map(str))
    row = by_words.loc["norm:only_bias mixer:up_half"]
    assert row["plan"].ranks == {2: "only_bias", 3: "up_half", 4: "up_half"}
    assert (row["trained_layers"], row["trained_weights"]) == (2, 6)
    for words in ("norm:only_bias mixer:up_half", "stem:lower_half norm:all"):
        run = om.train(model, data, om.TrainPlan.parse(words), CONFIG, test=data, target="c")
        assert run.scores["mse"] == by_words.loc[words, "mse"]


@pytest.mark.filterwarnings("ignore:.*untrained")
@pytest.mark.parametrize(
    ("name", "tune", "some"),
    [
        ("gru_tf_keras", False, {"rnn:all", "stem:all rnn:all head:all"}),
        ("two_way_tf_keras", False, {"bidirectional:all", "bidirectional:all head:all"}),
        (None, True, {"norm:all", "mixer:all"}),
    ],
)
def test_a_guided_sweep_offers_every_layer_by_its_name(name, tune, some):
    model = recorded(name) if name else normalized()
    data = noise(model, 4)
    result = om.sweep(model, data, data, CONFIG, target="c", tune=tune)
    assert some <= {*result.table.query("state in ('trained', 'pruned')")["plan"].map(str)}
    layers = om.tables.layers(model, target="c")["trainable"].sum()
    assert om.tables.by_layers(result)["trained_layers"].tolist() == [*range(1, layers + 1)]
    best = result.best
    run = om.train(
        model, data, om.TrainPlan.parse(str(best.plan)), best.config, test=data, target="c"
    )
    assert run.scores["mse"] == best.score


def test_as_ranks_follows_the_target():
    model, everything = converted("har_f16"), om.TrainPlan.last(0)
    assert om.as_ranks(model, everything) == om.as_ranks(model, everything, target="c")
    with pytest.raises(om.ToolkitError, match="trains no weights"):
        om.as_ranks(model, everything, target="onert-micro")
    with pytest.raises(om.ToolkitError, match="target must be"):
        om.as_ranks(model, everything, target="C")


def test_a_refusal_names_the_kernel_the_layer_and_a_remedy(tmp_path):
    model, plan = recorded("gru_tf_keras"), om.TrainPlan({"rnn": "all"})
    wanted = r"kernel 2 \(WHILE\) in layer 'rnn' calls them; target='c' trains it"
    with pytest.raises(om.ToolkitError, match=wanted):
        om.export(model, tmp_path, plan, CONFIG)
    assert om.check(model, plan, CONFIG, target="c").verdict == "ok"
    assert om.footprint(model, plan, CONFIG).verdict == "unsupported"
    (reason, *_) = om.check(normalized(), om.TrainPlan({1: "all"}), CONFIG).reasons
    assert reason.startswith("kernel 1 (MUL): onert-micro") and "(in layer 'norm'); " in reason
    nameless = om.check(dense_chain(("a", "b")), om.TrainPlan.last(0), CONFIG)
    assert nameless.reasons and "layer '" not in "".join(nameless.reasons)


def test_weights_that_two_layers_share_are_refused_with_a_remedy_that_works():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x, bias = builder.input((1, 2)), builder.constant(np.zeros(2, "f"))
    for name in ("first", "second"):
        inputs = [x, builder.constant(rng.normal(size=(2, 2)).astype("f")), bias]
        x = builder.add("FULLY_CONNECTED", inputs, builder.tensor((1, 2), name=f"m/{name}/MatMul"))
    model, plan = builder.build(x), om.TrainPlan({"second": "all"})
    (reason,) = om.check(model, plan, CONFIG, target="c").reasons
    assert "(in layer 'second'); om.prepare(model, target='c', for_training=True)" in reason
    (warning,) = om.check(model, om.TrainPlan.last(0), CONFIG, target="c").warnings
    assert "trained as one" in warning
    report = om.check(om.prepare(model, "c", for_training=True).model, plan, CONFIG, target="c")
    assert (report.verdict, report.warnings) == ("ok", ())
