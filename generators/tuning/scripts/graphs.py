"""Runs the compiled graphs that `gpu::CaseWriter` wrote, through their C API."""

import ctypes
import json
import math
import struct
import tempfile
from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_void_p
from pathlib import Path
from typing import Any

from device import Device, GpuError


def decode(data: bytes, dtype: str) -> Sequence[float]:
    if dtype == "bf16":
        return decode(b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2)), "f32")
    letter = {"f16": "e", "f32": "f", "f64": "d"}[dtype]
    return struct.unpack(f"<{len(data) // struct.calcsize(letter)}{letter}", data)


def agree(got: bytes, expected: bytes, unrounded: bytes, output: dict[str, Any]) -> bool:
    """As `Reference::departure` judges it."""
    if got == expected or "f" not in output["dtype"]:
        return got == expected

    def is_near(x: float, y: float, slack: float = 0) -> bool:
        if not math.isfinite(y):
            return x == y or (math.isnan(x) and math.isnan(y))
        return bool(abs(x - y) <= slack + output["absolute"] + output["relative"] * abs(y))

    lists = (decode(data, output["dtype"]) for data in (got, expected, unrounded))
    triples = list(zip(*lists, strict=True))
    for first in range(0, len(triples), output["row"]):
        row = triples[first : first + output["row"]]
        worst = max((abs(y - z) for _, y, z in row if math.isfinite(y - z)), default=0)
        if not all(is_near(x, y) or is_near(x, z, worst) for x, y, z in row):
            return False
    return True


class Graphs:
    def __init__(self, device: Device, folder: Path) -> None:
        self.device = device
        self.folder = folder
        self.library = ctypes.CDLL(str(folder / "cases.so"))
        self.data = (folder / "cases.bin").read_bytes()
        self.cases: dict[str, Any] = json.loads((folder / "cases.json").read_text())

    def call(self, name: str, function: str, *arguments: Any) -> None:
        if getattr(self.library, f"{name}_{function}")(*arguments) != 0:
            error = getattr(self.library, f"{name}_error")
            error.restype = ctypes.c_char_p
            raise GpuError(error().decode())

    def runner(
        self, name: str, dims: dict[str, int], buffers: Sequence[int], stream: int = 0
    ) -> Callable[[], None]:
        """`buffers` are the inputs, then the outputs."""
        case, model, context = self.cases[name], c_void_p(), c_void_p()
        with tempfile.NamedTemporaryFile() as made_up:
            for tensor in case.get("made_up", ()):
                made_up.seek(tensor["position"])
                made_up.write(self.contents(tensor))
            made_up.truncate(case.get("weights_bytes", 0))
            weights = self.folder / case["weights"] if case["weights"] else Path(made_up.name)
            self.call(
                name, "open", bytes(weights) if weights.stat().st_size else None, byref(model)
            )
        self.call(name, "create_context", model, c_void_p(stream), byref(context))
        symbols = [dims[symbol] for symbol in case["symbols"]]
        sizes = [(c_int64 * len(symbols))(*symbols)] if symbols else []
        return lambda: self.call(name, "run", context, *sizes, *map(c_void_p, buffers))

    def contents(self, tensor: dict[str, Any], key: str = "offset") -> bytes:
        """Of a tensor that was made up, only the first `period` bytes are stored."""
        size: int = tensor["bytes"]
        stored = self.data[tensor[key] : tensor[key] + tensor.get("period", size)]
        return (stored * -(-size // max(len(stored), 1)))[:size]

    def check(self, name: str) -> None:
        case = self.cases[name]
        inputs = [self.device.upload(self.contents(tensor)) for tensor in case["inputs"]]
        outputs = [self.device.upload(b"\xfe" * tensor["bytes"]) for tensor in case["outputs"]]
        run = self.runner(name, case["dims"], inputs + outputs)
        # The second call is captured as a graph.
        run()
        run()
        wrong = [
            tensor["name"]
            for tensor, address in zip(case["outputs"], outputs, strict=True)
            if not agree(
                self.device.download(address, tensor["bytes"]),
                self.contents(tensor),
                self.contents(tensor, "unrounded_offset"),
                tensor,
            )
        ]
        self.device.free_all()
        if wrong:
            raise GpuError(f"these differ from the reference: {', '.join(wrong)}")
