"""Checks of the SparseFlow library's device kernels. Each raises GpuError if it fails.

The numbers are small and whole, so every sum is exact in any order and results must be equal bit
for bit.
"""

import ctypes
import functools
import random
import struct
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from device import Device, Extents, GpuError

PATTERNS = ((1, 4), (2, 4), (2, 8), (4, 8), (4, 16), (8, 32))
SIZES = {"f32": 4, "f16": 2, "bf16": 2}
JUNK = b"\xff"

# A grid and a block.
GEOMETRIES: dict[str, tuple[Extents, Extents]] = {
    "one thread in all": ((1, 1, 1), (1, 1, 1)),
    "a warp for each block of rows": ((18, 1, 1), (32, 1, 1)),
    "a 3-D block in a 3-D grid": ((2, 3, 2), (4, 3, 5)),
    "2-D tiles": ((3, 5, 1), (16, 16, 1)),
    "odd extents": ((7, 1, 1), (33, 1, 1)),
    "the largest block": ((1, 1, 2), (1024, 1, 1)),
    "more threads than work": ((40, 1, 1), (256, 1, 1)),
}

Launch = Callable[[Sequence[Any]], object]


class Segment(ctypes.Structure):
    _fields_: ClassVar = [
        ("table", c_void_p),
        ("ids", c_void_p),
        ("rows", c_int64),
        ("width", c_int32),
        ("lookups", c_int32),
    ]


class Launchers:
    """The host launchers of libsparseflow."""

    def __init__(self, library: Path, is_cuda: bool, image: Path | None = None) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.sparseflow_error.restype = ctypes.c_char_p
        self.image = image.read_bytes() if image else None
        self.gpu = c_void_p()
        vendor = 1 if is_cuda else 2
        self.check(self.library.sparseflow_gpu_open(vendor, self.image, ctypes.byref(self.gpu)))

    def check(self, code: int) -> None:
        if code != 0:
            raise GpuError(f"error {code}: {self.library.sparseflow_error().decode()}")

    def launcher(self, name: str, *first: int, stream: int = 0) -> Launch:
        function = getattr(self.library, f"sparseflow_launch_{name}")
        return lambda arguments: self.check(
            function(self.gpu, c_void_p(stream), *first, *arguments)
        )


def encode(numbers: Sequence[float], dtype: str) -> bytes:
    if dtype != "bf16":
        return struct.pack(f"<{len(numbers)}{'f' if dtype == 'f32' else 'e'}", *numbers)
    words = struct.unpack(f"<{len(numbers)}I", encode(numbers, "f32"))
    return struct.pack(f"<{len(words)}H", *((w + 0x7FFF + (w >> 16 & 1)) >> 16 for w in words))


@functools.cache
def product(m: int, n: int, k: int) -> tuple[list[list[int]], list[int], list[list[int]]]:
    """The rows of A, the elements of B, and the rows of their product."""
    draw = random.Random(m + n + k)
    a = [[draw.randint(-3, 3) for _ in range(k)] for _ in range(m)]
    b = [draw.randint(-3, 3) for _ in range(k * n)]
    columns = [b[j::n] for j in range(n)]
    return a, b, [[sum(map(int.__mul__, row, column)) for column in columns] for row in a]


def active_rows(rows: int, pattern: tuple[int, int] | None) -> list[bool]:
    """With no pattern, most rows. The spare bits of the last word are set."""
    draw = random.Random(rows)
    n, m = pattern or (27, 32)
    chosen = [
        bit for _ in range(0, rows, m) for bit in draw.sample([True] * n + [False] * (m - n), m)
    ]
    return chosen[:rows] + [True] * (-rows % 32)


