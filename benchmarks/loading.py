"""Reading tables, against `pandas.read_csv`; and the stepper's memory on long models."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import omtoolkit as om
from benchmarks.measuring import Measured, duration, fastest, heading, isolated, process_mib, report
from scripts.networks import Network

_TABLES = {  # Rows, columns, and the length of the first header.
    "100,000 x 30": (100_000, 30, 2),
    "10,000 x 300": (10_000, 300, 2),
    "100 x 30,000": (100, 30_000, 2),
    "10,000 x 300, a header of 100,000 letters": (10_000, 300, 100_000),
}


def _read(path: Path, columns: int, with_pandas: bool) -> Measured:
    """The result is the MiB by which reading raised the process's peak."""
    model = Network(columns).classify(3)
    om.load_data(model, np.zeros(columns))
    before_mib = process_mib("VmRSS")
    timed = fastest(lambda: len(pd.read_csv(path) if with_pandas else om.load_data(model, path)), 3)
    return timed._replace(result=process_mib("VmHWM") - before_mib)


def _stepping_mib(kernels: int) -> float:
    network = Network(4)
    for _ in range(kernels):
        network.dense(4)
    interpreter = om.Interpreter(network.build(), np.ones(4))
    tracemalloc.start()
    interpreter.run()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 2**20


def run() -> None:
    heading("28 MB of CSV", "omtoolkit", "pandas", "Ratio of time", "Ratio of memory")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (rows, columns, letters) in _TABLES.items():
            headers = ["x" * letters, *(f"c{column}" for column in range(1, columns))]
            table = pd.DataFrame(rng.normal(size=(rows, columns)).round(6), columns=headers)
            table["label"] = np.resize(["run", "sit", "walk"], rows)
            table.to_csv(path, index=False)
            ours, peer = (isolated(_read, path, columns, side) for side in (False, True))
            sides = (f"{duration(side.seconds)}, {side.result:.0f} MiB" for side in (ours, peer))
            ratios = (ours.seconds / peer.seconds, ours.result / peer.result)
            report(name, *sides, *(f"{ratio:.1f}x" for ratio in ratios))
    heading("`Interpreter.run()`", "Memory")
    _stepping_mib(1)  # Compiles the loops.
    for kernels in (300, 3000):
        report(f"{kernels:,} kernels", f"{_stepping_mib(kernels):.1f} MiB")
