"""Streaming models in generated C, against TFLite Micro over many consecutive calls."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.model import Model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from tests.runtime.ops.cases.variables import handle
from tests.runtime.test_streaming import CHANNELS, FEATURES, wake_word
from tests.support import RECORDINGS, assert_agrees, random_inputs, tflite_micro_outputs
from tests.targets.c.firmware import Firmware

CALLS = 30


def shuffled_accesses(seed: int) -> Model:
    """Reads, assignments and arithmetic in any order, on values that may be long out of date."""
    rng, main, start = np.random.default_rng(seed), GraphBuilder(), GraphBuilder()
    names, values = "abc", [main.input((1, 3))]
    main.add("CALL_ONCE", [], init_subgraph_index=1)
    for name in names[:2]:
        first = start.constant(rng.normal(size=(1, 3)).astype("f"))
        start.add("ASSIGN_VARIABLE", [handle(start, name), first])
    handles = [handle(main, name) for name in (*names, *names)]

    def recent():
        return int(rng.choice(values[-4:]))

    for action in rng.choice(["read", "assign", "SUB", "TANH", "RESHAPE"], 24):
        variable = int(rng.choice(handles))
        if action == "assign":
            main.add("ASSIGN_VARIABLE", [variable, recent()])
        elif action == "read":
            values.append(main.add("READ_VARIABLE", [variable], main.tensor((1, 3))))
        else:
            inputs = [recent(), values[0]] if action == "SUB" else [recent()]
            values.append(main.add(str(action), inputs, main.tensor((1, 3))))
    main.add("ASSIGN_VARIABLE", [handles[2], recent()])
    shown = [int(index) for index in rng.choice(values, 4)]
    shown += [main.add("READ_VARIABLE", [h], main.tensor((1, 3))) for h in handles[:3]]
    joined = main.add("CONCATENATION", shown, main.tensor((1, 21)), axis=1)
    return main.build(joined, subgraphs=[start.graph()])


MODELS = {
    "first values in float32": lambda: wake_word(np.float32),
    "first values in int8": lambda: wake_word(np.int8),
    "converted to int8": lambda: om.load(RECORDINGS / "stateful" / "wake_int8.tflite"),
    **{f"shuffled {seed}": lambda seed=seed: shuffled_accesses(seed) for seed in range(12)},
}


def exported(folder, name):
    model = MODELS[name]()
    return Firmware(folder, model), model


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_its_state_until_a_reset(built_together, name):
    firmware, model = built_together(exported)
    (x,) = random_inputs(np.random.default_rng(0), model, CALLS)
    (expected,) = tflite_micro_outputs(model, [x])
    found = np.stack(firmware.predict(x).reset().predict(x).results())
    assert_agrees(found, np.concatenate([expected, expected]).reshape(found.shape))


def test_past_frames_are_read_and_written_where_they_are_kept():
    model = wake_word(np.int8)
    lowering = lowered(GENERATED_C.job(model))
    running = {step.emitter.node.operator.opcode for step in lowering.steps if step.emitter}
    assert not {"READ_VARIABLE", "ASSIGN_VARIABLE"} & running
    kept_bytes = om.memory(model, target="c").peak_bytes - lowering.schedule.arena_bytes
    assert kept_bytes == 2 * FEATURES + 4 * CHANNELS


def test_plans_and_learners_are_refused_with_a_remedy():
    model, config = wake_word(np.int8), om.TrainConfig(loss="mse")
    reason = om.check(model, om.TrainPlan.last(1), config, target="c").reasons[0]
    assert "cannot train a streaming model" in reason and "non-streaming form" in reason
    with pytest.raises(om.ToolkitError, match="non-streaming form"):
        om.Learner(model, classes=2, keep_classes=False)


def test_first_values_that_come_after_a_read_are_refused():
    main, start = GraphBuilder(), GraphBuilder()
    start.add("ASSIGN_VARIABLE", [handle(start, "a"), start.constant(np.float32([5]))])
    early = main.add("READ_VARIABLE", [handle(main, "a")], main.tensor((1,)))
    main.add("CALL_ONCE", [], init_subgraph_index=1)
    total = main.add("ADD", [early, main.input((1,))], main.tensor((1,)))
    (reason,) = om.check(main.build(total, subgraphs=[start.graph()]), target="c").reasons
    assert "kernel 2 (CALL_ONCE): generated C needs it to come before" in reason
