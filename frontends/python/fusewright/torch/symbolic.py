"""PyTorch's symbolic sizes and strides, in our terms."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._arrays import OURS
from .._core import Dim
from ..graph import plain

Size = int | Dim
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the names of SymPy's classes and of PyTorch's.
FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": Dim.min,
    "Max": Dim.max,
}


class UnsupportedError(Exception):
    """A node must stay in PyTorch. The message says why."""


def dtype_of(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in OURS:
        raise UnsupportedError(f"it has elements of type {name}")
    return OURS[name]


class Sizes:
    """Translates SymInts. Our symbols are never negative."""

    def __init__(self) -> None:
        self.symbols: dict[Any, str] = {}
        """The name of each of ours, by the expression that it stands for."""

    def extent(self, size: Any) -> Size:
        """An extent that is no polynomial of ours becomes a symbol."""
        if isinstance(size, int):
            return size
        found = self.integer(size)
        return self._symbol(size.node.expr) if found is None else found

    def shape(self, sizes: Sequence[Any]) -> list[Size]:
        return list(map(self.extent, sizes))

    def integer(self, number: torch.SymInt) -> Size | None:
        """None if it cannot be a dim."""

        def convert(expr: Any) -> Dim | None:
            if expr.is_Integer:
                return Dim(int(expr))
            name = type(expr).__name__
            is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
            if name in FUNCTIONS or is_power:
                parts = list(map(convert, [expr.base] * int(expr.exp) if is_power else expr.args))
                known = [part for part in parts if part is not None]
                if len(known) == len(parts):
                    return functools.reduce(FUNCTIONS.get(name, operator.mul), known)
            is_size = expr.is_integer and number.node.shape_env.bound_sympy(expr).lower >= 0
            return self._symbol(expr) if is_size else None

        found = convert(number.node.expr)
        return None if found is None else plain(found)

    def _symbol(self, expr: Any) -> Dim:
        return Dim(self.symbols.setdefault(expr, f"s{len(self.symbols)}"))


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes, outermost first, in which the tensor is sure to be dense. It adds no guard."""

    def is_dense(order: Sequence[int]) -> bool:
        expected = padded = 1
        for axis in reversed(order):
            size, stride = tensor.shape[axis], tensor.stride(axis)
            options = (size == 1, stride == expected, stride == padded)
            if not any(map(statically_known_true, options)):
                return False
            expected, padded = expected * size, padded * torch.sym_max(size, 1)
        return True

    def typical_stride(axis: int) -> int:
        stride = tensor.stride(axis)
        return stride if isinstance(stride, int) else stride.node.hint or 0

    axes = list(range(tensor.ndim))
    orders = (axes, sorted(axes, key=typical_stride, reverse=True))
    return next(filter(is_dense, orders), None)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
