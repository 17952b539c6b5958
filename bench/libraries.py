"""The SparseFlow library, OpenBLAS and memcpy, called as a C program would call them."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from timing import Call
from work import Work, aligned, random


def address(array: NDArray[Any]) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def choose_openblas_core() -> None:
    """It falls back to SSE on a CPU that is newer than it is, which would flatter us."""
    flags = Path("/proc/cpuinfo").read_text().split()
    widest = "SkylakeX" if "avx512vl" in flags else "Haswell" if "avx2" in flags else "Nehalem"
    os.environ["OPENBLAS_CORETYPE"] = widest


def openblas(work: Work, threads: int) -> Call:
    library = ctypes.CDLL("libopenblas.so.0", os.RTLD_DEEPBIND)
    library.openblas_set_num_threads(threads)
    a, b, c = map(address, (*work.inputs.values(), work.out))
    m, k, n = work.dims.values()
    row_major, as_is, one, zero = 101, 111, ctypes.c_float(1), ctypes.c_float(0)
    return lambda: library.cblas_sgemm(
        row_major, as_is, as_is, m, n, k, one, a, k, b, n, zero, c, n
    )


def memcpy(work: Work, threads: int) -> Call:
    """A copy that reads plus writes as many bytes as `work` must."""
    share = (work.out.nbytes + sum(x.nbytes for x in work.inputs.values())) // 2 // threads
    source, target = (aligned(np.ones((threads, share), np.uint8)) for _ in range(2))
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(np.copyto, target, source))


class Segment(ctypes.Structure):
    _fields_ = (
        ("table", ctypes.c_void_p),
        ("ids", ctypes.c_void_p),
        ("rows", ctypes.c_int64),
        ("width", ctypes.c_int32),
        ("lookups", ctypes.c_int32),
    )


class SparseFlow:
    def __init__(self, build: Path) -> None:
        self.library = ctypes.CDLL(str(build / "sparseflow/libsparseflow.so"))

    def gather_concat(self, work: Work, threads: int, tables: list[NDArray[Any]]) -> Call:
        self.library.sparseflow_set_threads(threads)
        pairs = zip(tables, work.inputs["ids"], strict=True)
        listed = [
            Segment(table.ctypes.data, ids.ctypes.data, *table.shape, 1) for table, ids in pairs
        ]
        segments, bad = (Segment * len(listed))(*listed), ctypes.byref(ctypes.c_int32())
        kernel = self.library.sparseflow_gpu_gather_concat_n_f32
        out, batch = address(work.out), ctypes.c_int64(len(work.out))
        return lambda: kernel(segments, len(listed), out, batch, bad) and None

    def masked_matmul(self, work: Work, threads: int, n: int, m: int, dtype: str) -> Call:
        """The product of `work` with a random mask, which has been checked on a sample of rows."""
        self.library.sparseflow_set_threads(threads)
        rows, depth, columns = work.dims.values()
        blocks = np.tile(np.arange(m) < n, (-(-rows // 32) * 32 // m, 1))
        active = random.permuted(blocks, axis=1).ravel()
        mask = np.packbits(active, bitorder="little")

        kind = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[dtype]
        a, b, c = (
            torch.from_numpy(aligned(torch.from_numpy(x).to(kind).view(torch.uint8).numpy())).view(
                kind
            )
            for x in (*work.inputs.values(), work.out + np.nan)
        )
        kernel = getattr(self.library, f"sparseflow_gpu_matmul_{n}_{m}_{dtype}")
        pointers = [*(address(x.view(torch.uint8).numpy()) for x in (a, b, c)), address(mask)]

        def call() -> None:
            kernel(*pointers, rows, columns, depth)

        call()
        sample = random.integers(rows, size=32)
        expected = a[sample].float() @ b.float() * torch.from_numpy(active[sample, None])
        torch.testing.assert_close(
            c[sample].float(), expected, rtol=torch.finfo(kind).eps, atol=2e-3
        )
        return call
