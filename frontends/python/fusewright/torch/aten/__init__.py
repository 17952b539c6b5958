"""The rules that lower ATen's ops to ours, and the decompositions that lead to those ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ..lowering import RULES
from . import indexing, layers, pointwise, reductions, views

__all__ = ["decompositions", "indexing", "layers", "pointwise", "reductions", "views"]

# These are in Core ATen or beyond it, and PyTorch can say them in terms of ops that we have.
ALSO_DECOMPOSED = (
    "_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "_euclidean_dist", "addmv", "diagonal_scatter",
    "dot", "glu", "linalg_vector_norm", "pixel_shuffle", "pixel_unshuffle", "select_scatter",
    "upsample_bicubic2d", "upsample_bilinear2d", "upsample_linear1d", "upsample_nearest1d",
    "upsample_nearest2d", "upsample_nearest3d", "upsample_trilinear3d", "_upsample_nearest_exact1d",
    "_upsample_nearest_exact2d", "_upsample_nearest_exact3d", "mv",
)  # fmt: skip


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that has a rule stays whole."""
    table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(torch.ops.aten, name) for name in ALSO_DECOMPOSED])
    return {op: function for op, function in table.items() if str(op) not in RULES}
