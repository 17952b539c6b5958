"""An ONNX backend: `onnx.backend.test.BackendTest(fusewright.backend)` runs on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._arrays import Raw, from_raw, to_raw
from ._model import Options
from ._sources import Source

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto


class Prepared:
    """It compiles at the first run, and again if an input that a shape depends on changes."""

    def __init__(self, model: ModelProto) -> None:
        self._source = Source(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [port.name for port in model.graph.input if port.name not in weights]
        self._inputs += [port.name for port in model.graph.input if port.name in weights]
        self._outputs = [port.name for port in model.graph.output]
        self._compiled: tuple[_core.Model, object] | None = None

    @staticmethod
    def _bound(model: _core.Model, feed: Mapping[str, Raw]) -> object:
        free = dict(model.inputs())
        return [
            (name, None if name in free else (raw[0].tobytes(), raw[1:]))
            for name, raw in feed.items()
        ]

    def run(self, inputs: Sequence[Any] | Mapping[str, Any], **_: Any) -> tuple[Any, ...]:
        from onnx.backend.base import namedtupledict  # noqa: PLC0415 - onnx is slow to import

        values = [inputs] if isinstance(inputs, np.ndarray) else inputs
        pairs = (
            values.items()
            if isinstance(values, Mapping)
            else zip(self._inputs, values, strict=False)
        )
        feed = {name: to_raw(value) for name, value in pairs}
        if self._compiled is None or self._bound(self._compiled[0], feed) != self._compiled[1]:
            model = Options().compile(_core.load_graph(self._source.path, {}, feed, {}))
            self._compiled = model, self._bound(model, feed)
        model = self._compiled[0]
        results = model.run({name: feed[name] for name, _ in model.inputs() if name in feed}, None)
        return namedtupledict("Outputs", self._outputs)(*map(from_raw, results))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelProto, device: str = "CPU", **_: Any) -> bool:
    """What cannot be imported is refused by `run`, with the reason."""
    return supports_device(device)


def prepare(model: ModelProto, device: str = "CPU", **_: Any) -> Prepared:
    if not supports_device(device):
        raise _core.Error(f"the backend runs on the CPU, not on {device}")
    return Prepared(model)


def run_model(model: ModelProto, inputs: Any, device: str = "CPU", **_: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> tuple[Any, ...]:
    from onnx import defs, helper  # noqa: PLC0415 - onnx is slow to import

    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", options.get("opset_version", defs.onnx_opset_version()))
    graph = helper.make_graph([node], "node", ports, results)
    return run_model(helper.make_model(graph, opset_imports=[opset]), feed, device)
