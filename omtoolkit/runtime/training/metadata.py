"""Training settings in and out of a model."""

from dataclasses import replace

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.formats import train_info as info_format
from omtoolkit.runtime.formats.train_info import METADATA_NAME, TrainInfo
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.plan import Rank, TrainPlan
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.training.config import TrainConfig, config_or_default


def train_info(model: Model) -> TrainInfo | None:
    """The model's CIRCLE_TRAINING metadata, if it has any."""
    content = compile_model(model).model.metadata.get(METADATA_NAME)
    return None if content is None else info_format.parse_train_info(content)


def with_train_info(model: Model, plan: TrainPlan, config: TrainConfig) -> Model:
    """A copy of the model whose CIRCLE_TRAINING metadata holds these settings."""
    program = compile_model(model)
    config, selection = config_or_default(program, config), program.select(plan)
    if set(selection.ranks.values()) - {Rank.ALL}:
        raise ToolkitError(f"{METADATA_NAME} has no ranks but 'all'; use plan.save for this plan")
    listed = range(selection.first, len(model.operators)) if selection.is_last_n else plan.ranks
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
    return replace(model, metadata={**model.metadata, METADATA_NAME: content})


def as_ranks(model: Model, plan: TrainPlan) -> TrainPlan:
    """The plan of ranks that trains the same weights. Its peak is never higher."""
    ranks = compile_model(model).select(plan).ranks
    if not ranks:
        raise ToolkitError(f"the plan '{plan}' trains no weights")
    return TrainPlan(ranks)
