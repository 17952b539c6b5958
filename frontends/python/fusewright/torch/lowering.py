"""Turns the nodes of an FX graph of ATen ops into a graph of ours."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx import Node

from .._core import Error
from ..graph import Graph, Value
from .symbolic import SYMBOLIC, Size, Sizes, UnsupportedError, dtype_of

Rule = Callable[..., Any]
"""Takes a `Use`, and then all the arguments of the op's schema in order, with their defaults.

A tensor is a `Value`. A symbolic number is a `Dim`, or else a value of rank 0. The rule gives a
value that need only convert and broadcast to the result; or for each result a value, or None if it
is unused.
"""
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}
"""By the name of an overload, such as `aten.add.Tensor`."""


def lowers(*overloads: str) -> Callable[[AnyRule], AnyRule]:
    """Registers the rule of those of ATen's. A name alone stands for the default overload."""

    def register(rule: AnyRule) -> AnyRule:
        for name in overloads:
            RULES[f"aten.{name}" if "." in name else f"aten.{name}.default"] = rule
        return rule

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def fake_of(argument: Any) -> Any:
    return torch.fx.map_arg(argument, lambda node: node.meta.get("val"))


def arguments_of(node: Node) -> list[Any]:
    schema = node.target._schema.arguments
    rest = [node.kwargs.get(each.name, each.default_value) for each in schema[len(node.args) :]]
    return [*node.args, *rest]


class Use:
    """What a rule knows of its node, beside the arguments."""

    def __init__(self, lowering: Lowering, node: Node) -> None:
        self.graph, self._sizes, self._node = lowering.graph, lowering.sizes, node
        self.fakes: list[Any] = fake_of(arguments_of(node))
        """The arguments as PyTorch traced them."""
        result = node.meta["val"]
        first = result[0] if isinstance(result, tuple | list) and result else result
        self.dtype: str = dtype_of(first.dtype) if isinstance(first, torch.Tensor) else ""
        self.shape: list[Size] = self._sizes.shape(getattr(first, "shape", ()))
        """Like `dtype`, that of the first result."""

    @property
    def updates_an_input(self) -> bool:
        return bool(self._node.args[0].op == "placeholder")

    def shapes(self) -> list[list[Size]]:
        return [self._sizes.shape(each.shape) for each in self._node.meta["val"]]

    def needs(self, result: int) -> bool:
        return any(
            user.target is not operator.getitem or (user.args[1] == result and user.users)
            for user in self._node.users
        )

    def value(self, operand: Any, dtype: str) -> Value:
        """A tensor or a number, as a value of that type."""
        return (
            operand.cast(dtype) if isinstance(operand, Value) else self.graph.scalar(operand, dtype)
        )


class Lowering:
    """`source` gives the value of a tensor or of a symbolic number that no added node computes."""

    def __init__(self, source: Callable[[Node], Value]) -> None:
        self.graph, self.sizes = Graph(), Sizes()
        self._source = source
        self._values: dict[Node, Any] = {}

    def value_of(self, node: Node) -> Any:
        if node not in self._values:
            fake = node.meta["val"]
            size = self.sizes.integer(fake) if isinstance(fake, torch.SymInt) else None
            if isinstance(fake, int | float):
                size = fake  # type: ignore[assignment]
            self._values[node] = self._source(node) if size is None else size
        return self._values[node]

    def add(self, node: Node) -> Any:
        """Raises `UnsupportedError` for a node that we cannot compute."""
        if node.target is operator.getitem:
            self._values[node] = self.value_of(node.args[0])[node.args[1]]
            return self._values[node]
        require(str(node.target) in RULES, "there is no such op")
        arguments = torch.fx.map_arg(arguments_of(node), self.value_of)
        self.graph.name_next(node.name)
        fake = node.meta["val"]
        try:
            result = RULES[str(node.target)](Use(self, node), *arguments)
            if isinstance(fake, torch.Tensor):
                result = self._conform(result, fake)
            else:
                result = [
                    self._conform(each, fake[i]) if each is not None else None
                    for i, each in enumerate(result)
                ]
                require(
                    not any(map(Use(self, node).needs, _missing(result, len(fake)))),
                    "one of its results is only for gradients or for other ops of PyTorch's",
                )
                result += [None] * (len(fake) - len(result))
        except Error as error:
            raise UnsupportedError(str(error).removeprefix(f"{node.name}: ")) from error
        self._values[node] = result
        return result

    def _conform(self, value: Value, fake: torch.Tensor) -> Value:
        """Each value gets the very extents that PyTorch has, so that equal ones look equal."""
        shape = self.sizes.shape(fake.shape)
        own = [1] * (len(shape) - value.ndim) + list(value.shape)
        if len(own) > len(shape):
            return value.reshape(shape).cast(dtype_of(fake.dtype))
        kept = [1 if extent == 1 else wanted for extent, wanted in zip(own, shape, strict=True)]
        value = value if kept == own else value.reshape(kept)
        return value.cast(dtype_of(fake.dtype)).broadcast_to(shape)


def _missing(results: list[Any], count: int) -> list[int]:
    return [i for i in range(count) if i >= len(results) or results[i] is None]


def is_symbolic(node: Node) -> bool:
    """Whether it only does arithmetic on sizes and other numbers."""
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
