"""A button that uploads a file of any size. Jupyter drops one message past 10 MB in silence."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import traitlets

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes
from omtoolkit.widgets.views import View

MOST_BYTES = 2**30


class Upload(View):
    """The script sends a piece, and waits for the answer before it sends the next.

    `on_path` gets "" when an upload starts, so that no older file passes for it, and then its path.
    `unfinished` is the name of a file that is still on its way, or that failed to arrive.
    """

    kind = traitlets.Unicode("upload").tag(sync=True)
    unfinished = traitlets.Unicode()

    def __init__(
        self, panel: Panel, label: str, on_path: Callable[[str], None], place: Notes
    ) -> None:
        super().__init__(content={"label": f"upload {label}"})
        self._panel, self._on_path, self._place = panel, on_path, place
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.on_msg(lambda _widget, piece, buffers: self.receive(piece, buffers))

    def receive(self, piece: dict[str, Any], buffers: Sequence[Any]) -> None:
        """`piece` has the file's `name` and `size`, and this piece's `offset`."""
        received = None
        if piece["offset"] and not self.unfinished:  # It was cancelled.
            self.send({"received": None})
            return
        with self._panel.errors_shown(self._place):
            if not piece["offset"]:
                self._on_path("")
                self.unfinished = piece["name"]
                self._begin(piece["name"], piece["size"])
            with files.opened(self._path) as file, file.open("ab") as stream:
                stream.writelines(buffers)
                received = stream.tell()
            if received >= piece["size"]:
                self._on_path(str(self._path))
                self.unfinished = ""
        self.send({"received": received})

    def cancel(self) -> None:
        self.unfinished = ""

    def _begin(self, name: str, size_bytes: int) -> None:
        if size_bytes > MOST_BYTES:
            raise ToolkitError(f"{name}: an upload may have {MOST_BYTES:,} bytes; give its path")
        if self._folder:
            self._folder.cleanup()
        self._folder = tempfile.TemporaryDirectory(prefix="omtoolkit-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name) / Path(name).name
