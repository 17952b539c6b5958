from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import _core
from ._arrays import from_raw, is_tensor, to_raw
from ._devices import HOST, DeviceCall, is_on_gpu, torch_place
from ._openmp import torch_openmp
from ._sources import Source, StrPath, is_pytorchs
from .graph import Graph

COMMAND = Path(__file__).parent / "bin/fusewright"
Precision = Literal["f32", "tf32", "bf16", "int8"]
WeightFormat = Literal["keep", "f16", "bf16", "int8", "int4"]

_plugins: list[Path] = []


def load_plugin(path: StrPath) -> None:
    """Registers the ops and the graphs of a shared library."""
    _core.load_plugin(str(Path(path).resolve()))
    _plugins.append(Path(path).resolve())


@dataclass(frozen=True)
class Options:
    """Those of `compile`."""

    target: str = "host"
    dims: Mapping[str, int] = field(default_factory=dict)
    records: StrPath | None = None
    fuse: bool = True
    precision: Precision = "f32"
    weights: WeightFormat = "keep"
    state: Mapping[str, str] = field(default_factory=dict)

    def compile(self, graph: _core.Graph) -> _core.Model:
        records = os.fspath(self.records or "")
        rest = (self.fuse, self.precision, self.weights, self.state)
        return _core.compile(graph, self.target, self.dims, records, *rest)


