"""Streams of bytes to a board. Each raises `OSError` once the other end has gone."""

from contextlib import suppress
from typing import Protocol

import serial

from omtoolkit.runtime.support.errors import ToolkitError

POLL_SECONDS = 0.05


class LinkError(ToolkitError):
    """The board cannot be reached, or did not do what was asked."""


class Line(Protocol):
    name: str
    seconds_per_byte: float

    def read(self) -> bytes:
        """What has come. It waits up to `POLL_SECONDS` for the first byte."""

    def write(self, content: bytes) -> None: ...
    def close(self) -> None: ...


class SerialLine:
    def __init__(self, address: str, baudrate: int, timeout_seconds: float) -> None:
        self.name, self.seconds_per_byte = address, 10 / baudrate
        # That protocol's handler refuses a write timeout, and has one of its own.
        write_seconds = None if address.lower().startswith("rfc2217:") else timeout_seconds
        try:
            self._port = serial.serial_for_url(
                address, baudrate, timeout=POLL_SECONDS, write_timeout=write_seconds
            )
        except (OSError, ValueError) as error:
            raise LinkError(
                f"cannot open {address}: {error}. Check the cable, and that no serial monitor has "
                "the port; python -m serial.tools.list_ports lists the ports"
            ) from error

    def read(self) -> bytes:
        return self._port.read(max(self._port.in_waiting, 1))

    def write(self, content: bytes) -> None:
        self._port.write(content)

    def close(self) -> None:
        with suppress(Exception):  # Else closing waits for bytes that a dead board never takes.
            self._port.reset_output_buffer()
        self._port.close()
