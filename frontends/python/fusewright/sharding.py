"""Finds the sharding rules of a PyTorch function, a NumPy function or an op, by running it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from . import _core
from ._arrays import Raw, from_raw, is_tensor, to_raw

Op = str | Callable[..., Any]
Operands = Sequence[Any]
"""For each a shape, which stands for floats; or an array or a tensor of that type and shape."""
Kwargs = Mapping[str, Any]

AXIS_NAMES = ("dim", "axis", "dim0", "dim1", "dims", "axes")


@dataclass(frozen=True)
class Sweep:
    always: list[str]
    dependent: list[tuple[dict[str, Any], list[str]]]
    """For each combination of keyword arguments, the other strategies that hold."""


@dataclass(frozen=True)
class Rules:
    """Conditional rules that have passed the check."""

    rules: list[str]
    _operator: _core.Operator = field(repr=False)

    def strategies(self, shapes: Operands, kwargs: Kwargs, world: int) -> list[str]:
        """What they allow for one use. Keyword arguments that the op lacks are passed over."""
        known = {
            name: kwargs[name] for name in self._operator.kwargs() if kwargs.get(name) is not None
        }
        return self._operator.claims(self.rules, _shapes(shapes), _plain(known), world)


def _shapes(operands: Operands) -> list[list[int]]:
    return [list(operand.shape if hasattr(operand, "shape") else operand) for operand in operands]


def _plain(kwargs: Kwargs) -> dict[str, Any]:
    return {
        name: int(value) if isinstance(value, bool) else value for name, value in kwargs.items()
    }


def _kind(name: str, value: object) -> str | None:
    if isinstance(value, bool):
        return "flag"
    return None if name not in AXIS_NAMES else "axis" if isinstance(value, int) else "axes"


def _operator(op: Op, operands: Operands, kwargs: Kwargs, probe: bool) -> _core.Operator:
    if isinstance(op, str):
        return _core.Operator(op)
    on_tensors = str(getattr(op, "__module__", "")).startswith("torch") or any(
        map(is_tensor, operands)
    )
    dtypes = [to_raw(x)[1] if hasattr(x, "dtype") else "f64" for x in operands]
    dtypes = ["f64" if "f" in dtype else dtype for dtype in dtypes]
    defaults = dict(kwargs)

    def call(arrays: Sequence[Raw], given: Kwargs) -> Raw:
        flags = {name: bool(given[name]) for name in given if isinstance(defaults.get(name), bool)}
        # A function that works in place must not change the data of the simulation.
        copies = [
            from_raw((bytearray(data), dtype, shape), on_tensors) for data, dtype, shape in arrays
        ]
        result = op(*copies, **{**given, **flags})
        return to_raw(result[0] if isinstance(result, tuple) else result)

    # PyTorch's built-in functions have no signature, so the usual arguments are tried on them.
    shapes = _shapes(operands)
    zeros = [
        (
            np.zeros(int(np.prod(shape)) * (1 if t == "bool" else int(t[1:]) // 8), np.uint8),
            t,
            shape,
        )
        for t, shape in zip(dtypes, shapes, strict=True)
    ]
    axes = range(len(shapes[0]))
    usual: dict[str, Sequence[Any]] = (
        {"dim": axes, "keepdim": [False]} if on_tensors else {"axis": axes, "keepdims": [False]}
    )
    for name, values in usual.items() if probe else ():
        for value in values:
            with contextlib.suppress(Exception):
                call(zeros, {name: value, **defaults})
                defaults.setdefault(name, value)
    kinds = {name: kind for name, value in defaults.items() if (kind := _kind(name, value))}
    name = getattr(op, "__name__", "function")
    return _core.Operator.of_function(call, name, dtypes, shapes, _plain(defaults), kinds)


def discover_strategies(op: Op, shapes: Operands, kwargs: Kwargs | None = None) -> list[str]:
    """Those that hold on 2, 3 and 4 ranks, such as `S(1), S(0) -> P(sum)`."""
    return _operator(op, shapes, kwargs or {}, False).discover(
        _shapes(shapes), _plain(kwargs or {})
    )


def discover_strategies_with_kwargs_sweep(
    op: Op,
    shapes: Operands,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    fixed: Kwargs | None = None,
) -> Sweep:
    """The same for each combination in `sweep`; by default for every `dim` and `keepdim`."""
    firsts = {name: values[0] for name, values in (sweep or {}).items()}
    operator = _operator(op, shapes, {**(fixed or {}), **firsts}, not sweep)
    values = {name: [_plain({name: x})[name] for x in xs] for name, xs in (sweep or {}).items()}
    return Sweep(*operator.sweep(_shapes(shapes), _plain(fixed or {}), values))


def synthesize_rules(op: Op, shapes: Operands = (), kwargs: Kwargs | None = None) -> Rules:
    """Few and short rules. A function needs one valid use to start from."""
    if not isinstance(op, str) and not shapes:
        raise _core.Error("a function needs the shapes of one valid use")
    operator = _operator(op, shapes, kwargs or {}, True)
    return Rules(operator.synthesize(), operator)


class HasStrategies(Protocol):
    def strategies(self, shapes: Operands, kwargs: Kwargs, world: int) -> list[str]: ...


def register_with_dtensor(aten_op: Any, rules: HasStrategies) -> None:
    """Lets PyTorch's DTensor run an op of one result, such as `aten.linalg_cross.default`."""
    from torch.distributed import tensor  # noqa: PLC0415 - PyTorch is optional
    from torch.distributed.tensor.experimental import register_sharding  # noqa: PLC0415

    def placement(text: str) -> Any:
        if text == "R":
            return tensor.Replicate()
        return tensor.Shard(int(text[2:-1])) if text[0] == "S" else tensor.Partial(text[2:-1])

    def strategies(*arguments: Any, **named: Any) -> list[tuple[list[Any], list[Any]]]:
        schema = aten_op._schema.arguments
        kwargs = {each.name: each.default_value for each in schema}
        kwargs |= dict(zip(kwargs, arguments, strict=False)) | named
        specs = [x for x in arguments if hasattr(x, "placements")]
        # The same list serves each axis of the mesh, so a rule must hold for all their sizes.
        lists = [rules.strategies(specs, kwargs, world) for world in specs[0].mesh.shape]
        texts = [text for text in lists[0] if all(text in other for other in lists)]
        found = []
        for text in [", ".join("R" * len(specs)) + " -> R", *texts]:
            inputs, output = text.split(" -> ")
            each = map(placement, inputs.split(", "))
            found.append(
                (
                    [placement(output)],
                    [next(each) if hasattr(x, "placements") else None for x in arguments],
                )
            )
        return found

    register_sharding(aten_op)(strategies)
