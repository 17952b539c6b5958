"""NumPy's arrays and PyTorch's tensors as bytes with a type, without copies."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Error

Raw = tuple[NDArray[np.uint8], str, Sequence[int]]

OURS = {"bool": "bool", "bfloat16": "bf16"} | {
    f"{kind}{bits}": f"{kind[0]}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
THEIRS = {ours: theirs for theirs, ours in OURS.items()}


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to spell it."""
    return dtype.name


def to_raw(value: Any) -> Raw:
    """It copies only what is not dense, row-major, aligned and in this machine's byte order."""
    if is_tensor(value):
        if value.device.type != "cpu":
            raise Error(f"the tensor is on {value.device}; pass it on the CPU")
        dtype = str(value.dtype).removeprefix("torch.")
        shape = value.shape
        value = value.detach()
        array = (value.view(sys.modules["torch"].int16) if dtype == "bfloat16" else value).numpy()
    else:
        array = np.asarray(value)
        dtype, shape = name_of(array.dtype), array.shape
    if dtype not in OURS:
        raise Error(f"elements of type {dtype} are not supported")
    if not (array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array.ravel().view(np.uint8), OURS[dtype], tuple(shape)


def from_raw(raw: Raw, as_tensor: bool = False) -> Any:
    data, dtype, shape = raw
    array = data.view("int16" if dtype == "bf16" else THEIRS[dtype]).reshape(shape)
    if as_tensor:
        torch = sys.modules["torch"]
        return torch.from_numpy(array).view(getattr(torch, THEIRS[dtype]))
    if dtype == "bf16":
        import ml_dtypes  # noqa: PLC0415 - it comes with onnx, and only bf16 needs it

        return array.view(ml_dtypes.bfloat16)
    return array
