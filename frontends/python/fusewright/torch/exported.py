"""Imports the programs of `torch.export`."""

import collections
import operator
import os
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from .._core import Dim, Error
from ..graph import Graph, Value
from .aten import decompositions
from .lowering import RULES, Lowering, is_symbolic
from .partition import type_of, why_unsupported
from .symbolic import UnsupportedError

# What a program asserts of its sizes is in its ranges, which become guards.
ASSERTIONS = re.compile(r"aten\.(_assert_tensor_metadata|_assert_scalar|sym_constrain_range)")


def program_of(model: Any, examples: Any, dynamic_shapes: Any) -> Any:
    if not isinstance(model, torch.nn.Module):
        if examples is not None or dynamic_shapes is not None:
            raise TypeError("only an nn.Module takes examples and dynamic_shapes")
        return torch.export.load(model) if isinstance(model, str | os.PathLike) else model
    if examples is None:
        raise TypeError("an nn.Module needs examples: a tuple or a dict of its arguments")
    if isinstance(examples, Mapping):
        return torch.export.export(model, (), dict(examples), dynamic_shapes=dynamic_shapes)
    arguments = tuple(examples) if isinstance(examples, tuple | list) else (examples,)
    return torch.export.export(model, arguments, dynamic_shapes=dynamic_shapes)


class Importer:
    def __init__(self, program: Any, bind: Mapping[str, Any]) -> None:
        self._program, self._lowering = program, Lowering(self._source)
        self._inputs: dict[str, Value] = {}
        self.graph = self._lowering.graph
        self.state: dict[str, str] = {}
        """The buffers that the program mutates, each with the output for its next value."""
        self._add_inputs(bind)
        self._add_nodes()
        self._add_outputs()

    def _source(self, node: Node) -> Value:
        if node.name not in self._inputs:
            raise UnsupportedError(f"{node.name} is a number that only Python can compute")
        return self._inputs[node.name]

    def _add_inputs(self, bind: Mapping[str, Any]) -> None:
        signature, symbols = self._program.graph_signature, self._lowering.sizes.symbols
        tensors = {**self._program.state_dict, **self._program.constants}
        nodes = self._program.graph.find_nodes(op="placeholder")
        if unknown := bind.keys() - set(signature.user_inputs):
            raise Error(
                f"there is no input {unknown.pop()!r}; the inputs are {signature.user_inputs}"
            )
        for node, spec in zip(nodes, signature.input_specs, strict=True):
            fake, name = node.meta["val"], spec.target or node.name
            is_state = name in signature.buffers_to_mutate.values()
            if isinstance(fake, torch.SymInt):
                raise Error(f"input {name!r} is a symbolic integer; pass it as a tensor")
            if not isinstance(fake, torch.Tensor):
                continue
            if is_state and tensors[name].any():
                raise Error(
                    f"the program mutates the buffer {name!r}, and state must start as zeros"
                )
            if name in bind or not (is_state or spec.kind == InputKind.USER_INPUT):
                given = torch.as_tensor(bind[name] if name in bind else tensors[name])
                self._inputs[node.name] = self.graph.constant(given.cpu(), name, copy=False)
                continue
            for axis, size in enumerate(fake.shape):
                for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                    symbols.setdefault(symbol, f"{name}_{axis}")
            self._inputs[node.name] = self.graph.input(name, *type_of(self._lowering, fake))

        # PyTorch takes a dynamic size to be at least 2 as it traces, and lets 0 and 1 pass.
        for symbol, name in symbols.items():
            bounds = self._program.range_constraints.get(symbol)
            message = f"the program was exported for {name} in {bounds}"
            if bounds is not None and bounds.lower > 2:
                self.graph.require(Dim(name) - int(bounds.lower), message)
            if bounds is not None and bounds.upper < 2**31:
                self.graph.require(int(bounds.upper) - Dim(name), message)

    def _add_nodes(self) -> None:
        missing: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        for node in self._program.graph.nodes:
            if (
                node.op != "call_function"
                or is_symbolic(node)
                or ASSERTIONS.match(str(node.target))
            ):
                continue
            if node.target is operator.getitem and not node.users:
                continue
            if (reason := why_unsupported(node)) is not None:
                missing[str(node.target), reason].append(node.name)
            elif not missing:
                self._lowering.add(node)
        lines = [
            f"{op} ({len(names)}, such as {names[0]}): {why}"
            for (op, why), names in missing.items()
        ]
        if lines:
            raise Error("\n  ".join(["the program has ops that cannot be compiled:", *lines]))

    def _add_outputs(self) -> None:
        results = self._program.graph.output_node().args[0]
        count = 0
        for node, spec in zip(results, self._program.graph_signature.output_specs, strict=True):
            if node is None:
                continue
            if spec.kind == OutputKind.BUFFER_MUTATION:
                name = self.state[spec.target] = f"next_{spec.target}"
            elif spec.kind == OutputKind.USER_OUTPUT:
                name, count = f"output_{count}", count + 1
            else:
                raise Error(f"the program mutates {spec.target!r}; return its new value instead")
            value = self._lowering.value_of(node) if isinstance(node, Node) else node
            if not isinstance(value, Value):
                value = self.graph.scalar(value, "f64" if isinstance(value, float) else "i64")
            self.graph.output(name, value)


def import_program(
    model: Any, examples: Any, dynamic_shapes: Any, bind: Mapping[str, Any]
) -> tuple[Graph, dict[str, str]]:
    """The graph, and the state that it needs."""
    table = dict(torch.export.default_decompositions().items()) | decompositions()
    table = {op: function for op, function in table.items() if str(op) not in RULES or op.is_view}
    program = program_of(model, examples, dynamic_shapes).run_decompositions(table)
    try:
        importer = Importer(program, bind)
    except UnsupportedError as error:
        raise Error(f"the program cannot be compiled: {error}") from error
    return importer.graph, importer.state
