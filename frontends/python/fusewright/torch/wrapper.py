"""Writes the FX graph that runs a partition: our segments, and between them PyTorch's ops."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.utils._sympy.printers import PythonPrinter

from .._model import Options
from .lowering import is_symbolic
from .partition import Partition, scalar_dtype
from .segment import Segment, layout_of
from .symbolic import SYMBOLIC, memory_order


class Wrapper:
    """`parameters` are the positions of the inputs that may be frozen."""

    def __init__(
        self,
        module: GraphModule,
        partition: Partition,
        options: Options,
        parameters: Collection[int],
    ) -> None:
        self.partition = partition
        self.segments: list[Segment] = []
        self._graph = torch.fx.Graph()
        self._copies: dict[Node, Any] = {}
        # For each symbol, the node that has it, and what gets it from there.
        self._symbols: dict[Any, tuple[Node, Any]] = {}

        inputs = module.graph.find_nodes(op="placeholder")
        # For each input that the graph mutates, the node that copies its new value into it.
        self._mutations = {
            node.args[0]: node
            for node in partition.theirs
            if node.target is torch.ops.aten.copy_.default
        }
        self._constants = {inputs[i] for i in parameters} - self._mutations.keys()
        self._constants |= {node for node in module.graph.nodes if node.op == "get_attr"}
        for node in module.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self._copy(node)
        for stage in sorted({*partition.ours.values(), *partition.theirs.values()}):
            self._call(Segment(partition, stage, options))
            for node, own in partition.theirs.items():
                if own == stage and node not in self._copies:
                    self._copy(node)
        self._graph.output(torch.fx.map_arg(module.graph.output_node().args[0], self._get))
        self.module = GraphModule(module, self._graph)

    def _copy(self, node: Node) -> Node:
        copy = self._copies[node] = self._graph.node_copy(node, self._get)
        fake = node.meta.get("val")
        places: list[tuple[Any, Any]] = [(fake, None)]
        if isinstance(fake, torch.Tensor) and fake.layout == torch.strided:
            places = [(size, ("size", axis)) for axis, size in enumerate(fake.shape)]
            places += [(stride, ("stride", axis)) for axis, stride in enumerate(fake.stride())]
            places += [(fake.storage_offset(), ("storage_offset",))]
        for number, how in places:
            if isinstance(number, SYMBOLIC):
                self._symbols.setdefault(number.node.expr, (copy, how))
        return copy

    def _get(self, node: Node) -> Any:
        if node in self._copies:
            return self._copies[node]
        return self._number(node.meta["val"]) if is_symbolic(node) else self._copy(node)

    def _number(self, number: Any) -> Any:
        return self._evaluate(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def _evaluate(self, expr: Any) -> Any:
        if expr.is_Integer:
            return int(expr)
        if expr not in self._symbols:
            symbols = sorted(expr.free_symbols, key=str)
            modules = [{"math": math, "torch": torch}]
            function = sympy.lambdify(symbols, expr, modules, PythonPrinter(), use_imps=False)
            function.__module__ = __name__
            operands = tuple(map(self._evaluate, symbols))
            self._symbols[expr] = self._graph.call_function(function, operands), None
        node, how = self._symbols[expr]
        return node if how is None else self._graph.call_method(how[0], (node, *how[1:]))

    def _operand(self, node: Node) -> Node:
        fake, given = node.meta["val"], self._get(node)
        if not isinstance(fake, torch.Tensor):
            options = {"dtype": scalar_dtype(fake), "device": self.partition.device}
            return self._graph.call_function(torch.scalar_tensor, (given,), options)
        # Dynamo guards the strides of inputs. Those that an op gives need not be the traced ones.
        if node not in self.partition.theirs and memory_order(fake) is not None:
            return given
        if layout_of(node) != list(range(fake.ndim)):
            given = self._graph.call_method("permute", (given, layout_of(node)))
        return self._graph.call_method("contiguous", (given,))

    def _mutated_by(self, result: Node) -> Node | None:
        """The input that `result` is only copied into, if our kernels may write it there."""
        ours, stage = self.partition.ours, self.partition.ours[result]
        outside = [each for each in self.partition.readers_of(result) if ours.get(each) != stage]
        target = next((x for x, copy in self._mutations.items() if outside == [copy]), None)
        if target is None or outside[0].args[1] is not result:
            return None
        old, new = target.meta["val"], result.meta["val"]
        readers = [each for each in self.partition.readers_of(target) if each is not outside[0]]
        is_alike = (old.dtype, str(old.shape), memory_order(old)) == (
            new.dtype,
            str(new.shape),
            layout_of(result),
        )
        is_done = all(ours.get(each, stage + 1) <= stage for each in readers)
        return target if is_alike and is_done and target.op == "placeholder" else None

    def _allocate(self, result: Node) -> Node:
        if (target := self._mutated_by(result)) is not None:
            self._copies[self._mutations[target]] = self._copies[target]
            return self._copies[target]
        fake, order = result.meta["val"], layout_of(result)
        shape = list(map(self._number, fake.shape))
        options = {"dtype": fake.dtype, "device": fake.device}
        if order == sorted(order):
            return self._graph.call_function(torch.empty, (shape,), options)
        return self._graph.call_function(torch.empty_permuted, (shape, order), options)

    def _call(self, segment: Segment) -> None:
        if not segment.outputs:
            return
        self.segments.append(segment)
        segment.parameters = [
            i
            for i, node in enumerate(segment.inputs)
            if node in self._constants
            and isinstance(node.meta["val"], torch.Tensor)
            and memory_order(node.meta["val"]) is not None
        ]

        def run_segment(symbols: Sequence[int], inputs: list[Any], outputs: list[Any]) -> None:
            segment.run(symbols, inputs, outputs)

        inputs = list(map(self._operand, segment.inputs))
        self._copies |= {node: self._allocate(node) for node in segment.outputs}
        outputs = [self._copies[node] for node in segment.outputs]
        self._graph.call_function(
            run_segment, (list(map(self._evaluate, segment.symbols)), inputs, outputs)
        )
