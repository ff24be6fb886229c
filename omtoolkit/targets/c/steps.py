"""A step of generated C, with a place for every value that it touches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from omtoolkit.runtime import schedule
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.schedule import Buffer, Buffers, Phase
from omtoolkit.targets.c.emitters import Emitter

_ALIGNMENT_BYTES = 4
VARIABLE = "variable"  # The part of a buffer that lasts from one call to the next.
# What a forward step may note for its backward step. Signs are by slot; see `signs_of`.
MASK, WINNERS, MEMO = "mask", "winners", "memo"


class Argument(NamedTuple):
    """Memory of the caller's: one of the graph's inputs, or after those of its outputs."""

    position: int


class Known(NamedTuple):
    tensor: Tensor
    values: Array


Place = Buffer | Argument | Known


class Step(NamedTuple):
    """One without an emitter does nothing, unless it is the loss, or `widens` or `taps` a tensor.

    The loss's inputs are the graph's outputs. In inference that step only marks where they are.
    """

    phase: Phase
    kernel_index: int
    emitter: Emitter | None = None
    inputs: Mapping[int, Place] = {}  # By slot.
    outputs: Sequence[Place] = ()  # A forward step writes them, and a backward step reads them.
    scratch: Buffer | None = None
    has_optional_scratch: bool = False
    notes: Mapping[str, Buffer] = {}  # Likewise.
    wanted: frozenset[int] = frozenset()  # The slots whose gradients it computes.
    dy: Sequence[Buffer | None] = ()  # None for an output that the loss does not see.
    dx: Mapping[int, Buffer] = {}  # For the wanted slots that are not weights.
    overwrites: tuple[tuple[Buffer, Buffer], ...] = ()
    widens: Tensor | None = None  # An int8 tensor that it turns into floats.
    taps: Tensor | None = None  # A tensor that it hands to code outside the graph.
    absorbed: tuple[int, ...] = ()  # The other kernels whose work it does. Their steps are empty.
    is_reordered: bool = False  # Its tensors may have their axes in another order than the model's.
    repeat: int = 0  # How often this forward step has run before, for the same sample.
    problem: str = ""  # Why it has no C. It completes "generated C ...".

    @property
    def key(self) -> tuple[Phase, int]:
        """Its phase and kernel in reports."""
        return "recompute" if self.repeat else self.phase, self.kernel_index

    def renamed(self, places: Mapping[Buffer, Place]) -> "Step":
        """With other places for these buffers."""
        touched = buffers(*self.inputs.values(), *self.outputs, *self.dy, *self.dx.values())
        if places.keys().isdisjoint(touched):
            return self

        def new(place: Any) -> Any:
            return places.get(place, place) if isinstance(place, Buffer) else place

        return self._replace(
            inputs={slot: new(place) for slot, place in self.inputs.items()},
            outputs=[*map(new, self.outputs)],
            dy=[*map(new, self.dy)],
            dx={slot: new(buffer) for slot, buffer in self.dx.items()},
        )

    def emptied(self) -> "Step":
        return Step(self.phase, self.kernel_index)


Steps = list[Step]


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


def signs_of(slot: int) -> str:
    return f"signs {slot}" if slot else "signs"


def buffers(*places: Place | None) -> Buffers:
    """Each once. A sweep calls this millions of times, and a generator would take twice as long."""
    found: Buffers = ()
    for place in places:
        if isinstance(place, Buffer) and place not in found:
            found += (place,)
    return found


def scheduled(steps: Iterable[Step]) -> list[schedule.Step]:
    """What each step reads and writes, from which a schedule works out all lifetimes."""
    found, has_gradient = [], set[Buffer]()
    for step in steps:
        given, notes, adds = buffers(*step.inputs.values()), (*step.notes.values(),), Buffers()
        if step.phase == "forward":
            aliases = step.emitter.aliases if step.emitter else {}
            written = (place for n, place in enumerate(step.outputs) if n not in aliases)
            reads, sets = given, buffers(*written, step.scratch) + notes
            adds = tuple(buffer for buffer in sets if buffer.part == VARIABLE)  # They carry over.
            sets = tuple(buffer for buffer in sets if buffer not in adds)
        else:
            reads = buffers(*step.dy) + notes + buffers(*given, *step.outputs)
            gradients = buffers(*step.dx.values())
            sets = tuple(buffer for buffer in gradients if buffer not in has_gradient)
            adds = tuple(buffer for buffer in gradients if buffer in has_gradient)
            has_gradient.update(sets)
            sets += buffers(step.scratch)
        found.append(schedule.Step(*step.key, reads, sets, adds, step.wanted, step.overwrites))
    return found