def mask_of(active: Sequence[bool]) -> bytes:
    return sum(bit << i for i, bit in enumerate(active)).to_bytes(len(active) // 8, "little")


def require_equal(got: bytes, expected: bytes, size: int) -> None:
    if got != expected:
        first = next(i for i, (x, y) in enumerate(zip(got, expected, strict=True)) if x != y)
        raise GpuError(f"element {first // size} is wrong")


def check_matmul(
    device: Device,
    launch: Launch,
    dtype: str,
    pattern: tuple[int, int] | None,
    shape: Extents,
    misaligned: bool = False,
) -> None:
    """Inactive rows of A are NaN, and C starts as junk."""
    m, n, k = shape
    size = SIZES[dtype]
    a, b, c = product(m, n, k)
    active = active_rows(m, pattern)
    rows = b"".join(encode(a[i], dtype) if active[i] else JUNK * size * k for i in range(m))
    expected = encode([x * active[i] for i in range(m) for x in c[i]], dtype)
    buffers = (rows, encode(b, dtype), JUNK * len(expected))
    addresses = [device.upload(data, size * misaligned) for data in buffers]
    addresses.append(device.upload(mask_of(active)))
    launch([*map(c_void_p, addresses), *map(c_int32, shape)])
    require_equal(device.download(addresses[2], len(expected)), expected, size)
    device.free_all()


def check_gather_concat(device: Device, launch: Launch, dtype: str, form: str, bad: bool) -> None:
    """`form` is "2", "3" or "n". With `bad`, some ids are out of range."""
    batch = 37
    size = SIZES[dtype]
    draw = random.Random(0)
    # Rows, width and lookups.
    tables = [(50, 64, 1), (7, 13, 3), (300, 8, 2), (9, 0, 1), (5, 3, 0), (0 if bad else 1, 5, 1)]
    segments = []
    expected = [b""] * batch
    for rows, width, lookups in tables[: len(tables) if form == "n" else int(form)]:
        table = draw.randbytes(rows * width * size)
        ids = [draw.randrange(-rows, rows) if rows else 0 for _ in range(batch * lookups)]
        if bad and ids:
            ids[0], ids[5], ids[-1] = rows, -rows - 1, 1 << 32
        for i, chosen in enumerate(ids):
            start = chosen % max(rows, 1) * width * size
            row = table[start : start + width * size]
            expected[i // lookups] += row if -rows <= chosen < rows else bytes(width * size)
        there = device.upload(struct.pack(f"<{len(ids)}q", *ids))
        segments.append(Segment(device.upload(table), there, rows, width, lookups))
    whole = b"".join(expected)
    out, flag = device.upload(JUNK * len(whole)), device.upload(bytes(4))
    listed = [c_void_p(device.upload(b"".join(map(bytes, segments)))), c_int32(len(segments))]
    launch([*(listed if form == "n" else segments), c_void_p(out), c_int64(batch), c_void_p(flag)])
    require_equal(device.download(out, len(whole)), whole, size)
    if device.download(flag, 4) != struct.pack("<i", bad):
        raise GpuError("bad_id is wrong")
    device.free_all()


def check_geometry(device: Device, module: c_void_p, grid: Extents, block: Extents) -> None:
    """Every kernel with a frozen name."""
    for dtype in SIZES:
        for n, m in PATTERNS:
            name = f"sparseflow_gpu_matmul_{n}_{m}_{dtype}"
            launch = functools.partial(device.launch, module, name, grid, block)
            check_matmul(device, launch, dtype, (n, m), (70, 45, 19), misaligned=n == 2)
        for shape in ((1, 1, 1), (0, 5, 3), (5, 0, 3), (33, 8, 0), (65, 16, 8)):
            check_matmul(device, launch, dtype, None, shape)
        for form in "23n":
            name = f"sparseflow_gpu_gather_concat_{form}_{dtype}"
            launch = functools.partial(device.launch, module, name, grid, block)
            for bad in (False, True):
                check_gather_concat(device, launch, dtype, form, bad)


def check_tiled(device: Device, module: c_void_p, dtype: str) -> None:
    for blocks, (n, m) in enumerate(PATTERNS, 1):
        name = f"sparseflow_gpu_matmul_{n}_{m}_{dtype}_tiled"
        launch = functools.partial(device.launch, module, name, (blocks, 1, 1), (256, 1, 1))
        check_matmul(device, launch, dtype, (n, m), (290, 136, 40), misaligned=n == 2)
        if m == 4:
            for shape in ((1, 1, 1), (0, 5, 3), (33, 8, 0), (530, 131, 33)):
                check_matmul(device, launch, dtype, None, shape)


def check_launchers(device: Device, launchers: Launchers, small: bool = False) -> None:
    """The last shape has enough tiles for the wgmma kernels."""
    for dtype in SIZES:
        for shape in ((70, 45, 19), (290, 136, 40), (12_300, 16, 16))[: 2 if small else 3]:
            check_matmul(device, launchers.launcher(f"matmul_{dtype}", 2, 4), dtype, (2, 4), shape)
        for form in "23":
            launch = launchers.launcher(f"gather_concat_{form}_{dtype}")
            check_gather_concat(device, launch, dtype, form, bad=True)
    check_gather_concat(device, launchers.launcher("gather_concat_n_f32"), "f32", "n", bad=False)
