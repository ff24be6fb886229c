"""What is wrong with a model, or worth a warning, whichever target runs it."""

from collections.abc import Iterator
from contextlib import suppress

from omtoolkit.runtime.host import finite
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.rewrites.clamps import dropped_clamps
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict

MOST_RAM_BYTES = 2**31 - 1  # The largest object that C allows on a 32-bit core.
# Above what any target holds for one value: its gradients, moments, copies and scratch.
_MOST_BYTES_PER_VALUE = 64


def findings(job: Job) -> Iterator[Finding]:
    source = job.source
    # These messages say what to do themselves.
    for advice in (source.placeholder_problem, job.training is None and source.missing_data):
        if advice:
            yield Finding(Verdict.UNSUPPORTED, None, advice, advice)
    for index, cause in finite.non_finite_weights(source).items():
        yield Finding(Verdict.WRONG_RESULT, index, cause).with_remedy(finite.REMEDY)
    if (ram_bytes := _ram_bytes_if_large(job)) > MOST_RAM_BYTES:
        cause = (
            f"it needs {ram_bytes:,} bytes of RAM, which is past the limit of {MOST_RAM_BYTES:,} "
            "for a 32-bit core"
        )
        remedy = "make the model smaller" + ", or train less of it" * bool(job.training)
        yield Finding(Verdict.UNSUPPORTED, None, cause).with_remedy(remedy)


def _ram_bytes_if_large(job: Job) -> int:
    """The job's peak, or 0 if the model is too small to near the limit. That saves a schedule."""
    if job.model.total_elements * _MOST_BYTES_PER_VALUE > MOST_RAM_BYTES:
        with suppress(UnsupportedError):  # Another finding says why it has no schedule.
            return job.schedule.peak_bytes
    return 0


def hybrid_warnings(source: Program) -> Iterator[str]:
    kernels = (kernel for part in source.with_subprograms() for kernel in part.kernels)
    if any(isinstance(kernel, Linear) and kernel.is_hybrid for kernel in kernels):
        yield (
            "the model has hybrid layers (int8 weights, float32 inputs). LiteRT rounds their "
            "inputs to int8 as well, and the toolkit and its firmware do not, so outputs can "
            "differ from LiteRT's by a few percent; convert to float32 or to full int8 for the "
            "same results"
        )


def clamp_warnings(training: Retraining) -> Iterator[str]:
    """Warnings for the activations that TOCO dropped and that training the float twin puts back."""
    dropped = dropped_clamps(training.source) if training.program is not training.source else {}
    for index, name in dropped.items():
        if index >= training.selection.first:
            yield (
                f"{training.source.graph.operators[index]} is trained with a {name}, which its "
                "range implies and the TOCO converter leaves out"
            )
