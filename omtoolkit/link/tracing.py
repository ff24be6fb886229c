"""One inference on a board, kernel by kernel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from omtoolkit.link.connection import Connection
from omtoolkit.link.lines import LinkError
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.targets.c.link_protocol import Area, Command, Status, Watching

NO_TRACING = (
    "this firmware was built without tracing; define NET_TRACE, with your library's name for NET, "
    "at the top of its net.h, and build it again"
)


class Output(NamedTuple):
    """A row of the firmware's table of what each step leaves."""

    step: int
    kernel_index: int
    tensor_index: int  # -1 if there is nothing to read.
    area: int
    offset: int


def outputs_of(connection: Connection) -> list[Output]:
    """Empty if the firmware has no tracing."""
    with connection.talking() as session:
        content = session.read(Area.OUTPUTS) if session.has(Area.OUTPUTS) else b""
    return [*map(Output._make, np.frombuffer(content, "<i4").reshape(-1, 5).tolist())]


class BoardStepper:
    """The board waits between steps. Any other call on the device lets it run to the end.

    `tensors` has the inputs and all outputs so far, by tensor index.
    """

    def __init__(
        self,
        connection: Connection,
        outputs: Sequence[Output],
        model: Model,
        computed: Model,
        inputs: Sequence[Array],
        work_seconds: float,
    ) -> None:
        """`computed` has the tensors as the board does: in float32 where it trains."""
        if not outputs:
            raise LinkError(NO_TRACING)
        self.model, self._computed, self._connection = model, computed, connection
        self._waiting, self._work_seconds = [*outputs], work_seconds
        self._tensors = dict(zip(model.inputs, inputs, strict=True))
        connection.write_arrays(inputs)
        self._pause: int | None = None
        self._go(Command.ANSWER, Watching.STEPPED)
        if self.is_done:
            raise LinkError(NO_TRACING)

    def _go(self, command: Command, number: int = 0) -> None:
        reply = self._connection.request(command, number, self._work_seconds)
        self._pause = reply.first if reply.code == Status.PAUSED else None
        while self._waiting and (self._pause is None or self._waiting[0].step < self._pause):
            if (output := self._waiting[0]).tensor_index >= 0:
                tensor = self._computed.tensors[output.tensor_index]
                content = self._connection.read(output.area, output.offset, tensor.size_bytes)
                self._tensors[tensor.index] = np.frombuffer(content, tensor.dtype).reshape(
                    tensor.shape
                )
            del self._waiting[0]
        self._requests = self._connection.session.requests

    @property
    def tensors(self) -> Mapping[int, Array]:
        return self._tensors

    @property
    def is_done(self) -> bool:
        return self._pause is None

    @property
    def kernel_index(self) -> int:
        """The kernel that runs next, or the number of kernels at the end."""
        return self._waiting[0].kernel_index if self._waiting else len(self.model.operators)

    def step(self) -> int:
        """Run the next kernel, and return its index. Reshapes behind it come with it."""
        if self.is_done:
            raise ToolkitError("the run is over; ask the device for another")
        if self._connection.session.requests != self._requests:
            raise ToolkitError("another call on the device has ended this run; ask for another")
        kernel_index = self.kernel_index
        # A learner has steps of its own, between the kernels and after them.
        while not self.is_done and (self.kernel_index == kernel_index or not self._waiting):
            self._go(Command.GO_ON)
        return kernel_index

    def seek(self, kernel_index: int) -> None:
        """Run on until the kernels before this one are done. A board cannot go back."""
        require_int("kernel_index", kernel_index, 0, len(self.model.operators))
        while self.kernel_index < kernel_index:
            self.step()

    def output(self, kernel_index: int, position: int = 0) -> Array:
        """A kernel's output on the board. It runs on that far if it has to."""
        last = len(self.model.operators) - 1
        operator = self.model.operators[require_int("kernel_index", kernel_index, 0, last)]
        tensor = operator.outputs[require_int("position", position, 0, len(operator.outputs) - 1)]
        self.seek(kernel_index + 1)
        if tensor not in self._tensors:
            raise ToolkitError(
                f"the board never holds the output of {operator} as the model has it: the kernel "
                "is fused with others, reordered, or worked out beforehand"
            )
        return self._tensors[tensor]

    def run(self) -> None:
        while not self.is_done:
            self.step()
