"""Decides which nodes of an FX graph we compute, and in which stages.

In each stage one model of ours runs, and then the nodes of that stage that stay in PyTorch. Views
and arithmetic on sizes float: they are computed again by whichever side needs them. So what passes
between the sides is dense, and the outputs have the strides and the aliases that PyTorch would give
them.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from ..graph import Value
from .lowering import Lowering, fake_of, is_symbolic
from .symbolic import SYMBOLIC, UnsupportedError, dtype_of

aten = torch.ops.aten


@dataclass(frozen=True)
class Fallback:
    """An op that stays in PyTorch."""

    op: str
    reason: str
    node: str


def symbols_in(fake: Any) -> set[Any]:
    leaves = [each for each in tree_leaves(fake) if isinstance(each, (torch.Tensor, *SYMBOLIC))]
    return set(free_symbols(leaves))


def scalar_dtype(number: Any) -> torch.dtype:
    kinds = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
    return kinds[type(number)]


def type_of(lowering: Lowering, fake: Any) -> tuple[str, list[Any]]:
    if not isinstance(fake, torch.Tensor):
        return dtype_of(scalar_dtype(fake)), []
    return dtype_of(fake.dtype), lowering.sizes.shape(fake.shape)


def why_unsupported(node: Node, device: torch.device | None = None) -> str | None:
    """It finds out by lowering the node alone. With `device`, all its tensors must be there."""
    if node.target is operator.getitem:
        return None
    tensors = tree_leaves([node.meta.get("val"), fake_of(node.all_input_nodes)])
    for each in (each for each in tensors if isinstance(each, torch.Tensor)):
        if device is not None and (each.device != device or device.type not in ("cpu", "cuda")):
            return f"a tensor is on the device {each.device}"
        if each.layout != torch.strided or each.is_nested or each.is_neg():
            return "a tensor is sparse, nested or lazily negated"

    def source(operand: Node) -> Value:
        return lowering.graph.input(operand.name, *type_of(lowering, operand.meta["val"]))

    lowering = Lowering(source)
    try:
        lowering.add(node)
    except UnsupportedError as error:
        return str(error)
    return None


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(
        getattr(source.target, "is_view", False) or source.target is aten._unsafe_view.default
    )


class Partition:
    def __init__(self, graph: torch.fx.Graph) -> None:
        self.graph = graph
        fakes = tree_leaves([node.meta.get("val") for node in graph.nodes])
        devices = [each.device for each in fakes if isinstance(each, torch.Tensor)]
        self.device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        self.ours: dict[Node, int] = {}
        """The stage of each."""
        self.theirs: dict[Node, int] = {}
        self.floating: set[Node] = set()
        self.fallbacks: list[Fallback] = []
        # The first stage whose model can read each node, and each symbol.
        self._ready: dict[Any, int] = {}
        self._last = 0
        for node in graph.nodes:
            self._place(node)

    def _place(self, node: Node) -> None:
        symbols = symbols_in(node.meta.get("val"))
        needs = [*node.all_input_nodes, *(symbols & self._ready.keys())]
        stage = max((self._ready[each] for each in needs), default=0)
        if node.op != "call_function":
            self._ready |= dict.fromkeys([node, *symbols], 0)
            return
        if is_symbolic(node) and symbols <= self._ready.keys():
            self.floating.add(node)
            self._ready[node] = max((self._ready[each] for each in symbols), default=0)
            return
        if node.target is aten._assert_tensor_metadata.default:
            return
        is_part = node.target is operator.getitem
        reason = (
            "" if is_part and node.args[0] in self.theirs else why_unsupported(node, self.device)
        )
        if reason is None and symbols <= self._ready.keys():
            self._ready[node] = stage
            if is_view(node):
                self.floating.add(node)
            else:
                self.ours[node] = stage
            return

        # PyTorch's nodes keep their order, since they may draw random numbers or have effects.
        stages = [self.ours.get(each, 0) for each in self.sources_of(node)]
        if node.target is aten.copy_.default:
            stages += self.ours.values()
        elif not is_part:
            reason = reason or "its shape depends on data"
            self.fallbacks.append(Fallback(str(node.target), reason, node.name))
        self.theirs[node] = self._last = max([self._last, *stages])
        self._ready |= dict.fromkeys([node, *(symbols - self._ready.keys())], self._last + 1)

    def sources_of(self, node: Node) -> Iterator[Node]:
        """The tensors that it reads, directly or through views."""
        for operand in node.all_input_nodes:
            if operand not in self.floating:
                yield operand
            elif not is_symbolic(operand):
                yield from self.sources_of(operand)

    def readers_of(self, node: Node) -> Iterator[Node]:
        for user in node.users:
            if user in self.floating:
                yield from () if is_symbolic(user) else self.readers_of(user)
            elif user.target is not aten._assert_tensor_metadata.default:
                yield user
