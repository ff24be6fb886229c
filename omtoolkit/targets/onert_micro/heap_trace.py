"""All that onert-micro takes from the heap: its buffers, and its tables and maps between them.

The sizes are those of a 32-bit build with GCC's C++ library.
"""

from collections import Counter
from collections.abc import Sequence

from omtoolkit.runtime.program import Program, parts_of
from omtoolkit.runtime.schedule import Buffer, Schedule, Step
from omtoolkit.targets.onert_micro.allocator import Trace
from omtoolkit.targets.onert_micro.heap import Heap
from omtoolkit.targets.onert_micro.operators.buffers import container_bytes
from omtoolkit.targets.retraining import Retraining

_NODE_BYTES, _FIRST_BUCKETS = 12, 13  # Of a hash map.
_GRAPH_BYTES, _VECTOR_BYTES, _LIFETIME_BYTES = 208, 12, 28
_OPTIMIZER_BYTES = {"sgd": 28, "adam": 84}
_SPARE_HOLES = 3  # So that the replays start with both more and less room than the device has.
_MOST_SAMPLES = 4  # Of a batch. Later ones find the holes that these left.
_BATCHES, _BATCHES_BEFORE_PREDICTING = 7, 4
_MARGIN, _MARGIN_BYTES = 1.06, 128


def heap_bytes(program: Program, training: Retraining | None) -> int:
    """An estimate that errs high. In training, it allows for predictions between the batches."""
    trace = Trace()
    interpreter = _Interpreter(trace, program)
    if training is None:
        interpreter.import_for_inference(_SPARE_HOLES)
        trace.fill()
        for _ in range(_BATCHES):
            interpreter.predict()
    else:
        schedule = program.derived(Heap).training(training.selection, training.config)
        interpreter.import_for_training(schedule, training)
        for number in range(_BATCHES):
            if number >= _BATCHES_BEFORE_PREDICTING:
                with trace.scope():
                    passing = _Interpreter(trace, program)
                    passing.import_for_inference(0)
                    passing.predict()
            interpreter.train_batch(schedule, training, is_first=not number)
    return round(trace.worst_heap_bytes() * _MARGIN) + _MARGIN_BYTES


def _plan_map(training: Retraining) -> list[int]:
    """The heap chunks of the map into which onert-micro reads a plan of ranks, at each use."""
    entries = 0 if training.selection.is_last_n else len(training.selection.ranks)
    return [8, 4 * _FIRST_BUCKETS, *[8] * (entries - 1)] if entries else []


