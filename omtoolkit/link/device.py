"""What every board offers, whether it runs a model or a learner."""

import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from omtoolkit.link.connection import Connection
from omtoolkit.link.lines import LinkError
from omtoolkit.link.session import Refused
from omtoolkit.link.timing import Timing
from omtoolkit.link.tracing import BoardStepper, Output, outputs_of
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.targets.c.link_protocol import Area, Command, Watching
from omtoolkit.targets.c.slots import Saved
from omtoolkit.targets.protocol import Job
from omtoolkit.validation.compare.dumps import BoardRun

_SELFTEST_CALLS = 20  # About how many samples' work a self-test is.
_FLASH_SECONDS_PER_BYTE = 2e-5  # For erasing and writing, which are slow.
_CRC_INSTRUCTIONS_PER_BYTE = 60


@dataclass(frozen=True, repr=False)
class SelfTest:
    """It is true if it passed."""

    failed_check: int  # 0 if none did. The export's README says what each checks.

    def __bool__(self) -> bool:
        return not self.failed_check

    def __repr__(self) -> str:
        return (
            "the self-test passed" if self else f"check {self.failed_check} of the self-test failed"
        )


class Device(ABC):
    """A board at the other end of a link. Close it, or use it in a `with`."""

    def __init__(self, connection: Connection, job: Job, basis: str, saved_bytes: int) -> None:
        self._connection, self._job, self._saved_bytes = connection, job, saved_bytes
        self.model, self.board, self.basis = job.model, job.board, basis

    def close(self) -> None:
        self._connection.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """Its port, or what kind of virtual board it is."""
        return self._connection.session.line.name

    @property
    def is_open(self) -> bool:
        return self._connection.session.is_open

    def __repr__(self) -> str:
        return f"Device({self.model.name} on {self.name}{', closed' * (not self.is_open)})"

    @abstractmethod
    def _inputs(self, x: Any) -> Sequence[Array]:
        """An array of samples for each of the model's inputs, as the firmware takes them."""

    @abstractmethod
    def _loadable(self, saved: Saved) -> bytes:
        """The bytes to send, once the toolkit has found no fault with them."""

    @property
    @abstractmethod
    def _answer_instructions(self) -> int:
        """An estimate, for one call of `net_predict` or `net_classify`."""

    @property
    @abstractmethod
    def _sample_instructions(self) -> int:
        """An estimate, for the most work that one sample makes."""

    @property
    def _computed(self) -> Model:
        """The model in the form in which the firmware runs it."""
        return self.model

    def _start_calls(self) -> None:  # noqa: B027  (only some have anything to do)
        """Before a run of samples."""

    def _call(self, command: Command, number: int = 0, instructions: float = 0) -> int:
        return self._connection.request(command, number, self.board.seconds(instructions)).first

    def _state_call(self, command: Command, more_seconds: float = 0) -> int:
        if not self._saved_bytes:
            raise ToolkitError("this firmware learns nothing, so it has no saved state")
        instructions = _CRC_INSTRUCTIONS_PER_BYTE * self._saved_bytes + self._sample_instructions
        seconds = self.board.seconds(instructions) + more_seconds
        return self._connection.request(command, 0, seconds).first

    def selftest(self) -> SelfTest:
        """Run `net_selftest`. That wipes what was learned, so this saves it and puts it back."""
        learned = self.saved() if self._saved_bytes else b""
        failed_check = self._call(Command.SELFTEST, 0, _SELFTEST_CALLS * self._sample_instructions)
        if learned:
            self._send_saved(learned)
        return SelfTest(failed_check)

    def saved(self) -> bytes:
        """What the board has learned: the bytes of `net_saved`."""
        crc = self._state_call(Command.SEAL)
        content = self._connection.read(Area.SAVED)
        if zlib.crc32(content) != crc:
            raise LinkError("the board went on learning while its state was read; try again")
        return content

    def load(self, saved: Saved) -> None:
        """Go on from saved bytes, or from a file of them. Wrong ones never reach the board."""
        self._send_saved(self._loadable(saved))

    def _send_saved(self, content: bytes) -> None:
        with self._connection.talking() as session:
            session.write(Area.SAVED, content)
        if error := self._state_call(Command.LOAD):
            raise LinkError(f"net_load returned {error}, so the board is as after a restart")

    def store(self) -> None:
        """Have the board keep what it has learned in its flash, with `net_store`."""
        try:
            error = self._state_call(Command.STORE, _FLASH_SECONDS_PER_BYTE * self._saved_bytes)
        except Refused:
            raise LinkError("the firmware's net_port has no flash to store in") from None
        if error:
            raise LinkError(f"net_store returned {error}; net_store.h says what that means")

    def restart(self) -> None:
        """Reset the board, and wait for it. It keeps only what it has stored."""
        try:
            self._connection.restart()
        except Refused:
            raise LinkError("the firmware's net_port has no restart function") from None

    def init(self) -> None:
        """Call `net_init`: back to how it was exported. What is stored in flash stays."""
        self._call(Command.INIT, 0, self._sample_instructions)

    @cached_property
    def _outputs(self) -> list[Output]:
        return outputs_of(self._connection)

    @property
    def can_trace(self) -> bool:
        return bool(self._outputs)

    def _stepper(self, inputs: Sequence[Array]) -> BoardStepper:
        seconds = self.board.seconds(self._answer_instructions)
        forms = (self.model, self._computed)
        return BoardStepper(self._connection, self._outputs, *forms, inputs, seconds)

    def stepper(self, x: Any) -> BoardStepper:
        """Start an inference on one sample, and hold the board before its first kernel."""
        inputs = self._inputs(x)
        if len(inputs[0]) != 1:
            raise ToolkitError(f"a board steps through one sample at a time, not {len(inputs[0])}")
        self._start_calls()
        return self._stepper([array[0] for array in inputs])

    def trace(self, x: Any) -> BoardRun:
        """Every kernel's output on the board for these samples, for `om.compare`."""
        inputs, runs = self._inputs(x), []
        self._start_calls()
        for sample in zip(*inputs, strict=True):
            (stepper := self._stepper(sample)).run()
            runs.append(stepper.tensors)
        tensors = {index: np.stack([run[index] for run in runs]) for index in runs[0]}
        return BoardRun(tensors, self.model, self._computed)

    def time(self, x: Any = None, *, repeats: int = 3) -> Timing:
        """Time one inference by the board's clock: on the first sample, or else on noise.

        Each figure is the least of the `repeats`, since interrupts only ever add to it.
        """
        if not (clock_hz := self._connection.session.clock_hz):
            raise LinkError("the firmware's net_port has no clock and clock_hz to time with")
        inputs = random_inputs(self._job.source, 1) if x is None else self._inputs(x)
        self._connection.write_arrays([array[0] for array in inputs])
        rounds = range(require_int("repeats", repeats, 1))
        seconds = min(self._ticks(Watching.PLAIN) for _ in rounds) / clock_hz
        by_kernel = Counter[int]()
        if self._outputs:
            by_step = np.min([self._ticks_by_step() for _ in rounds], axis=0) / clock_hz
            for step, kernel_index in {row[:2] for row in self._outputs}:
                by_kernel[kernel_index] += by_step[step]
        estimates = {
            index: count
            for (phase, index), count in self._job.costs.instructions.items()
            if phase == "forward" and index is not None
        }
        figures = (seconds, self._answer_instructions, by_kernel, estimates)
        return Timing(self.model, self.board, self.basis, *figures)

    def _ticks(self, how: Watching) -> int:
        seconds = self.board.seconds(self._answer_instructions)
        return self._connection.request(Command.ANSWER, how, seconds).second

    def _ticks_by_step(self) -> Array:
        self._ticks(Watching.TIMED)
        return np.frombuffer(self._connection.read(Area.TICKS), "<u4")
