"""Single-operator cases as data. A file under `cases/` makes them; `test_operators` runs them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.model import Model
from tests.support import litert_reference


@dataclass
class Case:
    """`inputs` have a leading axis of samples, and are random if left out.

    TFLite Micro gives the expected outputs. Only where it lacks the operator or the type does
    `reference` give them: it takes one sample's inputs and returns the output or a list of them.
    """

    model: Model
    inputs: list | None = None
    reference: Callable | None = None
    tolerance: float = 1e-4
    is_smooth: bool = True  # If not, its inputs lie at jumps or poles, where no slope is defined.


def by_litert(made):
    """For a case whose operator or type TFLite Micro lacks."""
    made.reference = litert_reference(made.model)
    return made


@dataclass(frozen=True)
class Recipe:
    make: Callable
    opcode: str
    dtype: np.dtype

    def __str__(self):
        return f"{self.opcode}-{self.dtype}-{self.make.__name__}"

    def rng(self, seed):
        return np.random.default_rng([zlib.crc32(str(self).encode()), seed])

    def case(self, rng):
        return self.make(rng, self.opcode, self.dtype)


_RECIPES = []


def case(opcodes, *dtypes):
    """Register `make(rng, opcode, dtype) -> Case` for each of these opcodes and types."""

    def decorate(make):
        for opcode in opcodes.split():
            _RECIPES.extend(Recipe(make, opcode, np.dtype(dtype)) for dtype in dtypes)
        return make

    return decorate


def recipes():
    for path in sorted((Path(__file__).parent / "cases").glob("[a-z]*.py")):
        import_module(f"{__package__}.cases.{path.stem}")
    return list(_RECIPES)


def random_quantization(rng, dtype, scale=None):
    """None for a type that is not quantized. int16 is symmetric."""
    dtype = np.dtype(dtype)
    centre = {"int8": 0, "uint8": 128, "int16": 0}.get(dtype.name)
    if centre is None:
        return None
    scale = rng.uniform(0.01, 0.1) / (256 if dtype == np.int16 else 1) if scale is None else scale
    return quantization(scale, 0 if dtype == np.int16 else centre + rng.integers(-60, 60))


def random_activation(rng):
    return str(rng.choice(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]))
