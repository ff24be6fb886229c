"""`om.virtual_board`: the firmware in QEMU or on the host, behind the same link."""

import socket
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omtoolkit.jobs.export import export
from omtoolkit.learning.learner import Learner
from omtoolkit.link.connecting import checked_timeout, device_on, require_subject
from omtoolkit.link.lines import POLL_SECONDS
from omtoolkit.link.timing import EMULATED, ON_HOST
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import GENERATED_C, templating
from omtoolkit.targets.hardware import qemu, toolchains
from omtoolkit.targets.hardware.boards import Board, board_or_default

PLACES = ("qemu", "host")
# The shell ends the board once its own input closes, which happens even if Python is killed.
_SUPERVISOR = '"$@" <&1 & exec >&-; read -r _; kill -9 $!; wait'


def virtual_board(
    model: Model | Learner,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    on: str = "qemu",
    board: Board | None = None,
    folder: files.PathLike | None = None,
    name: str = "net",
    timeout: float = 30,
) -> Any:
    """Build the firmware, start it, and return the device that `om.connect` would.

    It has tracing, a clock and flash. Closing the device ends it and removes its files.

    on: "qemu" emulates the `board`'s core and a UART. "host" needs only a C compiler.
    folder, name: an export to build, such as one that you edited, in place of a new one.
    """
    require_subject(model)
    require_choice("on", on, PLACES)
    templating.require_c_name(name)
    board, timeout = board_or_default(board), checked_timeout(timeout)
    _require_tools(on, board)
    work = tempfile.TemporaryDirectory(prefix="omtoolkit-")
    try:
        if folder is None:
            folder = Path(work.name, "export")
            export(model, folder, plan, config, target=GENERATED_C.name, name=name)
        elif plan is not None or config is not None:
            raise ToolkitError("the folder's firmware has its own plan and config; give neither")
        build = _in_qemu if on == "qemu" else _on_host
        command = build(_sources(folder, name), name, board, Path(work.name))
        title = f"an emulated {board.core}" if on == "qemu" else "a program on the host"
        line = _ProcessLine(command, work, title, timeout)
    except BaseException:
        work.cleanup()
        raise
    return device_on(line, model, board, timeout, EMULATED if on == "qemu" else ON_HOST)


def _require_tools(on: str, board: Board) -> None:
    if on == "host":
        toolchains.require_program("cc", "on Debian or Ubuntu, apt install gcc")
    elif board.core not in qemu.BOARDS:
        raise ToolkitError(f"there is no emulated board with a {board.core}; try on='host'")
    else:
        qemu.require_tools(board.core)


def _sources(folder: files.PathLike, name: str) -> dict[str, str]:
    wanted = [
        f"{name}{part}.{kind}" for part in ("", "_selftest", "_store", "_link") for kind in "hc"
    ]
    with files.opened(folder) as path:
        places = (path / place / item for place in ("", "src") for item in wanted)
        found = {file.name: file.read_text() for file in places if file.is_file()}
    if f"{name}_link.c" not in found:
        raise ToolkitError(f"{folder} has no {name}_link.c; export to it with target='c'")
    return found | _own(name, "virtual_main.c", "virtual_board.h")


def _own(name: str, *templates: str, **fields: object) -> dict[str, str]:
    """A library's name has no dash, so these files never take the place of its own."""
    return {
        template.replace("_", "-"): templating.filled(__package__, template, name, "", **fields)
        for template in templates
    }


def _in_qemu(sources: Mapping[str, str], name: str, board: Board, folder: Path) -> list[str]:
    machine = qemu.BOARDS[board.core]
    # QEMU takes a nanosecond for each instruction. At this rate that reads as one of the cycles.
    clock_hz = round(machine.clock_mhz * board.clock_mhz * 1e3)
    port = _own(name, "virtual_qemu.c", uart=hex(machine.uart_address), clock_hz=clock_hz)
    flags = ("-O2", f"-D{name.upper()}_TRACE")
    (folder / "firmware.elf").write_bytes(
        qemu.build_program({**sources, **port}, board.core, flags)
    )
    return [*qemu.command(board.core, "firmware.elf"), "-icount", "shift=0", "-serial", "stdio"]


def _on_host(sources: Mapping[str, str], name: str, _board: Board, folder: Path) -> list[str]:
    sources = {**sources, **_own(name, "virtual_host.c")}
    units, program = [item for item in sources if item.endswith(".c")], str(folder / "firmware")
    with toolchains.folder_with(sources) as built:
        flags = ("-std=c99", "-O1", f"-D{name.upper()}_TRACE")
        toolchains.run_in(built, "cc", *flags, *units, "-lm", "-o", program)
    return [program]


class _ProcessLine:
    """A program's input and output. The program ends, and its folder goes, with this object."""

    seconds_per_byte = 0.0

    def __init__(
        self,
        command: Sequence[str],
        folder: tempfile.TemporaryDirectory[str],
        name: str,
        timeout_seconds: float,
    ) -> None:
        self.name, self._timeout_seconds = name, timeout_seconds
        Path(folder.name, "flash.bin").touch()
        self._socket, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                ["sh", "-c", _SUPERVISOR, "sh", *command],
                cwd=folder.name,
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # So that interrupting a cell leaves the board running.
            )
        self._end = weakref.finalize(self, _end, process, self._socket, folder)

    def read(self) -> bytes:
        self._socket.settimeout(POLL_SECONDS)
        try:
            received = self._socket.recv(4096)
        except TimeoutError:
            return b""
        if not received:
            raise ConnectionError("the firmware crashed or ended")
        return received

    def write(self, content: bytes) -> None:
        self._socket.settimeout(self._timeout_seconds)
        self._socket.sendall(content)

    def close(self) -> None:
        self._end()


def _end(
    process: subprocess.Popen[bytes], line: socket.socket, folder: tempfile.TemporaryDirectory[str]
) -> None:
    process.communicate(b"\n")
    line.close()
    folder.cleanup()
