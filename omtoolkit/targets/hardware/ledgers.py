"""The table in which an emulator counts, without a call to Python for each block of code.

Its first row is a header. Then comes a row for each halfword of code and one for the code's end,
and last a row for each watched function. `count_block` fills it for Unicorn, and
`templates/counter.c` does the same for QEMU.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets.hardware.images import FLASH, Image

COLUMNS = 5
_CODE_START, _CODE_BYTES, _CURRENT_ROW = range(3)  # The header's.
# For a halfword, the three counts are those of all the code before it. For a function, its totals.
_INSTRUCTIONS, _LOADS, _STORES = range(3)
_ENTERS_ROW = 3  # That of the watched function which starts here, or 0.
_RUNS_CHANGE = 4  # How much more often this has run than the halfword before it.


def count_block(_cpu: int, address: int, size_bytes: int, table: Any) -> None:
    """`table` is flat here."""
    offset = np.int64(address) - table[_CODE_START]
    if 0 <= offset <= table[_CODE_BYTES] - size_bytes:
        first, end = (1 + offset // 2) * COLUMNS, (1 + (offset + size_bytes) // 2) * COLUMNS
        if table[first + _ENTERS_ROW]:
            table[_CURRENT_ROW] = table[first + _ENTERS_ROW]
        totals = table[_CURRENT_ROW] * COLUMNS
        for column in (_INSTRUCTIONS, _LOADS, _STORES):
            table[totals + column] += table[end + column] - table[first + column]
        table[first + _RUNS_CHANGE] += 1
        table[end + _RUNS_CHANGE] -= 1


class Ledger:
    def __init__(self, image: Image, watched: Sequence[str]) -> None:
        self._image, self._first_total = image, image.code_bytes // 2 + 2
        self._names = list(dict.fromkeys([*watched, *image.addresses]))
        self._rows = {name: row for row, name in enumerate(self._names, self._first_total)}
        self.table: Array = np.zeros((self._first_total + len(self._names), COLUMNS), np.int64)
        self.table[0, [_CODE_START, _CODE_BYTES]] = FLASH, image.code_bytes
        addresses, *traffic = np.array([*image.instructions()]).T
        self._each = np.stack([np.ones_like(addresses), *traffic], axis=1)
        self._addresses, code = addresses, self.table[1 : self._first_total, :_ENTERS_ROW]
        code[(addresses - FLASH) // 2 + 1] = self._each
        code[:] = code.cumsum(axis=0)
        for address, name in image.entries:
            if name in watched:
                self.table[1 + (address - FLASH) // 2, _ENTERS_ROW] = self._rows[name]

    def enter(self, function: str) -> None:
        self.table[0, _CURRENT_ROW] = self._rows[function]

    @property
    def instructions(self) -> int:
        """Since the last `take`."""
        return int(self.table[self._first_total :, _INSTRUCTIONS].sum())

    def take(self) -> list[tuple[str, list[int]]]:
        """Each function's instructions, loads and stores. They start from 0 again."""
        totals = self.table[self._first_total :, :_ENTERS_ROW]
        taken = [(self._names[n], totals[n].tolist()) for n in np.flatnonzero(totals[:, 0])]
        totals[:] = 0
        return taken

    def forget_runs(self) -> None:
        self.table[1:, _RUNS_CHANGE] = 0

    def by_routine(self) -> Iterator[tuple[str, list[int]]]:
        """For each instruction that has run: its routine, and its runs, loads and stores."""
        runs = self.table[1:, _RUNS_CHANGE].cumsum()[(self._addresses - FLASH) // 2]
        routines = self._image.routines()
        for n in np.flatnonzero(runs):
            yield routines[self._addresses[n]], (runs[n] * self._each[n]).tolist()
