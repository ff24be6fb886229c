"""Where another side's result first differs from ours, and why."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.runtime.host import samples
from omtoolkit.runtime.kernel import Kernel, Unrunnable, same_samples
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.model.digests import model_digest
from omtoolkit.runtime.model.graph import RESOURCE
from omtoolkit.runtime.model_files import load
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.rewrites.dequantizing import dequantize, float_twin
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.support.markup import captioned, counted, kernels_text
from omtoolkit.runtime.support.messages import action, joined
from omtoolkit.targets import GENERATED_C
from omtoolkit.validation.compare import causes, dumps, peers, twins
from omtoolkit.validation.compare.disagreement import Disagreement
from omtoolkit.validation.compare.mixups import Mixup, suspected_mixup
from omtoolkit.validation.compare.tracing import trace

if TYPE_CHECKING:
    import pandas as pd

FLOAT_TWIN = "float twin"  # As a typed name for the other side.

_MOST_SUSPECTS_TRIED_SINGLY = 8
_MOST_KERNELS_NAMED = 8
_USE_DUMPED_INPUT = action("use_dumped_input", "pass x=None")


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `om.compare`.

    `suspects` are the kernels that could be at fault: more than one where the dump has gaps.
    `causes` are all the usual causes that reproduce the other side exactly; more samples tell them
    apart. `skipped` says why, for each kernel that could not be checked.
    """

    model: Model
    first_divergence: int | None
    suspects: tuple[int, ...]
    causes: tuple[str, ...]
    _rows: tuple[dict[str, Any], ...]
    _differences: Mapping[int, Mapping[int, Array]]  # By kernel, and then by tensor.
    skipped: Mapping[int, str]
    is_of_twins: bool = False
    _mixup: Mixup | None = None
    _mixup_source: int | None = None

    @property
    def worst_kernel(self) -> int | None:
        """The kernel that loses most, by the SNR of its own error. None if none loses anything."""
        row = self._worst_row
        return None if row["own_snr_db"] == math.inf else row["kernel_index"]

    @property
    def kernel_to_see(self) -> int:
        """The row of `table` that the summary speaks of, or else the first."""
        diverging = (row for row in self._rows if row["own_mismatches"])
        return (self._worst_row if self.is_of_twins else next(diverging, self._rows[0]))[
            "kernel_index"
        ]

    @property
    def _worst_row(self) -> dict[str, Any]:
        return min(
            self._rows,
            key=lambda row: np.nan_to_num(row["own_snr_db"], nan=-math.inf, posinf=math.inf),
        )

    @property
    def table(self) -> "pd.DataFrame":
        """A row per compared output. The `own_` columns rerun it on the other side's input."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def difference(self, kernel_index: int, tensor_index: int | None = None) -> Array:
        """Ours minus theirs as (samples, *shape), in its `unit`. By default of the first output."""
        if require_int("kernel_index", kernel_index, 0) not in self._differences:
            raise ToolkitError(f"the other side has no output for kernel {kernel_index}")
        outputs = self._differences[kernel_index]
        if tensor_index is not None and tensor_index not in outputs:
            raise ToolkitError(f"the compared outputs of kernel {kernel_index} are {[*outputs]}")
        return outputs[next(iter(outputs)) if tensor_index is None else tensor_index]

    def worst_sample(self, kernel_index: int, tensor_index: int | None = None) -> tuple[int, Array]:
        """The sample whose `difference` is the largest, and that difference."""
        difference = self.difference(kernel_index, tensor_index)
        sample = int(np.abs(difference).reshape(len(difference), -1).sum(axis=1).argmax())
        return sample, difference[sample]

    def looking_in(self, x: Any) -> "Comparison":
        """This comparison, with a summary that names the sample of `x` that the dump was made from.

        It changes nothing unless the dump seems to be of another sample.
        """
        if self._mixup is None:
            return self
        inputs = same_samples(samples.stack([x], compile_model(self.model).inputs))
        return replace(self, _mixup_source=self._mixup.source_among(self.model, inputs))

    @property
    def _first_row(self) -> dict[str, Any]:
        return next(row for row in self._rows if row["own_mismatches"])

    def __repr__(self) -> str:
        groups: dict[str, list[str]] = {}
        for index, reason in self.skipped.items():
            groups.setdefault(reason, []).append(str(self.model.operators[index]))
        notes = (f"not compared, since {why}: {_listed(names)}" for why, names in groups.items())
        return joined(
            "\n", (self._twin_text() if self.is_of_twins else self._divergence_text(), *notes)
        )

    def _twin_text(self) -> str:
        row, count = self._worst_row, len(self._differences)
        if self.worst_kernel is None:
            return f"no kernel diverges, of {count} compared"
        text = (
            f"{self.model.operators[self.worst_kernel]} loses most, of {count} compared: its own "
            f"error has an SNR of {row['own_snr_db']:.1f} dB, and reaches "
            f"{_own_error_text(row)}"
        )
        if self.first_divergence is None:
            return f"no kernel diverges by more than its rounding\n{text}"
        return f"{text}\nits output saturates" if self.causes else text

    def _divergence_text(self) -> str:
        if self.first_divergence is None:
            return f"no kernel diverges, of {len(self._differences)} compared"
        row = self._first_row
        seen_at = row["kernel_index"]
        seen = "" if seen_at == self.first_divergence else f", seen at kernel {seen_at}"
        place, gaps = f"{self.model.operators[self.first_divergence]}{seen}", ""
        if len(self.suspects) > 1:
            place = f"somewhere in {kernels_text(self.suspects)}"
            gaps = (
                f"the dump has gaps, so it shows only at kernel {seen_at}; to narrow it down, dump "
                f"{kernels_text(set(self.suspects) - {seen_at})} too"
            )
        lines = (
            f"first divergence: {place}, in {row['own_mismatches']:,} of "
            f"{counted(row['elements'], 'element')}, by up to {_own_error_text(row)}",
            self._mixup_text(),
            gaps,
            f"reproduced exactly by: {'; or '.join(self.causes)}"
            if self.causes
            else "unexplained: none of the usual causes reproduces it"
            * (self._mixup_source is None),
        )
        return joined("\n", filter(None, lines))

    def _mixup_text(self) -> str:
        if self._mixup is None:
            return ""
        if self._mixup_source is None:
            return (
                "the dump may be of another sample, since it is far off from its first tensor on; "
                "dump the model's input too, and " + _USE_DUMPED_INPUT
            )
        return (
            f"the dump seems to be of another sample: its sample {self._mixup.sample} is just what "
            f"sample {self._mixup_source} of the data gives"
        )

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, max_rows=40, float_format="{:.4g}".format)
        return captioned(repr(self), table)


def _own_error_text(row: Mapping[str, Any]) -> str:
    error = row["own_max_error"]
    return counted(error, "step") if row["unit"] == "steps" else f"{error:.4g} in value"


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_KERNELS_NAMED
    return ", ".join(names[:_MOST_KERNELS_NAMED]) + f" and {more} more" * (more > 0)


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
    floats agree within `tolerance`, relative or absolute; twins within one step. For twins,
    `worst_kernel` is the kernel that quantization hurts most. A device's `trace` is a dump that is
    always held to the arithmetic of generated C.
    """
    if isinstance(other, dumps.BoardRun):
        is_exported = model_digest(model) == model_digest(other.model)
        model, runtime = other.computed if is_exported else model, GENERATED_C.arithmetic
    program = compile_model(model, runtime)
    if numbered_by is not None:
        require_choice("numbered_by", numbered_by, ("kernel", "tensor"))
    if isinstance(other, Model):
        return _compare_twins(program, compile_model(other, runtime), x)
    if is_peer := isinstance(other, str) and other in peers.PEERS:
        inputs = same_samples(samples.stack([_required(x)], program.inputs))
        theirs = peers.peer_tensors(other, model, inputs)
    else:
        theirs = dumps.read_dump(model, other, numbered_by)
        inputs = _dump_inputs(program, x, theirs)
    # A variable shows what the run left in it, and not what it started from.
    theirs = {i: values for i, values in theirs.items() if i not in program.state_tensors}
    given = dict(zip(model.inputs, inputs, strict=True))
    # Behind a kernel that the toolkit lacks, both runs go on from the other side's output.
    ours = trace(program, program.kernels, theirs | given, {})
    own = trace(program, program.kernels, theirs | given, theirs)
    meters = {index: Disagreement(model.tensors[index], None, tolerance) for index in own}
    result = _tabulated(model, meters, ours, theirs, own, theirs)
    result = replace(result, skipped=_skipped(program, result, own, theirs))
    if result.first_divergence is None:
        return result
    index = result._first_row["tensor_index"]
    found, suspects = _explain(
        program,
        _suspects(program, result.first_divergence, theirs),
        given | own | theirs,
        lambda values: not meters[index].mismatches(values[index], theirs[index]),
    )
    result = replace(result, first_divergence=suspects[-1], suspects=suspects, causes=found)
    if found or is_peer or x is None:
        return result
    mixup = suspected_mixup(program, suspects, index, meters[index], own[index], theirs)
    return replace(result, _mixup=mixup).looking_in(x)


