"""Where another side's result first differs from ours, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.runtime import quant, samples
from omtoolkit.runtime.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.execution import execute
from omtoolkit.runtime.kernel import Kernel, Unrunnable, same_samples
from omtoolkit.runtime.markup import captioned
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.network import Network
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.storage import load
from omtoolkit.validation import causes, dumps, peers
from omtoolkit.validation.gauge import Gauge

if TYPE_CHECKING:
    import pandas as pd

_MOST_SUSPECTS_TRIED_SINGLY = 8


@dataclass(frozen=True, repr=False)
class Comparison:
    """`suspects` are the kernels that could be at fault: more than one where the dump has gaps.

    `causes` are all that reproduce the other side exactly, so few samples can leave several.
    """

    model: Model
    first_divergence: int | None
    suspects: tuple[int, ...]
    causes: tuple[str, ...]
    _rows: tuple[dict[str, Any], ...]
    _differences: Mapping[int, Array]
    _is_twin: bool

    @property
    def table(self) -> "pd.DataFrame":
        """A row per compared output. The `own_` columns rerun it on the other side's input."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def difference(self, kernel_index: int) -> Array:
        """Ours minus theirs for the kernel's first output, as (samples, *shape), in its `unit`."""
        if require_int("kernel_index", kernel_index, 0) not in self._differences:
            raise ToolkitError(f"the other side has no output for kernel {kernel_index}")
        return self._differences[kernel_index]

    def worst_sample(self, kernel_index: int) -> tuple[int, Array]:
        """The sample whose `difference` is the largest, and that difference."""
        difference = self.difference(kernel_index)
        sample = int(np.abs(difference).reshape(len(difference), -1).sum(axis=1).argmax())
        return sample, difference[sample]

    def __repr__(self) -> str:
        if self.first_divergence is None:
            return f"no kernel diverges, of {len(self._differences)} compared"
        row = next(row for row in self._rows if row["own_mismatches"])
        seen_at = row["kernel_index"]
        seen = "" if seen_at == self.first_divergence else f", seen at kernel {seen_at}"
        text = (
            f"first divergence: {self.model.operators[self.first_divergence]}{seen}, in "
            f"{row['own_mismatches']:,} of {row['elements']:,} elements, by up to "
            f"{row['own_max_error']:.4g} {'steps' if row['unit'] == 'steps' else 'in value'}"
        )
        if self.suspects != (self.first_divergence,):
            text += f"\nthe dump has gaps, so the fault lies in kernels {list(self.suspects)}"
        if self._is_twin:
            return f"{text}\nthat is more than the one step that rounding its output explains"
        if self.causes:
            return f"{text}\nreproduced exactly by: {'; or '.join(self.causes)}"
        return f"{text}\nunexplained: none of the usual causes reproduces it"

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, max_rows=40, float_format="{:.4g}".format)
        return captioned(repr(self), table)


def compare(
    model: Model,
    x: Any,
    other: Any,
    *,
    runtime: str | Arithmetic = "onert-micro",
    tolerance: float = 1e-4,
    numbered_by: str | None = None,
) -> Comparison:
    """Run the model on `x`, and compare each kernel's output with another side's.

    `other` is a dump (a folder, an .npz or a dict), "tflite-micro", "litert", or the model's float
    or quantized twin. With a dump that holds the input, `x` may be None. Integers must be equal;
    floats agree within `tolerance`, relative or absolute; twins within one step.
    """
    program = compile_model(model, runtime)
    if numbered_by is not None:
        require_choice("numbered_by", numbered_by, ("kernel", "tensor"))
    twin_tensors: dict[int, Tensor] = {}
    if isinstance(other, Model):
        inputs, theirs, twin_tensors = _from_twin(program, compile_model(other, runtime), x)
    elif isinstance(other, str) and other in peers.PEERS:
        inputs = same_samples(samples.stack([x], program.inputs))
        theirs = peers.peer_tensors(other, model, inputs)
    else:
        theirs = dumps.read_dump(model, other, numbered_by)
        inputs = _dump_inputs(program, x, theirs)
    given = dict(zip(model.inputs, inputs, strict=True))
    ours = _trace(program, program.kernels, given, {})
    # Their values in our types. Wherever one is known, the next kernel reads it in place of ours.
    known = {
        index: _converted(values, twin_tensors.get(index), model.tensors[index])
        for index, values in theirs.items()
    }
    own = _trace(program, program.kernels, given, known)
    rows: list[dict[str, Any]] = []
    differences: dict[int, Array] = {}
    for op in model.operators:
        for index in (index for index in op.outputs if index in theirs and index in own):
            gauge = Gauge(model.tensors[index], twin_tensors.get(index), theirs[index], tolerance)
            row = {"kernel_index": op.index, "operator": op.name, "tensor_index": index}
            rows.append(row | gauge.figures(ours[index], own[index]))
            differences.setdefault(op.index, gauge.errors(ours[index]))
    if not rows:
        raise ToolkitError("the other side has no output of any kernel that the toolkit can run")
    first = next((row for row in rows if row["own_mismatches"]), {})
    diverging: int | None = first.get("kernel_index")
    suspects = () if diverging is None else _suspects(program, diverging, known)
    found: tuple[str, ...] = ()
    if suspects and not twin_tensors:
        index = first["tensor_index"]
        gauge = Gauge(model.tensors[index], None, theirs[index], tolerance)
        found, suspects = _explain(program, suspects, given | own | known, index, gauge)
        diverging = suspects[-1]
    return Comparison(
        model, diverging, suspects, found, tuple(rows), differences, bool(twin_tensors)
    )


