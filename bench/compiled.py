"""A model compiled ahead of time and called through its C API, as a service would call it."""

import ctypes
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray


class Compiled:
    """For a model whose only symbolic dim is the batch."""

    def __init__(self, fusewright: Path, model: Path, folder: Path, *flags: str) -> None:
        command = [fusewright, "compile", model, "-o", folder, "--name", "m", *flags]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        whole = ["-Wl,--whole-archive", f"{folder}/libm.a", "-Wl,--no-whole-archive"]
        shared = str(folder / "model.so")
        subprocess.run(["cc", "-shared", *whole, "-lpthread", "-lm", "-o", shared], check=True)

        self.library = ctypes.CDLL(shared)
        self.library.m_error.restype = ctypes.c_char_p
        handle, self.context = ctypes.c_void_p(), ctypes.c_void_p()
        self.check(self.library.m_open(bytes(folder / "m.weights"), ctypes.byref(handle)))
        self.check(self.library.m_create_context(handle, ctypes.byref(self.context)))

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.m_error().decode())

    def set_threads(self, count: int) -> None:
        self.library.m_set_threads(count)

    def bind(self, batch: int, buffers: Sequence[NDArray[Any]]) -> Callable[[], None]:
        """A call on the inputs and then the outputs in `buffers`, which must outlive it."""
        dims = ctypes.byref(ctypes.c_int64(batch))
        addresses = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
        return lambda: self.check(self.library.m_run(self.context, dims, *addresses))