def _tabulated(
    model: Model, meters: Mapping[int, Disagreement], *sides: Mapping[int, Array]
) -> Comparison:
    """`sides` are ours and theirs as they ran, and then ours and theirs on equal inputs."""
    rows: list[dict[str, Any]] = []
    differences: dict[int, dict[int, Array]] = {}
    for op in model.operators:
        for index in (index for index in op.outputs if all(index in side for side in sides)):
            values = [side[index] for side in sides]
            row = {"kernel_index": op.index, "operator": op.name, "tensor_index": index}
            rows.append(row | meters[index].figures(*values))
            differences.setdefault(op.index, {})[index] = meters[index].errors(*values[:2])
    if not rows:
        raise ToolkitError("the other side has no output of any kernel that the toolkit can run")
    first = tuple(row["kernel_index"] for row in rows if row["own_mismatches"])[:1]
    return Comparison(model, first[0] if first else None, first, (), tuple(rows), differences, {})


def _skipped(
    program: Program, result: Comparison, computed: Container[int], known: Container[int]
) -> dict[int, str]:
    """A kernel in a gap of the dump is checked through the next output that the dump has."""
    graph, checked = program.graph, set(result._differences)
    skipped = {}
    for op in reversed(graph.operators):
        if op.index in checked:
            checked.update(graph.producers.get(i, -1) for i in op.inputs if i not in known)
        elif _gives_no_values(program.kernels[op.index]):
            continue
        elif all(index in computed for index in op.outputs):
            skipped[op.index] = "the other side has no output from there on"
        elif isinstance(program.kernels[op.index], Unrunnable) or all(
            i in computed or i in known or i not in graph.producers for i in op.inputs
        ):
            skipped[op.index] = "the toolkit cannot run it"
        else:
            skipped[op.index] = "its input comes from a kernel that the toolkit cannot run"
    return {i: skipped[i] for i in sorted(skipped.keys() - program.state_clearers)}