def _feed(names: Collection[str], inputs: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    if len(inputs) == 1 and isinstance(inputs[0], (dict, Mapping)):
        feed, count = {**inputs[0], **named}, len(inputs[0])
    else:
        feed, count = dict(zip(names, inputs, strict=False), **named), len(inputs)
    if len(feed) < count + len(named):
        raise TypeError(f"an input is given twice, or there are too many; they are {list(names)}")
    return feed


def _run_on_host(core: _core.Model | _core.Session, feed: Mapping[str, Any]) -> list[Any]:
    as_tensors = any(map(is_tensor, feed.values()))
    # To change the size of its team, libgomp would end or start threads.
    shares_team = as_tensors and sys.modules["torch"].get_num_threads() == _core.threads()
    arrays = {name: to_raw(value) for name, value in feed.items()}
    results = core.run(arrays, torch_openmp() if shares_team else None)
    return [from_raw(raw, as_tensors) for raw in results]


def _one_or_all(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Context:
    """The state of one sequence of calls. Threads that share it take turns."""

    def __init__(self, model: Model, stream: Any) -> None:
        self._model, self._lock = model, threading.Lock()
        self._place = HOST if stream is None else torch_place(stream)
        self._session = model._core.session(self._place)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """As a model's call. One that fails leaves the state as it was."""
        feed = _feed(self._model.inputs, inputs, named)
        call = self._model._device_call(feed)
        with self._lock:
            if call is None:
                return _one_or_all(_run_on_host(self._session, feed))
            with call.place() as (device, stream, _):
                if stream != self._place[1] or device != max(self._place[0], 0):
                    raise _core.Error(
                        "the context is for another stream; pass this one to `context`"
                    )
                self._session.run_on_device(call.inputs, call.allocate)
            return _one_or_all(call.outputs)

    @property
    def length(self) -> int:
        """That of the longest state that grows."""
        with self._lock:
            return self._session.length()

    def reset(self) -> None:
        """Empties each state that grows, and zeroes the others."""
        self.cut(0)

    def cut(self, length: int) -> None:
        """Keeps at most so much of each state. One that does not grow can only be cut to 0."""
        with self._lock:
            self._session.cut(length)

    def reserve(self, length: int) -> None:
        """The next call makes room for that length."""
        with self._lock:
            self._session.reserve(length)

    def read(self, name: str) -> Any:
        """A copy of the state that has that input's name."""
        with self._lock:
            return from_raw(self._session.read(name))

    def write(self, name: str, value: Any) -> None:
        with self._lock:
            self._session.write(name, to_raw(value))


@dataclass(frozen=True)
class Recipe:
    """How to compile a model from its file again."""

    source: Source
    bind: Mapping[str, Any]
    options: Options

    def compile(self) -> _core.Model:
        bound = {name: to_raw(value) for name, value in self.bind.items()}
        return self.options.compile(
            _core.load_graph(self.source.path, bound, {}, self.options.dims)
        )


class Model:
    """A compiled model. Any number of threads may call it, and a call releases the GIL."""

    def __init__(self, core: _core.Model, recipe: Recipe | None = None) -> None:
        self._core, self._recipe = core, recipe
        self.inputs: dict[str, str] = dict(core.inputs())
        """The type of each by its name, in order, such as `f32[batch, 13]`."""
        self.outputs: dict[str, str] = dict(core.outputs())
        self.states: dict[str, str] = dict(core.states())

    def __reduce__(self) -> tuple[type[Model], tuple[_core.Model]]:
        return Model, (self._core,)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs in order, by name or as one dict, and gives the output or a tuple.

        Those are PyTorch's tensors if any input is one, and lie on the inputs' device.
        """
        if self.states:
            raise TypeError("the model has state; call one of its contexts, from model.context()")
        feed = _feed(self.inputs, inputs, named)
        if (results := self._core.try_run(feed)) is not None:
            return _one_or_all([*map(from_raw, results)])
        call = self._device_call(feed)
        if call is None:
            return _one_or_all(_run_on_host(self._core, feed))
        with call.place() as place:
            self._core.run_on_device(call.inputs, call.allocate, place)
        return _one_or_all(call.outputs)

    def _device_call(self, feed: Mapping[str, Any]) -> DeviceCall | None:
        if not any(map(is_on_gpu, feed.values())):
            return None
        if not self._core.is_for_gpu():
            raise _core.Error("an input is on a GPU, but the model was compiled for a CPU")
        return DeviceCall(feed, len(self.outputs))

    def context(self, stream: Any = None) -> Context:
        """A new one, whose state is as at first. All contexts share the weights.

        On a GPU it works on one stream: the default, or this one of PyTorch's.
        """
        return Context(self, stream)

    def explain(self) -> str:
        """What was fused, what was not, and why."""
        return self._core.explain()

    def save(self, directory: StrPath, name: str) -> list[Path]:
        """Writes NAME.h, libNAME.a, any NAME.weights, and NAME.model for `load`.

        This needs a C compiler.
        """
        return [Path(directory, file) for file in self._core.save(os.fspath(directory), name)]

    def tune(
        self,
        records: StrPath,
        *,
        budget: float = 60,
        dims: Mapping[str, int | Sequence[int]] | None = None,
    ) -> str:
        """Searches for `budget` seconds at these sizes, adds to `records`, and uses what it found.

        Returns the table of default against tuned.
        """
        if self._recipe is None:
            raise TypeError("only a model that was compiled from ONNX or a plug-in can be tuned")
        recipe, options = self._recipe, self._recipe.options
        # The tuner forks, which a process with threads must not.
        command = [COMMAND, "tune", recipe.source.path, "--records", records, "--budget", budget]
        command += ["--target", options.target, "--threads", _core.threads()]
        command += ["--precision", options.precision, "--weights", options.weights]
        for past, present in options.state.items():
            command += ["--state", f"{past}={present}"]
        command += [] if options.fuse else ["--no-fusion"]
        command += itertools.chain.from_iterable(("--plugin", plugin) for plugin in _plugins)
        for name, sizes in {**options.dims, **(dims or {})}.items():
            command += ["--dim", f"{name}={','.join(map(str, np.atleast_1d(sizes)))}"]
        with tempfile.TemporaryDirectory() as folder:
            for number, (name, value) in enumerate(recipe.bind.items()):
                np.save(f"{folder}/{number}.npy", from_raw(to_raw(value)))
                command += ["--bind", f"{name}={folder}/{number}.npy"]
            done = subprocess.run(
                list(map(str, command)), capture_output=True, text=True, check=False
            )
        if done.returncode != 0:
            raise _core.Error(done.stderr.rpartition("fusewright: ")[2].strip())
        if Path(records).exists():
            self._core = replace(recipe, options=replace(options, records=records)).compile()
        return done.stdout


def compile(
    model: Any,
    examples: Any = None,
    *,
    dynamic_shapes: Any = None,
    target: str = "host",
    dims: Mapping[str, int] | None = None,
    bind: Mapping[str, Any] | None = None,
    fuse: bool = True,
    records: StrPath | None = None,
    precision: Precision = "f32",
    weights: WeightFormat = "keep",
    state: Mapping[str, str] | None = None,
) -> Model:
    """Compiles a `Graph`, a plug-in's `graph:NAME`, or a model of ONNX's or of PyTorch's.

    An ONNX model is a path, a `ModelProto`, its bytes or an `ONNXProgram`. PyTorch's is an
    `ExportedProgram` or its `.pt2` file; or an `nn.Module`, which is exported with `examples` (a
    tuple or a dict of its arguments) and `dynamic_shapes`.

    `dims` fixes symbolic sizes, `bind` makes inputs constants, and `records` are those of `tune`.
    `precision` says how far the operands of products may be rounded, and `weights` how constant
    matrices are stored. `state` names for some inputs the outputs that are fed back to them, where
    one `*` on each side stands for the same text.
    """
    options = Options(
        target, dict(dims or {}), records, fuse, precision, weights, dict(state or {})
    )
    if is_pytorchs(model):
        from .torch.exported import import_program  # noqa: PLC0415 - PyTorch is optional

        graph, buffers = import_program(model, examples, dynamic_shapes, bind or {})
        return Model(replace(options, state={**options.state, **buffers}).compile(graph._core))
    if examples is not None or dynamic_shapes is not None:
        raise TypeError("only an nn.Module takes examples and dynamic_shapes")
    if isinstance(model, Graph):
        if bind:
            raise TypeError("a Graph's inputs cannot be bound; make them constants")
        return Model(options.compile(model._core))
    recipe = Recipe(Source(model), dict(bind or {}), options)
    return Model(recipe.compile(), recipe)


def load(directory: StrPath, name: str) -> Model:
    """What `Model.save` wrote. It holds machine code, so load only what you trust."""
    return Model(_core.load(os.fspath(Path(directory, name))))
