"""All the widgets on one model, linked."""

from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets
import traitlets

from omtoolkit.data import load_or_invent
from omtoolkit.model_files import load
from omtoolkit.reports import check, memory
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.rewrites.dequantizing import dequantize, dequantize_data
from omtoolkit.runtime.support import files
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.widgets.comparer import Comparer
from omtoolkit.widgets.inspector import Inspector
from omtoolkit.widgets.layer_check import LayerCheck
from omtoolkit.widgets.opener import Opener
from omtoolkit.widgets.parts import Panel, paragraph, row, show
from omtoolkit.widgets.stepper import Stepper
from omtoolkit.widgets.sweeper import Sweeper
from omtoolkit.widgets.trainer import Trainer


class Dashboard(Panel):
    """Its parts are `inspector`, `stepper`, `trainer`, `sweeper`, `comparer` and `layer_check`."""

    def __init__(
        self,
        model: Model | None = None,
        train: Any = None,
        test: Any = None,
        config: TrainConfig | None = None,
        *,
        budget: int | None = None,
    ) -> None:
        super().__init__()
        self.model: Model | None = None
        self._config, self._budget, self._kernel_index = config, budget, 0
        self.heading, self.opener, self.layer_check = (
            ipywidgets.HTML(),
            Opener(self.show_model),
            LayerCheck(),
        )
        self.float_button = self._button(
            "Switch to its float twin", self._open_twin, tooltip="Only float models can be trained"
        )
        show(self.float_button, False)
        self.tabs = ipywidgets.Tab([self.opener, self.layer_check], titles=["Open", "Layer check"])
        self.tabs.observe(self._carry_kernel, "selected_index")
        self.children = [row(self.heading, self.float_button), self._message, self.tabs]
        if model is not None:
            self.show_model(model, train, test)

    def show_model(self, model: Model, train: Any = None, test: Any = None) -> None:
        """Show another model. If its data does not fit, the present one stays."""
        train = None if train is None else load_or_invent(model, train)
        test = None if test is None else load_or_invent(model, test, like=train)
        parts = (
            Inspector(model),
            Stepper(model, test or train, self._config),
            Trainer(model, train, test, self._config, budget=self._budget),
            Sweeper(model, train, test, self._config),
            Comparer(model, test or train),
        )
        if self.model:
            self.trainer.stop()
            self.sweeper.stop()
        self.error = ""
        self._message.say()
        self.model, self._data = model, (train, test)
        self.inspector: Inspector = parts[0]
        self.stepper: Stepper = parts[1]
        self.trainer: Trainer = parts[2]
        self.sweeper: Sweeper = parts[3]
        self.comparer: Comparer = parts[4]
        traitlets.link((self.trainer, "budget"), (self.sweeper, "budget"))
        for name, field in self.trainer.form.fields.items():
            traitlets.link((field, "value"), (self.sweeper.form.fields[name], "value"))
        self.sweeper.observe(self._train_selected, "plan")
        self.tabs.children = [*parts, self.layer_check, self.opener]
        self.tabs.titles = ["Inspect", "Step", "Train", "Sweep", "Compare", "Layer check", "Open"]
        self.tabs.selected_index = 0
        show(self.float_button, any(map(is_quantized, model.tensors)))
        self._describe(model)

    def _describe(self, model: Model) -> None:
        facts = [
            f"{len(model.operators)} kernels",
            f"{model.size_bytes:,} bytes",
            f"inference peak {memory(model).peak_bytes:,} bytes",
            f"on onert-micro: {check(model).verdict}",
        ]
        for name, data in zip(("training", "test"), self._data, strict=True):
            facts += [f"{len(data):,} {name} samples"] if data else []
        facts += [self._data[0].class_order()] if self._data[0] else []
        line = paragraph(" · ".join(filter(None, facts)), "om-hint")
        self.heading.value = f"<h4>{escape(model.name)}</h4>{line}"

    def _carry_kernel(self, change: Any) -> None:
        """On a change of tab, and not live, so that a hidden view never costs a redraw."""
        if self.model and None not in (change.old, change.new):
            source, target = self.tabs.children[change.old], self.tabs.children[change.new]
            if source in (self.inspector, self.stepper, self.comparer):
                self._kernel_index = source.kernel_index
            if target in (self.inspector, self.stepper):
                last = len(self.model.operators) - 1
                target.kernel_index = min(self._kernel_index, last)

    def _train_selected(self, change: Any) -> None:
        self.trainer.plan = change.new
        self.tabs.selected_index = self.tabs.children.index(self.trainer)

    def _open_twin(self) -> None:
        assert self.model
        train, test = (data and dequantize_data(self.model, data) for data in self._data)
        twin = replace(dequantize(self.model), name=f"{self.model.name}, as float")
        self.show_model(twin, train, test)


def explore(
    model: Model | files.PathLike | None = None,
    train: Any = None,
    test: Any = None,
    config: TrainConfig | None = None,
    *,
    budget: int | None = None,
) -> Dashboard:
    """The dashboard for a model or its path. Without one, it starts at the Open tab."""
    subject = model if model is None or isinstance(model, Model) else load(model)
    return Dashboard(subject, train, test, config, budget=budget)
