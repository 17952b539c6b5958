"""Reductions, running totals and softmax."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ..._core import Dim
from ...graph import Value
from ..lowering import Use, lowers
from .indexing import at_least_1d
from .pointwise import opmath

Dims = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """No dims stand for all."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % x.ndim for dim in dims or range(x.ndim)]


def reduce(use: Use, op: str, x: Value, dims: Dims) -> Value:
    x = at_least_1d(x)
    x = x.cast("u8") if x.dtype == "bool" else x
    return x.call(op, axes=axes_of(x, dims), keepdims=len(use.shape) == x.ndim).reshape(use.shape)


def reduction(op: str, whole: str, along: str) -> None:
    """The result's type is also the one that the operand is converted to."""

    @lowers(*along.split())
    def along_dims(use: Use, x: Value, dims: Dims, *_: Any) -> Value:
        return reduce(use, op, x.cast(use.dtype), dims)

    lowers(*whole.split())(lambda use, x, *_: along_dims(use, x, None))


reduction("sum", "sum", "sum.dim_IntList")
reduction("mean", "mean", "mean.dim")
reduction("prod", "prod", "prod.dim_int")
reduction("amax", "max", "amax")
reduction("amin", "min", "amin")


@lowers("any", "any.dim", "any.dims")
def any_(use: Use, x: Value, dims: Dims = None, *_: Any) -> Value:
    x = x.cast("bool")
    return (
        x
        if dims is not None and not isinstance(dims, int) and not dims
        else reduce(use, "amax", x, dims)
    )


def position(use: Use, op: str, x: Value, dim: int | None) -> Value:
    x = x.call("reshape", shape=[-1]) if dim is None else at_least_1d(x)
    x = x.cast("u8") if x.dtype == "bool" else x
    return x.call(op, axis=dim or 0, keepdims=len(use.shape) == x.ndim).reshape(use.shape)


def extreme(kind: str) -> None:
    lowers(f"arg{kind}")(lambda use, x, dim, _: position(use, f"arg{kind}", x, dim))
    lowers(f"{kind}.dim")(
        lambda use, x, dim, _: [
            reduce(use, f"a{kind}", x, dim),
            position(use, f"arg{kind}", x, dim),
        ]
    )


extreme("max")
extreme("min")


@lowers("var_mean.correction")
def var_mean(use: Use, x: Value, dims: Dims, correction: Any, _: bool) -> list[Value]:
    x = at_least_1d(x).cast(opmath(use.dtype))
    axes = axes_of(x, dims)
    mean = x.call("mean", axes=axes, keepdims=True)
    count = use.value(
        functools.reduce(operator.mul, [x.shape[axis] for axis in axes], Dim(1)), x.dtype
    )
    freedom = (count - use.value(1 if correction is None else correction, x.dtype)).call(
        "maximum", 0
    )
    return [reduce(use, "sum_squares", x - mean, axes) / freedom, mean.reshape(use.shape)]


lowers("var.correction")(lambda *arguments: var_mean(*arguments)[0])


def along_one_axis(names: str, op: str) -> None:
    @lowers(*names.split())
    def rule(use: Use, x: Value, dim: int, *_: Any) -> Value:
        return at_least_1d(x).cast(use.dtype).call(op, axis=dim)


along_one_axis("cumsum", "cumsum")
along_one_axis("cumprod", "cumprod")
along_one_axis("_softmax", "softmax")
along_one_axis("_log_softmax", "log_softmax")


@lowers("_safe_softmax")
def safe_softmax(use: Use, x: Value, dim: int, _: Any) -> Value:
    return at_least_1d(x).cast(use.dtype).call("softmax", axis=dim, zero_if_masked=True)
