"""A core in Unicorn, which runs inside this process."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.hardware.cores import Core
from omtoolkit.targets.hardware.images import FLASH, RAM, STACK, STACK_BYTES
from omtoolkit.targets.hardware.ledgers import Ledger, count_block

_RETURN, _PAGE_BYTES = 0x0700_0000, 4096


@cache
def _block_hook() -> Any:
    """In machine code: a hook in Python would make the emulator some twenty times slower."""
    from numba import cfunc, types

    signature = types.void(types.voidptr, types.uint64, types.uint32, types.CPointer(types.int64))
    try:
        return cfunc(signature, cache=True)(count_block)
    except RuntimeError:  # No folder is writable, so each process compiles.
        return cfunc(signature)(count_block)


class UnicornCpu:
    def __init__(self, core: Core, ledger: Ledger, flash_bytes: int, ram_bytes: int) -> None:
        import unicorn

        constants: Any = import_module(f"unicorn.{core.architecture}_const")
        self._cpu: Any
        if core.architecture == "arm":
            # UC_MODE_MCLASS would make it a Cortex-M33, whatever its model.
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            model = f"UC_CPU_ARM_{core.unicorn_model}"
            names = ["SP", "LR", "S0" if core.has_fpu else "R0", *(f"R{n}" for n in range(4))]
        else:
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            model = f"UC_CPU_RISCV32_{core.unicorn_model}"
            names = ["SP", "RA", "A0", *(f"A{n}" for n in range(8))]
        self._cpu.ctl_set_cpu_model(getattr(constants, model))
        self._sp, self._link, self._float, *self._arguments = (
            getattr(constants, f"UC_{core.architecture.upper()}_REG_{name}") for name in names
        )
        self.argument_registers = len(self._arguments)
        self._cpu.mem_map(FLASH, _pages(flash_bytes), unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        for address, size_bytes in ((RAM, ram_bytes), (STACK, STACK_BYTES), (_RETURN, 1)):
            self._cpu.mem_map(address, _pages(size_bytes))
        self._table = ledger.table  # It must live as long as the hook.
        # Unicorn's own `hook_add` takes only a Python function.
        status = import_module(unicorn.Uc.__module__).uclib.uc_hook_add(
            self._cpu._uch,
            ctypes.byref(ctypes.c_size_t()),
            unicorn.UC_HOOK_BLOCK,
            _block_hook().address,
            self._table.ctypes.data,
            1,  # A range that ends before its start means all addresses.
            0,
        )
        assert status == unicorn.UC_ERR_OK

    def write(self, address: int, content: bytes) -> None:
        self._cpu.mem_write(address, content)

    def read(self, address: int, size_bytes: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size_bytes))

    def run(self, address: int, stack_pointer: int, arguments: Sequence[int]) -> tuple[int, int]:
        from unicorn import UcError

        is_thumb = address & 1
        for register, value in zip(
            (self._sp, self._link, *self._arguments),
            (stack_pointer, _RETURN | is_thumb, *arguments),
            strict=False,
        ):
            self._cpu.reg_write(register, value)
        try:
            self._cpu.emu_start(address, _RETURN)
        except UcError as error:
            raise ToolkitError(f"the firmware crashed in the emulator: {error}") from error
        return self._cpu.reg_read(self._arguments[0]), self._cpu.reg_read(self._float)

    def stop(self) -> None:
        self._cpu.emu_stop()

    def close(self) -> None:
        """It holds nothing but memory."""


def _pages(size_bytes: int) -> int:
    """With room for a processor that fetches a little ahead."""
    return -(-(size_bytes + 64) // _PAGE_BYTES) * _PAGE_BYTES
