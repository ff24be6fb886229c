"""The three kinds of fault that a kernel can have on onert-micro. Each family registers its own."""

from collections.abc import Iterable
from typing import NamedTuple

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.model import Shape, Tensor
from omtoolkit.targets.kernel_rules import Rule
from omtoolkit.targets.verdicts import Verdict


class Fault(NamedTuple):
    """`cause` completes a sentence that starts with "onert-micro"."""

    verdict: Verdict
    cause: str


class Role(NamedTuple):
    """A kernel's place in onert-micro's backward pass."""

    rank: Rank | None  # None if it is not trained.
    is_first: bool  # The pass ends here, so no input gradient is computed.
    follows_trained: bool  # Its input gradient reaches trained weights.
    is_output_read_later: bool  # A later backward step or the loss reads this kernel's output.


# Where it has this operator and type, but would not compute what the toolkit does.
faults = Rule[Iterable[Fault]]("onert_faults", ())
# What its import check rejects, although its kernel could run it.
import_objections = Rule[Iterable[str]]("onert_import_objections", ())
# Where it has a backward kernel, but would not train as the toolkit does. It takes a `Role` too.
training_faults = Rule[Iterable[Fault]]("onert_training_faults", ())


def device_shape(tensor: Tensor) -> Shape:
    """The shape as onert-micro sees it: a scalar is a vector of one value."""
    return tensor.shape or (1,)
