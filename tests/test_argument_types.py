"""Settings must fit the device's types, and may be NumPy's scalars."""

import numpy as np
import pytest

import omtoolkit as om
from scripts.networks import Network

MODEL = Network(4).dense(5).classify(3)
DATA = (np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 3)
PLAN, CONFIG = om.TrainPlan.last(0), om.TrainConfig(epochs=1, shuffle=True)


@pytest.mark.parametrize(
    ("name", "fitting", "unfit"),
    [
        ("batch_size", 2**31 - 1, 2**31),
        ("epochs", 2**31 - 1, np.uint64(2**40)),
        ("learning_rate", 3e38, 1e39),
        ("learning_rate", 1, 10**400),
        ("learning_rate", 1e-37, 1e-50),
        ("epsilon", 1e-37, 1e-50),
        ("epsilon", 3e38, 1e39),
        ("beta_1", 0.9999999, 1 - 1e-9),
        ("beta_2", 0.9999999, 1 - 1e-9),
    ],
    ids=lambda value: str(value)[:13],
)
def test_a_setting_must_fit_its_c_type(name, fitting, unfit):
    config = om.TrainConfig(**{name: fitting})
    assert getattr(om.train_info(om.with_train_info(MODEL, PLAN, config)), name) == fitting
    with pytest.raises(om.ToolkitError, match=f"{name} must .*device's (int32|float32)"):
        om.TrainConfig(**{name: unfit})


def records(whole, real, flag):
    board = om.Board(ram_bytes=real(2048), flash_bytes=whole(100), clock_mhz=real(64))
    return (
        om.TrainConfig(batch_size=whole(100), learning_rate=real(0.5), shuffle=flag(1)),
        om.TrainPlan({whole(1): "all"}),
        om.TrainPlan.last(whole(2)),
        om.Limits(kernels=whole(100)),
        board,
        board.seconds(10**6),
    )


def sweep(whole, real, flag):
    terms = {"budget": real(2048), "repeats": whole(2), "holdout": real(0.5), "tune": flag(0)}
    result = om.sweep(MODEL, DATA, DATA, CONFIG, n_jobs=whole(1), **terms)
    return result.best.plan, result.repick(budget=real(1024)).best.plan


def few_shots(whole, real, _):
    return om.few_shot(MODEL, DATA, DATA, PLAN, CONFIG, shots=[whole(1), real(2)], repeats=real(2))


def new_classes(whole, _, flag):
    model = om.with_classes(MODEL, whole(127))
    return model.tensors[model.outputs[0]].shape, om.load_data(model, *DATA, samples=whole(9))


def layer(whole, real, _):
    x = om.TensorParams(whole(20), whole(20), quant_info=(real(0.5), whole(100)))
    padding = {"padding_mode": "Manual", "padding_top": whole(120)}
    described = om.Layer("conv", x, type="QASYMM8_SIGNED", seed=whole(127), **padding)
    return described, om.validate_layer(described).actual.tolist()


def widget(whole, _, flag):
    stepper = om.widgets.Stepper(MODEL, DATA)
    stepper.is_train_mode, stepper.sample = flag(1), whole(2)
    stepper.close()
    return stepper.is_train_mode, stepper.sample


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("call", [records, sweep, few_shots, new_classes, layer, widget])
def test_numpy_scalars_act_as_pythons(call):
    expected = repr(call(int, float, bool))
    assert repr(call(np.int8, np.float16, np.bool_)) == expected
    assert repr(call(np.uint64, np.float32, np.bool_)) == expected
