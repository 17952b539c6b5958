from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _core
from ._arrays import from_raw, is_tensor, to_raw

if TYPE_CHECKING:
    from onnx import ModelProto

COMMAND = Path(__file__).parent / "bin/fusewright"
StrPath = str | os.PathLike[str]
Precision = Literal["f32", "tf32", "bf16", "int8"]
WeightFormat = Literal["keep", "f16", "bf16", "int8", "int4"]

_plugins: list[Path] = []


def load_plugin(path: StrPath) -> None:
    """Registers the ops and the graphs of a shared library."""
    _core.load_plugin(str(Path(path).resolve()))
    _plugins.append(Path(path).resolve())


class Source:
    """A model as a file, which is what the compiler maps and the tuner reads."""

    def __init__(self, model: StrPath | ModelProto | bytes) -> None:
        if isinstance(model, str | os.PathLike):
            self.path = os.fspath(model)
            return
        if not isinstance(model, bytes) and not hasattr(model, "SerializeToString"):
            raise TypeError(f"expected a path or an ONNX model, not {type(model).__name__}")
        data = model if isinstance(model, bytes) else model.SerializeToString()
        if b"location" in data:
            import onnx  # noqa: PLC0415 - it is slow to import, and seldom needed

            for tensor in onnx.ModelProto.FromString(data).graph.initializer:
                if tensor.data_location == tensor.EXTERNAL:
                    raise ValueError(
                        f"tensor {tensor.name!r} has external data, and a model in memory has no "
                        "folder to find it in; pass the model's path, or load it with its data"
                    )
        # The folder holds nothing else that the model could name.
        self._folder = tempfile.TemporaryDirectory()
        self.path = os.fspath(Path(self._folder.name, "model.onnx"))
        Path(self.path).write_bytes(data)


def _call(
    core: _core.Model | _core.Session,
    names: Sequence[str],
    inputs: Sequence[Any],
    named: Mapping[str, Any],
) -> Any:
    feed = dict(zip(names, inputs, strict=False))
    if len(inputs) > len(names) or feed.keys() & named.keys():
        raise TypeError(f"an input is given twice, or there are too many; they are {names}")
    feed |= named
    as_tensors = any(map(is_tensor, feed.values()))
    results = core.run({name: to_raw(value) for name, value in feed.items()})
    outputs = tuple(from_raw(raw, as_tensors) for raw in results)
    return outputs[0] if len(outputs) == 1 else outputs


class Context:
    """The state of one sequence of calls. Threads that share it take turns."""

    def __init__(self, session: _core.Session, inputs: Sequence[str]) -> None:
        self._session, self._inputs, self._lock = session, inputs, threading.Lock()

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """As a model's call. One that fails leaves the state as it was."""
        with self._lock:
            return _call(self._session, self._inputs, inputs, named)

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


class Model:
    """A compiled model. Any number of threads may call it, and a call releases the GIL."""

    def __init__(
        self,
        source: Source,
        target: str,
        dims: Mapping[str, int],
        bind: Mapping[str, Any],
        fuse: bool,
        records: StrPath | None,
        precision: Precision,
        weights: WeightFormat,
        state: Mapping[str, str],
    ) -> None:
        self._precision, self._weights, self._state = precision, weights, dict(state)
        self._source, self._target, self._fuse = source, target, fuse
        self._dims, self._bind = dict(dims), dict(bind)
        self._compile(records)

    def _compile(self, records: StrPath | None) -> None:
        bound = {name: to_raw(value) for name, value in self._bind.items()}
        self._core = _core.compile(
            self._source.path,
            bound,
            {},
            self._target,
            self._dims,
            os.fspath(records or ""),
            self._fuse,
            self._precision,
            self._weights,
            self._state,
        )
        self.inputs: dict[str, str] = dict(self._core.inputs())
        """The type of each by its name, in order, such as `f32[batch, 13]`."""
        self.outputs: dict[str, str] = dict(self._core.outputs())
        self.states: dict[str, str] = dict(self._core.states())

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them: PyTorch's tensors if any input is one, or else arrays."""
        if self.states:
            raise TypeError("the model has state; call one of its contexts, from model.context()")
        return _call(self._core, list(self.inputs), inputs, named)

    def context(self) -> Context:
        """A new one, whose state is as at first. All contexts on a CPU share the weights."""
        return Context(self._core.session(), list(self.inputs))

    def explain(self) -> str:
        """What was fused, what was not, and why."""
        return self._core.explain()

    def save(self, directory: StrPath, name: str) -> list[Path]:
        """Writes NAME.h, libNAME.a and any NAME.weights. This needs a C compiler."""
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
        # The tuner forks, which a process with threads must not.
        command = [COMMAND, "tune", self._source.path, "--records", records, "--budget", budget]
        command += ["--target", self._target, "--threads", _core.threads()]
        command += ["--precision", self._precision, "--weights", self._weights]
        for past, present in self._state.items():
            command += ["--state", f"{past}={present}"]
        command += [] if self._fuse else ["--no-fusion"]
        command += itertools.chain.from_iterable(("--plugin", plugin) for plugin in _plugins)
        for name, sizes in {**self._dims, **(dims or {})}.items():
            command += ["--dim", f"{name}={','.join(map(str, np.atleast_1d(sizes)))}"]
        with tempfile.TemporaryDirectory() as folder:
            for number, (name, value) in enumerate(self._bind.items()):
                np.save(f"{folder}/{number}.npy", from_raw(to_raw(value)))
                command += ["--bind", f"{name}={folder}/{number}.npy"]
            done = subprocess.run(
                list(map(str, command)), capture_output=True, text=True, check=False
            )
        if done.returncode != 0:
            raise _core.Error(done.stderr.rpartition("fusewright: ")[2].strip())
        self._compile(records if Path(records).exists() else None)
        return done.stdout


def compile(
    model: StrPath | ModelProto | bytes,
    *,
    target: str = "host",
    dims: Mapping[str, int] | None = None,
    bind: Mapping[str, Any] | None = None,
    fuse: bool = True,
    records: StrPath | None = None,
    precision: Precision = "f32",
    weights: WeightFormat = "keep",
    state: Mapping[str, str] | None = None,
) -> Model:
    """Compiles an ONNX model, or a plug-in's `graph:NAME`.

    `dims` fixes symbolic sizes, `bind` makes inputs constants, and `records` are those of `tune`.
    `precision` says how far the operands of products may be rounded, and `weights` how constant
    matrices are stored. `state` names for some inputs the outputs that are fed back to them, where
    one `*` on each side stands for the same text.
    """
    options = (fuse, records, precision, weights, state or {})
    return Model(Source(model), target, dims or {}, bind or {}, *options)
