"""A GPU, through its vendor's driver and nothing else."""

import ctypes
import os
import time
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

Extents = tuple[int, int, int]

# CUDA's names and HIP's.
FUNCTIONS = {
    "allocate": ("cuMemAlloc_v2", "hipMalloc"),
    "free": ("cuMemFree_v2", "hipFree"),
    "upload": ("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"),
    "download": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"),
    "wait": ("cuStreamSynchronize", "hipStreamSynchronize"),
    "load": ("cuModuleLoadData", "hipModuleLoadData"),
    "find": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "name": ("cuDeviceGetName", "hipDeviceGetName"),
}
DRIVERS = (
    "libcuda.so.1",
    "libamdhip64.so",
    "/opt/rocm/lib/libamdhip64.so",
    *(f"libamdhip64.so.{version}" for version in (7, 6, 5)),
)


class GpuError(Exception):
    """A call failed, or a result is wrong."""


def first_library(names: Iterable[str]) -> ctypes.CDLL | None:
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


class Device:
    """The first device of the first driver that has one. Work goes to the default stream."""

    def __init__(self) -> None:
        chosen = os.environ.get("FUSEWRIGHT_GPU_DRIVER")
        for name in (chosen,) if chosen else DRIVERS:
            driver = first_library([name])
            if driver is None:
                continue
            self.is_cuda = hasattr(driver, "cuInit")
            if (driver.cuInit if self.is_cuda else driver.hipInit)(0) == 0:
                self.driver = driver
                break
        else:
            raise GpuError("there is no CUDA or HIP driver that has a device")
        if self.is_cuda:
            context = c_void_p()
            self.driver.cuDevicePrimaryCtxRetain(byref(context), 0)
            self.driver.cuCtxSetCurrent(context)
        text = ctypes.create_string_buffer(256)
        self.call("name", text, len(text), 0)
        self.name = text.value.decode()
        self.allocations: list[int] = []

    def call(self, function: str, *arguments: Any) -> None:
        name = FUNCTIONS[function][0 if self.is_cuda else 1]
        if code := getattr(self.driver, name)(*arguments):
            raise GpuError(f"{name} failed with code {code}")

    def allocate(self, size: int) -> int:
        address = c_void_p()
        self.call("allocate", byref(address), c_size_t(max(size, 1)))
        self.allocations.append(address.value or 0)
        return self.allocations[-1]

    def free_all(self) -> None:
        while self.allocations:
            self.call("free", c_void_p(self.allocations.pop()))

    def upload(self, data: bytes, offset: int = 0) -> int:
        """New memory that holds `data`, and is `offset` bytes past an aligned address."""
        address = self.allocate(len(data) + offset) + offset
        if data:
            self.call("upload", c_void_p(address), data, c_size_t(len(data)), None)
            self.wait()
        return address

    def download(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        if size:
            self.call("download", data, c_void_p(address), c_size_t(size), None)
        self.wait()
        return data.raw

    def copy(self, target: int, source: int, size: int) -> None:
        self.call("copy", c_void_p(target), c_void_p(source), c_size_t(size), None)

    def wait(self) -> None:
        self.call("wait", None)

    def load(self, image: Path) -> c_void_p:
        module = c_void_p()
        self.call("load", byref(module), image.read_bytes())
        return module

    def launch(
        self, module: c_void_p, name: str, grid: Extents, block: Extents, arguments: Sequence[Any]
    ) -> None:
        kernel = c_void_p()
        self.call("find", byref(kernel), module, name.encode())
        addresses = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("launch", kernel, *map(c_uint, (*grid, *block, 0)), None, addresses, None)

    def seconds(self, work: Callable[[], object], repeats: int) -> float:
        """For one of so many calls in a row."""
        self.wait()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        self.wait()
        return (time.perf_counter() - start) / repeats
