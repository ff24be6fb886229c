"""The few loops that NumPy is too slow for, compiled on first use and cached on disk."""

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

_compiling = threading.Lock()


def _uncompiled(*_args: Any) -> None:
    raise TypeError


class compiled:
    """Decorates a loop over C-contiguous arrays that writes only to arguments named `out...`.

    Its other arrays are compiled as read-only, so that one version serves constants and
    activations alike. The loops index without bounds checks: callers must get the shapes right.
    """

    def __init__(self, loop: Callable[..., None]) -> None:
        self._loop = loop
        self._dispatch: Any = _uncompiled

    def __call__(self, *args: Any) -> None:
        try:
            self._dispatch(*args)
        except TypeError:  # Nothing is compiled for these types yet.
            self._compile(args)
            self._dispatch(*args)

    def _compile(self, args: tuple[Any, ...]) -> None:
        import numba

        types = [
            numba.typeof(arg).copy(readonly=not name.startswith("out"))
            if isinstance(arg, np.ndarray)
            else numba.typeof(arg)
            for name, arg in zip(inspect.signature(self._loop).parameters, args, strict=True)
        ]
        with _compiling:
            if self._dispatch is _uncompiled:
                dispatch = numba.njit(nogil=True, error_model="numpy")(self._loop)
                with suppress(RuntimeError):  # No folder is writable, so each process compiles.
                    dispatch.enable_caching()
            else:
                dispatch = self._dispatch
                dispatch.disable_compile(False)
            dispatch.compile(tuple(types))
            dispatch.disable_compile()
            self._dispatch = dispatch
