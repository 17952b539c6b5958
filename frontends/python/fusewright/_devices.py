"""Tensors on a GPU. They cross the border by DLPack, and their own library makes the outputs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import THEIRS, is_tensor
from ._core import Error

Place = tuple[int, int, Any]
"""A device, a stream, and an allocator or None."""
HOST: Place = (-1, 0, None)
CUDA, ROCM = 2, 10
"""DLPack's codes for those devices."""


class TorchAllocator:
    """Gives a session its workspace from PyTorch's caching allocator."""

    @staticmethod
    def allocate(size: int, stream: int) -> int:
        return int(sys.modules["torch"].cuda.caching_allocator_alloc(size, stream=stream))

    @staticmethod
    def free(address: int) -> None:
        sys.modules["torch"].cuda.caching_allocator_delete(address)


def torch_place(stream: Any) -> Place:
    """The stream's device must be the current one."""
    return stream.device.index, stream.cuda_stream, TorchAllocator


def is_on_gpu(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    if is_tensor(value):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (CUDA, ROCM)


class DeviceCall:
    """One call on tensors that are all on one GPU."""

    def __init__(self, feed: Mapping[str, Any], outputs: int) -> None:
        self._first = next(iter(feed.values()))
        for name, value in feed.items():
            if not is_on_gpu(value) or value.device != self._first.device:
                raise Error(f"the inputs must all be on one device, and {name!r} is on another")
        self.outputs: list[Any] = [None] * outputs
        self.inputs = {name: self._export(value) for name, value in feed.items()}

    @staticmethod
    def _export(value: Any) -> Any:
        if is_tensor(value):
            return sys.modules["torch"].utils.dlpack.to_dlpack(value.detach().contiguous())
        # Other libraries then order their work before the default stream's.
        return value.__dlpack__(stream=1 if value.__dlpack_device__()[0] == CUDA else 0)

    @contextlib.contextmanager
    def place(self) -> Iterator[Place]:
        if not is_tensor(self._first):
            yield (self._first.__dlpack_device__()[1], 0, None)
            return
        cuda = sys.modules["torch"].cuda
        with cuda.device(self._first.device):
            yield torch_place(cuda.current_stream())

    def allocate(self, output: int, dtype: str, shape: Sequence[int]) -> Any:
        first = self._first
        library = sys.modules["torch"] if is_tensor(first) else first.__array_namespace__()
        tensor = library.empty(
            tuple(shape), dtype=getattr(library, THEIRS[dtype]), device=first.device
        )
        self.outputs[output] = tensor
        return self._export(tensor)
