import os
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

import omtoolkit as om
from scripts.networks import Network
from tests.support import needs

CONFIG = om.TrainConfig(batch_size=4, learning_rate=0.01, epochs=2, loss="sparse_cross_entropy")
PLAN = om.TrainPlan.last(0)


@pytest.fixture(scope="session")
def small():
    """A model that compiles quickly, and data for it."""
    rng = np.random.default_rng(0)
    model = Network(6, 1, 2).conv(4, (3, 1)).dense(8).classify(3)
    return model, (rng.normal(size=(10, 6, 1, 2)).astype("f"), np.arange(10) % 3)


@contextmanager
def terminal():
    """Our end of a pseudo-terminal, and the name of the serial port that is its other end."""
    tty, (ours, port) = needs("tty"), os.openpty()
    tty.setraw(port)
    try:
        yield ours, os.ttyname(port)
    finally:
        os.close(ours), os.close(port)


@contextmanager
def plugged_in(folder):
    """The name of a serial port, behind which the folder's program `firmware` runs."""
    with terminal() as (ours, port):
        process = subprocess.Popen(["./firmware"], cwd=folder, stdin=ours, stdout=ours)
        try:
            yield port
        finally:
            process.kill(), process.wait()
