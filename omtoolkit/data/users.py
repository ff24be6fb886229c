"""Whose each sample is."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.data.block import Block, plain_text, some
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.markup import counted

USER_COLUMN = "user"  # Where a study looks, unless it is told another name.


class OneUser(NamedTuple):
    """All samples are this user's."""

    name: str


def checked_users(given: Any, samples: int, place: Callable[[int], str] = "row {}".format) -> Array:
    """An integer or a name for each sample. If any is a name, all become names."""
    cells = np.asarray(given, object)
    if cells.shape not in ((samples,), (samples, 1)):
        raise ToolkitError(
            f"expected a user for each of {counted(samples, 'sample')}, but got "
            + counted(cells.size, "value")
        )
    users = [_user(cell) for cell in cells.ravel().tolist()]
    if "" in users:
        raise ToolkitError(f"{place(users.index(''))}: the user is missing")
    return np.array(users if all(isinstance(user, int) for user in users) else [*map(str, users)])


def _user(cell: Any) -> int | str:
    """Empty if it is missing."""
    if isinstance(cell, str | bytes):
        return plain_text(cell)
    if isinstance(cell, int | np.integer) or (isinstance(cell, float) and cell.is_integer()):
        return int(cell)
    return "" if str(cell) in ("None", "nan", "<NA>", "NaT") else plain_text(cell)


def no_users(name: str, columns: Sequence[str]) -> ToolkitError:
    others = f"; it has the columns {some(columns)}" if columns else ""
    return ToolkitError(f"it has no column or array {some([name])} with the users{others}")


def users_of(user: Any, blocks: Sequence[Block], samples: int) -> Array | None:
    """`user` is None, a `OneUser`, the users themselves, or their column's name in a block."""
    user = [user.name] * samples if isinstance(user, OneUser) else user
    if not isinstance(user, str):
        return None if user is None else checked_users(user, samples)
    block = next((block for block in blocks if block.users is not None), blocks[0])
    with concerning(block.origin):
        if block.users is None:
            raise no_users(user, block.columns or ())
        return checked_users(block.users, samples, block.place)
