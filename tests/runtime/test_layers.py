"""Kernels are grouped into the layers that the user wrote, and plans name those."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.layers import layers
from omtoolkit.targets import GENERATED_C
from tests.converted import converted
from tests.support import RECORDINGS, corpus

NESTED = (
    "normalization conv2d p_re_lu separable_conv2d batch_normalization_1 group_normalization "
    "max_pooling2d flatten twice head"
)


def recorded(name):
    return om.load(RECORDINGS / "layers" / f"{name}.tflite")


def layers_of(model):
    return layers(GENERATED_C.job(model).trained_form)


def ranks(model, name, rank="all"):
    return om.as_ranks(model, om.TrainPlan({name: rank})).ranks


def dense_chain(*names):
    """For each pair of names, a dense layer with the first and a TANH with the second."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x = builder.input((1, 2))
    for dense, tanh in names:
        weights = builder.constant(rng.normal(size=(2, 2)).astype("f"), name="arith.constant")
        x = builder.add("FULLY_CONNECTED", [x, weights, None], builder.tensor((1, 2), name=dense))
        x = builder.add("TANH", [x], builder.tensor((1, 2), name=tanh))
    return builder.build(x)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nested_keras3", NESTED),
        ("nested_tf_keras_int8", NESTED),
        ("two_way_tf_keras", "bidirectional head"),
        ("gru_tf_keras", "stem rnn head"),
    ],
)
def test_the_layers_are_those_that_keras_had(name, expected):
    model = recorded(name)
    found = layers_of(model)
    assert [layer.name for layer in found] == expected.split()
    assert sorted(k for layer in found for k in layer.kernels) == [*range(len(model.operators))]
    assert found == layers(GENERATED_C.program(model))


def test_a_transformer_has_eight_layers():
    model = om.load(corpus("modern/transformer_f32.tflite"))
    assert [(x.name, x.kernels[0], x.kernels[-1]) for x in layers_of(model)] == [
        ("stem", 0, 2),
        ("layer_normalization", 3, 13),
        ("multi_head_attention", 14, 30),
        ("layer_normalization_1", 31, 41),
        ("dense_1", 42, 43),
        ("dense", 44, 45),
        ("global_average_pooling1d_1", 46, 46),
        ("head", 47, 48),
    ]
    assert [*ranks(model, "query")] == [16]
    assert [*ranks(model, "layer_normalization_1")] == [40]


def test_unpacked_weights_belong_to_their_layer():
    found = {layer.name: layer.kernels for layer in layers_of(converted("har_f16"))}
    assert found["dense"] == (5, 6, 18)
    assert ranks(converted("har_f16"), "dense") == {18: "all"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([("a", "b"), ("c", "Identity")], ["kernel_0", "kernel_2"]),
        ([("net/MatMul", "net/Tanh"), ("net/MatMul_1", "net/Tanh_1")], ["kernel_0", "kernel_2"]),
        (
            [("m/a/dense/MatMul", "m/a/dense/Tanh"), ("m/b/dense/MatMul", "m/Tanh")],
            ["a/dense", "b/dense"],
        ),
        (
            [("StatefulPartitionedCall/m/fc/BiasAdd;m/fc/MatMul", "StatefulPartitionedCall:0")],
            ["fc"],
        ),
        (
            [
                (
                    "__main__.Net/torch.nn.modules.container.Sequential_body/"
                    "torch.nn.modules.linear.Linear_0;",
                    "__main__.Net;1",
                ),
                ("__main__.Net/torch.nn.modules.linear.Linear_fc_out;", "PartitionedCall:0"),
            ],
            ["body.0", "fc_out"],
        ),
        ([("/fc1/Gemm_output_0", "/Tanh_output_0"), ("/fc2/Gemm", "y")], ["fc1", "fc2"]),
    ],
)
def test_names_from_elsewhere_and_none_at_all(names, expected):
    model = dense_chain(*names)
    assert [(x.name, x.kernels) for x in layers_of(model)] == [
        (name, (2 * n, 2 * n + 1)) for n, name in enumerate(expected)
    ]
    for n, name in enumerate(expected):
        assert om.as_ranks(model, om.TrainPlan.parse(f"{name}:all")).ranks == {2 * n: "all"}


def test_a_plan_names_a_layer_or_a_part_of_one():
    model = recorded("two_blocks")
    assert [*ranks(model, "multi_head_attention")] == [12, 14, 21, 27]
    assert [*ranks(model, "multi_head_attention_1/query")] == [57]
    assert [*ranks(model, "layer_normalization")] == [10]
    with pytest.raises(om.ToolkitError, match=r"several layers.*'multi_head_attention/query'"):
        ranks(model, "query")
    with pytest.raises(om.ToolkitError, match=r"there are: .*'multi_head_attention_1' \(kernels"):
        ranks(model, "attention")
    with pytest.raises(om.ToolkitError, match="lists kernel 14 twice"):
        om.as_ranks(model, om.TrainPlan({"multi_head_attention": "all", 14: "all"}))


def test_a_rank_applies_to_each_kernel_that_has_it():
    model = recorded("nested_keras3")
    assert ranks(model, "twice") == {24: "all", 25: "all"}
    assert ranks(model, "separable_conv2d", "up_half") == {4: "only_bias", 5: "up_half"}
    assert ranks(model, "group_normalization") == {18: "all", 20: "all"}
    assert ranks(model, "group_normalization", "only_bias") == {20: "only_bias"}
    assert [*ranks(model, "base")] == [2, 3, 4, 5, 6, 7, 18, 20]
    assert [*ranks(model, "batch_normalization")] == [2], "it was folded into the convolution"
    with pytest.raises(om.ToolkitError, match="has no halves"):
        ranks(model, "p_re_lu", "up_half")


def test_last_n_leaves_scales_offsets_and_slopes_alone():
    plan = om.as_ranks(recorded("nested_keras3"), om.TrainPlan.last(0))
    assert [*plan.ranks] == [2, 4, 5, 24, 25, 26]


def test_the_counts_of_a_normalizations_statistics_are_no_scale():
    assert [*ranks(recorded("nested_tf_keras_int8"), "group_normalization")] == [20, 23]
