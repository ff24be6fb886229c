"""The few loops that NumPy is too slow for, compiled by Numba on first use and cached on disk."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

_compiling = threading.Lock()
_dtype = attrgetter("dtype")


def compiled(*, outputs: int) -> Callable[[Callable[..., None]], "CompiledLoop"]:
    """Decorates a loop over C-contiguous arrays that writes only to its last `outputs` arguments.

    The loops index without bounds checks: callers must get the shapes right.
    """
    return partial(CompiledLoop, outputs=outputs)


class CompiledLoop:
    """Inputs are compiled as read-only, so that one version serves constants and activations."""

    def __init__(self, loop: Callable[..., None], outputs: int) -> None:
        self._loop, self._outputs = loop, outputs
        self._dispatcher: Any = None
        self._is_array: list[bool] = []  # For each argument.
        self._compiled_for: set[tuple[object, ...]] = set()

    def __call__(self, *args: Any) -> None:
        if (*map(_dtype, compress(args, self._is_array)),) not in self._compiled_for:
            self._compile(args)
        self._dispatcher(*args)

    def _compile(self, args: tuple[Any, ...]) -> None:
        import numba

        types = [
            numba.typeof(arg).copy(readonly=position < len(args) - self._outputs)
            if isinstance(arg, np.ndarray)
            else numba.typeof(arg)
            for position, arg in enumerate(args)
        ]
        with _compiling:
            if self._dispatcher is None:
                self._dispatcher = numba.njit(nogil=True, error_model="numpy")(self._loop)
                with suppress(RuntimeError):  # No folder is writable, so each process compiles.
                    self._dispatcher.enable_caching()
            self._dispatcher.disable_compile(False)
            self._dispatcher.compile(tuple(types))
            self._dispatcher.disable_compile()
            self._is_array = [isinstance(arg, np.ndarray) for arg in args]
            self._compiled_for.add((*map(_dtype, compress(args, self._is_array)),))
