"""NumPy's arrays and PyTorch's tensors as bytes with a type, without copies."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._core import Error

Raw = tuple[Any, str, Sequence[int]]
"""Dense bytes in any buffer, and the type and the shape that they have."""

OURS = {"bool": "bool", "bfloat16": "bf16"} | {
    f"{kind}{bits}": f"{kind[0]}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
THEIRS = {ours: theirs for theirs, ours in OURS.items()}
STORAGE = {ours: np.dtype("int16" if ours == "bf16" else theirs) for ours, theirs in THEIRS.items()}
NATIVE = {dtype: ours for ours, dtype in STORAGE.items() if ours != "bf16"}


def is_tensor(value: object) -> bool:
    # PyTorch's own test is slow.
    torch = None if type(value) is np.ndarray else sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _require_supported(dtype: str) -> None:
    if dtype not in OURS:
        raise Error(f"elements of type {dtype} are not supported")


def to_raw(value: Any) -> Raw:
    """It copies only what is not dense, row-major, aligned and in this machine's byte order."""
    if is_tensor(value):
        if not value.is_cpu:
            raise Error(f"the tensor is on {value.device}; pass it on the CPU")
        dtype = str(value.dtype).removeprefix("torch.")
        _require_supported(dtype)
        value = value.detach()
        array = (value.view(sys.modules["torch"].int16) if dtype == "bfloat16" else value).numpy()
        return to_raw(array)[0], OURS[dtype], array.shape
    array = np.asarray(value)
    ours, flags = NATIVE.get(array.dtype), array.flags
    if ours is None or not (flags.c_contiguous and flags.aligned):
        _require_supported(array.dtype.name)
        ours = OURS[array.dtype.name]
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"]).view(STORAGE[ours])
    return array, ours, array.shape


def from_raw(raw: Raw, as_tensor: bool = False) -> Any:
    data, dtype, shape = raw
    array = np.ndarray(shape, STORAGE[dtype], data)
    if as_tensor:
        torch = sys.modules["torch"]
        tensor = torch.from_numpy(array)
        return tensor.view(torch.bfloat16) if dtype == "bf16" else tensor
    if dtype == "bf16":
        import ml_dtypes  # noqa: PLC0415 - it comes with onnx, and only bf16 needs it

        return array.view(ml_dtypes.bfloat16)
    return array
