"""Tries a rewrite on a model, so that it is advised only where it works."""

from functools import lru_cache
from itertools import islice

from omtoolkit.runtime.kernel import registry_version
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.rewrites.dequantizing import dequantize
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.preparing import is_trained_correctly, revised
from omtoolkit.targets.protocol import Target

# Every backward pass goes through the end of the model, so earlier layers rarely fare better.
_LAYERS_TRIED = 4


def works(
    model: Model,
    target: Target,
    *,
    training: bool,
    dequantized: bool = False,
    prepared: bool = False,
) -> bool:
    """Whether after these rewrites the target runs the model and, if `training`, trains a layer."""
    return _works(model, target, training, dequantized, prepared, registry_version())


@lru_cache(maxsize=16)
def _works(
    model: Model, target: Target, training: bool, dequantized: bool, prepared: bool, _version: int
) -> bool:
    try:
        model = dequantize(model) if dequantized else model
        model = revised(target.job(model), training).model if prepared else model
        if any(target.findings(target.job(model))):
            return False
        return not training or last_trained(model, target) is not None
    except ToolkitError:
        return False


def last_trained(model: Model, target: Target) -> int | None:
    """The last layer that the target trains correctly."""
    job = target.job(model)
    tried = islice(reversed(job.trained_form.trainable), _LAYERS_TRIED)
    return next((index for index in tried if is_trained_correctly(job, index)), None)
