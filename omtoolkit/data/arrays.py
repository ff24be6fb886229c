"""Binary files of numbers: raw, .npy and .npz. Pickles are never loaded.

Every array is a copy. A mapped one would change with its file, and crash Python if that shrank.
"""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.data.block import some
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import argument

_DAMAGE = (ValueError, EOFError, SyntaxError, TypeError, TokenError, MemoryError, RuntimeError)
_BYTES_LOOKED_AT = 16_384
_SIGNATURES = {
    b"\x93NUMPY": "a NumPy file; rename it to .npy",
    b"PK\x03\x04": "a zip archive; if NumPy wrote it, rename it to .npz",
}
_WILD = 1e15  # No measurement is this large, but many bytes read as float32 are.
_WILD_SHARE = 0.05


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


def read_npy(path: files.PathLike) -> Array:
    with _numpy_file(path) as file:
        # Mapping first checks the header's shape against the file, before anything is allocated.
        return np.array(np.lib.format.open_memmap(file, "r"))


def npz_keys(path: files.PathLike) -> list[str]:
    with _numpy_file(path) as file, file.open("rb") as stream:
        return list(np.lib.npyio.NpzFile(stream))


def read_npz(path: files.PathLike, keys: Sequence[str] | None = None) -> dict[str, Array]:
    with _numpy_file(path) as file, file.open("rb") as stream:
        archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        if missing := [key for key in keys or () if key not in archive]:
            raise ToolkitError(f"it has no array {missing[0]!r}, but {some([*archive])}")
        return {key: np.asarray(archive[key]) for key in keys or archive}


def read_raw(path: files.PathLike, dtype: DTypeLike) -> Array:
    with files.opened(path) as file:
        size_bytes, item = file.stat().st_size, np.dtype(dtype)
        if not size_bytes:
            raise ToolkitError("the file is empty")
        with file.open("rb") as stream:
            start = stream.read(8)
        for signature, kind in _SIGNATURES.items():
            if start.startswith(signature):
                raise ToolkitError(f"this is not raw data but {kind}")
        if size_bytes % item.itemsize:
            raise ToolkitError(f"its {size_bytes:,} bytes do not divide into {item} values")
        return np.fromfile(file, item)


def read_samples(path: files.PathLike, dtype: Any, option: str) -> Array:
    """A raw file of the type that the argument `option` states, or else of believable float32."""
    if dtype is not None:
        return read_raw(path, number_type(dtype, option))
    start = read_raw(path, np.uint8)
    with files.opened(path):
        if problem := _why_not_float32(start[:_BYTES_LOOKED_AT].tobytes(), option):
            raise ToolkitError(problem)
        if len(start) % 4:
            raise ToolkitError(
                f"its {len(start):,} bytes do not divide into float32 values; state another type "
                "with " + argument(option, "=")
            )
    return start.view("<f4")


def number_type(dtype: Any, option: str) -> np.dtype[Any]:
    try:
        if np.dtype(dtype).kind in "biuf":
            return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ToolkitError(f"{option} must be a type of number such as 'int8', not {dtype!r}")


def _why_not_float32(start: bytes, option: str) -> str | None:
    # A few float32 values may consist of printable bytes alone, but not of lines of them.
    text = start.decode("ascii", errors="ignore").replace("\r", "\n")
    if len(text) + 8 > len(start) and "\n" in text and "".join(text.split()).isprintable():
        return "this is text, not raw float32; rename it to .txt or .csv"
    singles = np.frombuffer(start, "<f4", len(start) // 4)
    sizes = np.abs(singles[singles != 0])
    if not len(sizes):
        return None
    if sizes.max() < np.finfo(np.float32).tiny:
        return "it holds integers, not float32; state their type, as " + argument(
            option, "='int32'"
        )
    is_wild = np.mean(sizes > _WILD) > _WILD_SHARE
    # Round numbers in float64 read as zeros, each followed by a float32 a little over 1.
    is_round = (
        len(singles) > 3
        and not singles[::2].any()
        and ((sizes > 1) & (sizes < 8)).all()
        and (sizes != np.round(sizes)).any()
    )
    doubles = np.abs(np.frombuffer(start, "<f8", len(start) // 8))
    if (is_wild or is_round) and len(start) % 8 == 0 and (doubles < _WILD).all():
        return "it looks like float64, not float32; if it is, say " + argument(option, "='float64'")
    if is_wild:
        return (
            f"as float32 it has values up to {np.nanmax(sizes):.1g}; state its type with "
            + argument(option, "=")
        )
    return None
