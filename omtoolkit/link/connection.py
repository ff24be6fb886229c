"""A session with one known firmware."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from omtoolkit.link.frames import Frame
from omtoolkit.link.lines import LinkError
from omtoolkit.link.session import Restarted, Session
from omtoolkit.runtime.model import Array
from omtoolkit.targets.c.link_protocol import Area, Command


class Connection:
    """`about` is what the firmware says of itself."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.about: dict[str, Any] = self._greeted()

    def _greeted(self) -> dict[str, Any]:
        self.session.greet()
        return json.loads(self.session.read(Area.ABOUT))

    def _rejoin(self) -> None:
        if self._greeted() != self.about:
            self.session.close()
            raise LinkError("the board restarted with other firmware; connect again")

    @contextmanager
    def talking(self) -> Iterator[Session]:
        """After a restart it joins the board again, so that the next call works."""
        try:
            yield self.session
        except Restarted:
            self._rejoin()
            raise LinkError(
                "the board restarted, so it has lost what it had not stored. The connection "
                "works again"
            ) from None

    def request(self, command: Command, number: int = 0, work_seconds: float = 0) -> Frame:
        with self.talking() as session:
            return session.request(command, number, work_seconds=work_seconds)

    def read(self, area: int, offset: int = 0, size_bytes: int | None = None) -> bytes:
        with self.talking() as session:
            return session.read(area, offset, size_bytes)

    def write_arrays(self, arrays: Sequence[Array], first: int = 0) -> None:
        with self.talking() as session:
            for position, array in enumerate(arrays, first):
                session.write(Area.ARRAYS + position, array.tobytes())

    def restart(self) -> None:
        with suppress(Restarted):
            self.session.request(Command.RESTART)
            self.session.read(Area.ABOUT, 0, 1)
            raise LinkError("the port's restart function returned without restarting the board")
        self._rejoin()
