"""A dump that was recorded for another sample than the one that it is compared on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.validation.compare.disagreement import Disagreement
from omtoolkit.validation.compare.tracing import trace

_SAMPLES_AT_ONCE = 32


@dataclass(frozen=True)
class Mixup:
    """A dumped sample that looks as if the board had been given another input."""

    sample: int
    tensor_index: int
    values: Array  # The board's, for that sample.
    meter: Disagreement
    arithmetic: Arithmetic

    def source_among(self, model: Model, inputs: Sequence[Array]) -> int | None:
        """The sample that gives the dumped values. None unless there is exactly one."""
        program, found = compile_model(model, self.arithmetic), list[int]()
        if program.uses_variables:  # A call depends on those before it.
            return None
        kernels = program.kernels[: program.graph.producers[self.tensor_index] + 1]
        for start in range(0, len(inputs[0]), _SAMPLES_AT_ONCE):
            given = (array[start : start + _SAMPLES_AT_ONCE] for array in inputs)
            values = trace(program, kernels, dict(zip(model.inputs, given, strict=True)), {})
            if self.tensor_index in values:
                agrees = self.meter.agrees_by_sample(values[self.tensor_index], self.values)
                found += (start + np.flatnonzero(agrees)).tolist()
        return found[0] if len(found) == 1 else None


def suspected_mixup(
    program: Program,
    suspects: Sequence[int],
    tensor_index: int,
    meter: Disagreement,
    ours: Array,
    dump: Mapping[int, Array],
) -> Mixup | None:
    """If the first tensor to differ comes from an input that the dump lacks, and is far off."""
    read = {index for kernel in suspects for index in program.graph.operators[kernel].inputs}
    if read.isdisjoint(program.graph.inputs - dump.keys()):
        return None
    for sample, pair in enumerate(zip(*np.broadcast_arrays(ours, dump[tensor_index]), strict=True)):
        if meter.is_unlike(*pair):
            return Mixup(sample, tensor_index, pair[1], meter, program.arithmetic)
    return None
