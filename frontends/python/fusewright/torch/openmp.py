"""Finds PyTorch's OpenMP runtime, on whose threads the back end runs its kernels."""

import ctypes
import os

import torch


def _find() -> tuple[int, int] | None:
    if not torch.backends.openmp.is_available():
        return None
    # A symbol is also looked up in the libraries that this one depends on.
    library = ctypes.CDLL(torch._C.__file__)
    parallel, thread_number = (
        ctypes.c_void_p.from_buffer(library[name]).value or 0
        for name in ("GOMP_parallel", "omp_get_thread_num")
    )
    return parallel, thread_number


def _forget() -> None:
    """After a fork libgomp waits for ever for threads that are gone, so ours take over."""
    global runtime
    runtime = None


runtime = _find()
os.register_at_fork(after_in_child=_forget)
