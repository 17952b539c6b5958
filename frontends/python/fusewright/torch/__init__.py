"""Fusewright for PyTorch: `torch.compile(model, backend="fusewright")`."""

import torch

from .backend import backend, explain, fallbacks
from .custom_ops import custom_op
from .partition import Fallback

__all__ = ["Fallback", "backend", "custom_op", "explain", "fallbacks"]

# An installed package has an entry point, which PyTorch registers by itself.
if "fusewright" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, "fusewright")
