"""Widgets. Each works alone, and `explore` puts them together on one shared state."""

from omtoolkit.widgets.comparer import Comparer
from omtoolkit.widgets.dashboard import Dashboard, explore
from omtoolkit.widgets.deployer import Deployer
from omtoolkit.widgets.inspector import Inspector
from omtoolkit.widgets.layer_check import LayerCheck
from omtoolkit.widgets.preparer import Preparer
from omtoolkit.widgets.stepper import Stepper
from omtoolkit.widgets.sweeper import Sweeper
from omtoolkit.widgets.teacher import Teacher
from omtoolkit.widgets.trainer import Trainer

__all__ = [
    "Comparer",
    "Dashboard",
    "Deployer",
    "Inspector",
    "LayerCheck",
    "Preparer",
    "Stepper",
    "Sweeper",
    "Teacher",
    "Trainer",
    "explore",
]