def _gives_no_values(kernel: Kernel) -> bool:
    """Handles and assignments are checked through what is read from their variables."""
    return kernel.uses_variables and all(t.type_name == RESOURCE for t in kernel.node.outputs)


def _compare_twins(program: Program, twin: Program, x: Any) -> Comparison:
    tensors, sides = twins.run_both(program, twin, _required(x))
    meters = {
        i: Disagreement(program.graph.tensors[i], other, 1e-4) for i, other in tensors.items()
    }
    result = _tabulated(program.model, meters, *sides)
    skipped = {
        op.index: "the twin has no result to match"
        if all(index in sides[0] for index in op.outputs)
        else "the toolkit cannot run it, or a kernel before it"
        for op, kernel in zip(program.graph.operators, program.kernels, strict=True)
        if op.index not in result._differences
        and not (kernel.only_requantizes or _gives_no_values(kernel))
    }
    index = result._worst_row["tensor_index"]
    clips = result._worst_row["own_mismatches"] > 0 and meters[index].only_saturates(
        sides[2][index], sides[3][index]
    )
    return replace(result, causes=("saturation",) * clips, skipped=skipped, is_of_twins=True)


def _required(x: Any) -> Any:
    if x is None:
        raise ToolkitError("give the model's input too; only a dump can hold its own")
    return x


def open_other(name: str, model: Model) -> Model | str:
    """What a typed name stands for: a file that is not an .npz is a twin."""
    if name.lower().replace("-", " ") == FLOAT_TWIN:
        program = compile_model(model)
        twin = dequantize(model)  # It says why, if there is none.
        if program.derived(float_twin) is program:
            raise ToolkitError("the model is all float32 already; give its quantized twin's path")
        return twin
    is_twin = files.is_file(name) and Path(name).suffix.lower() != ".npz"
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
                f"the dump has {counted(len(values), 'sample')} of {program.graph.tensors[index]}, "
                f"and the input has {len(inputs[0])}"
            )
    for index, values in zip(program.graph.inputs, inputs, strict=True):
        if index in theirs and not np.array_equal(values, theirs[index], equal_nan=True):
            raise ToolkitError(
                "the dumped input already differs from x: it is another sample, or the board "
                "prepares it differently; " + _USE_DUMPED_INPUT + " to compare on the board's input"
            )
    return inputs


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
    reproduces: Callable[[Mapping[int, Array]], bool],
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The causes that reproduce their tensor, and the kernels where one has to apply."""
    singly = suspects if 1 < len(suspects) <= _MOST_SUSPECTS_TRIED_SINGLY else ()
    found: dict[str, tuple[int, ...]] = {}
    for cause, variant in causes.variants(program.arithmetic, found):
        for group in () if cause in found else (*((index,) for index in singly), suspects):
            kernels = [variant(k) if i in group else k for i, k in enumerate(program.kernels)]
            if reproduces(trace(program, kernels, values, {}, suspects)):
                found[cause] = group
                break
    located = sorted({index for group in found.values() for index in group})
    return tuple(found), tuple(located) or suspects
