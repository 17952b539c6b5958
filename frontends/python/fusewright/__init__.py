"""Fusewright compiles tensor graphs to fused kernels.

>>> model = fusewright.compile("model.onnx")
>>> y = model(x)
"""

from . import backend
from ._core import Dim, Error, set_threads
from ._core import version as __version__
from ._model import Context, Model, compile, load, load_plugin
from .graph import Graph, Value
from .sharding import (
    discover_strategies,
    discover_strategies_with_kwargs_sweep,
    register_with_dtensor,
    synthesize_rules,
)

__all__ = [
    "Context",
    "Dim",
    "Error",
    "Graph",
    "Model",
    "Value",
    "__version__",
    "backend",
    "compile",
    "discover_strategies",
    "discover_strategies_with_kwargs_sweep",
    "load",
    "load_plugin",
    "register_with_dtensor",
    "set_threads",
    "synthesize_rules",
]
