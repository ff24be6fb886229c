"""The controls for the shared state. Several panels may show the same one, and all stay in step."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ipywidgets
import traitlets

from omtoolkit.data.holdouts import split_holdout
from omtoolkit.runtime.layers import layer_of
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import OPTIMIZERS, TrainConfig
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import TARGETS
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, column, control, row, show
from omtoolkit.widgets.views import clipped
from omtoolkit.widgets.workspace import PassingError, Setup

_FROZEN = "frozen"


class _Form(ipywidgets.VBox):
    """An entry that is refused stays in its field, with the reason below, and changes nothing.

    The other fields go on working. `refused` has the names of the fields that hold such an entry.
    """

    refused = traitlets.Tuple()

    def __init__(self, panel: Panel, fields: Mapping[Any, Any], box: Any = None) -> None:
        self.fields, self._panel, self._problem = fields, panel, Notes()
        self._shown: Mapping[Any, Any] | None = None  # The values that the fields stand for.
        self._is_showing = False
        super().__init__([box or row(*fields.values()), self._problem])
        self.add_class("om-column")
        panel.field_problems |= dict.fromkeys(fields, self._problem)
        panel.follow(self._show)
        for field in fields.values():
            field.observe(self._edited, "value")

    def _values(self, setup: Setup) -> Mapping[Any, Any]:
        raise NotImplementedError

    def _applied(self, setup: Setup, values: dict[Any, Any]) -> Setup:
        raise NotImplementedError

    def entered(self) -> Setup:
        """The setup with what the fields hold. It raises if one of them was refused."""
        try:
            return self._with_all_entries() if self.refused else self._panel.setup
        except ToolkitError as refusal:
            raise PassingError(str(refusal), self._problem, "value") from refusal

    def apply_while_typing(self) -> None:
        for field in self.fields.values():
            if field.has_trait("continuous_update"):
                field.continuous_update = True

    def _with_all_entries(self) -> Setup:
        entries = {name: field.value for name, field in self.fields.items()}
        return self._applied(self._panel.setup, entries)

    def _show(self) -> None:
        if self._panel.workspace.setup is None or self._values(self._panel.setup) == self._shown:
            return
        self._is_showing, self._shown = True, self._values(self._panel.setup)
        with self._panel.errors_shown(self._problem):
            for name, value in self._shown.items():
                field = self.fields[name]
                if value not in getattr(field, "options", [value]):
                    field.options = (*field.options, value)
                field.value = value
        self._is_showing, self.refused = False, ()

    def _edited(self, _change: object) -> None:
        if self._is_showing:
            return
        with self._panel.errors_shown(self._problem):
            setup, refused = self._accepted()
            self._shown = self._values(setup)  # So that text is not rewritten while it is typed.
            self._panel.workspace.setup, self.refused = setup, refused
            if refused:
                self._with_all_entries()  # It raises the reason.

    def _accepted(self) -> tuple[Setup, tuple[Any, ...]]:
        """The setup with each entry that can be taken, and the names of the other entries."""
        setup = self._panel.setup
        values = self._values(setup)
        entries = {name: f.value for name, f in self.fields.items() if f.value != values[name]}
        for name in [*entries] * 2:  # Twice, since one entry may make another acceptable.
            with suppress(ToolkitError):
                if name in entries:
                    setup = self._applied(setup, {**self._values(setup), name: entries[name]})
                    del entries[name]
        return setup, tuple(entries)


class ConfigForm(_Form):
    def __init__(self, panel: Panel) -> None:
        fields = {
            "optimizer": control(ipywidgets.Dropdown, "optimizer", 140, options=OPTIMIZERS),
            "loss": control(ipywidgets.Dropdown, "loss", 190, options=list(LOSSES)),
            "learning_rate": control(ipywidgets.FloatText, "rate", 115, step=0.0005),
            "batch_size": control(ipywidgets.IntText, "batch", 105),
            "epochs": control(ipywidgets.IntText, "epochs", 125),
            "shuffle": checkbox("shuffle"),
            "from_logits": checkbox("from logits"),
            "max_ram_bytes": control(ipywidgets.IntText, "recompute to fit bytes (0: no)", 290),
        }
        fields[
            "max_ram_bytes"
        ].tooltip = "Generated C trades time for RAM, to stay within this peak"
        super().__init__(panel, fields)

    def _values(self, setup: Setup) -> dict[str, Any]:
        values = {name: getattr(setup.config, name) for name in self.fields}
        return values | {"max_ram_bytes": values["max_ram_bytes"] or 0}

    def _applied(self, setup: Setup, values: dict[str, Any]) -> Setup:
        values = values | {"max_ram_bytes": values["max_ram_bytes"] or None}
        return replace(setup, config=replace(setup.config, **values))

    def read(self) -> TrainConfig:
        return self.entered().config


class TargetForm(_Form):
    def __init__(self, panel: Panel, *, with_board: bool = True, with_target: bool = True) -> None:
        fields = {"target": control(ipywidgets.Dropdown, "target", 160, options=TARGETS)}
        show(fields["target"], with_target)
        if with_board:
            fields |= {
                "core": control(ipywidgets.Dropdown, "board", 180, options=list(CORES)),
                "clock_mhz": control(ipywidgets.FloatText, "MHz", 105),
                "ram_bytes": control(ipywidgets.IntText, "RAM in bytes (0: any)", 235),
                "flash_bytes": control(ipywidgets.IntText, "flash in bytes (0: any)", 240),
            }
        super().__init__(panel, fields)

    def _values(self, setup: Setup) -> dict[str, Any]:
        values = vars(setup.board) | {"target": setup.target}
        return {name: values[name] or 0 for name in self.fields}

    def _applied(self, setup: Setup, values: dict[str, Any]) -> Setup:
        target = values.pop("target")
        sizes: dict[str, Any] = {
            name: value or None for name, value in values.items() if name.endswith("_bytes")
        }
        return replace(setup, target=target, board=replace(setup.board, **values | sizes))


class BudgetField(_Form):
    def __init__(self, panel: Panel) -> None:
        tooltip = "A bound on the peak of live buffers. The board's RAM bounds all that it needs."
        field = control(ipywidgets.IntText, "peak budget in bytes (0: none)", 290, tooltip=tooltip)
        super().__init__(panel, {"budget": field})

    def _values(self, setup: Setup) -> dict[str, Any]:
        return {"budget": setup.budget}

    def _applied(self, setup: Setup, values: dict[str, Any]) -> Setup:
        return replace(setup, **values)


class HoldoutField(_Form):
    """Hidden without test data."""

    def __init__(self, panel: Panel) -> None:
        tooltip = "The share of the test data to set aside for a fair score: 0.25 is a quarter"
        field = control(ipywidgets.FloatText, "holdout (0: none)", 190, step=0.05, tooltip=tooltip)
        super().__init__(panel, {"holdout": field})
        show(self, panel.setup.test)

    def _values(self, setup: Setup) -> dict[str, Any]:
        return {"holdout": setup.holdout}

    def _applied(self, setup: Setup, values: dict[str, Any]) -> Setup:
        split_holdout(setup.model, setup.test, values["holdout"] or None, setup.train)
        return replace(setup, **values)


class PlanField(_Form):
    """The plan as text."""

    def __init__(self, panel: Panel) -> None:
        example = "2:all dense_1:only_bias, or last 3"
        field = control(ipywidgets.Text, "plan", 380, placeholder=example, continuous_update=False)
        super().__init__(panel, {"plan": field})

    def _values(self, setup: Setup) -> dict[str, Any]:
        return {"plan": str(setup.plan or "")}

    def _applied(self, setup: Setup, values: dict[str, Any]) -> Setup:
        if not values["plan"].strip():
            return replace(setup, plan=None)
        typed = replace(setup, plan=TrainPlan.parse(values["plan"]))
        return replace(setup, plan=typed.chosen_plan())


class RankPickers(_Form):
    """The plan as a rank for each layer, last layer first."""

    def __init__(self, panel: Panel) -> None:
        program, pickers = panel.setup.layers, {}
        for index in program.learnable:
            kernel, name = program.graph.operators[index].name, layer_of(program)[index].name
            pickers[index] = ipywidgets.Dropdown(
                description=f"{index} {kernel} {clipped(name, 16)}",
                tooltip=name,
                options=[_FROZEN, *map(str, program.useful_ranks(index))],
                style={"description_width": "235px"},
                layout={"width": "340px"},
            )
        box = column(*reversed(pickers.values()), max_height="250px", overflow="hidden auto")
        super().__init__(panel, pickers, box)

    def _values(self, setup: Setup) -> dict[int, str]:
        ranks = setup.chosen_plan().ranks if setup.plan else {}
        return {index: str(ranks.get(index, _FROZEN)) for index in self.fields}

    def _applied(self, setup: Setup, values: dict[int, str]) -> Setup:
        ranks = {index: rank for index, rank in values.items() if rank != _FROZEN}
        return replace(setup, plan=TrainPlan(ranks) if ranks else None)