class _Interpreter:
    def __init__(self, trace: Trace, program: Program) -> None:
        self._trace, self._program = trace, program
        self._buckets: Counter[str] = Counter()  # By map.
        self._entries: Counter[str] = Counter()

    def _enter(self, table: str, key: object) -> None:
        """A map's array of buckets about doubles whenever it is full, and never shrinks."""
        self._trace.allocate((table, key), _NODE_BYTES, is_doubtful=True)
        self._entries[table] += 1
        if self._entries[table] > (old := self._buckets[table]):
            self._buckets[table] = 2 * old + 3 if old else _FIRST_BUCKETS
            self._trace.allocate("new buckets", 4 * self._buckets[table], is_doubtful=True)
            if old:
                self._trace.free(table)
            self._trace.rename("new buckets", table)

    def _leave(self, table: str, key: object) -> None:
        self._trace.free((table, key))
        self._entries[table] -= 1

    def _hold(self, buffer: Buffer) -> None:
        self._trace.allocate(buffer, buffer.size_bytes)
        if buffer.kind != "scratch":
            self._enter(buffer.kind, buffer)

    def _release(self, buffer: Buffer) -> None:
        self._trace.free(buffer)
        if buffer.kind != "scratch":
            self._leave(buffer.kind, buffer)

    def _take(self, name: str, sizes_bytes: Sequence[int], *, is_doubtful: bool = False) -> None:
        for number, size_bytes in enumerate(sizes_bytes):
            self._trace.allocate((name, number), size_bytes, is_doubtful=is_doubtful)

    def _give_back(self, name: str, sizes_bytes: Sequence[int]) -> None:
        for number in range(len(sizes_bytes)):
            self._trace.free((name, number))

    def _plan(self, steps: Sequence[Step], plan_map: list[int], spare_holes: int) -> None:
        """For each step it keeps a vector of what to allocate, and one of what to free."""
        self._trace.allocate("graph", _GRAPH_BYTES)
        buffers = 1 + sum(len(step.sets) for step in steps) + spare_holes
        temporary = [*plan_map, *[_LIFETIME_BYTES] * buffers]
        self._take("lifetimes", temporary)
        self._take("vectors", [_VECTOR_BYTES * (len(steps) + 1)] * 2)
        for step in steps:
            self._take("lists", [2 * len(item) for item in (step.allocates, step.frees) if item])
            if step.overwrites:
                self._enter("in place", step.kernel_index)
        self._give_back("lifetimes", temporary)

    def import_for_inference(self, spare_holes: int) -> None:
        for part in self._program.with_subprograms():
            self._plan(part.derived(Heap).inference.steps, [], spare_holes)

    def import_for_training(self, schedule: Schedule, training: Retraining) -> None:
        kernels = len(self._program.kernels)
        self._plan(schedule.steps[:kernels], _plan_map(training), 0)
        self._plan(schedule.steps[kernels + 1 :], _plan_map(training), _SPARE_HOLES)
        for index, rank in training.selection.ranks.items():
            if rank.is_half:
                self._enter("ranks", index)
                self._enter("shapes", index)
                self._trace.allocate("shape", _LIFETIME_BYTES)
        self._trace.allocate("optimizer", _OPTIMIZER_BYTES[training.config.optimizer])
        self._trace.fill()
        for table in ("inputs", "targets"):
            self._enter(table, 0)

    def _sample(self, schedule: Schedule, plan_map: list[int]) -> list[Buffer]:
        """Trace one sample's allocations, and return the buffers that outlive its steps."""
        live = dict.fromkeys(schedule.inputs)
        for buffer in live:
            self._hold(buffer)
        for step in schedule.steps:
            for old, new in step.overwrites:
                self._trace.rename(old, new)
                self._enter(new.kind, new)
                self._leave(old.kind, old)
                live[new] = live.pop(old)
            for buffer in step.allocates:
                self._hold(buffer)
                live[buffer] = None
            if step.phase == "forward" and (sizes_bytes := self._containers(step.kernel_index)):
                self._take("containers", sizes_bytes, is_doubtful=True)
                self._give_back("containers", sizes_bytes)
            if step.phase == "loss":
                self._take("plan", plan_map)
            for buffer in filter(live.__contains__, step.frees):
                self._release(buffer)
                del live[buffer]
        self._give_back("plan", plan_map)
        return [*live]

    def _containers(self, index: int) -> list[int]:
        """The schedule has a subgraph's peak as one buffer. As much again allows for its holes."""
        kernel = self._program.kernels[index]
        inner = (part.derived(Heap).inference.peak_bytes for part in parts_of(kernel).values())
        return [*container_bytes(kernel), *inner]

    def predict(self) -> None:
        for buffer in self._sample(self._program.derived(Heap).inference, []):
            self._release(buffer)

    def train_batch(self, schedule: Schedule, training: Retraining, *, is_first: bool) -> None:
        """The first sample's gradients stay, as the batch's sums."""
        gradients = schedule.work[-1].reads
        moments = ("first", "second") if is_first and training.config.optimizer == "adam" else ()
        left = self._sample(schedule, _plan_map(training))
        for buffer in reversed(gradients):
            for moment in moments:
                self._trace.allocate((moment, "values", buffer), buffer.size_bytes)
                self._enter(moment, buffer)
        for buffer in gradients:
            self._enter("sums", buffer)
            self._trace.rename(buffer, ("sum", buffer))
        for buffer in left:
            if buffer in gradients:
                self._leave(buffer.kind, buffer)
            else:
                self._release(buffer)
        for _ in range(min(training.config.batch_size, _MOST_SAMPLES) - 1):
            for buffer in self._sample(schedule, _plan_map(training)):
                self._release(buffer)
        for buffer in gradients:
            self._trace.free(("sum", buffer))
            self._leave("sums", buffer)
