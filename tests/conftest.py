import numpy as np
import pytest
from hypothesis import settings

import omtoolkit as om
from tests.support import RECORDINGS

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=150, database=None)
settings.register_profile("long", deadline=None, max_examples=8000, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def watch():
    return om.examples.watch()


@pytest.fixture(scope="session")
def int8_model():
    return om.examples.watch_int8()


@pytest.fixture(scope="session")
def int8_input(watch, int8_model):
    return om.quantize_input(int8_model, watch.test[0][:64])


@pytest.fixture(scope="session")
def mlp():
    """Dense 20-24-11-5 and a softmax: the model of the recorded files."""
    return om.load(RECORDINGS / "training" / "mlp_classifier.circle")


@pytest.fixture(scope="session")
def mlp_data():
    recorded = np.load(RECORDINGS / "training" / "mlp_classifier.npz")
    return recorded["x"], recorded["y"]
