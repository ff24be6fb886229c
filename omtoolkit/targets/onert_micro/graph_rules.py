"""Where onert-micro does not compute what the toolkit does.

These are the rules for a whole graph. Those for single kernels are in `operators/`.
"""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import REGISTRY, Kernel, Unrunnable, registered_type
from omtoolkit.runtime.layers import described
from omtoolkit.runtime.model import Operator
from omtoolkit.runtime.program import Program, Selection, parts_of
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.scalings import ROLES
from omtoolkit.runtime.support.messages import PREPARE_FOR_TRAINING
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.targets.onert_micro import operators
from omtoolkit.targets.onert_micro.heap import Heap
from omtoolkit.targets.onert_micro.operators import Fault, Role
from omtoolkit.targets.verdicts import Finding, Verdict

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_AXES = 6, 5, 6
_LOSSES = ("mse", "cross_entropy", "sparse_cross_entropy")

Faults = Iterator[tuple[Operator, Fault]]


class GraphRules:
    def __init__(self, program: Program) -> None:
        self._program = program
        # A sweep meets each kernel in the same few roles again and again.
        self._findings_in = cache(self._backward_findings)

    @cached_property
    def inference_findings(self) -> list[Finding]:
        return findings(_forward_faults(self._program))

    @cached_property
    def _findings_under_any_plan(self) -> list[Finding]:
        forward = findings(_forward_faults(self._program, in_place=False))
        return [*forward, *_model_training_findings(self._program)]

    def training_findings(self, selection: Selection, config: TrainConfig) -> list[Finding]:
        found = list(self._findings_under_any_plan)
        read_later, follows_trained = self._program.derived(Heap).read_later(selection), False
        for op in self._program.graph.operators[selection.first :]:
            rank, is_first = selection.ranks.get(op.index), op.index == selection.first
            is_read_later = read_later.issuperset(op.outputs)
            found += self._findings_in(op.index, rank, is_first, follows_trained, is_read_later)
            follows_trained = follows_trained or bool(selection.parameters.get(op.index))
        if config.from_logits or config.loss not in _LOSSES:
            loss = f"{config.loss} from logits" if config.from_logits else config.loss
            found.append(Finding(Verdict.UNSUPPORTED, None, f"onert-micro lacks the loss {loss}"))
        if config.optimizer == "sgd" and not follows_trained:
            reason = "onert-micro's SGD fails without weights"
            found.append(Finding(Verdict.UNSUPPORTED, None, reason))
        return found

    def _backward_findings(self, index: int, *place: Any) -> list[Finding]:
        operator, role = self._program.graph.operators[index], Role(*place)
        return findings((operator, f) for f in _backward_faults(self._program, index, role))


def findings(faults: Iterable[tuple[Operator, Fault]]) -> list[Finding]:
    return [
        Finding(fault.verdict, op.index, f"{op}: onert-micro {fault.cause}") for op, fault in faults
    ]


def _forward_faults(program: Program, *, in_place: bool = True) -> Faults:
    """The faults of the forward pass. In training, no kernel runs in place."""
    for index, kernel in enumerate(program.kernels):
        overruns = _in_place_faults(program, index) if in_place else ()
        for fault in (*_kernel_faults(kernel), *_subgraph_faults(kernel), *overruns):
            yield kernel.node.operator, fault
    for kernel in program.kernels[-1:]:
        yield from ((kernel.node.operator, fault) for fault in _import_faults(kernel))


def _import_faults(last: Kernel) -> Iterator[Fault]:
    """Without assertions, importing keeps only the last kernel's status."""
    for objection in operators.import_objections(last):
        yield Fault(Verdict.UNSUPPORTED, f"refuses a model whose last kernel has {objection}")


def kernel_problem(program: Program, kernel: Kernel) -> str | None:
    """The first fault of one kernel, which may be one that a rewrite made, or None."""
    last = _import_faults(kernel) if kernel is program.kernels[-1] else ()
    return _first_cause((*_kernel_faults(kernel), *last))


def in_place_problem(program: Program, kernel: Kernel) -> str | None:
    index = kernel.node.operator.index
    return _first_cause(
        _in_place_faults(program, index) if program.kernels[index] is kernel else ()
    )


def _first_cause(faults: Iterable[Fault]) -> str | None:
    return next((f"onert-micro {fault.cause}" for fault in faults), None)


