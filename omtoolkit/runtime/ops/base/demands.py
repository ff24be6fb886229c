"""For users' own kernels that import this module. `former_names.py` says where its names are."""

from omtoolkit.runtime.support import former_names

__getattr__ = former_names.of(__name__)
