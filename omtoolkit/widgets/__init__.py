"""Widgets. Each works alone, and their traits link them; `explore` puts them all together."""

from omtoolkit.widgets.comparer import Comparer
from omtoolkit.widgets.dashboard import Dashboard, explore
from omtoolkit.widgets.inspector import Inspector
from omtoolkit.widgets.layer_check import LayerCheck
from omtoolkit.widgets.stepper import Stepper
from omtoolkit.widgets.sweeper import Sweeper
from omtoolkit.widgets.trainer import Trainer

__all__ = [
    "Comparer",
    "Dashboard",
    "Inspector",
    "LayerCheck",
    "Stepper",
    "Sweeper",
    "Trainer",
    "explore",
]
