# The public API. `__init__.py` loads each of these names on first use.

from . import examples as examples, plots as plots, tables as tables, widgets as widgets
from .data import load_data as load_data
from .reports import check as check, memory as memory, with_train_info as with_train_info
from .runs import Training as Training, train as train
from .runtime.dequantizing import (
    dequantize as dequantize,
    dequantize_output as dequantize_output,
    quantize_input as quantize_input,
)
from .runtime.errors import DeviceWarning as DeviceWarning, ToolkitError as ToolkitError
from .runtime.inference import params as params, predict as predict
from .runtime.interpreter import Interpreter as Interpreter
from .runtime.limits import Limits as Limits
from .runtime.ops.conv import ConvParams as ConvParams
from .runtime.ops.pool import Pool2DParams as Pool2DParams
from .runtime.plan import TrainPlan as TrainPlan
from .runtime.quant import Arithmetic as Arithmetic
from .runtime.storage import load as load, save as save, save_weights as save_weights
from .runtime.training.config import TrainConfig as TrainConfig
from .runtime.training.metadata import (
    as_ranks as as_ranks,
    train_info as train_info,
)
from .search.configuring import TrainData as TrainData, configure as configure
from .search.sweeping import Sweep as Sweep, sweep as sweep
from .validation.building import build_layer as build_layer
from .validation.comparison import compare as compare
from .validation.layers import Layer as Layer, TensorParams as TensorParams
from .validation.single import validate_layer as validate_layer
from .widgets import explore as explore

__version__: str
