"""The form for a `TrainConfig`."""

from dataclasses import replace

import ipywidgets

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.training.config import OPTIMIZERS, TrainConfig, config_or_default
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.widgets.parts import checkbox, control


class ConfigForm(ipywidgets.HBox):
    def __init__(self, model: Model, config: TrainConfig | None) -> None:
        self._base = config = config_or_default(compile_model(model), config)
        self.fields = {
            "optimizer": control(ipywidgets.Dropdown, "optimizer", 140, options=OPTIMIZERS),
            "loss": control(ipywidgets.Dropdown, "loss", 190, options=list(LOSSES)),
            "learning_rate": control(ipywidgets.FloatText, "rate", 115, step=0.0005),
            "batch_size": control(ipywidgets.IntText, "batch", 105),
            "epochs": control(ipywidgets.IntText, "epochs", 115),
            "shuffle": checkbox("shuffle"),
            "from_logits": checkbox("from logits"),
        }
        for name, field in self.fields.items():
            field.value = getattr(config, name)
        super().__init__(list(self.fields.values()))
        self.add_class("om-row")

    def read(self) -> TrainConfig:
        return replace(self._base, **{name: field.value for name, field in self.fields.items()})
