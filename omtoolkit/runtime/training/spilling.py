"""An array of samples in a temporary file. A memory map would count towards the process's RAM."""

import errno
import shutil
import tempfile
import weakref

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.model import Array, Shape


def require_room(size_bytes: int) -> None:
    """Raise an OSError if the file would take more than a quarter of the free disk."""
    if 4 * size_bytes > shutil.disk_usage(tempfile.gettempdir()).free:
        raise OSError(errno.ENOSPC, "the temporary folder is too full")


class SpilledRows:
    """It is written by slices of samples, and read by slices or by arrays of their numbers."""

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        self._count, self._blank = shape[0], np.empty(shape[1:], dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        weakref.finalize(self, self._file.close)

    def __setitem__(self, rows: slice, values: Array) -> None:
        self._file.seek(rows.start * self._blank.nbytes)
        self._file.write(np.ascontiguousarray(values).data)
        self._file.flush()

    def __getitem__(self, rows: slice | Array) -> Array:
        numbers = range(self._count)[rows] if isinstance(rows, slice) else rows
        values = np.empty((len(numbers), *self._blank.shape), self._blank.dtype)
        pieces = values[None] if isinstance(rows, slice) else values[:, None]
        for number, piece in zip(numbers, pieces, strict=False):
            self._file.seek(int(number) * self._blank.nbytes)
            self._file.readinto(piece.data)
        return values
