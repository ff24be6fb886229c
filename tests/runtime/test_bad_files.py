"""Whatever is in a file, the user gets a result or one ToolkitError."""

import contextlib
import os
import warnings
from dataclasses import replace
from functools import cache

import flatbuffers
import numpy as np
import pytest
from circle_schema.v0_10.circle.Model import ModelT
from hypothesis import HealthCheck, given, settings, strategies as st

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.host.samples import random_sample
from tests.runtime.ops.cases.control import counting_loop
from tests.runtime.ops.harness import recipes
from tests.support import RECORDINGS

FORMATS = RECORDINGS / "formats"
ALL = om.TrainPlan.last(0)
ONE_EPOCH = om.TrainConfig(epochs=1)
SMALL = om.Limits(tensor_elements=2**16, unfolded_elements=2**18, while_iterations=20)

mutations = st.lists(
    st.tuples(st.integers(0, 2**30), st.integers(0, 255) | st.sampled_from([0, 1, 127, 128, 255])),
    min_size=1,
    max_size=4,
)
fuzzed = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def mutated(content, changes, cut=None):
    damaged = bytearray(content)
    for place, value in changes:
        damaged[place % len(damaged)] = value
    return bytes(damaged[: None if cut is None else cut % len(damaged)])


@contextlib.contextmanager
def at_worst_refused():
    with contextlib.suppress(om.ToolkitError), warnings.catch_warnings(action="ignore"):
        yield


@cache
def small_models():
    models = [recipe.case(recipe.rng(0)).model for recipe in recipes()]
    models += [om.load(RECORDINGS / "training" / "ds_cnn.circle")] * 20
    return [serialize_model(model) for model in models]


def use(model, folder):
    om.check(model), repr(om.memory(model)), model._repr_html_(), om.tables.tensors(model)
    with at_worst_refused():
        om.check(model, ALL), om.memory(model, ALL).timeline
    with at_worst_refused():
        om.predict(model, *(random_sample(model.tensors[index]) for index in model.inputs))
    om.save(model, folder / "again.tflite")


@settings(fuzzed, max_examples=10 * settings().max_examples)
@given(st.integers(0, 2**30), mutations)
def test_a_mutated_model(tmp_path, choice, changes):
    path = tmp_path / "model.circle"
    path.write_bytes(mutated(small_models()[choice % len(small_models())], changes))
    with at_worst_refused():
        use(om.load(path, limits=SMALL), tmp_path)


@pytest.fixture
def readers(mlp, mlp_data, tmp_path):
    """For each kind of file: a good one's bytes, and what reads it."""

    def sweep(path):
        return om.sweep(mlp, mlp_data, mlp_data, ONE_EPOCH, search="last", journal=path).table

    def metadata(path):
        return om.check(replace(mlp, metadata={"CIRCLE_TRAINING": path.read_bytes()}))

    sweep(tmp_path / "good.jsonl")
    np.savez_compressed(tmp_path / "good.npz", x=mlp_data[0][:2], y=mlp_data[1][:2])
    np.save(tmp_path / "good.npy", mlp_data[0][:1])
    table = "label," + ",".join("abcdefghijkmnopqrstu") + ("\n1" + ",0.5" * 20) * 2
    return {
        ".circle": ((RECORDINGS / "training" / "mlp_classifier.circle").read_bytes(), om.load),
        ".wof": (
            (FORMATS / "weights.wof").read_bytes(),
            lambda path: om.load(FORMATS / "without_weights.circle", wof=path),
        ),
        ".bin": (
            (FORMATS / "plan.bin").read_bytes(),
            lambda p: om.check(mlp, om.TrainPlan.load(p)),
        ),
        ".ckpt": (
            (FORMATS / "adam_step3.ckpt").read_bytes(),
            lambda path: om.train(mlp, mlp_data, ALL, ONE_EPOCH, resume=path),
        ),
        ".jsonl": ((tmp_path / "good.jsonl").read_bytes(), sweep),
        ".info": (om.with_train_info(mlp, ALL, ONE_EPOCH).metadata["CIRCLE_TRAINING"], metadata),
        ".npz": ((tmp_path / "good.npz").read_bytes(), lambda path: om.load_data(mlp, path)),
        ".npy": ((tmp_path / "good.npy").read_bytes(), lambda path: om.load_data(mlp, path)),
        ".csv": (table.encode(), lambda path: om.load_data(mlp, path)),
    }


OWN_FORMATS = [".circle", ".wof", ".bin", ".ckpt", ".jsonl"]


@pytest.mark.parametrize("suffix", [*OWN_FORMATS, ".info", ".npz", ".npy", ".csv"])
@fuzzed
@given(changes=mutations, cut=st.none() | st.integers(0, 2**30), in_header=st.booleans())
def test_a_mutated_file(readers, tmp_path, suffix, changes, cut, in_header):
    content, read = readers[suffix]
    changes = [(place % 80 if in_header else place, value) for place, value in changes]
    (tmp_path / f"bad{suffix}").write_bytes(mutated(content, changes, cut))
    with at_worst_refused():
        read(tmp_path / f"bad{suffix}")


