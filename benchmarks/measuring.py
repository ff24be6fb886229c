"""Each side runs in a fresh process on one thread, so that its peak memory is its own."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.host.samples import random_sample
from omtoolkit.runtime.model import Array, Model

CORPUS = Path(os.environ.get("OMTOOLKIT_CORPUS", Path(__file__).parents[2] / "shared"))


class Measured(NamedTuple):
    seconds: float
    result: Any
    peak_mib: float = 0


def isolated(work: Callable[..., Measured], *args: Any) -> Measured:
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *args).result()


def _with_peak(work: Callable[..., Measured], *args: Any) -> Measured:
    warnings.simplefilter("ignore")
    return work(*args)._replace(peak_mib=process_mib("VmHWM"))


def process_mib(field: str) -> float:
    """From Linux. The portable `ru_maxrss` would inherit the parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def fastest(work: Callable[[], Any], repeats: int = 5) -> Measured:
    """The best of several, after one run that warms the caches unless there is only one."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return Measured(min(times[-repeats:]), result)


def published(name: str) -> Model:
    """A float model that the corpus lacks is the twin of its int8 one."""
    path = CORPUS / "models" / f"{name}.tflite"
    if name.endswith("fp32") and not path.exists():
        return om.dequantize(published(name.replace("fp32", "int8")))
    return om.load(path)


def converted(name: str, data: str) -> tuple[Model, tuple[Array, Array], tuple[Array, Array]]:
    """A Keras model of the corpus, with the shifted data that it must adapt to."""
    stored = np.load(CORPUS / "converted" / f"{data}.npz")
    train, test = (
        (stored[f"x_{part}"].astype("f"), stored[f"y_{part}"]) for part in ("train", "test")
    )
    return om.load(CORPUS / "converted" / f"{name}.tflite"), train, test


def noise(model: Model, count: int) -> Array:
    tensor = model.tensors[model.inputs[0]]
    return np.concatenate([random_sample(tensor, seed)[0] for seed in range(count)])


def report(work: str, *cells: object) -> None:
    print("|", " | ".join(map(str, (work, *cells))), "|", flush=True)


def heading(*names: str) -> None:
    print()
    report(*names)
    report(*["---"] * len(names))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def against(work: str, ours: Measured, peer: Measured, *more: object) -> None:
    ratio = peer.seconds / ours.seconds
    sides = (f"{duration(side.seconds)}, {side.peak_mib:.0f} MiB" for side in (ours, peer))
    report(work, *sides, f"{ratio:.2f}x", *more)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SystemExit(f"the results disagree: {problem}")
