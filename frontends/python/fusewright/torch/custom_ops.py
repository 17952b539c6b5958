"""An op of ours, or of a plug-in's, as an op of PyTorch's."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _core
from .._arrays import THEIRS
from .._model import Model, Options
from ..graph import Graph, Value
from ..sharding import Rules, register_with_dtensor, synthesize_rules
from .backend import target_for
from .lowering import RULES, Use
from .symbolic import dtype_of

COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": lambda a, b: torch.broadcast_shapes((a,), (b,))[0],
}


class CustomOp:
    def __init__(self, name: str) -> None:
        self._name = name
        self._counts, self._results, defaults = _core.describe_op(name)
        self._defaults: dict[str, Any] = {
            key: [each.constant() for each in value] if isinstance(value, list) else value
            for key, value in defaults.items()
        }
        self._models: dict[str, tuple[list[list[int | str]], Model]] = {}

    def schema(self) -> str:
        """The operands are those that the op's examples have, and the attributes follow them."""
        kinds = {int: "int", float: "float", str: "str", list: "int[]"}
        parts = [
            f"Tensor operand{i}" if i < min(self._counts) else f"Tensor? operand{i}=None"
            for i in range(max(self._counts))
        ]
        parts += [f"{kinds[type(x)]}? {name}=None" for name, x in self._defaults.items()]
        results = "Tensor" if self._results == 1 else f"({', '.join(['Tensor'] * self._results)})"
        return f"({', '.join(parts)}) -> {results}"

    def _split(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        count = max(self._counts)
        attributes = zip(self._defaults, arguments[count:], strict=False)
        operands = [each for each in arguments[:count] if each is not None]
        return operands, {name: value for name, value in attributes if value is not None}

    def _pack(self, results: Sequence[Any]) -> Any:
        return results[0] if self._results == 1 else tuple(results)

    def _apply(self, tensors: Sequence[Any], shapes: Sequence[Any], attributes: Any) -> list[Value]:
        graph = Graph()
        inputs = [
            graph.input(f"operand{i}", dtype_of(x.dtype), shapes[i]) for i, x in enumerate(tensors)
        ]
        return graph.call_all(self._name, *inputs, **attributes)

    def lower(self, use: Use, *arguments: Any) -> Any:
        operands, attributes = self._split(arguments)
        return self._pack(use.graph.call_all(self._name, *operands, **attributes))

    def fake(self, *arguments: Any) -> Any:
        """The shape function, which is read off the op's algorithm."""
        tensors, attributes = self._split(arguments)
        sizes = {str(size): size for x in tensors for size in x.shape}
        shapes = [
            [size if isinstance(size, int) else str(size) for size in x.shape] for x in tensors
        ]

        def size_of(extent: int | _core.Dim) -> Any:
            if isinstance(extent, int):
                return extent
            return extent.fold(
                lambda leaf: sizes.get(str(leaf), leaf), lambda op, a, b: COMBINE[op](a, b)
            )

        return self._pack(
            [
                tensors[0].new_empty(
                    list(map(size_of, y.shape)), dtype=getattr(torch, THEIRS[y.dtype])
                )
                for y in self._apply(tensors, shapes, attributes)
            ]
        )

    def run(self, *arguments: Any) -> Any:
        """As in Dynamo, an extent is a constant until it has been seen to change."""
        tensors, attributes = self._split(arguments)
        key = str(([(x.dtype, x.ndim, x.device) for x in tensors], attributes))
        shapes: list[list[int | str]] = [list(x.shape) for x in tensors]
        known, model = self._models.get(key, (shapes, None))
        wanted = [
            [
                old if old == new else f"size{i}_{axis}"
                for axis, (old, new) in enumerate(zip(*pair, strict=True))
            ]
            for i, pair in enumerate(zip(known, shapes, strict=True))
        ]
        if model is None or wanted != known:
            try:
                results = self._apply(tensors, wanted, attributes)
            except _core.Error:
                # The op may need that extent to be a constant.
                wanted, results = shapes, self._apply(tensors, shapes, attributes)
            for number, result in enumerate(results):
                result.graph.output(f"result{number}", result)
            model = Model(Options(target_for(tensors[0].device)).compile(results[0].graph._core))
            self._models[key] = wanted, model
        return model(*tensors)

    @functools.cached_property
    def rules(self) -> Rules:
        return synthesize_rules(self._name)

    def strategies(self, shapes: Sequence[Any], kwargs: Any, world: int) -> list[str]:
        """The rules are synthesized when DTensor first needs them."""
        return self.rules.strategies(shapes, kwargs, world)


@functools.cache
def custom_op(name: str) -> Any:
    """Registers `torch.ops.fusewright.NAME`, and gives it.

    It runs eagerly, traces with symbolic shapes and takes DTensors. Our back end fuses it with its
    neighbours. It has no gradient.
    """
    op = CustomOp(name)
    torch.library.custom_op(
        f"fusewright::{name}", op.run, mutates_args=(), schema=op.schema()
    ).register_fake(op.fake)
    overload = getattr(torch.ops.fusewright, name).default
    RULES[str(overload)] = op.lower
    if torch.distributed.is_available() and len(overload._schema.returns) == 1:
        register_with_dtensor(overload, op)
    return overload
