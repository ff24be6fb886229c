# The public API. `__init__.py` loads each of these names on first use.

from . import examples as examples, plots as plots, tables as tables, widgets as widgets
from .data import load_data as load_data
from .jobs.check import check as check
from .jobs.emulate import emulate as emulate
from .jobs.export import export as export
from .jobs.footprint import footprint as footprint
from .jobs.memory import memory as memory
from .jobs.plans import as_ranks as as_ranks
from .jobs.predict import (
    dequantize_output as dequantize_output,
    params as params,
    predict as predict,
    quantize_input as quantize_input,
)
from .jobs.prepare import prepare as prepare
from .jobs.saved_weights import load_state as load_state
from .jobs.train import Training as Training, train as train
from .learning.features import features as features
from .learning.learner import Learner as Learner, merge as merge
from .learning.methods import Prototypes as Prototypes, Replay as Replay
from .link.connecting import connect as connect
from .link.virtual import virtual_board as virtual_board
from .runtime.model_files import load as load, save as save, save_weights as save_weights
from .runtime.ops.conv import ConvParams as ConvParams
from .runtime.ops.pool import Pool2DParams as Pool2DParams
from .runtime.quant import Arithmetic as Arithmetic
from .runtime.rewrites.dequantizing import dequantize as dequantize
from .runtime.rewrites.new_head import with_classes as with_classes
from .runtime.support.errors import DeviceWarning as DeviceWarning, ToolkitError as ToolkitError
from .runtime.support.limits import Limits as Limits
from .runtime.training.config import TrainConfig as TrainConfig
from .runtime.training.plan import TrainPlan as TrainPlan
from .search.configuring import TrainData as TrainData, configure as configure
from .search.few_shots import few_shot as few_shot
from .search.sweeping import Sweep as Sweep, sweep as sweep
from .stepping.interpreter import Interpreter as Interpreter
from .studies.personalizing import Study as Study, personalize as personalize
from .studies.playback import Playback as Playback
from .targets.hardware.boards import Board as Board
from .targets.onert_micro.metadata import (
    train_info as train_info,
    with_train_info as with_train_info,
)
from .validation.compare.comparison import compare as compare
from .validation.layer.building import build_layer as build_layer
from .validation.layer.checking import validate_layer as validate_layer
from .validation.layer.layers import Layer as Layer, TensorParams as TensorParams
from .widgets import explore as explore

__version__: str