def _kernel_faults(kernel: Kernel) -> Iterator[Fault]:
    node, opcode = kernel.node, kernel.node.operator.opcode
    if not operators.TYPES[opcode]:
        yield Fault(Verdict.UNSUPPORTED, "lacks this operator")
        return
    if not _is_on_device(kernel):
        tensor = node.input(next(iter(REGISTRY[opcode].values())).typed_by)
        yield Fault(Verdict.UNSUPPORTED, f"lacks this operator for {tensor.type_name}")
        return
    if isinstance(kernel, Unrunnable):
        yield Fault(Verdict.UNSUPPORTED, f"is not known to run this kernel: {kernel.reason}")
    if len(node.inputs) > _MOST_INPUTS or len(node.outputs) > _MOST_OUTPUTS:
        limit = f"{_MOST_INPUTS} inputs and {_MOST_OUTPUTS} outputs"
        yield Fault(Verdict.UNSUPPORTED, f"takes at most {limit} for a kernel")
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if any(len(tensor.shape) > _MOST_AXES for tensor in tensors):
        yield Fault(Verdict.UNSAFE, f"has room for only {_MOST_AXES} axes in a shape")
    if any(tensor.size == 0 for tensor in node.outputs):
        yield Fault(Verdict.UNSUPPORTED, "cannot allocate an empty tensor")
    for tensor in (tensor for tensor in tensors if tensor.is_sparse):
        yield Fault(Verdict.UNSUPPORTED, f"misreads {tensor}, which is stored without its zeros")
    yield from operators.faults(kernel)
    for part, subprogram in kernel.subprograms.items():
        if any(tensor.is_constant for tensor in subprogram.outputs):
            yield Fault(Verdict.UNSUPPORTED, f"crashes where its {part} returns a constant")


def _is_on_device(kernel: Kernel) -> bool:
    return registered_type(kernel.node) in operators.TYPES[kernel.node.operator.opcode]


def _subgraph_faults(kernel: Kernel) -> Iterator[Fault]:
    parts = parts_of(kernel)
    for part, subprogram in parts.items() if parts and _is_on_device(kernel) else ():
        for operator, fault in _forward_faults(subprogram):
            yield Fault(fault.verdict, f"{fault.cause} ({operator} of its {part})")


def _in_place_faults(program: Program, index: int) -> Iterator[Fault]:
    reused = program.derived(Heap).reused_input(index)
    if reused is None:
        return
    source = program.graph.tensors[reused]
    if source.size_bytes < program.kernels[index].node.output.size_bytes:
        yield Fault(Verdict.UNSAFE, f"runs it in place and writes past the smaller {source}")


def _model_training_findings(program: Program) -> Iterator[Finding]:
    model = program.model
    if len(model.graphs) > 1:
        reason = (
            f"onert-micro cannot train a model with {len(model.graphs)} subgraphs: "
            "it applies the plan and the loss to each of them"
        )
        callers = [index for index, kernel in enumerate(program.kernels) if kernel.subprograms]
        reason += f", and {described(program, callers[0])} calls them" if callers else ""
        yield Finding(Verdict.UNSUPPORTED, None, reason)
    for tensor in (model.tensors[index] for index in model.inputs):
        if tensor.dtype.itemsize != 4:
            verdict = Verdict.UNSAFE if tensor.dtype.itemsize < 4 else Verdict.WRONG_UPDATE
            reason = (
                f"onert-micro copies 4 bytes for each value of a training sample, and {tensor} "
                f"is {tensor.type_name}"
            )
            remedy = PREPARE_FOR_TRAINING + " gives the model a float32 input"
            finding = Finding(verdict, None, reason)
            yield finding.with_remedy(remedy) if tensor.type_name == "int8" else finding
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        reason = "onert-micro has not been recorded training with several inputs or outputs"
        yield Finding(Verdict.UNVERIFIED, None, reason)


def _backward_faults(program: Program, index: int, role: Role) -> Iterator[Fault]:
    kernel = program.kernels[index]
    tensors = (kernel.node.optional_input(kernel.typed_by), *kernel.node.outputs)
    others = [tensor for tensor in tensors if tensor and tensor.dtype != np.float32]
    if any(is_quantized(tensor) or tensor.dtype.kind == "f" for tensor in others):
        yield Fault(Verdict.UNSUPPORTED, "trains only float32")
    elif others:
        cause = f"has no backward pass for {others[0].type_name} values, such as a Flatten's shape"
        yield Fault(Verdict.UNSUPPORTED, cause)
    elif role.rank and index in program.scalings:
        yield Fault(Verdict.UNSUPPORTED, f"cannot train its {ROLES[kernel.node.operator.opcode]}")
    elif not operators.has_backward(type(kernel)):
        yield Fault(Verdict.UNSUPPORTED, "has no backward pass for it, and crashes")
    else:
        yield from operators.training_faults(kernel, role)
        yield from _computed_input_faults(program, index, role)
    has_weights = index in program.trainable  # A loop's weights are in its body.
    trained = program.parameters(index, role.rank) if role.rank and has_weights else ()
    for tensor in (*program.activation_inputs[index], *(item.tensor.index for item in trained)):
        if len(program.graph.readers[tensor]) > 1:
            cause = f"has not been recorded training where tensor {tensor} has two readers"
            yield Fault(Verdict.UNVERIFIED, cause)


def _computed_input_faults(program: Program, index: int, role: Role) -> Iterator[Fault]:
    """The device's backward kernels expect only their first input to be computed."""
    kernel = program.kernels[index]
    slots = kernel.trainable
    for slot, tensor in enumerate(kernel.node.inputs):
        # The first trained kernel allocates no gradient for a computed input. That does no harm
        # to a shape, or to a layer's only bias.
        is_spared = role.is_first and (slots is None or slots.bias == (slot,))
        if slot and not is_spared and tensor and tensor.index in program.activation_inputs[index]:
            cause = f"needs a constant for {tensor} in the backward pass, but it is computed"
            yield Fault(Verdict.UNSUPPORTED, cause)
