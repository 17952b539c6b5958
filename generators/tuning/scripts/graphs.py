"""Runs the compiled graphs that `gpu::CaseWriter` wrote, through their C API."""

import ctypes
import json
import math
import struct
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


def agree(got: bytes, expected: bytes, output: dict[str, Any]) -> bool:
    if got == expected or "f" not in output["dtype"]:
        return got == expected
    return all(
        x == y
        or (math.isnan(x) and math.isnan(y))
        or (math.isfinite(y) and abs(x - y) <= output["absolute"] + output["relative"] * abs(y))
        for x, y in zip(
            decode(got, output["dtype"]), decode(expected, output["dtype"]), strict=True
        )
    )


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

    def runner(self, name: str, dims: dict[str, int], buffers: Sequence[int]) -> Callable[[], None]:
        """`buffers` are the inputs, then the outputs."""
        model, context = c_void_p(), c_void_p()
        self.call(name, "open", bytes(self.folder / self.cases[name]["weights"]), byref(model))
        self.call(name, "create_context", model, None, byref(context))
        symbols = [dims[symbol] for symbol in self.cases[name]["symbols"]]
        sizes = [(c_int64 * len(symbols))(*symbols)] if symbols else []
        return lambda: self.call(name, "run", context, *sizes, *map(c_void_p, buffers))

    def contents(self, tensor: dict[str, Any]) -> bytes:
        return self.data[tensor["offset"] : tensor["offset"] + tensor["bytes"]]

    def check(self, name: str) -> None:
        case = self.cases[name]
        inputs = [self.device.upload(self.contents(tensor)) for tensor in case["inputs"]]
        outputs = [self.device.upload(b"\xfe" * tensor["bytes"]) for tensor in case["outputs"]]
        self.runner(name, case["dims"], inputs + outputs)()
        wrong = [
            tensor["name"]
            for tensor, address in zip(case["outputs"], outputs, strict=True)
            if not agree(
                self.device.download(address, tensor["bytes"]), self.contents(tensor), tensor
            )
        ]
        self.device.free_all()
        if wrong:
            raise GpuError(f"these differ from the reference: {', '.join(wrong)}")
