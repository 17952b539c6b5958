"""Ops that only move elements, at positions that are no data."""

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from ..._core import Dim
from ...graph import Value, plain
from ..lowering import Use, lowers, require
from ..symbolic import Size


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.ndim, 1)


def as_dim(size: Any) -> Dim:
    require(isinstance(size, int | Dim), "a position is known only when it runs")
    return Dim(size) if isinstance(size, int) else size


def from_front(position: Any, fake: Any, extent: Size) -> Dim:
    """PyTorch has already guarded on the sign of a symbolic position."""
    is_negative = guard_or_false(fake < 0)
    require(is_negative or guard_or_false(fake >= 0), "the sign of a position depends on data")
    return as_dim(position) + (extent if is_negative else 0)


def take(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    return x.call("slice", axis=axis, range=[start, count], step=step)


def start_of(start: Any, fake: Any, extent: Size) -> Size:
    if start is None:
        return 0
    position = from_front(start, fake, extent)
    return plain(position if guard_or_false(fake >= 0) else position.max(0))


@lowers("view", "_unsafe_view", "reshape", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def view(use: Use, x: Value, *_: Any) -> Value:
    return x.reshape(use.shape)


@lowers("alias", "detach", "expand")
def alias(use: Use, x: Value, *_: Any) -> Value:
    return x


@lowers("as_strided")
def as_strided(use: Use, x: Value, *layout: Any) -> Value:
    """PyTorch changes the strides of axes of extent 1 with it."""
    fake, _, strides, offset = use.fakes
    keeps_start = offset is None or statically_known_true(offset == fake.storage_offset())
    require(
        keeps_start
        and list(x.shape) == use.shape
        and all(
            extent == 1 or statically_known_true(old == new)
            for extent, old, new in zip(x.shape, fake.stride(), strides, strict=True)
        ),
        "it depends on where the elements lie",
    )
    return x


@lowers("permute")
def permute(use: Use, x: Value, dims: Sequence[int]) -> Value:
    return x.transpose([axis_of(x, dim) for dim in dims])


@lowers("slice.Tensor")
def slice_(use: Use, x: Value, dim: int, start: Any, _: Any, step: int) -> Value:
    require(isinstance(step, int), "its step is symbolic")
    return take(x, dim, start_of(start, use.fakes[2], x.shape[dim]), use.shape[dim], step)


@lowers("select.int")
def select(use: Use, x: Value, dim: int, index: Any) -> Value:
    return take(x, dim, from_front(index, use.fakes[2], x.shape[dim]), 1).reshape(use.shape)


@lowers("split_with_sizes", "split.Tensor")
def split(use: Use, x: Value, _: Any, dim: int) -> list[Value]:
    parts, start = [], Dim(0)
    for shape in use.shapes():
        parts.append(take(x, dim, start, shape[dim]))
        start += shape[dim]
    return parts


@lowers("unfold")
def unfold(use: Use, x: Value, dim: int, size: int, step: int) -> Value:
    require(x.ndim > 0 and isinstance(size, int) and size > 0, "its window is empty or symbolic")
    axis = axis_of(x, dim)
    rest = [each for each in range(x.ndim) if each != axis]
    rows = x.transpose([*rest, axis])
    windows = rows.reshape([1, 1, *rows.shape]).call(
        "sliding_windows", kernel_shape=[1] * len(rest) + [size], strides=[1] * len(rest) + [step]
    )
    windows = windows.reshape([*rows.shape[:-1], use.shape[axis], size])
    return windows.transpose([*range(axis), x.ndim - 1, *range(axis, x.ndim - 1), x.ndim])


@lowers("flip")
def flip(use: Use, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.ndim > 0 else ():
        x = take(x, dim, x.shape[dim] - 1, x.shape[dim], -1)
    return x


@lowers("roll")
def roll(use: Use, x: Value, shifts: Sequence[Any], dims: Sequence[int]) -> Value:
    if not dims or x.ndim == 0:
        return roll(use, x.call("reshape", shape=[-1]), shifts, [0]).reshape(use.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        before = [Dim(0)] * x.ndim
        before[dim] = as_dim(shift) % as_dim(x.shape[dim]).max(1)
        x = x.call("pad", before=before, after=[-each for each in before], mode="wrap")
    return x


@lowers("repeat")
def repeat(use: Use, x: Value, repeats: Sequence[Any]) -> Value:
    x = x.reshape([1] * (len(repeats) - x.ndim) + list(x.shape))
    return x.call("tile", repeats=list(map(as_dim, repeats)))


@lowers("cat")
def cat(use: Use, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may stand among tensors of any rank.
    parts = [part.cast(use.dtype) for part in parts if part.ndim == len(use.shape)]
    return parts[0] if len(parts) == 1 else use.graph.call("concat", *parts, axis=dim)


def pad(x: Value, pads: Sequence[Any], *value: Value, mode: str = "constant") -> Value:
    """PyTorch lists the two sides of the last axis first."""
    sides = [*map(as_dim, pads), *[Dim(0)] * (2 * x.ndim - len(pads))][::-1]
    return x.call("pad", *value, before=sides[1::2], after=sides[::2], mode=mode)


@lowers("constant_pad_nd")
def constant_pad(use: Use, x: Value, pads: Sequence[Any], value: Any) -> Value:
    return pad(x, pads, use.value(value, x.dtype))


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(use: Use, x: Value, pads: Sequence[Any]) -> Value:
    return pad(x, pads, mode="reflect")


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(use: Use, x: Value, pads: Sequence[Any]) -> Value:
    return pad(x, pads, mode="edge")


@lowers("slice_scatter")
def slice_scatter(
    use: Use, x: Value, part: Value, dim: int, start: Any, _: Any, step: int
) -> Value:
    axis, part = axis_of(x, dim), part.cast(x.dtype)
    first = as_dim(start_of(start, use.fakes[3], x.shape[axis])).min(x.shape[axis])
    if part.shape == x.shape or part.shape[axis] == 0:
        return part if part.shape == x.shape else x
    # Only the cache that a graph is given is worth updating in place. The rest is better fused.
    if step == 1 and use.updates_an_input:
        return x.call("update_slice", part, axis=axis, start=first)
    require(isinstance(step, int), "its step is symbolic")

    def spread(values: Value, filler: Value) -> Value:
        def along(amount: Size) -> list[Size]:
            return [amount if each == axis else 0 for each in range(x.ndim)]

        after = x.shape[axis] - first - (as_dim(part.shape[axis]) - 1) * step - 1
        return values.call(
            "pad", filler, before=along(first), after=along(after), between=along(step - 1)
        )

    places = [extent if each == axis else 1 for each, extent in enumerate(part.shape)]
    is_new = spread(use.value(True, "bool").broadcast_to(places), use.value(False, "bool"))
    return is_new.call("where", spread(part, use.value(0, x.dtype)), x)
