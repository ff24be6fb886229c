"""Setting aside data that takes no part in any choice."""

from numbers import Real
from typing import Any

import numpy as np

from omtoolkit.data.assembly import load_labelled
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.forgetting import refuse_percent


def split_holdout(
    model: Model, test: Any, holdout: Any, train: Dataset | None
) -> tuple[Any, Dataset | None]:
    """The test data and the holdout, which is given as data or as a share of the test data.

    The same share always takes the same samples, so a run and a sweep score alike.
    """
    if holdout is None:
        return test, None
    if not isinstance(holdout, Real):
        return test, load_labelled(model, holdout, like=train)
    if test is None:
        raise ToolkitError(f"a holdout of {holdout} is a share of the test data, and there is none")
    test, share = load_labelled(model, test, like=train), float(holdout)
    refuse_percent("holdout", share)
    held = round(share * len(test)) if 0 < share < 1 else 0
    if not 0 < held < len(test):
        raise ToolkitError(
            f"a holdout of {holdout} does not split {counted(len(test), 'test sample')} in two; "
            "give a share, such as 0.25 for a quarter"
        )
    order = np.random.default_rng(0).permutation(len(test))
    return test.take(np.sort(order[held:])), test.take(np.sort(order[:held]))
