"""Requests that are carried out once, or fail in time, over a line that may lose anything."""

import secrets
from time import monotonic

from omtoolkit.link.frames import Frame, FrameReader
from omtoolkit.link.lines import Line, LinkError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets.c.link_protocol import (
    FRAME_BYTES,
    MOST_DATA_BYTES,
    VERSION,
    Area,
    Command,
    Status,
)

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 1.0  # Before a request is sent again.
_SLOWER_THAN_ESTIMATED = 10  # A board may take so many times the estimate, besides the timeout.


class Restarted(LinkError):
    pass


class Refused(LinkError):
    pass


class Session:
    def __init__(self, line: Line, timeout_seconds: float) -> None:
        self.line, self._timeout_seconds = line, timeout_seconds
        self._reader, self._number, self._sequence = FrameReader(), 0, 0
        self.is_open, self.clock_hz, self.requests = True, 0, 0
        self._has_answered = False

    def greet(self) -> None:
        """A new number tells this session's frames from any that are still on their way."""
        self._number = 1 + secrets.randbelow(2**32 - 1)
        reply = self.request(Command.HELLO)
        if reply.first != VERSION:
            raise LinkError(
                f"the board's link is of version {reply.first}, and this toolkit's of {VERSION}; "
                "export the firmware again"
            )
        self.clock_hz = reply.second

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.line.close()

    def request(
        self,
        command: Command,
        first: int = 0,
        second: int = 0,
        *,
        area: int = 0,
        data: bytes = b"",
        work_seconds: float = 0,
    ) -> Frame:
        """The reply. `work_seconds` is an estimate of what the board has to compute for it."""
        if not self.is_open:
            raise LinkError("the connection is closed; connect again")
        self.requests, self._sequence = self.requests + 1, (self._sequence + 1) % 256
        frame = Frame(self._number, self._sequence, command, area, first % 2**32, second, data)
        try:
            reply = self._exchange(frame, work_seconds)
        except OSError as error:
            self.close()
            raise LinkError(
                f"the line to {self.line.name} broke ({error}); if the board was unplugged or "
                "reset, connect again"
            ) from error
        if reply.code == Status.RESTARTED:
            raise Restarted("the board restarted")
        if reply.code == Status.REFUSED:
            raise Refused(f"the board's firmware refused the request {command.name}")
        return reply

    def _exchange(self, frame: Frame, work_seconds: float) -> Frame:
        travel_seconds = 2 * FRAME_BYTES * self.line.seconds_per_byte
        limit_seconds = self._timeout_seconds + _SLOWER_THAN_ESTIMATED * work_seconds
        deadline, wait_seconds = monotonic() + limit_seconds, _FIRST_WAIT_SECONDS
        heard_bytes = 0
        while monotonic() < deadline:
            self.line.write(frame.on_line())
            again = min(monotonic() + wait_seconds + travel_seconds + work_seconds, deadline)
            while monotonic() < again:
                heard_bytes += len(received := self.line.read())
                for reply in self._reader.take(received):
                    if reply[:2] == frame[:2] and reply.code >= Status.DONE:
                        self._has_answered = True
                        return reply
            wait_seconds = min(2 * wait_seconds, _LONGEST_WAIT_SECONDS)
        raise LinkError(self._silence(limit_seconds, heard_bytes))

    def _silence(self, seconds: float, heard_bytes: int) -> str:
        start = f"{self.line.name} gave no answer within {seconds:.3g} s"
        if self._has_answered:
            return (
                f"{start}. The board may have crashed or lost power; if it is only slow, raise "
                "timeout=, or describe it with board="
            )
        if heard_bytes:
            return (
                f"{start}, though {counted(heard_bytes, 'byte')} came. Check that baudrate= is the "
                "firmware's, and that the firmware calls net_link_poll"
            )
        return (
            f"{start}. Check that it is the right port, and that its firmware calls net_link_poll"
        )

    def read(self, area: int, offset: int = 0, size_bytes: int | None = None) -> bytes:
        """By default all of the area."""
        content = bytearray()
        while size_bytes is None or len(content) < size_bytes:
            count = min(MOST_DATA_BYTES, (size_bytes or MOST_DATA_BYTES) - len(content))
            reply = self.request(Command.READ, offset + len(content), count, area=area)
            size_bytes = reply.first - offset if size_bytes is None else size_bytes
            if not reply.data and len(content) < size_bytes:
                raise LinkError("the board has less data than it should; export the firmware again")
            content += reply.data
        return bytes(content)

    def write(self, area: int, content: bytes) -> None:
        for start in range(0, len(content), MOST_DATA_BYTES):
            piece = content[start : start + MOST_DATA_BYTES]
            self.request(Command.WRITE, start, area=area, data=piece)

    def has(self, area: Area) -> bool:
        try:
            self.request(Command.READ, area=area)
        except Refused:
            return False
        return True
