"""Gathers and scatters. An index that is out of range fails the call, as it does in PyTorch."""

from collections.abc import Sequence
from typing import Any

from ...graph import Value
from ..lowering import Use, lowers, require
from ..symbolic import Size, inverse
from .pointwise import where
from .views import axis_of, take


def nonnegative(ids: Value, extent: Size) -> Value:
    """Our ops count a negative id from the end. These of PyTorch's refuse it."""
    ids = ids.cast("i64")
    return where(ids < 0, ids - extent, ids)


def at_least_1d(x: Value) -> Value:
    return x if x.ndim > 0 else x.reshape([1])


@lowers("embedding")
def embedding(use: Use, table: Value, ids: Value, *_: Any) -> Value:
    return table.call("gather", nonnegative(ids, table.shape[0]))


@lowers("index_select")
def index_select(use: Use, x: Value, dim: int, ids: Value) -> Value:
    x = at_least_1d(x)
    return x.call("gather", nonnegative(at_least_1d(ids), x.shape[dim]), axis=dim)


@lowers("gather")
def gather(use: Use, x: Value, dim: int, ids: Value, _: bool) -> Value:
    x, ids = at_least_1d(x), at_least_1d(ids)
    return x.call("gather_elements", nonnegative(ids, x.shape[dim]), axis=dim)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(use: Use, table: Value, ids: Value, offsets: Value, *rest: Any) -> list[Value]:
    _, mode, _, weights, has_last_offset, padding = rest
    require(padding < 0, "it has a padding index")
    operands = [nonnegative(ids, table.shape[0]), offsets.cast("i64")]
    operands += [] if weights is None else [weights]
    mode = ("sum", "mean", "max")[mode]
    return [table.call("embedding_bag", *operands, mode=mode, include_last_offset=has_last_offset)]


class AdvancedIndex:
    """NumPy's indexing by tensors, as coordinates for the first axes of a transposed operand."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        self.axes = [axis for axis, ids in enumerate(indices) if ids is not None]
        given = [ids for ids in indices if ids is not None]
        require(all(ids.dtype in ("i32", "i64") for ids in given), "a mask decides its shape")
        self.ids = [ids.cast("i64") for ids in given]
        self.shape = sum(self.ids[1:], self.ids[0]).shape
        self.order = self.axes + [axis for axis in range(x.ndim) if axis not in self.axes]
        # The axes of adjacent indices stay where they were. Others come first.
        is_adjacent = self.axes[-1] - self.axes[0] == len(self.axes) - 1
        place, rank = self.axes[0] * is_adjacent, len(self.shape)
        rest = list(range(rank, rank + x.ndim - len(self.axes)))
        self.result_order = [*rest[:place], *range(rank), *rest[place:]]
        self.gathered = [*self.shape, *(x.shape[axis] for axis in self.order[len(self.axes) :])]

    def coordinates(self) -> Value:
        columns = [ids.broadcast_to(self.shape).reshape([*self.shape, 1]) for ids in self.ids]
        return columns[0].call("concat", *columns[1:], axis=-1)


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(use: Use, x: Value, indices: Sequence[Value | None]) -> Value:
    found = AdvancedIndex(x, indices)
    if len(found.ids) == 1:
        return x.call("gather", found.ids[0], axis=found.axes[0])
    # Indices that each change along their own axis, as in a resize, are lookups one after another.
    rank = len(found.ids)
    shapes = [[*[1] * (rank - ids.ndim), *ids.shape] for ids in found.ids]
    if len(found.shape) == rank == found.axes[-1] - found.axes[0] + 1 and all(
        shape[:i] + shape[i + 1 :] == [1] * (rank - 1) for i, shape in enumerate(shapes)
    ):
        for i, (axis, ids) in enumerate(zip(found.axes, found.ids, strict=True)):
            x = x.call("gather", ids.reshape([shapes[i][i]]), axis=axis)
        return x
    return (
        x.transpose(found.order)
        .call("gather_nd", found.coordinates())
        .transpose(found.result_order)
    )


@lowers("index_put", "_unsafe_index_put")
def index_put(use: Use, x: Value, indices: Sequence[Any], values: Value, adds: bool) -> Value:
    values, first = values.cast(x.dtype), indices[0]
    if len(indices) == 1 and first.dtype == "bool" and values.ndim == 0:
        mask = first.reshape([*first.shape, *[1] * (x.ndim - first.ndim)])
        return where(mask, x + values if adds else values, x)
    found = AdvancedIndex(x, indices)
    shape = [found.gathered[axis] for axis in found.result_order]
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :]).broadcast_to(shape)
    reduction = "add" if adds else "none"
    if len(found.shape) == len(found.ids) == 1:
        axis = found.axes[0]
        ids = found.ids[0].reshape([shape[axis] if each == axis else 1 for each in range(x.ndim)])
        return x.call(
            "scatter_elements", ids.broadcast_to(shape), values, axis=axis, reduction=reduction
        )
    updates = values.transpose(inverse(found.result_order))
    done = x.transpose(found.order).call(
        "scatter_nd", found.coordinates(), updates, reduction=reduction
    )
    return done.transpose(inverse(found.order))


@lowers("scatter.src", "scatter.value")
def scatter(
    use: Use, x: Value, dim: int, ids: Value, source: Any, reduction: str = "none"
) -> Value:
    if 0 in ids.shape:
        return x
    x, ids, updates = at_least_1d(x), at_least_1d(ids), use.value(source, x.dtype)
    for axis in range(updates.ndim):
        updates = take(updates, axis, 0, ids.shape[axis])
    ids, updates = nonnegative(ids, x.shape[dim]), updates.broadcast_to(ids.shape)
    return x.call("scatter_elements", ids, updates, axis=axis_of(x, dim), reduction=reduction)


@lowers("scatter_add")
def scatter_add(use: Use, x: Value, dim: int, ids: Value, source: Value) -> Value:
    return scatter(use, x, dim, ids, source, "add")


@lowers("scatter_reduce.two")
def scatter_reduce(use: Use, x: Value, dim: int, ids: Value, *rest: Any) -> Value:
    source, reduction, includes_self = rest
    require(includes_self, "it leaves out the old elements")
    names = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min", "mean": "mean"}
    return scatter(use, x, dim, ids, source, names[reduction])
