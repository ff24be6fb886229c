"""See, step through and retrain neural networks as onert-micro does on a microcontroller."""

from omtoolkit.runtime.errors import DeviceWarning, ToolkitError
from omtoolkit.runtime.inference import params, predict
from omtoolkit.runtime.storage import load, save

__version__ = "0.1.0"

__all__ = ["DeviceWarning", "ToolkitError", "load", "params", "predict", "save"]
