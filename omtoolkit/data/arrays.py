"""Binary files of numbers: raw, .npy and .npz. Pickles are never loaded."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime import files
from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.model import Array

_DAMAGE = (ValueError, EOFError, SyntaxError, TypeError, TokenError, MemoryError, RuntimeError)
_VALUES_LOOKED_AT = 4096


@contextmanager
def _numpy_file(path: files.PathLike) -> Iterator[Path]:
    with files.opened(path) as file:
        try:
            yield file
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
            raise ToolkitError(
                "this is not a whole NumPy file of numbers or strings (pickled objects are never "
                "loaded)"
            ) from error


def read_raw(path: files.PathLike, dtype: DTypeLike = np.float32) -> Array:
    with files.opened(path) as file:
        size_bytes, item = file.stat().st_size, np.dtype(dtype)
        if not size_bytes:
            raise ToolkitError("the file is empty")
        if size_bytes % item.itemsize:
            raise ToolkitError(f"its {size_bytes:,} bytes do not divide into {item} values")
        return np.asarray(np.memmap(file, item, "r"))


def read_floats(path: files.PathLike) -> Array:
    values = read_raw(path)
    first = np.abs(values[:_VALUES_LOOKED_AT])
    if first.any() and first.max() < np.finfo(np.float32).tiny:  # Small int32 values look so.
        raise ToolkitError(f"{path}: it holds integers, but a raw file is float32; use .npy")
    return values


def read_npy(path: files.PathLike) -> Array:
    with _numpy_file(path) as file:
        return np.asarray(np.lib.format.open_memmap(file, "r"))


def read_npz(path: files.PathLike) -> dict[str, Array]:
    with _numpy_file(path) as file, file.open("rb") as stream:
        archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        return {name: np.asarray(archive[name]) for name in archive}
