"""Values for a quantized input that may be misread, or that do not survive being quantized."""

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GUESS = "taken as the int8 values that the model stores.*real values.*quantize"
COUNTS = np.array([[6, -3], [4, 0]])
NOISE = np.random.default_rng(0).uniform(-60, 60, (100, 2))


def rectifier(scale=0.5, zero_point=0, *, takes_floats=False, width=2):
    """By default its int8 input holds -64 to 63.5."""
    graph, form = GraphBuilder(), ((1, width), np.int8, quantization(scale, zero_point))
    if takes_floats:
        x = graph.add("QUANTIZE", [graph.input((1, width), np.float32)], graph.tensor(*form))
    else:
        x = graph.input(*form)
    return graph.build(graph.add("RELU", [x], graph.tensor(*form)))


def predict(model, x):
    return om.predict(model, x, runtime="tflite-micro")


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_integers_of_another_type_are_stored_values_with_a_warning(dtype):
    model, x = rectifier(), COUNTS.astype(dtype)
    with pytest.warns(UserWarning, match=GUESS) as caught:
        assert om.load_data(model, x).inputs[0][:, 0].tolist() == COUNTS.tolist()
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=GUESS):
        assert predict(model, x).tolist() == [[6, 0], [4, 0]]
    with pytest.warns(UserWarning, match=GUESS):
        om.Interpreter(model, x)
    with pytest.warns(UserWarning, match=GUESS):
        om.compare(model, x, om.dequantize(model))


def test_whole_numbers_in_files_are_a_guess_until_one_says_which_they_are(tmp_path):
    model = rectifier()
    pd.DataFrame(COUNTS, columns=["a", "b"]).to_csv(tmp_path / "x.csv", index=False)
    np.save(tmp_path / "x.npy", COUNTS)
    for source in (tmp_path / "x.csv", tmp_path / "x.npy", COUNTS.tolist()):
        with pytest.warns(UserWarning, match=GUESS):
            om.load_data(model, source)
        assert om.load_data(model, source, dtype="int8").inputs[0][0, 0].tolist() == [6, -3]
        assert om.load_data(model, source, quantize=True).inputs[0][0, 0].tolist() == [12, -6]


def test_there_is_no_guess_for_the_models_own_type_or_where_both_readings_agree():
    assert om.load_data(rectifier(), np.int8(COUNTS)).inputs[0][0, 0].tolist() == [6, -3]
    assert om.load_data(rectifier(1), COUNTS).inputs[0][0, 0].tolist() == [6, -3]
    assert om.load_data(rectifier(takes_floats=True), COUNTS).inputs[0][0, 0].tolist() == [6, -3]


def test_counts_too_large_to_be_stored_values_get_the_remedy():
    with pytest.raises(om.ToolkitError, match=r"do not fit int8; if they are real.*quantize"):
        om.load_data(rectifier(), COUNTS * 100)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: om.load_data(rectifier(), x, quantize=True),
        lambda x: om.quantize_input(rectifier(), x),
        lambda x: om.compare(rectifier(), x, om.dequantize(rectifier())),
        lambda x: om.load_data(rectifier(takes_floats=True), x),
        lambda x: predict(rectifier(takes_floats=True), x),
        lambda x: om.Interpreter(rectifier(takes_floats=True), x),
    ],
)
def test_heavy_clipping_is_told_with_both_ranges(use):
    use(np.r_[NOISE, [[900, -900]]])  # An outlier is not heavy.
    use(np.full((4, 2), 63.9))  # Nor is less than a step.
    message = "75% of the values are clipped.*from -2000 to 1000.*holds -64 to 63.5"
    with pytest.warns(UserWarning, match=message):
        use(np.array([[1000.0, -2000], [3, 500]]))


def test_one_channel_of_many_in_the_wrong_unit():
    x = np.ones((40, 30))
    x[:, 7] = 1000
    with pytest.warns(UserWarning, match="100% of the values in channel 7 are clipped"):
        om.quantize_input(rectifier(width=30), x)


def test_units_so_large_that_everything_rounds_to_zero():
    with pytest.warns(UserWarning, match=r"lost in rounding to steps of 0\.5"):
        om.load_data(rectifier(), NOISE / 1000, quantize=True)
    om.load_data(rectifier(1), NOISE > 0, quantize=True)  # Flags lose nothing.


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda x: x * 1000, "clipped"), (lambda x: np.round(x).astype(np.int16), GUESS)],
)
def test_training_and_sweeps_warn_of_each_data_set(spoil, message):
    model, train, test, old = om.examples.motion(int8=True)
    plan, bad = om.TrainPlan({11: "all"}), (spoil(old[0]), old[1])
    om.Training(model, train, plan, test=test, keep=old, target="c")
    for data, terms in ((bad, {}), (train, {"test": bad}), (train, {"keep": bad})):
        with pytest.warns(UserWarning, match=message):
            om.Training(model, data, plan, target="c", **terms)
    with pytest.warns(UserWarning, match=message):
        om.Sweep(model, train, bad, target="c")
