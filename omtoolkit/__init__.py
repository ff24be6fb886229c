"""See, step through and retrain neural networks as onert-micro does on a microcontroller."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