@pytest.mark.parametrize("suffix", OWN_FORMATS)
def test_an_empty_truncated_missing_or_wrong_kind_of_file_is_named(readers, tmp_path, suffix):
    content, read = readers[suffix]
    path = tmp_path / f"bad{suffix}"
    lengths = (1, 3, 9, 13, 30) if suffix == ".jsonl" else (0, 1, 3, 9, len(content) // 2)
    others = [readers[other][0] for other in OWN_FORMATS if other != suffix]
    for bad in (*(content[:length] for length in lengths), *others):
        path.write_bytes(bad)
        with pytest.raises(om.ToolkitError, match=path.name):
            read(path)
        assert path.read_bytes() == bad
    with pytest.raises(om.ToolkitError, match="nowhere"):
        read(tmp_path / "nowhere" / path.name)


def test_weight_files_and_checkpoints_are_told_apart(readers):
    with pytest.raises(
        om.ToolkitError, match=r"a checkpoint, not a weight-only file .the two share"
    ):
        readers[".wof"][1](FORMATS / "adam_step3.ckpt")
    with pytest.raises(
        om.ToolkitError, match=r"a weight-only file, not a checkpoint .the two share"
    ):
        readers[".ckpt"][1](FORMATS / "weights.wof")


def test_a_buffer_beyond_the_file_with_an_absurd_size(mlp, tmp_path):
    record = ModelT.InitFromPackedBuf(serialize_model(mlp))
    record.buffers[1].offset, record.buffers[1].size = 16, 2**63 + 5
    builder = flatbuffers.Builder()
    builder.Finish(record.Pack(builder), b"CIR0")
    (tmp_path / "bad.circle").write_bytes(builder.Output())
    with pytest.raises(om.ToolkitError, match="truncated or damaged"):
        om.load(tmp_path / "bad.circle")


def with_operator(model, index, **changes):
    operators = list(model.operators)
    operators[index] = replace(operators[index], **changes)
    return replace(model, graphs=(replace(model.graphs[0], operators=tuple(operators)),))


def with_tensor(model, index, **changes):
    return model.with_tensors({index: replace(model.tensors[index], **changes)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: with_operator(m, 0, inputs=(0, 1, 999)), "kernel 0 .* tensor 999"),
        (
            lambda m: with_operator(m, 0, options={**m.operators[0].options, "stride_w": 0}),
            "stride_w is 0",
        ),
        (lambda m: with_operator(m, 1, inputs=m.outputs), "before it is written"),
        (lambda m: with_tensor(m, 1, buffer=b"1234"), "has 4 bytes of data"),
        (lambda m: with_tensor(m, 3, shape=(1, 48, 5, 8)), "computes 1x48x4x8"),
        (lambda m: with_tensor(m, 3, shape=(1, -48, 4, 8)), "impossible shape"),
        (lambda m: with_tensor(m, 0, shape=(2**30, 2**30)), r"om.Limits\(tensor_elements"),
    ],
)
def test_damage_is_named(watch, tmp_path, damage, message):
    (tmp_path / "bad.circle").write_bytes(serialize_model(damage(watch.model)))
    with pytest.raises(om.ToolkitError, match=f"bad.circle: .*{message}"):
        om.load(tmp_path / "bad.circle")


@pytest.mark.parametrize(
    "limit", ["file_bytes", "tensor_elements", "unfolded_elements", "tensors", "kernels"]
)
def test_limits_refuse_and_can_be_raised(limit):
    path = om.examples.WATCH_FOLDER / "model.circle"
    with pytest.raises(om.ToolkitError, match=f"--limit {limit}="):
        om.load(path, limits=om.Limits(**{limit: 5}))
    assert om.load(path, limits=om.Limits(**{limit: 10**6})).operators


def test_a_loop_that_does_not_end_is_stopped():
    model = replace(counting_loop(np.float32, 1000), limits=om.Limits(while_iterations=50))
    with pytest.raises(om.ToolkitError, match=r"kernel 0 .WHILE.: 51 iterations"):
        om.predict(model, np.zeros(2), [0], np.zeros(3))


def test_subgraphs_may_not_call_themselves_or_nest_too_deep(tmp_path):
    def looping(condition, body):
        graph = GraphBuilder()
        options = {"cond_subgraph_index": condition, "body_subgraph_index": body}
        return graph, graph.add(
            "WHILE", [graph.input((1,), bool)], graph.tensor((1,), bool), **options
        )

    def nested(bodies):
        leaf = GraphBuilder()
        leaf_graph = leaf.graph(
            leaf.add("LOGICAL_NOT", [leaf.input((1,), bool)], leaf.tensor((1,), bool))
        )
        (main, output), *inner = (looping(1, body) for body in bodies)
        model = main.build(output, subgraphs=[leaf_graph, *(g.graph(out) for g, out in inner)])
        (tmp_path / "nested.circle").write_bytes(serialize_model(model))
        return tmp_path / "nested.circle"

    with pytest.raises(om.ToolkitError, match="its own caller"):
        om.load(nested([2, 2]))
    with pytest.raises(om.ToolkitError, match="subgraph_depth"):
        om.load(nested([*range(2, 12), 1]))
    assert om.load(nested([*range(2, 12), 1]), limits=om.Limits(subgraph_depth=12)).operators


def test_a_failed_write_leaves_the_old_file_and_no_litter(mlp, tmp_path, monkeypatch):
    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.circle").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(om.ToolkitError, match=r"model\.circle: No space"):
        om.save(mlp, tmp_path / "model.circle")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