def open_other(name: str, model: Model) -> Model | str:
    """What a typed name stands for: a file that is not an .npz is a twin."""
    path = Path(name).expanduser()
    is_twin = path.is_file() and path.suffix.lower() != ".npz"
    return load(name, limits=model.limits) if is_twin else name


def _dump_inputs(program: Program, x: Any, theirs: Mapping[int, Array]) -> list[Array]:
    if x is not None:
        inputs = same_samples(samples.stack([x], program.inputs))
    elif all(index in theirs for index in program.graph.inputs):
        inputs = [theirs[index] for index in program.graph.inputs]
    else:
        raise ToolkitError("the dump does not hold the model's input, so give it as x")
    for index, values in theirs.items():
        if len(values) != len(inputs[0]):
            raise ToolkitError(
                f"the dump has {len(values)} samples of {program.graph.tensors[index]}, "
                f"and the input has {len(inputs[0])}"
            )
    for index, values in zip(program.graph.inputs, inputs, strict=True):
        if index in theirs and not np.array_equal(values, theirs[index], equal_nan=True):
            raise ToolkitError(
                "the dumped input already differs from x; check how the board prepares it, or "
                "pass x=None to compare on the board's input"
            )
    return inputs


def _from_twin(
    program: Program, twin: Program, x: Any
) -> tuple[list[Array], dict[int, Array], dict[int, Tensor]]:
    """Real inputs serve both sides, and each quantizes them as it needs."""
    pairs = peers.matching_tensors(program.model, twin.model)
    given = [x] if len(program.inputs) == 1 else x
    if [t.size for t in program.inputs] != [t.size for t in twin.inputs] or (
        len(given) != len(program.inputs)
    ):
        raise ToolkitError("the model, its twin and x do not have the same inputs")
    sides: tuple[list[Array], list[Array]] = ([], [])
    for values, *tensors in zip(given, program.inputs, twin.inputs, strict=True):
        array = samples.shaped(samples.as_numbers(values), tensors[0])
        source = (
            next(filter(quant.is_quantized, tensors), None) if array.dtype.kind != "f" else None
        )
        for side, tensor in zip(sides, tensors, strict=True):
            real = quant.dequantize(array, source) if source else array
            stored = quant.quantize(real, tensor) if quant.is_quantized(tensor) else real
            side.append(samples.typed(stored, tensor).reshape(-1, *tensor.shape))
    values = _trace(twin, twin.kernels, dict(zip(twin.graph.inputs, sides[1], strict=True)), {})
    pairs = {ours: theirs for ours, theirs in pairs.items() if theirs in values}
    return (
        sides[0],
        {i: values[j].reshape(-1, *program.graph.tensors[i].shape) for i, j in pairs.items()},
        {i: twin.graph.tensors[j] for i, j in pairs.items()},
    )


def _converted(values: Array, source: Tensor | None, target: Tensor) -> Array:
    if source is None:
        return values
    real = quant.real_values(values, source)
    return quant.quantize(real, target) if quant.is_quantized(target) else real.astype(target.dtype)


def _trace(
    program: Program,
    kernels: Sequence[Kernel],
    start: Mapping[int, Array],
    known: Mapping[int, Array],
    only: Sequence[int] | None = None,
) -> dict[int, Array]:
    """What each kernel computes, when every `known` tensor is replaced after it is computed."""
    frame, network = program.frame(start), Network(program.graph, kernels)
    computed: dict[int, Array] = {}
    for index in range(len(kernels)) if only is None else only:
        operator = program.graph.operators[index]
        if not isinstance(kernels[index], Unrunnable) and frame.values.keys() >= {*operator.inputs}:
            execute(network, [program.scheduler.inference.steps[index]], frame, free=False)
            computed |= {tensor: frame.values[tensor] for tensor in operator.outputs}
        frame.values |= {tensor: known[tensor] for tensor in operator.outputs if tensor in known}
    return computed


def _suspects(program: Program, kernel_index: int, known: Mapping[int, Array]) -> tuple[int, ...]:
    """The kernel, and those that feed it through tensors that the other side did not give."""
    graph, found = program.graph, {kernel_index}
    for index in range(kernel_index, -1, -1):
        if index in found:
            unseen = (i for i in graph.operators[index].inputs if i not in known)
            found.update(graph.producers[i] for i in unseen if i in graph.producers)
    return tuple(sorted(found))


def _explain(
    program: Program,
    suspects: tuple[int, ...],
    values: Mapping[int, Array],
    tensor: int,
    gauge: Gauge,
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The causes that reproduce their tensor, and the kernels where one has to apply."""
    singly = suspects if 1 < len(suspects) <= _MOST_SUSPECTS_TRIED_SINGLY else ()
    found: dict[str, tuple[int, ...]] = {}
    for cause, variant in causes.variants(program.arithmetic):
        for group in () if cause in found else (*((index,) for index in singly), suspects):
            kernels = [variant(k) if i in group else k for i, k in enumerate(program.kernels)]
            if not gauge.mismatches(_trace(program, kernels, values, {}, suspects)[tensor]):
                found[cause] = group
                break
    located = sorted({index for group in found.values() for index in group})
    return tuple(found), tuple(located) or suspects
