"""A learner's export, built with the host's compiler and called like an `om.Learner`."""

import ctypes
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.model import Array


def _address(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class CompiledLearner:
    """Each folder can be loaded only once in a process, since the system keeps what it loaded."""

    def __init__(self, learner: om.Learner, folder: Path) -> None:
        om.export(learner, folder)
        command = ["cc", "-O2", "-shared", "-fPIC", "net.c", "-lm", "-o", "net.so"]
        subprocess.run(command, cwd=folder, check=True)
        self.library: Any = ctypes.CDLL(str(folder / "net.so"))
        self.library.net_novelty.restype = ctypes.c_float
        self.library.net_saved.restype = ctypes.c_void_p
        self.classes, self._saved_bytes = learner.classes, len(learner.saved())
        self._input = learner.model.tensors[learner.model.inputs[0]]
        self.state = ctypes.create_string_buffer(om.memory(learner).peak_bytes)
        self.restart()

    def restart(self) -> "CompiledLearner":
        self.library.net_init(self.state)
        return self

    def quantized(self, x: Array) -> Array:
        real = np.ascontiguousarray(x, np.float32).reshape(-1, self._input.size)
        stored = np.empty(real.shape, self._input.dtype)
        for row, result in zip(real, stored, strict=True):
            self.library.net_quantize(_address(row), _address(result))
        return stored

    def learn(self, x: Array, y: Any) -> list[int]:
        """The result of each call."""
        pairs = zip(self.quantized(x), np.ravel(y).tolist(), strict=True)
        return [self.library.net_learn(self.state, _address(row), label) for row, label in pairs]

    def practice(self, steps: int | None = None) -> int:
        return self.library.net_practice(self.state, 2**31 - 1 if steps is None else steps)

    def forget(self, label: int | None = None) -> None:
        self.library.net_forget(self.state, -1 if label is None else label)

    def _answers(self, x: Array) -> tuple[Array, Array, Array]:
        inputs = self.quantized(x)
        scores, classes, novelties = np.empty((len(inputs), self.classes), np.float32), [], []
        for row, result in zip(inputs, scores, strict=True):
            classes.append(self.library.net_classify(self.state, _address(row), _address(result)))
            novelties.append(self.library.net_novelty(self.state))
        return np.array(classes), scores, np.array(novelties, np.float32)

    def predict(self, x: Array) -> Array:
        return self._answers(x)[0]

    def scores(self, x: Array) -> Array:
        return self._answers(x)[1]

    def novelty(self, x: Array) -> Array:
        return self._answers(x)[2]

    def saved(self) -> bytes:
        return ctypes.string_at(self.library.net_saved(self.state), self._saved_bytes)

    def load(self, saved: bytes) -> int:
        return self.library.net_load(self.state, saved.ljust(self._saved_bytes, b"\xff"))
