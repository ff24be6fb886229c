"""Ways of using sound files that go wrong on onert-micro."""

from collections.abc import Collection, Iterator

from omtoolkit.runtime.formats.checkpoint import Checkpoint, serialize_checkpoint
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.targets.onert_micro.heap import Heap
from omtoolkit.targets.onert_micro.metadata import train_info
from omtoolkit.targets.retraining import Retraining


def in_inference(program: Program) -> Iterator[str]:
    model = program.model
    yield from _trainable_ops_warnings(program)
    yield from _external_weight_warnings(model)
    yield from _weight_file_warnings(model, model.weight_file_constants)


def in_training(training: Retraining) -> Iterator[str]:
    program, selection, config, _ = training
    trained = selection.tensor_indexes()
    yield from _trainable_ops_warnings(program)
    yield from _shared_buffer_warnings(program, trained)
    yield from _weight_file_warnings(program.model, trained)
    yield from _checkpoint_warnings(program, selection, config.optimizer)


def in_resuming(training: Retraining, saved: Checkpoint) -> Iterator[str]:
    """Warn if resuming raises the peak: the loader allocates frozen layers' moments too."""
    heap = training.program.derived(Heap)
    moment_bytes = 2 * sum(array.nbytes for array in saved.first_moments.values())
    peak_bytes = heap.training(training.selection, training.config).peak_bytes
    resumed_bytes = heap.resumed(training.selection, training.config, moment_bytes).peak_bytes
    if resumed_bytes > peak_bytes:
        file_bytes = len(serialize_checkpoint(saved, training.program.model))
        yield (
            f"resuming from this checkpoint on onert-micro takes a peak of {resumed_bytes:,} bytes "
            f"and not {peak_bytes:,}, because it keeps Adam's moments for frozen weights too; the "
            f"file's {file_bytes:,} bytes are read into RAM as well"
        )


def _sharing_tensors(program: Program) -> list[list[int]]:
    owners: dict[int, list[int]] = {}
    for tensor in program.graph.tensors:
        if tensor.stored is not None and tensor.stored.buffer and tensor.is_constant:
            owners.setdefault(tensor.stored.buffer, []).append(tensor.index)
    return [indexes for indexes in owners.values() if len(indexes) > 1]


def _shared_buffer_warnings(program: Program, trained: Collection[int]) -> Iterator[str]:
    for indexes in program.derived(_sharing_tensors):
        if any(index in trained for index in indexes):
            yield (
                f"tensors {indexes} share one buffer in the file, so onert-micro would train them "
                "as one; om.save writes them apart"
            )


def _external_weight_warnings(model: Model) -> Iterator[str]:
    """Warn of weights that exist only in a weight file. With a plan, `file_findings` decides."""
    if external := sorted(model.external_constants):
        yield (
            f"tensors {external} exist only in the weight file, and onert-micro corrupts such "
            "weights in training; give it a model that has them too (om.save merges them)"
        )


def _weight_file_warnings(model: Model, trained: Collection[int]) -> Iterator[str]:
    in_both_files = set(model.weight_file_constants) - model.external_constants
    if in_both_files.intersection(trained):
        yield "onert-micro trains the weight file's copy of the weights, not the model's"


def _checkpoint_warnings(program: Program, selection: Selection, optimizer: str) -> Iterator[str]:
    if optimizer != "adam" or selection.is_last_n:
        return
    if any(selection.ranks.get(index) != "all" for index in program.plain_layers):
        yield (
            "onert-micro crashes if it saves a checkpoint under Adam with a plan of ranks that "
            "leaves out weights; save the model instead, or use SGD or a last-n plan"
        )


def _trainable_ops_warnings(program: Program) -> Iterator[str]:
    info = train_info(program.model)
    if not (info and info.trainable_ops):
        return
    listed = info.trainable_ops
    trained = [index for index in program.plain_layers if index >= listed[0]]
    if trained != [index for index in program.plain_layers if index in listed]:
        yield (
            f"the model's trainable_ops lists {list(listed)}, but onert-micro's C API reads only "
            f"the first and would train kernels {trained}"
        )
