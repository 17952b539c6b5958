"""One stage of a partitioned graph, as a model that runs on PyTorch's tensors."""

import collections
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .. import _core
from .._devices import HOST, torch_place
from .._model import Options
from .._openmp import torch_openmp
from ..graph import Graph, Value
from .lowering import Lowering, is_symbolic
from .partition import Partition, type_of
from .symbolic import inverse, memory_order

# A frozen tensor that has changed so often is evidently no parameter, and is read in place.
MOST_CHANGES = 3


def layout_of(node: Node) -> list[int]:
    """The order in which a model reads or writes the axes of a tensor."""
    fake = node.meta["val"]
    if not isinstance(fake, torch.Tensor):
        return []
    return memory_order(fake) or list(range(fake.ndim))


@dataclass
class Packed:
    """A model with some inputs as constants, and the state that those were in."""

    model: _core.Model
    symbols: list[int]
    """The place of each of the model's among the segment's."""
    frozen: list[int]
    free: list[int]
    stamps: list[tuple[int, int]]
    storages: list[Any]
    """They are kept, so that no other tensor gets one of those addresses."""


class Segment:
    def __init__(self, partition: Partition, stage: int, options: Options) -> None:
        self._partition, self._options = partition, options
        self._nodes = [node for node, own in partition.ours.items() if own == stage]
        self.outputs = [
            node
            for node in self._nodes
            if any(partition.ours.get(user) != stage for user in partition.readers_of(node))
        ]
        self.inputs: list[Node] = []
        self._names: dict[Any, str] = {}
        self._graph = self._lower({})
        self.symbols = list(self._names)
        """What the call gives the value of, as SymPy expressions."""
        self.parameters: list[int] = []
        """The inputs that may be frozen."""
        self._changes: collections.Counter[int] = collections.Counter()
        self._packed: dict[tuple[int, ...], Packed] = {}
        self._lock = threading.Lock()

    def _lower(self, constants: Mapping[Node, torch.Tensor]) -> Graph:
        def source(node: Node) -> Value:
            if node in self._partition.floating and not is_symbolic(node):
                return lowering.add(node)  # type: ignore[no-any-return]
            order, graph = layout_of(node), lowering.graph
            dtype, shape = type_of(lowering, node.meta["val"])
            shape = [shape[axis] for axis in order]
            if node in constants:
                value = graph.constant(constants[node].permute(order).cpu(), node.name, copy=False)
            else:
                self.inputs += [node] * (node not in self.inputs)
                value = graph.input(node.name, dtype, shape)
            return value.reshape(shape).transpose(inverse(order))

        lowering = Lowering(source)
        lowering.sizes.symbols = self._names
        for node in self._nodes:
            lowering.add(node)
        for node in self.outputs:
            lowering.graph.output(node.name, lowering.value_of(node).transpose(layout_of(node)))
        # A symbol must be in the shape of an input, so each has one with no elements.
        for name in self._names.values():
            lowering.graph.input(name, "bool", [0, name])
        return lowering.graph

    def run(self, symbols: Sequence[int], inputs: list[Any], outputs: list[Any]) -> None:
        key = tuple([id(inputs[i]) for i in self.parameters])
        packed = self._packed.get(key)
        if packed is None or packed.stamps != _stamps(inputs, packed.frozen):
            packed = self._pack(key, inputs)
        symbols = [symbols[i] for i in packed.symbols]
        operands = [inputs[i] for i in packed.free] + outputs[:1] * len(symbols)
        if self._partition.device.type == "cpu":
            threads = torch.get_num_threads()
            packed.model.launch(symbols, operands, outputs, threads, torch_openmp(), HOST)
            return
        with torch.cuda.device(self._partition.device):
            packed.model.launch(
                symbols, operands, outputs, 1, None, torch_place(torch.cuda.current_stream())
            )

    def _pack(self, key: tuple[int, ...], inputs: list[Any]) -> Packed:
        with self._lock:
            if (old := self._packed.get(key)) is not None:
                now = zip(old.frozen, old.stamps, _stamps(inputs, old.frozen), strict=True)
                changed = [i for i, before, after in now if before != after]
                if not changed:
                    return old
                self._changes.update(changed)
            else:
                for i in self.parameters:
                    weakref.finalize(inputs[i], _forget, weakref.ref(self), key)
            # A tensor that was made in inference mode has no version counter.
            frozen = [
                i
                for i in self.parameters
                if self._changes[i] < MOST_CHANGES and not inputs[i].is_inference()
            ]
            stamps = _stamps(inputs, frozen)
            constants = {self.inputs[i]: inputs[i].detach() for i in frozen}
            model = self._options.compile((self._lower(constants) if frozen else self._graph)._core)
            names = list(self._names.values())
            self._packed[key] = Packed(
                model,
                [names.index(name) for name in model.symbols()],
                frozen,
                sorted(set(range(len(inputs))) - set(frozen)),
                stamps,
                [inputs[i].untyped_storage() for i in frozen],
            )
            return self._packed[key]

    def explain(self) -> str:
        return "".join(packed.model.explain() for packed in list(self._packed.values())[-1:])


def _stamps(inputs: Sequence[Any], frozen: Sequence[int]) -> list[tuple[int, int]]:
    return [(inputs[i]._version, inputs[i].data_ptr()) for i in frozen]


def _forget(segment: weakref.ref[Segment], key: tuple[int, ...]) -> None:
    if (alive := segment()) is not None:
        alive._packed.pop(key, None)
