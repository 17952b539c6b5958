"""Finds PyTorch's OpenMP runtime, on whose threads a call with its tensors runs."""

import ctypes
import functools
import os
import sys
from pathlib import Path

PF_FORKNOEXEC = 0x40
OMP_PAUSE_HARD = 2


def _may_be_forked() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return True
    return bool(int(fields[6]) & PF_FORKNOEXEC)


@functools.cache
def torch_openmp() -> tuple[int, ...] | None:
    """A forked process gets none, since libgomp may wait for ever for the parent's threads."""
    torch = sys.modules["torch"]
    if _may_be_forked() or not torch.backends.openmp.is_available():
        return None
    # A symbol is also looked up in the libraries that this one depends on.
    library = ctypes.CDLL(torch._C.__file__)
    # A child can use OpenMP only if the thread that forks has no team. The parent starts a new one.
    os.register_at_fork(before=lambda: library.omp_pause_resource_all(OMP_PAUSE_HARD))
    functions = library.GOMP_parallel, library.omp_get_thread_num
    return tuple(ctypes.c_size_t.from_buffer(function).value for function in functions)


os.register_at_fork(after_in_child=torch_openmp.cache_clear)
