"""Training settings in and out of a model."""

from dataclasses import replace

from omtoolkit.runtime.formats import train_info as info_format
from omtoolkit.runtime.formats.train_info import METADATA_NAME, TrainInfo
from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program, Selection, compile_model
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets.onert_micro.heap import Heap


def train_info(model: Model) -> TrainInfo | None:
    """The model's CIRCLE_TRAINING metadata, if it has any."""
    content = compile_model(model).model.metadata.get(METADATA_NAME)
    return None if content is None else info_format.parse_train_info(content)


def with_train_info(model: Model, plan: TrainPlan, config: TrainConfig) -> Model:
    """A copy of the model whose CIRCLE_TRAINING metadata holds these settings."""
    program = compile_model(model)
    config, selection = config_or_default(program, config), select(program, plan)
    if set(selection.ranks.values()) - {Rank.ALL}:
        raise ToolkitError(f"{METADATA_NAME} has no ranks but 'all'; use plan.save for this plan")
    listed = (
        range(selection.first, len(model.operators)) if selection.is_last_n else selection.ranks
    )
    info = TrainInfo(
        optimizer=config.optimizer,
        loss=config.loss,
        learning_rate=config.learning_rate,
        batch_size=config.batch_size,
        epochs=config.epochs,
        beta_1=config.beta_1,
        beta_2=config.beta_2,
        epsilon=config.epsilon,
        from_logits=config.from_logits,
        trainable_ops=tuple(listed),
    )
    content = info_format.serialize_train_info(info)
    _warn_of_the_c_api(program, selection, config)
    return replace(model, metadata={**model.metadata, METADATA_NAME: content})


def _warn_of_the_c_api(program: Program, selection: Selection, config: TrainConfig) -> None:
    """Warn where the C API, which alone reads the metadata, would not train this plan.

    It takes the list of kernels for a last-n plan.
    """
    heap = program.derived(Heap)
    really = select(program, TrainPlan.last(len(program.kernels) - selection.first))
    planned_bytes, real_bytes = (heap.training(s, config).peak_bytes for s in (selection, really))
    if real_bytes > planned_bytes:
        message = (
            f"onert-micro's C API trains every kernel from {selection.first} on with this "
            f"metadata, which takes a peak of {real_bytes:,} bytes and not {planned_bytes:,}; its "
            "C++ API takes the plan itself, from plan.save"
        )
        warn(message, DeviceWarning, stacklevel=3)
    if config.loss == "sparse_cross_entropy":
        message = "onert-micro's C API crashes on sparse_cross_entropy in the metadata"
        warn(message, DeviceWarning, stacklevel=3)
