"""A learner's export, built with the host's compiler and called like an `om.Learner`."""

import ctypes
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.model import Array
from omtoolkit.targets.c_text import numbered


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
        self._inputs = [learner.model.tensors[index] for index in learner.model.inputs]
        self.state = ctypes.create_string_buffer(om.memory(learner).peak_bytes)
        self.restart()

    def restart(self) -> "CompiledLearner":
        self.library.net_init(self.state)
        return self

    def quantized(self, x: Any) -> list[tuple[Array, ...]]:
        """For each sample, an array for each input. Several inputs come as a tuple."""
        found, names = [], numbered("net_quantize", len(self._inputs))
        given = x if isinstance(x, tuple) else [x]
        for name, tensor, values in zip(names, self._inputs, given, strict=True):
            real = np.ascontiguousarray(values, np.float32).reshape(-1, tensor.size)
            found.append(np.empty(real.shape, tensor.dtype))
            for row, result in zip(real, found[-1], strict=True):
                self.library[name](_address(row), _address(result))
        return [*zip(*found, strict=True)]

    def learn(self, x: Any, y: Any) -> list[int]:
        """The result of each call."""
        pairs = zip(self.quantized(x), np.ravel(y).tolist(), strict=True)
        return [
            self.library.net_learn(self.state, *map(_address, row), label) for row, label in pairs
        ]

    def practice(self, steps: int | None = None) -> int:
        return self.library.net_practice(self.state, 2**31 - 1 if steps is None else steps)

    def forget(self, label: int | None = None) -> None:
        self.library.net_forget(self.state, -1 if label is None else label)

    def _answers(self, x: Any) -> tuple[Array, Array, Array]:
        inputs = self.quantized(x)
        scores, classes, novelties = np.empty((len(inputs), self.classes), np.float32), [], []
        for row, result in zip(inputs, scores, strict=True):
            classes.append(self.library.net_classify(self.state, *map(_address, (*row, result))))
            novelties.append(self.library.net_novelty(self.state))
        return np.array(classes), scores, np.array(novelties, np.float32)

    def predict(self, x: Any) -> Array:
        return self._answers(x)[0]

    def scores(self, x: Any) -> Array:
        return self._answers(x)[1]

    def novelty(self, x: Any) -> Array:
        return self._answers(x)[2]

    def saved(self) -> bytes:
        return ctypes.string_at(self.library.net_saved(self.state), self._saved_bytes)

    def load(self, saved: bytes) -> int:
        return self.library.net_load(self.state, saved.ljust(self._saved_bytes, b"\xff"))
