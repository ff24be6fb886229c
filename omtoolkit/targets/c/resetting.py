"""The statements that give a model's variables their first values."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.code import Call, Table
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import Context


def resetting(context: Context) -> Iterator[Call]:
    """One fill serves neighbours that repeat the same byte. Other values come from flash."""
    resting_bytes = context.lowering.resting_bytes

    def repeated_byte(variable: Buffer) -> int | None:
        first, *others = set(resting_bytes(variable))
        return None if others else first

    for byte, group in groupby(context.lowering.variables, repeated_byte):
        variables = [*group]
        start = context.in_state(variables[0], "float32")
        content = b"".join(map(resting_bytes, variables))
        if byte is None:
            table = Table("first_variables", np.frombuffer(content, np.uint8))
            yield call("copy_bytes", start, table, len(content))
        else:
            yield call("fill_bytes", start, byte, len(content))
