"""The rules that lower ATen's ops to ours. Importing them registers them."""

from . import indexing, layers, pointwise, reductions, views
from .decompose import decompositions

__all__ = ["decompositions", "indexing", "layers", "pointwise", "reductions", "views"]
