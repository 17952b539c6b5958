"""Builds graphs of the ops that `fusewright ops` lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import STORAGE, Raw, to_raw
from ._core import Dim, Error

Extent = int | str | Dim
"""A number, the name of a symbol, or arithmetic on those."""
Attribute = bool | int | float | str | Dim | Sequence[Extent]
Body = Callable[[Dim, list["Value"]], tuple[Sequence["Value"], Sequence["Value"], "Value | None"]]


def plain(dim: Dim) -> int | Dim:
    constant = dim.constant()
    return dim if constant is None else constant


class Value:
    """A tensor in a graph. Operators follow NumPy, and a number takes the other operand's type."""

    # NumPy then leaves `array + value` to the value.
    __array_ufunc__ = None

    def __init__(self, graph: Graph, core: _core.Value) -> None:
        self.graph, self._core = graph, core
        self.dtype: str = core.dtype()
        self.shape: tuple[int | Dim, ...] = tuple(map(plain, core.shape()))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def call(self, op: str, /, *others: Any, **attributes: Attribute) -> Value:
        """The first result of an op whose first operand this is."""
        return self.graph.call(op, self, *others, **attributes)

    def cast(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.call("cast", to=dtype)

    def reshape(self, shape: Sequence[Extent]) -> Value:
        return self if tuple(shape) == self.shape else self.call("reshape", shape=shape)

    def broadcast_to(self, shape: Sequence[Extent]) -> Value:
        return self if tuple(shape) == self.shape else self.call("broadcast_to", shape=shape)

    def transpose(self, order: Sequence[int]) -> Value:
        return self if list(order) == list(range(self.ndim)) else self.call("transpose", perm=order)

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the graph runs; use `where` or Graph.branch")

    def __neg__(self) -> Value:
        return self.call("negative")

    def __invert__(self) -> Value:
        return self.call("logical_not" if self.dtype == "bool" else "bitwise_not")

    def __add__(self, other: Any) -> Value:
        return self.call("add", other)

    def __radd__(self, other: Any) -> Value:
        return self.graph.call("add", other, self)

    def __sub__(self, other: Any) -> Value:
        return self.call("subtract", other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.call("subtract", other, self)

    def __mul__(self, other: Any) -> Value:
        return self.call("multiply", other)

    def __rmul__(self, other: Any) -> Value:
        return self.graph.call("multiply", other, self)

    def __truediv__(self, other: Any) -> Value:
        """Integers are rounded towards zero."""
        return self.call("divide", other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.graph.call("divide", other, self)

    def __matmul__(self, other: Any) -> Value:
        return self.call("matmul", other)

    def __rmatmul__(self, other: Any) -> Value:
        return self.graph.call("matmul", other, self)

    def __lt__(self, other: Any) -> Value:
        return self.call("less", other)

    def __le__(self, other: Any) -> Value:
        return self.call("less_equal", other)

    def __gt__(self, other: Any) -> Value:
        return self.call("greater", other)

    def __ge__(self, other: Any) -> Value:
        return self.call("greater_equal", other)


class Graph:
    """A dataflow graph for `fusewright.compile`. A mistake raises `Error` as the node is added."""

    def __init__(self) -> None:
        self._core = _core.Graph()

    def __str__(self) -> str:
        return str(self._core)

    def input(self, name: str, dtype: str, shape: Sequence[Extent]) -> Value:
        """`dtype` is spelled as in `f32`, `bf16`, `i64` and `bool`."""
        return Value(self, self._core.input(name, dtype, shape))

    def constant(self, array: Any, name: str = "", *, copy: bool = True) -> Value:
        """Of an array or a tensor. Without `copy`, that must not change until this is compiled."""
        data, dtype, shape = to_raw(array)
        raw: Raw = (data.copy() if copy else data, dtype, shape)
        return Value(self, self._core.constant(raw, name))

    def scalar(self, number: float | Dim, dtype: str) -> Value:
        """A tensor of rank 0."""
        if isinstance(number, Dim):
            return self.call("extents", values=[number]).reshape([]).cast(dtype)
        element = STORAGE["f32" if dtype == "bf16" else dtype]
        with np.errstate(over="ignore", invalid="ignore"):
            return self.constant(np.asarray(number).astype(element)).cast(dtype)

    def output(self, name: str, value: Value) -> None:
        self._core.output(name, value._core)

    def call_all(self, op: str, /, *operands: Any, **attributes: Attribute) -> list[Value]:
        """All the results of an op. An array among the operands becomes a constant, and a number a
        scalar with the type of the last value among them."""
        typed = [each for each in operands if isinstance(each, Value)]

        def operand(each: Any) -> _core.Value:
            if isinstance(each, Value):
                return each._core
            if not isinstance(each, int | float | Dim):
                return self.constant(each)._core
            if not typed:
                raise Error(f"{op}: the number {each} has no type; use Graph.scalar")
            if isinstance(each, float) and "f" not in typed[-1].dtype and not each.is_integer():
                raise Error(f"{op}: {each} is no {typed[-1].dtype}; cast the other operand")
            return self.scalar(each, typed[-1].dtype)._core

        def attribute(each: Attribute) -> Any:
            return (
                [each]
                if isinstance(each, Dim)
                else int(each)
                if each is True or each is False
                else each
            )

        attrs = {name: attribute(each) for name, each in attributes.items()}
        return self._values(self._core.apply(op, list(map(operand, operands)), attrs))

    def call(self, op: str, /, *operands: Any, **attributes: Attribute) -> Value:
        """The first of those."""
        return self.call_all(op, *operands, **attributes)[0]

    def name_next(self, name: str) -> None:
        """Names the nodes that are added from now on, for messages and reports."""
        self._core.name_next(name)

    def require(self, nonnegative: Extent, message: str) -> None:
        """Makes a call fail if its sizes make that negative."""
        self._core.require(nonnegative, message)

    def measure(self, value: Value) -> Dim:
        """The one i64 in `value`, as an extent that is known at run time."""
        return _core.measure(value._core)

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """The results of one side. Only that one runs."""
        sides = (lambda: _cores(then()), lambda: _cores(otherwise()))
        return self._values(_core.branch(condition._core, *sides))

    def loop(
        self,
        state: Sequence[Value],
        body: Body,
        *,
        trips: Extent | None = None,
        condition: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        """Gives the last state, and what the iterations collected, stacked along a new axis.

        `body(iteration, state)` gives the next state, values to collect, and a condition for
        another iteration or None.
        """

        def step(iteration: Dim, last: list[_core.Value]) -> _core.Step:
            following, collected, goes_on = body(iteration, self._values(last))
            return _cores(following), _cores(collected), None if goes_on is None else goes_on._core

        first = None if condition is None else condition._core
        last, collected = _core.loop(self._core, trips, first, _cores(state), step)
        return self._values(last), self._values(collected)

    def _values(self, cores: Sequence[_core.Value]) -> list[Value]:
        return [Value(self, core) for core in cores]


def _cores(values: Sequence[Value]) -> list[_core.Value]:
    return [value._core for value in values]
