"""See, step through and retrain neural networks as onert-micro does on a microcontroller."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from omtoolkit import examples
from omtoolkit.data import load_data
from omtoolkit.reports import check, memory
from omtoolkit.runs import Training, train
from omtoolkit.runtime.dequantizing import dequantize, dequantize_output, quantize_input
from omtoolkit.runtime.errors import DeviceWarning, ToolkitError
from omtoolkit.runtime.inference import params, predict
from omtoolkit.runtime.interpreter import Interpreter
from omtoolkit.runtime.limits import Limits
from omtoolkit.runtime.ops.conv import ConvParams
from omtoolkit.runtime.ops.pool import Pool2DParams
from omtoolkit.runtime.plan import TrainPlan
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.storage import load, save, save_weights
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.metadata import as_ranks, train_info, with_train_info
from omtoolkit.search.configuring import TrainData, configure
from omtoolkit.search.sweeping import Sweep, sweep
from omtoolkit.validation.building import build_layer
from omtoolkit.validation.comparison import compare
from omtoolkit.validation.layers import Layer, TensorParams
from omtoolkit.validation.single import validate_layer

if TYPE_CHECKING:
    from omtoolkit import plots, tables, widgets
    from omtoolkit.widgets import explore

__version__ = "0.1.0"

__all__ = [
    "Arithmetic",
    "ConvParams",
    "DeviceWarning",
    "Interpreter",
    "Layer",
    "Limits",
    "Pool2DParams",
    "Sweep",
    "TensorParams",
    "ToolkitError",
    "TrainConfig",
    "TrainData",
    "TrainPlan",
    "Training",
    "as_ranks",
    "build_layer",
    "check",
    "compare",
    "configure",
    "dequantize",
    "dequantize_output",
    "examples",
    "explore",
    "load",
    "load_data",
    "memory",
    "params",
    "plots",
    "predict",
    "quantize_input",
    "save",
    "save_weights",
    "sweep",
    "tables",
    "train",
    "train_info",
    "validate_layer",
    "widgets",
    "with_train_info",
]


def __getattr__(name: str) -> Any:
    """pandas, matplotlib and the widgets load on first use."""
    if name in ("plots", "tables", "widgets"):
        return import_module(f"{__name__}.{name}")
    if name == "explore":
        return import_module(f"{__name__}.widgets").explore
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
